import errno
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from itertools import accumulate

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.fingerprints import get_judge_fingerprint
from ko_edu_dagster.judge.judgement_cache import find_retryable, hash_texts, look_up_judgements
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from tests.fakes.judge import serve_fake_judge


def fail_on_connect():
    raise AssertionError("no request is expected")


@pytest.mark.parametrize("rubric", ["ko-edu", "three-axis", "custom"])
def test_both_modes_give_the_same_labels_for_any_rubric(
    fake_judge, make_settings, texts, tmp_path, custom_rubric, rubric
):
    settings = make_settings(fake_judge, rubric=str(custom_rubric) if rubric == "custom" else rubric)
    readout = annotate_texts(settings, tmp_path, texts)
    generated = annotate_texts(settings.model_copy(update={"mode": "generate"}), tmp_path, texts)
    labels = ["quality_score", *load_rubric(settings).columns]
    assert readout.table.select(labels) == generated.table.select(labels)
    assert len(set(readout.table["quality_score"].to_pylist())) >= 3
    assert load_rubric(settings).count_violations(readout.table) == 0
    assert set(readout.table["judge_mode"].to_pylist()) == {"readout"}
    assert readout.stats.output_tokens == 3 * len(texts)


def test_duplicate_and_cached_texts_are_not_requested(fake_judge, make_settings, texts, tmp_path):
    first = annotate_texts(make_settings(fake_judge), tmp_path, texts + texts[:10])
    assert (fake_judge.counts["documents"], first.stats.cache_hits) == (120, 10)
    other_settings = make_settings(fake_judge, urls=["http://127.0.0.1:9"], shard_size=7)
    repeated = annotate_texts(other_settings, tmp_path, texts[::-1], connect=fail_on_connect)
    assert repeated.table.to_pylist() == first.table.to_pylist()[:120][::-1]
    assert annotate_texts(other_settings, tmp_path, [], connect=fail_on_connect).table.schema == first.table.schema


def test_a_new_combining_rule_rescores_without_requests(fake_judge, make_settings, texts, tmp_path, custom_rubric):
    settings = make_settings(fake_judge, rubric=str(custom_rubric))
    before = annotate_texts(settings, tmp_path, texts).table
    custom_rubric.write_text(custom_rubric.read_text().replace('"mean"', '"sum"'))
    after = annotate_texts(settings, tmp_path, texts, connect=fail_on_connect).table
    assert after["quality_score"] != before["quality_score"]
    assert load_rubric(settings).count_violations(after) == 0


def test_the_first_request_contains_only_the_rubric(fake_judge, make_settings, texts, tmp_path):
    annotate_texts(make_settings(fake_judge), tmp_path, texts)
    rubric, *others = (request.body["prompt"] for request in fake_judge.seen)
    assert len(others) == 3 * len(texts)
    assert all(prompt[: len(rubric)] == rubric for prompt in others)


def test_more_texts_than_one_batch_keep_their_order(tokenizer_directory, make_settings, tmp_path):
    with serve_fake_judge(tokenizer_directory, score=lambda text: int(text) % 5) as server:
        table = annotate_texts(make_settings(server), tmp_path, list(map(str, range(900)))).table
    assert table["quality_score"].to_pylist() == [index % 5 for index in range(900)]


def test_only_a_third_of_the_documents_start_together(fake_judge, make_settings, texts, tmp_path):
    annotate_texts(make_settings(fake_judge, concurrency=12), tmp_path, texts)
    increments = [
        {"content_value": 1, "critical_dependency_missing": -1}.get(request.key, 0) for request in fake_judge.seen
    ]
    # A worker can acquire the semaphore before the follow-up of the worker that released it arrives.
    assert max(accumulate(increments)) <= 2 * 4


def test_low_probability_mass_falls_back_to_generate_for_that_document_only(fake_judge, make_settings, texts, tmp_path):
    fake_judge.fault = lambda it: "unsure" if it.document == texts[3] and it.key == "noncritical_damage" else None
    modes = annotate_texts(make_settings(fake_judge), tmp_path, texts[:5]).table["judge_mode"].to_pylist()
    assert modes == ["readout"] * 3 + ["generate", "readout"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(400, "HTTP 400"), (500, "HTTP 500"), ("drop", "isconnected"), ("cut", "cut off"), ("prose", "not a JSON")],
)
def test_a_failed_document_has_a_reason_and_is_retried_in_three_runs(
    fake_judge, make_settings, texts, tmp_path, fault, reason
):
    settings, texts = make_settings(fake_judge, mode="generate"), texts[:8]
    fake_judge.fault = lambda request: fault if request.document == texts[2] else None
    requested, retryable = [], []
    for _ in range(4):
        fake_judge.seen.clear()
        rows = annotate_texts(settings, tmp_path, texts).table.to_pylist()
        requested.append(len({request.document for request in fake_judge.seen} - {""}))
        retryable.append(find_retryable(tmp_path, get_judge_fingerprint(settings), hash_texts(texts)).sum())
        assert [index for index, row in enumerate(rows) if row["quality_score"] is None] == [2]
        assert reason in rows[2]["error"]
    assert (requested, retryable) == ([8, 1, 1, 0], [1, 1, 0, 0])


