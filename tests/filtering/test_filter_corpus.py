import openpyxl
import pytest

from ko_edu_dagster.classifier.labels import LabelReader
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering import checkpoint, input_groups
from ko_edu_dagster.filtering import filter_corpus as filter_module
from ko_edu_dagster.filtering.filter_corpus import filter_corpus
from ko_edu_dagster.filtering.scoring import score_corpus
from ko_edu_dagster.sources import reading
from ko_edu_dagster.sources.commoncrawl import dumps
from ko_edu_dagster.sources.source import COMMON_CRAWL_URL
from tests.classifier.examples import get_column, make_labelled_rows, read_rows, write_rows
from tests.fakes.commoncrawl import serve_common_crawl
from tests.fakes.hub import serve_fake_hub

ROWS = make_labelled_rows(60, seed=3)


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Six files, two per input group, each of which fills a part."""
    paths = [write_rows(tmp_path / "in" / f"{part}.jsonl", ROWS[10 * part : 10 * part + 10]) for part in range(6)]
    monkeypatch.setattr(checkpoint, "FIRST_PART_BYTES", 1)
    monkeypatch.setattr(reading, "BATCH_BYTES", 1)
    monkeypatch.setattr(input_groups, "GROUP_BYTES", max(path.stat().st_size for path in paths) + 1)
    return tmp_path / "in"


@pytest.fixture
def crawl(monkeypatch):
    """Redirect Common Crawl downloads to a loopback dump of 24 files."""
    download = dumps._make_download
    with serve_common_crawl() as server:
        server.add_dump("CC-MAIN-2026-17", segments=4, files=6, pages=2)
        monkeypatch.setattr(
            dumps, "_make_download", lambda url, backoff: download(url.replace(COMMON_CRAWL_URL, server.url), backoff)
        )
        yield server


def run_until_interrupted(parts, inputs, output, **settings):
    commit_part = checkpoint.CheckpointedOutput.commit_part

    def commit_or_interrupt(self, end):
        if end.part > parts:
            raise KeyboardInterrupt
        commit_part(self, end)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.CheckpointedOutput, "commit_part", commit_or_interrupt)
        filter_corpus(inputs, output, **settings)


def test_every_row_is_scored_in_order(any_classifier, tmp_path):
    path = write_rows(tmp_path / "in.jsonl", [{"text": ROWS[4]["text"]}, {"text": " "}, {"id": 7, "text": ""}])
    assert score_corpus(path, tmp_path / "out.jsonl", model=any_classifier) == 3
    rows = read_rows(tmp_path / "out.jsonl")
    assert get_column(rows, "id") == [f"{path}:1", f"{path}:2", "7"]
    assert get_column(rows, "score") == [any_classifier.score([ROWS[4]["text"]])[0], 0, 0]
    assert list(rows[0]) == (
        ["id", "score"] if any_classifier.kind == "ngram" else ["id", "score", "label", "confidence"]
    )


@pytest.mark.parametrize("name", ["out.parquet", "out"])
def test_the_rows_that_pass_keep_their_columns(any_classifier, inputs, tmp_path, name):
    summary = filter_corpus(inputs, tmp_path / name, min_score=any_classifier.threshold, model=any_classifier)
    expected = [row | any_classifier(row) for row in ROWS if any_classifier(row)["score"] >= any_classifier.threshold]
    assert read_rows(tmp_path / name) == expected
    assert (summary.read, summary.kept) == (60, len(expected))


def test_top_ranks_even_the_documents_that_have_the_highest_score(any_classifier, inputs, tmp_path):
    from ko_edu_dagster.classifier.text_buffer import pack_texts

    filter_corpus(inputs, tmp_path / "out.jsonl", top=0.1, model=any_classifier)
    ranks = any_classifier.compute_outputs(pack_texts(get_column(ROWS, "text")))["rank_score"]
    best = sorted((-ranks).argsort(kind="stable")[:6])
    assert read_rows(tmp_path / "out.jsonl") == [ROWS[row] | any_classifier(ROWS[row]) for row in best]


@pytest.mark.parametrize("name", ["out.parquet", "out"])
@pytest.mark.parametrize("rule", [{"min_score": 2}, {"top": 0.5}])
def test_unscored_input_is_logged_once(tmp_path, caplog, name, rule):
    path = write_rows(tmp_path / "in" / "a.jsonl", [{"text": "가"}, {"body": "나"}, {"text": 3}])
    (tmp_path / "in" / "b.xls").touch()
    filter_corpus(path.parent, tmp_path / name, **rule)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == [
        f"{path.parent}: left out 1 of unknown format, such as {path.with_name('b.xls')}.",
        f"Rejected {path}:3: 'text' is not a string",
        f"1 of 3 rows have no text, such as {path}:2, and get the lowest score.",
        "Rejected 1 of 3 rows.",
    ]


def test_a_tilde_in_an_output_expands_to_the_home_directory(inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    score_corpus("~/in", "~/scores.jsonl")
    filter_corpus("~/in", "~/kept", top=0.5, review=1, review_file="~/review.jsonl")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "scores.jsonl", "kept", "review.jsonl"}


@pytest.mark.parametrize("name", ["out.parquet", "out"])
def test_lower_is_better_keeps_the_lowest_scores(any_classifier, inputs, tmp_path, name):
    scores = any_classifier.score(get_column(ROWS, "text"))
    lowest = sorted(scores.argsort(kind="stable")[:15])
    summary = filter_corpus(inputs, tmp_path / name, top=0.25, lower_is_better=True, model=any_classifier)
    assert get_column(read_rows(tmp_path / name), "id") == [ROWS[index]["id"] for index in lowest]
    assert summary.threshold == scores[lowest].max()
    filter_corpus(inputs, tmp_path / name, max_score=summary.threshold, model=any_classifier, overwrite=True)
    assert get_column(read_rows(tmp_path / name), "score") == scores[scores <= summary.threshold].tolist()


def test_an_output_directory_is_not_resumed_in_the_other_direction(inputs, tmp_path):
    filter_corpus(inputs, tmp_path / "out", top=0.25)
    with pytest.raises(KoEduError, match=r"different .*--lower-is-better"):
        filter_corpus(inputs, tmp_path / "out", top=0.25, lower_is_better=True)


def test_an_input_score_is_kept_under_another_name(tmp_path):
    path = write_rows(tmp_path / "in.jsonl", [{"id": 1, "text": "", "score": "mine", "input_score": 2}])
    filter_corpus(path, tmp_path / "out.jsonl", min_score=0)
    assert read_rows(tmp_path / "out.jsonl") == [
        {"id": 1, "text": "", "input_input_score": "mine", "input_score": 2, "score": 0, "cap_reason": None}
    ]


@pytest.mark.parametrize("name", ["out.parquet", "out"])
def test_keeping_nothing_still_writes_a_table(inputs, tmp_path, name):
    assert filter_corpus(inputs, tmp_path / name, min_score=4).kept == 0
    assert len(list(tmp_path.rglob("*.parquet"))) == 1
    assert read_rows(tmp_path / name) == []


@pytest.mark.parametrize("rule", [{"min_score": 2}, {"top": 0.5}])
@pytest.mark.parametrize("parts", [1, 2, 4])
def test_an_interrupted_directory_resumes_to_the_same_result(inputs, ngram_file, tmp_path, rule, parts):
    settings = rule | {"model": ngram_file, "review": 7}
    uninterrupted = filter_corpus(inputs, tmp_path / "uninterrupted.parquet", **settings)
    run_until_interrupted(parts, inputs, tmp_path / "out", **settings)
    first = tmp_path / "out" / "part-00000.parquet"
    modified_time = first.stat().st_mtime_ns
    resumed = filter_corpus(inputs, tmp_path / "out", **settings)
    assert first.stat().st_mtime_ns == modified_time
    assert (resumed.read, resumed.kept, resumed.threshold) == (
        uninterrupted.read,
        uninterrupted.kept,
        uninterrupted.threshold,
    )
    assert read_rows(tmp_path / "out") == read_rows(tmp_path / "uninterrupted.parquet")
    assert read_rows(resumed.review_file) == read_rows(uninterrupted.review_file)


def test_a_deleted_part_is_written_again(inputs, tmp_path):
    filter_corpus(inputs, tmp_path / "out", min_score=0)
    (tmp_path / "out" / "part-00001.parquet").unlink()
    filter_corpus(inputs, tmp_path / "out", min_score=0)
    assert get_column(read_rows(tmp_path / "out"), "id") == get_column(ROWS, "id")


@pytest.mark.parametrize("changed", ["--min-score", "model", "inputs"])
def test_an_output_directory_never_mixes_two_runs(inputs, ngram_file, tmp_path, changed):
    output_directory = tmp_path / "out"
    filter_corpus(inputs, output_directory, min_score=0)
    original_state = read_rows(output_directory)
    settings = {"min_score": int(changed == "--min-score"), "model": ngram_file if changed == "model" else None}
    if changed == "inputs":
        write_rows(inputs / "5.jsonl", ROWS[:1])
    with pytest.raises(KoEduError, match=f"different {changed}"):
        filter_corpus(inputs, output_directory, **settings)
    assert read_rows(output_directory) == original_state
    filter_corpus(inputs, output_directory, overwrite=True, **settings)
    filter_corpus(inputs, tmp_path / "fresh.parquet", **settings)
    assert read_rows(output_directory) == read_rows(tmp_path / "fresh.parquet")


def test_unrecorded_parts_are_not_overwritten(inputs, tmp_path):
    foreign_part = write_rows(tmp_path / "out" / "part-00000.parquet", ROWS)
    with pytest.raises(KoEduError, match="no record"):
        filter_corpus(inputs, tmp_path / "out", min_score=0)
    assert read_rows(foreign_part) == ROWS


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("out.parquet", {}, "either"),
        ("out.parquet", {"min_score": 1, "top": 0.5}, "either"),
        ("out.parquet", {"min_score": 1, "max_score": 2}, "either"),
        ("out.parquet", {"min_score": 1, "lower_is_better": True}, "Use max_score"),
        ("out.parquet", {"min_score": 5}, "outside the range"),
        ("out.parquet", {"max_score": -1}, "outside the range"),
        ("out.csv", {"min_score": 1}, "Cannot write"),
        ("in/0.jsonl", {"min_score": 1}, "is the input"),
        ("in/kept", {"min_score": 1}, "part of the input"),
        ("out", {"min_score": 1, "review": -1}, "--review"),
    ],
)
def test_invalid_arguments_are_rejected_before_anything_is_written(inputs, tmp_path, name, settings, message):
    original_state = sorted(tmp_path.rglob("*"))
    with pytest.raises(KoEduError, match=message):
        filter_corpus(inputs, tmp_path / name, **settings)
    assert sorted(tmp_path.rglob("*")) == original_state


def test_the_review_file_holds_the_documents_nearest_the_threshold(inputs, ngram_file, tmp_path):
    model = load_classifier(ngram_file)
    filter_corpus(inputs, tmp_path / "out.parquet", min_score=2, model=model, review=5)
    nearest = sorted(ROWS, key=lambda row: abs(model(row)["score"] - 2))[:5]
    expected = [{"id": row["id"], **model(row), "quality_score": None, "text": row["text"]} for row in nearest]
    assert read_rows(tmp_path / "out.review.jsonl") == expected


def test_a_workbook_stores_text_cells_and_its_labels_are_not_overwritten(tmp_path):
    texts = ["=1+1", "<r>&</r>", "007", "긴 글 " * 10_000]
    path, workbook_path = (
        write_rows(tmp_path / "in.jsonl", [{"text": text} for text in texts]),
        tmp_path / "review.xlsx",
    )
    settings = {"min_score": 0, "review": 4, "review_file": workbook_path}
    filter_corpus(path, tmp_path / "out.parquet", **settings)
    workbook = openpyxl.load_workbook(workbook_path)
    cells = {row[3].value.strip()[:8]: row for row in workbook.active.iter_rows(min_row=2)}
    assert {start: row[3].data_type for start, row in cells.items()} == {text[:8]: "s" for text in texts}
    cells["=1+1"][2].value = 3
    workbook.save(workbook_path)
    assert [example[:2] for example in LabelReader([str(workbook_path)])] == [("=1+1", 3)]
    with pytest.raises(KoEduError, match="already contains labels"):
        filter_corpus(path, tmp_path / "out.parquet", **settings)


@pytest.mark.slow
def test_a_hub_data_set_trains_and_filters_as_it_is(tmp_path):
    from tests.command import run_ko_edu

    published = [{"text": row["text"], "quality_score": row["quality_score"], "content_value": 1} for row in ROWS]
    names = "train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"
    files = {
        f"data/{name}.parquet": write_rows(
            tmp_path / "part.parquet", published[20 * part : 20 * part + 20]
        ).read_bytes()
        for part, name in enumerate(names)
    }
    with serve_fake_hub() as hub:
        hub.add("tester/labels", files)
        assert "Trained on 40 labels" in run_ko_edu("train", "hf://datasets/tester/labels", "-o", tmp_path / "model")
        for name in ("out", "out.parquet"):
            run_ko_edu("filter", "hf://datasets/tester/labels", "-o", tmp_path / name, "--top", 0.5)
    assert len(read_rows(tmp_path / "out")) == 20
    assert read_rows(tmp_path / "out") == read_rows(tmp_path / "out.parquet")


@pytest.mark.parametrize("rule", [{"min_score": 0}, {"top": 0.5}])
def test_rejected_rows_have_one_total_across_groups_and_runs(inputs, tmp_path, caplog, rule):
    for part in (0, 3, 5):
        write_rows(inputs / f"{part}.jsonl", [{"text": 1}, *ROWS[10 * part + 1 : 10 * part + 10]])
    run_until_interrupted(2, inputs, tmp_path / "out", **rule)
    caplog.clear()
    filter_corpus(inputs, tmp_path / "out", **rule)
    assert [message for message in caplog.messages if message.endswith("rows.")] == ["Rejected 3 of 60 rows."]


@pytest.mark.parametrize("name", ["out.parquet", "out"])
def test_a_hub_data_set_is_listed_once_however_many_files_it_has(inputs, tmp_path, name):
    with serve_fake_hub() as hub:
        hub.add("o/n", {path.name: path.read_bytes() for path in inputs.iterdir()})
        filter_corpus("hf://datasets/o/n", tmp_path / name, top=1)
    assert sum("/tree/" in request.path for request in hub.requests) == 1
    assert get_column(read_rows(tmp_path / name), "id") == get_column(ROWS, "id")


def test_a_crawl_resumes_without_fetching_it_all_again(crawl, tmp_path, monkeypatch):
    monkeypatch.setattr(filter_module, "get_part_bytes", lambda part: 1)
    monkeypatch.setattr(input_groups, "GROUP_WET_FILES", 4)
    score_corpus("cc://CC-MAIN-2026-17", tmp_path / "scores.parquet")
    run_until_interrupted(18, "cc://CC-MAIN-2026-17", tmp_path / "out", min_score=0)
    crawl.requests.clear()
    filter_corpus("cc://CC-MAIN-2026-17", tmp_path / "out", min_score=0)
    assert sum(request.path.endswith(".wet.gz") for request in crawl.requests) == 8
    assert get_column(read_rows(tmp_path / "out"), "id") == get_column(read_rows(tmp_path / "scores.parquet"), "id")


def test_a_corpus_without_labels_is_refused_before_it_is_all_fetched(crawl):
    with pytest.raises(KoEduError, match="no column 'quality_score'"):
        list(LabelReader(["cc://CC-MAIN-2026-17"]))
    assert len(crawl.requests) < 12
