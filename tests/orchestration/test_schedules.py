import pytest

from ko_edu_dagster.build.manifest_store import RUN_LOCK
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.project.dump_discovery import append_dumps
from ko_edu_dagster.project.partitions import REPORT
from ko_edu_dagster.project.project import Project
from tests.command import run_ko_edu
from tests.daemon import start_ui, wait_until
from tests.fakes.commoncrawl import serve_common_crawl
from tests.projects import build_all, edit_config, make_project, make_rows, read_split, take_snapshot

OLD, FIRST, SECOND, THIRD = (f"CC-MAIN-2026-{week}" for week in (12, 17, 21, 25))


@pytest.fixture
def crawl():
    with serve_common_crawl() as server:
        server.add_dump(OLD)
        yield server


@pytest.fixture
def root(tmp_path, fake_judge, crawl):
    table = {"since": FIRST, "take": 50, "annotate": 40, "base_url": crawl.url, "index_url": crawl.index_url}
    return make_project(tmp_path / "p", {"a": make_rows("a", 90)}, fake_judge.project_config, commoncrawl=table)


def list_dumps(root):
    return [source.dump for source in Project(root).config.source if source.dump]


@pytest.mark.slow
def test_each_readable_dump_is_appended_once_and_never_during_a_build(root, crawl):
    crawl.add_dump(FIRST)
    crawl.list_dump(SECOND)
    crawl.add_dump(THIRD)
    edit_config(root, "commoncrawl", skip=[THIRD])
    with Project(root).store.lock(RUN_LOCK):
        assert "is building" in run_ko_edu("-C", root, "dumps")
    assert list_dumps(root) == []
    assert f"{SECOND} is listed but cannot be read yet" in run_ko_edu("-C", root, "dumps")
    crawl.add_dump(SECOND)
    run_ko_edu("-C", root, "dumps")
    assert list_dumps(root) == [FIRST, SECOND]
    assert not any(source.test for source in Project(root).config.source[1:])


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "refiltered"), [({"model": "builtin"}, False), ({}, True)])
def test_earlier_sources_are_filtered_again_only_by_a_new_classifier(root, crawl, rule, refiltered):
    edit_config(root, "filter", **rule)
    build_all(root, "filtered")
    crawl.add_dump(FIRST)
    append_dumps(Project(root))
    built = build_all(root, "filtered")
    assert f"filtered/{FIRST.lower()}" in built
    assert ("filtered/a" in built) == refiltered


@pytest.mark.daemon
def test_a_new_dump_reaches_the_train_split_automatically_although_its_first_build_fails(root, crawl, fake_judge):
    edit_config(root, "commoncrawl", cron="* * * * *")
    build_all(root, None)
    test_split = read_split(root, "test")
    with start_ui(root):
        crawl.inject_fault(403, ".wet.gz", times=10_000, after=1)
        crawl.add_dump(FIRST)
        wait_until(lambda: list_dumps(root), 180, "the dump to be appended")
        failure = root / "build" / "documents" / FIRST.lower() / "failure.json"
        wait_until(failure.exists, 180, "the first build to fail")
        with open_instance(Project(root)) as instance:
            wait_until(lambda: instance.get_backfills()[-1].status.name == "COMPLETED_FAILED", 240, "its retries", 1)
        crawl.faults.clear()
        crawl.inject_fault(503, ".wet.gz", times=3)
        crawl.inject_fault("disconnect", ".wet.gz", times=2)
        wait_until(lambda: take_snapshot(root).get_state(REPORT).fresh, 900, "the report", 2)
    assert list_dumps(root) == [FIRST]
    assert read_split(root, "train")["source"].to_list().count(FIRST.lower()) == 40
    assert read_split(root, "test").equals(test_split)
    assert fake_judge.counts["documents"] == 90 + 40
