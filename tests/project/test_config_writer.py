import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.lineage.trace import trace_documents
from ko_edu_dagster.project.config_writer import add_sources, init_project
from ko_edu_dagster.project.document_counts import count_documents
from ko_edu_dagster.project.project import Project
from tests.projects import build_all, make_rows, take_snapshot, write_rows


def test_sources_are_named_after_their_inputs(tmp_path):
    names = ["My News.2026.jsonl", "뉴스.jsonl", "판례.jsonl", 'a"b\\[1].jsonl', "dump/x.jsonl"]
    inputs = [str(write_rows(tmp_path / name, make_rows("a", 2))) for name in names[:-1]]
    write_rows(tmp_path / names[-1], make_rows("a", 2))
    inputs += [f"{tmp_path}/dump/*.jsonl", "hf://datasets/owner/Korean_law", "cc://CC-MAIN-2026-17"]
    sources = init_project(tmp_path / "p", inputs).config.source
    expected = ["my-news-2026", "뉴스", "판례", "a-b-1", "dump", "korean_law", "cc-main-2026-17"]
    assert [source.name for source in sources] == expected
    assert [source.path for source in sources] == inputs
    assert sources[-1].annotate == 50_000


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("hong@example.com.jsonl", "이메일"),
        ("hong.gd@example.co.kr/a.jsonl", "이메일"),
        ("상담 010-0000-1234.jsonl", "상담-전화번호"),
        ("900101-1234567.jsonl", "주민등록번호"),
    ],
)
def test_personal_data_in_a_file_name_is_masked_in_the_source_name(tmp_path, file_name, expected):
    write_rows(tmp_path / file_name, make_rows("a", 2))
    [source] = init_project(tmp_path / "p", tmp_path / file_name.partition("/")[0]).config.source
    assert source.name == expected


def test_add_keeps_what_the_user_wrote_and_stays_out_of_the_test_split(tmp_path):
    project = init_project(tmp_path, judge="builtin")
    add_sources([str(write_rows(tmp_path / "a.jsonl", make_rows("a", 2)))], project=project)
    before = project.config_path.read_text() + "\n[dedup]  # 내 메모\nfold_numbers = false"
    project.config_path.write_text(before)
    assert add_sources([str(write_rows(tmp_path / "b.jsonl", make_rows("b", 2)))], project=project, annotate=1) == ["b"]
    assert project.config_path.read_text().startswith(before)
    sources = Project(tmp_path).config.source
    assert [(s.path, s.test, s.annotate) for s in sources] == [("a.jsonl", True, None), ("b.jsonl", False, 1)]
    with pytest.raises(KoEduError, match="a source already"):
        add_sources([str(tmp_path / "b.jsonl")], project=project)


def test_nothing_is_written_when_an_input_is_wrong(tmp_path):
    invalid_path = write_rows(tmp_path / "a.jsonl", [{"title": "제목", "body": "본문"}])
    with pytest.raises(KoEduError, match=r"title.*body"):
        init_project(tmp_path / "p", [str(invalid_path)])
    with pytest.raises(KoEduError, match="directory first"):
        init_project(invalid_path)
    for ancestor_path in (tmp_path, tmp_path / "**" / "*.parquet"):
        with pytest.raises(KoEduError, match="holds the project"):
            init_project(tmp_path / "p", ancestor_path)
    assert not (tmp_path / "p").exists()
    assert init_project(tmp_path / "p", [str(invalid_path)], text=["title", "body"]).config.source[0].text == (
        "title",
        "body",
    )
    with pytest.raises(KoEduError, match="exists already"):
        init_project(tmp_path / "p")


def test_a_prompt_is_copied_into_the_project_unchanged(tmp_path):
    prompt = tmp_path / "wording.txt"
    prompt_text = "content_value, critical_dependency_missing, noncritical_damage, confidence {그대로}\n<EXAMPLE>"
    prompt.write_text(prompt_text)
    project = init_project(tmp_path / "p", prompt=prompt)
    prompt.write_text("no placeholder")
    assert load_rubric(project.get_judge_settings()).prompt == prompt_text
    with pytest.raises(KoEduError, match="EXAMPLE"):
        init_project(tmp_path / "q", prompt=prompt)


def test_a_server_is_asked_for_its_model(tmp_path, fake_judge):
    judge = init_project(tmp_path, judge=f"{fake_judge.url}/v1").config.judge
    assert (judge.kind, judge.model, judge.tokenizer) == ("server", "stand-in", fake_judge.tokenizer)


def test_the_500k_preset_asks_for_the_published_size(tmp_path):
    sources = init_project(tmp_path, preset="ko-edu-500k").config.source
    assert (len(sources), sum(source.annotate for source in sources)) == (10, 504_096)


@pytest.mark.parametrize(
    "existing_name", ["dataset/data/train-00000-of-00001.parquet", "filtered/a.jsonl", "report.html"]
)
def test_a_directory_whose_files_a_run_would_overwrite_is_refused(tmp_path, existing_name):
    write_rows(tmp_path / existing_name, [])
    with pytest.raises(KoEduError, match="write its results over"):
        init_project(tmp_path)


def test_a_built_project_can_be_given_a_new_config(tmp_path):
    inputs = write_rows(tmp_path / "a.jsonl", make_rows("a", 5))
    build_all(init_project(tmp_path, inputs, judge="builtin").root)
    (tmp_path / "ko-edu.toml").unlink()
    assert build_all(init_project(tmp_path, inputs, judge="builtin").root) == []


@pytest.mark.parametrize("path", ["dataset", "filtered/web/0000.parquet", "**/train-*.parquet", "*/*.json"])
def test_a_project_does_not_read_what_it_writes(tmp_path, path):
    with pytest.raises(KoEduError, match=r"project's results|its own outputs"):
        add_sources(tmp_path / path, project=init_project(tmp_path))


def test_a_link_is_read_by_its_own_name(tmp_path, monkeypatch):
    (tmp_path / "news.jsonl").symlink_to(write_rows(tmp_path / "blobs" / "3fa9", make_rows("a", 2)))
    root = init_project(tmp_path / "p", tmp_path / "news.jsonl", judge="builtin").root
    build_all(root, "documents")
    monkeypatch.chdir(root)
    assert [trace.id for trace in trace_documents("../news.jsonl:2").traces] == ["news:a1"]


@pytest.mark.parametrize("directory", [".", "p"])
def test_a_glob_works_below_a_directory_with_brackets_in_its_name(tmp_path, monkeypatch, directory):
    input_directory = write_rows(tmp_path / "[2026] 말뭉치" / "a.jsonl", make_rows("a", 2)).parent
    monkeypatch.chdir(input_directory)
    root = init_project(directory, "*.jsonl", judge="builtin").root
    build_all(root, "documents")
    assert count_documents(take_snapshot(root))[0].read == 2


def test_an_address_that_cannot_be_read_is_not_taken_for_a_path(tmp_path):
    with pytest.raises(KoEduError, match=r"Download http://127\.0\.0\.1/a\.jsonl"):
        init_project(tmp_path, "http://127.0.0.1/a.jsonl")


@pytest.mark.parametrize("path", ["cc://2026-17", "hf://owner/name"])
def test_a_malformed_address_is_not_added(tmp_path, path):
    init_project(tmp_path)
    with pytest.raises(KoEduError, match="Write it as"):
        add_sources(path, project=tmp_path)
    assert not Project(tmp_path).config.source
