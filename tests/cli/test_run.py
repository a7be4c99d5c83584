import json
import random
import signal
import subprocess
import time
from contextlib import suppress

import dagster as dg
import polars as pl
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.runner import run_project
from ko_edu_dagster.project.project import Project
from tests.command import run_ko_edu
from tests.daemon import kill_processes, list_process_tree, run_in_background, wait_until
from tests.projects import build_all, edit_config, make_project, make_rows, read_asset_table, read_split


def read_status(root):
    report = json.loads(run_ko_edu("-C", root, "status", "--json"))
    return {f"{p['asset']}/{p['partition']}": p for p in report["partitions"] if p["status"] != "fresh"}, report


def list_runs(root):
    with open_instance(Project(root)) as instance:
        return [
            (f"{next(iter(run.asset_selection)).path[0]}/{run.tags.get('dagster/partition')}", run.status)
            for run in reversed(instance.get_runs())
        ]


@pytest.fixture
def root(tmp_path, fake_judge):
    sources = {"a": (make_rows("a", 90), {"annotate": 90})}
    return make_project(tmp_path / "p", sources, fake_judge.project_config | {"shard_size": 30})


@pytest.mark.slow
def test_the_demo_builds_and_finds_its_planted_duplicates(tmp_path):
    run_ko_edu("init", tmp_path, "--preset", "demo")
    assert "report.html" in run_ko_edu("run", cwd=tmp_path)
    stale, report = read_status(tmp_path)
    assert not stale
    assert report["judge"]["documents"] == 0
    assert all(s["read"] == s["rejected"] + s["dropped"] + s["kept"] for s in report["sources"])
    assert sum(source["kept"] for source in report["sources"]) >= 150
    planted = {
        f"{file.stem}:{row['id']}": row["planted_duplicate_of"]
        for file in (tmp_path / "demo").glob("*.jsonl")
        for row in map(json.loads, file.open(encoding="utf-8"))
        if "planted_duplicate_of" in row
    }
    assert dict(read_asset_table(tmp_path, "deduplicated", "dropped").select("id", "duplicate_of").rows()) == planted
    assert set(read_split(tmp_path, "train")["quality_score"]) >= {0, 1, 2, 3}
    before = list_runs(tmp_path)
    assert "nothing to build" in run_ko_edu("-C", tmp_path, "run")
    assert list_runs(tmp_path) == before


@pytest.mark.slow
def test_a_failed_shard_is_retried_twice_while_the_others_finish_and_a_rerun_builds_only_what_is_left(root, fake_judge):
    failing_texts = {row["text"] for row in make_rows("a", 5, start=30)}
    fake_judge.fault = lambda request: 400 if request.document in failing_texts else None
    assert "annotations/a/0001 failed" in run_ko_edu("-C", root, "run", "--until", "splits", ok=False)
    first = list_runs(root)
    shards = [(name[-1], state == dg.DagsterRunStatus.SUCCESS) for name, state in first if "annotations" in name]
    assert shards == [("0", True), ("1", False), ("2", True), ("1", False), ("1", False)]
    assert "failed (5 of 30 documents could not be judged" in run_ko_edu("-C", root, "status")

    fake_judge.fault, document_count = lambda request: None, fake_judge.counts["documents"]
    run_ko_edu("-C", root, "run", "--until", "splits")
    assert [name for name, _ in list_runs(root)[len(first) :]] == ["annotations/a/0001", "splits/test", "splits/train"]
    assert fake_judge.counts["documents"] - document_count == 5


@pytest.mark.slow
def test_a_judge_that_fails_the_audit_gets_no_shard_until_the_audit_is_skipped(root, fake_judge):
    fake_judge.model.competent = False
    edit_config(root, "judge", audit=True)
    assert "--skip-audit" in run_ko_edu("-C", root, "run", "--until", "annotations", ok=False)
    assert not [name for name, _ in list_runs(root) if "annotations" in name]
    run_ko_edu("-C", root, "run", "--until", "annotations", "--partition", "a/0002", "--skip-audit")
    assert [name for name, _ in list_runs(root) if "annotations" in name] == ["annotations/a/0002"]


