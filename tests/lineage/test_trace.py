import json
import shutil
import subprocess
import sys
import unicodedata
from urllib.parse import quote

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.lineage.trace import trace_documents
from tests.command import run_ko_edu
from tests.fakes.generated_text import generate_document
from tests.projects import build_all, edit_config, make_project, make_rows, read_filtered, read_split, write_rows
from tests.report.html_injection import DISPLAYED_PAYLOAD, INJECTION_PAYLOAD

LONG_TEXT = generate_document("long", 60)
URL = "https://example.com/위키/광합성"
WEB_ROWS = [
    {"id": "long", "text": LONG_TEXT, "url": URL},
    {"id": "twice", "text": generate_document("first")},
    {"id": "twice", "text": generate_document("second")},
    {"id": "blank", "text": " "},
    {"id": "contact", "text": "분실물은 010-1234-5678 또는 lost@example.com 으로 알려 주십시오."},
    {"id": "jamo", "text": unicodedata.normalize("NFD", "맥에서 저장한 각주는") + "\n풀어쓴 音\uf914 자모다."},
    {"id": f"x\n{INJECTION_PAYLOAD}", "text": f"\x1b[2J 적대적인\n문서 {INJECTION_PAYLOAD}", "url": INJECTION_PAYLOAD},
    {"id": "twice~2", "text": generate_document("third")},
    *make_rows("w", 30),
]
SOURCES = {
    "web": WEB_ROWS,
    "news": ([{"id": "copy", "text": LONG_TEXT}, *make_rows("n", 6)], {"annotate": 2}),
    "crawl": ([*make_rows("c", 4), {"id": "c0", "text": generate_document("again")}], {"annotate": 0, "parts": 2}),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = make_project(tmp_path_factory.mktemp("trace"), SOURCES, filter={"model": "builtin", "min_score": 1})
    build_all(root, "splits")
    build_all(root, "filtered")
    return root


@pytest.fixture
def copy(project, tmp_path):
    return shutil.copytree(project, tmp_path / "copy")


def find_ids(project, query=None, **kwargs):
    return [result.id for result in trace_documents(query, project=project, **kwargs).traces]


def get_steps(project, query):
    (result,) = trace_documents(query, project=project).traces
    return {step.asset: step for step in result.steps}


def test_every_row_of_the_splits_is_traced_to_its_split_score_and_filter(project):
    passed = dict(read_filtered(project).select("id", "score").iter_rows())
    rows = [(name, row) for name in ("train", "test") for row in read_split(project, name).head(6).to_dicts()]
    for name, row in rows:
        result = get_steps(project, row["id"])
        assert result["splits"].facts == {"split": name}
        assert result["annotations"].facts["quality_score"] == row["quality_score"]
        assert result["truncated"].facts["judged_chars"] == row["judged_chars"]
        assert result["filtered"].facts["passed"] == (row["id"] in passed)
        assert result["filtered"].facts["score"] == passed.get(row["id"], result["filtered"].facts["score"])
    assert {row["id"] in passed for _, row in rows} == {True, False}


def test_a_trace_names_the_file_the_row_and_the_cut(project):
    result = get_steps(project, "web:long")
    origin, truncation = result["documents"].facts, result["truncated"].facts
    assert (origin["file"], origin["row"], origin["url"]) == ("inputs/web.jsonl", 1, URL)
    assert LONG_TEXT[:1200].endswith(truncation["before_cut"]) and LONG_TEXT[1200:].startswith(truncation["after_cut"])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("web:twice", ["web:twice"]),
        ("web:twice~2", ["web:twice~2"]),
        ("web:twice~2~1", ["web:twice~2~1"]),
        ("twice", ["web:twice", "web:twice~2"]),
        ("twice~2", ["web:twice~2", "web:twice~2~1"]),
        ("crawl:c0~2", ["crawl:c0~2"]),
        ("web:twice~3", []),
        (URL, ["web:long"]),
        (quote(URL, safe=":/") + "/", ["web:long"]),
        ("web.jsonl:2", ["web:twice"]),
        ("eb.jsonl:2", []),
        ("web.jsonl:" + "9" * 30, []),
    ],
)
def test_documents_are_found_by_name(project, query, expected):
    assert find_ids(project, query) == expected


@pytest.mark.parametrize(
    ("snippet", "expected"),
    [
        ("저장한 각주는 풀어쓴 音\u6a02", ["web:jamo"]),
        ("저장한 가", []),
        (unicodedata.normalize("NFD", LONG_TEXT[700:1000]), ["web:long", "news:copy"]),
        (LONG_TEXT[700:1000] + "없는 말", []),
        ("분실물은 010-1234-5678 또는 lost@example.com", ["web:contact"]),
        ("분실물은 [전화번호]", ["web:contact"]),
        ("010-9999-0000", []),
        ("alert(3)) | a", [f"web:x\n{INJECTION_PAYLOAD}"]),
        (".*", []),
    ],
)
def test_documents_are_found_by_a_snippet_in_any_form(project, snippet, expected):
    assert find_ids(project, text=snippet) == expected