def test_over_one_percent_of_failures_fail_the_shard_without_counting_as_attempts(
    fake_judge, make_settings, texts, tmp_path
):
    fake_judge.fault = lambda request: 400 if request.document in texts[:2] else None
    for _ in range(4):
        with pytest.raises(KoEduError, match=r"2 of 120 .* over 1%: 2 x HTTP 400"):
            annotate_texts(make_settings(fake_judge), tmp_path, texts)
    fake_judge.fault = lambda request: None
    result = annotate_texts(make_settings(fake_judge), tmp_path, texts)
    assert (result.stats.failed, result.stats.cache_hits) == (0, 118)


def test_a_shard_in_which_everything_fails_stops_early(fake_judge, make_settings, tmp_path):
    fake_judge.fault = lambda request: 400 if request.document else None
    with pytest.raises(KoEduError, match="could not be judged"):
        annotate_texts(make_settings(fake_judge), tmp_path, list(map(str, range(1000))))
    assert fake_judge.counts["documents"] < 100


def test_a_full_disk_stops_the_requests(fake_judge, make_settings, texts, tmp_path, monkeypatch):
    write, free_bytes = os.write, [1500]

    def write_until_full(descriptor, data):
        if not free_bytes[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written = write(descriptor, data[: free_bytes[0]])
        free_bytes[0] -= written
        return written

    settings = make_settings(fake_judge, concurrency=4)
    with monkeypatch.context() as patch, pytest.raises(KoEduError, match="No space left"):
        patch.setattr(os, "write", write_until_full)
        annotate_texts(settings, tmp_path, texts)
    stored_count = len(look_up_judgements(tmp_path, get_judge_fingerprint(settings), hash_texts(texts)).judgements)
    assert 0 < stored_count < fake_judge.counts["documents"] <= stored_count + 8
    assert (
        annotate_texts(settings, tmp_path, texts).table == annotate_texts(settings, tmp_path / "baseline", texts).table
    )


def test_the_builtin_judge_uses_the_cache_and_returns_null_flags(texts, tmp_path):
    settings = JudgeSettings(kind="builtin")
    first = annotate_texts(settings, tmp_path, texts, connect=fail_on_connect)
    row = first.table.to_pylist()[0]
    assert (row["annotation_model"], row["critical_error"], row["noncritical_error"]) == ("builtin-ngram", None, None)
    assert row["quality_score"] == row["content_score"] == int(row["expected_score"])
    assert load_rubric(settings).count_violations(first.table) == 0
    repeated = annotate_texts(settings, tmp_path, texts)
    assert (repeated.table, repeated.stats.cache_hits) == (first.table, len(texts))


ANNOTATE_SCRIPT = """
import json, sys
from pathlib import Path
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.settings import JudgeSettings
annotate_texts(JudgeSettings(**json.loads(sys.argv[1])), Path(sys.argv[2]), list(map(str, range(1200))))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("audit", "sample_size"), [(False, 0), (True, 16)])
def test_sigkill_repeats_only_the_requests_in_flight_and_a_sample(
    tokenizer_directory, make_settings, tmp_path, audit, sample_size
):
    texts, kill_count, rng = list(map(str, range(1200))), 6, random.Random(0)
    with serve_fake_judge(tokenizer_directory, record=True, pace=100_000) as server:
        settings = make_settings(server, concurrency=8, audit=audit)
        for _ in range(kill_count):
            kill_at_request = server.counts["requests"] + rng.randrange(1, 500)
            config = json.dumps(server.config | {"concurrency": 8, "audit": audit})
            with subprocess.Popen([sys.executable, "-c", ANNOTATE_SCRIPT, config, tmp_path / "killed"]) as run:
                while server.counts["requests"] < kill_at_request and run.poll() is None:
                    time.sleep(0.002)
                run.kill()
            assert run.returncode == -9
        resumed = annotate_texts(settings, tmp_path / "killed", texts)
        requested = Counter(
            request.document for request in server.seen if request.key == "content_value" and not request.is_edge_case
        )
        assert 0 < resumed.stats.cache_hits < len(texts)
        assert requested.total() - len(texts) <= kill_count * (8 + sample_size)
        assert resumed.table == annotate_texts(settings, tmp_path / "baseline", texts).table