def test_without_a_gpu_the_vllm_judge_fails_before_any_work(tmp_path):
    root = make_project(tmp_path, {"a": make_rows("a", 3)}, {"kind": "vllm", "engine": {"gpu": 99}})
    output = run_ko_edu("-C", root, "run", ok=False)
    assert "builtin" in output
    assert "server" in output
    assert not (root / "build").exists()


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (("source", 0, {"text": "body"}), [], "id, text"),
        (("filter", None, {"classifier": "fasttext", "min_score": 3}), [], "scores from 0 to 1"),
        (("filter", None, {"model": "ngram-00000000"}), [], "neither a file nor a kept version"),
        (("filter", None, {}), ["--until", "anotations"], "The assets are"),
        (("filter", None, {}), ["--partition", "nowhere"], "no partition"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_found_before_any_work(root, change, arguments, message):
    edit_config(root, change[0], change[1], **change[2])
    assert message in run_ko_edu("-C", root, "run", *arguments, ok=False).replace("'", "")
    assert not (root / "build").exists()


@pytest.mark.slow
def test_two_runs_at_once_judge_each_document_once(root, fake_judge, tmp_path):
    command = ["-C", root, "run", "--until", "splits"]
    with (
        run_in_background(*command, log=tmp_path / "1.log") as one,
        run_in_background(*command, log=tmp_path / "2.log") as two,
    ):
        assert (one.wait(), two.wait()) == (0, 0)
    assert fake_judge.counts["documents"] == 90


@pytest.mark.slow
def test_ctrl_c_stops_the_whole_run_and_loses_nothing(root, fake_judge, tmp_path):
    fake_judge.fault = lambda request: "hang" if fake_judge.counts["documents"] > 40 else None
    with run_in_background("-C", root, "run", log=tmp_path / "run.log") as process:
        wait_until(lambda: fake_judge.counts["documents"] > 40, 120, "the second shard")
        process.send_signal(signal.SIGINT)
        assert process.wait(20) != 0
    assert "Traceback" not in (tmp_path / "run.log").read_text()
    assert not [name for name, _ in list_runs(root) if name == "annotations/a/0002"]
    assert read_status(root)[1]["judge"]["documents"] <= 60


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "none", disk], capture_output=True).returncode:
        pytest.skip("mounting a small file system takes root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_gets_a_clear_error_and_costs_no_stored_judgement(small_disk, fake_judge):
    root = make_project(small_disk, {"a": make_rows("a", 2000)}, fake_judge.project_config | {"concurrency": 8})
    filler_path = small_disk / "filler"

    def fill_the_disk(request):
        if fake_judge.counts["documents"] == 500 and not filler_path.exists():
            with suppress(OSError):
                filler_path.write_bytes(bytes(40 << 20))

    fake_judge.fault = fill_the_disk
    for _ in range(2):
        assert "space" in run_ko_edu("-C", root, "run", "--until", "splits", ok=False)
    assert fake_judge.counts["documents"] < 700
    filler_path.unlink()
    run_ko_edu("-C", root, "run", "--until", "splits")
    assert len(read_split(root, "train")) + len(read_split(root, "test")) == 2000
    assert fake_judge.counts["documents"] <= 2000 + 4 * 8


@pytest.mark.slow
def test_kill_9_at_random_moments_ends_in_the_rows_of_an_undisturbed_run(tmp_path, fake_judge):
    judge = fake_judge.project_config | {"shard_size": 100, "concurrency": 8}
    sources = {"a": (make_rows("a", 400), {"annotate": 400}), "b": make_rows("a", 100, start=350)}
    baseline, interrupted = (make_project(tmp_path / name, sources, judge) for name in ("calm", "rough"))
    build_all(baseline)
    baseline_count, fake_judge.pace = fake_judge.counts["documents"], 40_000
    generator, kill_count = random.Random(0), 8
    for _ in range(kill_count):
        log = tmp_path / f"{generator.random()}.log"
        with run_in_background("-C", interrupted, "run", "--until", "splits", log=log) as process:
            wait_until(lambda log=log: "Building" in log.read_text() or process.poll() is not None, 120, "work", 0.02)
            time.sleep(generator.uniform(0, 2))
            kill_processes(list_process_tree(process))
    run_ko_edu("-C", interrupted, "run", "--until", "splits")
    for name in ("train", "test"):
        assert read_split(interrupted, name).equals(read_split(baseline, name))
    assert fake_judge.counts["documents"] <= 2 * baseline_count + kill_count * judge["concurrency"]


def test_a_terminal_without_korean_gets_escapes(root):
    build_all(root, "deduplicated")
    assert "\\u" in run_ko_edu("-C", root, "trace", "a:a1", env={"PYTHONIOENCODING": "ascii"})


@pytest.mark.slow
def test_annotate_shares_the_projects_judgements(root, fake_judge, tmp_path):
    output = tmp_path / "pilot.parquet"
    assert "504,096" in run_ko_edu("-C", root, "annotate", root / "inputs/a.jsonl", "-o", output, "--limit", 20)
    assert pl.read_parquet(output)["quality_score"].count() == 20
    build_all(root, "annotations")
    assert fake_judge.counts["documents"] == 90


@pytest.mark.slow
def test_the_test_split_is_redrawn_only_by_a_run_that_goes_ahead(tmp_path):
    root = make_project(tmp_path, {"a": make_rows("a", 90)})
    run_project(root, until="splits")
    before = Project(root).pins.get_test_split()
    with pytest.raises(KoEduError, match="builds the splits"):
        run_project(root, until="documents", redraw_test=True)
    edit_config(root, "filter", min_score=9)
    with pytest.raises(KoEduError, match="min_score"):
        run_project(root, redraw_test=True)
    assert Project(root).pins.get_test_split() == before
    assert sorted(run_project(root, until="splits", redraw_test=True)) == ["splits/test", "splits/train"]
    assert Project(root).pins.get_test_split()["ids"] != before["ids"]