def test_a_masked_id_or_url_is_found_by_its_input_value(tmp_path):
    row = {"id": "010-1234-5678", "url": "https://example.com/u/lost@example.com", "text": generate_document("a")}
    root = make_project(tmp_path, {"web": [row, *make_rows("w", 2)]})
    build_all(root, "deduplicated")
    (document_id,) = find_ids(root, row["id"])
    assert "1234" not in document_id
    assert find_ids(root, row["url"]) == [document_id]


def test_repeated_ids_are_distinguished_before_deduplication(tmp_path):
    build_all(make_project(tmp_path, SOURCES), "documents")
    assert find_ids(tmp_path, "twice~2") == ["web:twice~2", "web:twice~2~1"]
    assert find_ids(tmp_path, "c0") == ["crawl:c0", "crawl:c0~2"]


def test_a_common_snippet_lists_the_first_matches(project):
    matches = trace_documents(text=".", project=project, limit=2)
    assert (len(matches.traces), matches.more) == (2, True)
    assert "More than 20 documents match" in run_ko_edu("-C", project, "trace", "--text", ".")


@pytest.mark.parametrize("kwargs", [{}, {"text": " "}, {"query": "a", "text": "b"}, {"query": "\udcff"}])
def test_a_query_that_names_nothing_is_refused(project, kwargs):
    with pytest.raises(KoEduError):
        trace_documents(project=project, **kwargs)


def test_a_rejected_row_is_found_by_its_file_and_row(project):
    for query in ("web.jsonl:4", f"{project}/inputs/web.jsonl:4"):
        (result,) = trace_documents(query, project=project).traces
        assert (result.outcome, result.steps[0].facts["rejected"]) == ("rejected", "empty text")


def test_a_duplicate_is_traced_with_the_kept_document_and_its_cluster_size(tmp_path):
    original, unrelated = make_rows("web", 2)
    build_all(make_project(tmp_path, {"web": [unrelated, original], "news": [original, original]}), "deduplicated")
    (match,) = trace_documents("news:web0", project=tmp_path).traces[0].copies
    assert (match.id, match.outcome, match.steps[1].facts) == ("web:web0", "kept", {"kept": True, "cluster_size": 3})
    for rows in ([original], [original, unrelated]):
        write_rows(tmp_path / "inputs/web.jsonl", rows)
        build_all(tmp_path, "documents")
        (trace,) = trace_documents("news:web0", project=tmp_path).traces
        assert (trace.steps[1].status, trace.copies) == ("stale", [])


def test_documents_beyond_the_quota_are_filtered_but_not_judged(project):
    assert sum(get_steps(project, f"news:n{n}")["truncated"].facts["chosen"] for n in range(6)) == 2
    assert list(get_steps(project, "crawl:c3")) == ["documents", "deduplicated", "truncated", "scores", "filtered"]


def test_a_stale_step_is_shown_as_last_built(copy):
    edit_config(copy, "filter", min_score=2)
    step = get_steps(copy, "web:long")["filtered"]
    assert (step.status, step.reason, step.facts["min_score"]) == ("stale", "min_score changed", 1)
    (copy / "inputs" / "web.jsonl").unlink()
    assert all(step.status == "stale" and step.facts for step in get_steps(copy, "web:long").values())


def test_rows_of_replaced_documents_are_not_mistaken_for_new_ones(copy):
    write_rows(copy / "inputs" / "news.jsonl", make_rows("new", 3))
    build_all(copy, "documents")
    (result,) = trace_documents("news:new0", project=copy).traces
    assert (result.outcome, result.steps[1].status, result.steps[1].facts) == ("read", "stale", {})


def test_the_command_follows_a_duplicate_and_gives_json(project):
    shown = run_ko_edu("-C", project, "trace", "copy")
    assert "dropped as a duplicate of web:long (similarity 1.00)" in shown
    assert "cut after 1,200 of" in shown.partition("The copy that was kept:\nweb:long: kept")[2]
    result = json.loads(run_ko_edu("-C", project, "trace", "news:copy", "--json"))
    assert (result["format"], result["traces"][0]["copies"][0]["id"]) == (1, "web:long")


def test_the_command_says_what_it_could_not_search(tmp_path):
    assert "not searched: documents/web" in run_ko_edu(
        "-C", make_project(tmp_path, {"web": WEB_ROWS}), "trace", "a", ok=False
    )


def test_control_characters_are_escaped_in_the_terminal(project):
    shown = run_ko_edu("-C", project, "trace", "--text", "적대적인 문서")
    assert not {"\x1b", "\x07", "\u202e"} & set(shown)
    assert shown.splitlines()[0] == f"web:x {DISPLAYED_PAYLOAD}: kept"


def test_tracing_by_id_imports_nothing_slow(project):
    code = "import sys; from ko_edu_dagster.cli.main import app; app(standalone_mode=False); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, "-C", project, "trace", "web:long"], text=True)
    assert "web:long: kept" in output
    assert not {"dagster", "pandas", "numba", "matplotlib"} & set(output.split())
