"""Kill the engine or the judge's client at random requests."""

import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.settings import JudgeSettings
from tests.fakes.generated_text import generate_document
from tests.fakes.judge import serve_fake_judge
from tests.fakes.judge_tokenizer import write_tiny_tokenizer

IN_FLIGHT = 4
RUN_CODE = (
    "import json, pathlib, sys\n"
    "from ko_edu_dagster.judge.annotate import JudgeSettings, annotate_texts\n"
    "config, directory, texts = json.load(sys.stdin)\n"
    "annotate_texts(JudgeSettings(**config), pathlib.Path(directory), texts)"
)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.slow
def test_kills_change_no_row_and_repeat_only_what_was_in_flight(host, tmp_path, seed):
    model = str(write_tiny_tokenizer(tmp_path / "plain"))
    texts = [generate_document(number, sentences=2) for number in range(160)]
    rng = random.Random(seed)
    targets = rng.sample(["run", "run", "server", "supervisor"], 4)
    # One kill per 100 requests, so that each one interrupts a running engine.
    kills = {100 * index + rng.randrange(30, 100): target for index, target in enumerate(targets)}
    runs = []

    def kill_target(request):
        if target := kills.pop(request.number - baseline_request_count, None):
            with suppress(ProcessLookupError):
                os.kill(runs[-1].pid if target == "run" else host.read_starts()[-1][target], signal.SIGKILL)

    with serve_fake_judge(model, model=model, record=True) as judge:
        expected = annotate_texts(JudgeSettings(**judge.config, audit=False), tmp_path / "baseline", texts).table
        baseline_request_count = len(judge.seen)
        judge.fault = kill_target
        engine = host.make_settings(env={"FAKE_VLLM_UPSTREAM": judge.url}).model_dump()
        config = {"model": model, "engine": engine, "concurrency": IN_FLIGHT, "retry_seconds": 0.01, "audit": False}
        while not runs or runs[-1].returncode == -signal.SIGKILL:
            runs.append(subprocess.Popen([sys.executable, "-c", RUN_CODE], stdin=subprocess.PIPE))
            runs[-1].communicate(json.dumps([config, str(tmp_path / "killed"), texts]).encode(), timeout=120)

    assert [run.returncode for run in runs] == [-signal.SIGKILL, -signal.SIGKILL, 0]
    assert [bool(host.get_live_roles(start)) for start in host.read_starts()] == [False, False, True]
    result = annotate_texts(JudgeSettings(**config), tmp_path / "killed", texts)
    assert result.stats.cache_hits == len(texts)
    assert result.table == expected
    request_counts = Counter(
        (request.document, request.key) for request in judge.seen[baseline_request_count:] if request.document
    )
    assert len({text for (text, _), count in request_counts.items() if count > 1}) <= IN_FLIGHT * len(targets)
