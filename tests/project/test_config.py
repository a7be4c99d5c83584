import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.project import Project, find_project_root

SOURCE = '[[source]]\nname = "web"\npath = "web.jsonl"\n'


def write_project(directory, text, encoding="utf-8"):
    directory.mkdir(exist_ok=True)
    (directory / "ko-edu.toml").write_bytes(text.encode(encoding))
    return Project(directory)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOURCE + "anotate = 5", "source.web.anotate: unknown key; did you mean `annotate`"),
        ("[judge]\nshard = 1", "judge.shard: unknown key"),
        ("[filtr]\ntop = 0.1", "did you mean `filter`"),
        (SOURCE + SOURCE, "2 sources are named 'web'"),
        (SOURCE.replace('"web"', '"../Web"'), "name: use only a-z, 0-9, _ and -"),
        (SOURCE + "annotate = true", "source.web.annotate: .*integer"),
        ("[filter]\nmask = false", r"filter.mask: .*belongs under \[documents\]"),
        (SOURCE + "top = 0.1", r"belongs under \[filter\]"),
        ("take = 3", r"belongs under \[\[source\]\] or \[commoncrawl\]"),
        ('format = "1"', "format: Input should be 1"),
        (SOURCE + "take = 0", "source.web.take"),
        (SOURCE + "annotate = 1_000_000_000", "raise `judge.shard_size`"),
        ('[[source]]\nname = "a"\npath = "hf://datasets/a/b"', "set `annotate`"),
        ('[source]\nname = "a"\npath = "a.jsonl"', r"\[\[source\]\]"),
        ("[filter]\ntop = 0.1\nmin_score = 3", "not both"),
        ('[commoncrawl]\nsince = "2026"', "commoncrawl.since"),
        ("format = 2", "newer ko-edu"),
        ("[judge\n", "not valid TOML"),
    ],
)
def test_an_invalid_config_error_names_the_key(tmp_path, text, message):
    with pytest.raises(KoEduError, match=message):
        write_project(tmp_path, text)


def test_a_config_saved_by_notepad_reads_the_same(tmp_path):
    clean = write_project(tmp_path / "a", "# 설정\n" + SOURCE).config
    assert write_project(tmp_path / "b", ("# 설정\n" + SOURCE).replace("\n", "\r\n"), "utf-8-sig").config == clean
    with pytest.raises(KoEduError, match="not UTF-8"):
        write_project(tmp_path / "c", "# 설정\n" + SOURCE, "cp949")


def test_project_lookup_tries_argument_environment_working_directory_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KoEduError, match="ko-edu init"):
        find_project_root()
    for directory in (tmp_path / "data", tmp_path):
        write_project(directory, SOURCE)
        assert find_project_root() == directory
    write_project(tmp_path / "other", SOURCE)
    monkeypatch.setenv("KO_EDU_PROJECT", "other")
    assert find_project_root() == tmp_path / "other"
    assert find_project_root("data") == tmp_path / "data"


@pytest.mark.parametrize(
    ("keys", "shard_count"), [("", 1), ("take = 8192", 2), ("take = 9000\nannotate = 4097", 2), ("annotate = 0", 0)]
)
def test_shards_come_from_the_config_alone(tmp_path, keys, shard_count):
    graph = write_project(tmp_path, SOURCE.replace("web", "first") + SOURCE + keys).graph
    assert [shard.key for shard in graph.partitions["annotations"] if shard.source == "web"] == [
        f"web/000{n}" for n in range(shard_count)
    ]


def test_a_partition_is_selected_by_its_key_or_as_status_names_it(tmp_path):
    graph = write_project(tmp_path, SOURCE).graph
    assert graph.select(partition="annotations/web/0000") == graph.select("annotations", "web/0000")
    with pytest.raises(KoEduError, match="report has no partitions"):
        graph.select("report", "web")
