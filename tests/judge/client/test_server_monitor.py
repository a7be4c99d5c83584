"""A server that stops working leaves no label in use."""

import signal
import threading
import zlib
from collections import Counter
from contextlib import nullcontext

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.client import server_monitor
from ko_edu_dagster.judge.endpoint import Endpoint
from ko_edu_dagster.judge.fingerprints import GREEDY, get_judge_fingerprint
from ko_edu_dagster.judge.judgement_cache import hash_texts, look_up_judgements
from tests.fakes.judge import serve_fake_judge

TEXTS = [f"{index} " + "다음 문서의 내용을 평가한다. " * 25 for index in range(300)]
FAULTY_SCORES = {
    "highest": lambda document: 4,
    "lowest": lambda document: 0,
    "middle": lambda document: 2,
    "random": lambda document: zlib.crc32(document.encode()) % 5,
}


def get_true_score(document):
    return int(document.partition(" ")[0] or 0) % 5


@pytest.fixture
def server(tokenizer_directory):
    with serve_fake_judge(tokenizer_directory, record=True, score=get_true_score) as server:
        yield server


@pytest.fixture
def settings(server, make_settings):
    return make_settings(server, audit=True, concurrency=4)


@pytest.fixture
def frequent_checks(monkeypatch):
    """Check about every 40 documents."""
    monkeypatch.setattr(server_monitor, "WORK_PER_CANARY_WORK", 20)


def inject_faults(server, *, faulty_score=None, faulty_from=0, interrupt_at=None):
    """Return wrong scores from the `faulty_from`th document on, and send SIGINT at the `interrupt_at`th."""
    pending_signals = [signal.SIGINT]

    def apply_faults(request):
        if server.counts["documents"] >= faulty_from:
            server.model.faulty_score = faulty_score
        if interrupt_at and server.counts["documents"] >= interrupt_at:
            if pending_signals:
                signal.pthread_kill(threading.main_thread().ident, pending_signals.pop())
            return "hang"
        return None

    server.fault = apply_faults


def repair_server(server):
    """Remove the faults and reset the counts. The restart discards requests that a failed run left in flight."""
    server.restart()
    server.fault, server.model.faulty_score, server.reply_model = lambda request: None, None, None
    server.counts.clear()


def assert_true_scores(settings, directory, texts=TEXTS, **options):
    table = annotate_texts(settings, directory, texts, **options).table
    assert table["quality_score"].to_pylist() == list(map(get_true_score, texts))


@pytest.mark.parametrize(("fault", "mode"), [("highest", "readout"), *((fault, "generate") for fault in FAULTY_SCORES)])
def test_a_failed_canary_check_sets_aside_only_the_judgements_since_the_last_pass(
    server, settings, tmp_path, frequent_checks, fault, mode
):
    settings = settings.model_copy(update={"mode": mode})
    inject_faults(server, faulty_score=FAULTY_SCORES[fault], faulty_from=130)
    with pytest.raises(KoEduError, match=f"(?s){server.url} failed a canary check.*audit ., now .*set aside"):
        annotate_texts(settings, tmp_path, TEXTS)
    assert server.counts["documents"] < 220
    assert list(tmp_path.glob("*/set-aside/*.log"))

    server.restart()  # Discards the requests that the failed run left in flight.
    document_count = server.counts["documents"]
    with pytest.raises(KoEduError, match=r"failed a canary check.*failed the audit") as error:
        annotate_texts(settings, tmp_path, TEXTS)
    assert "--skip-audit" not in str(error.value)
    assert server.counts["documents"] == document_count

    repair_server(server)
    assert_true_scores(settings, tmp_path)
    assert server.counts["documents"] <= len(TEXTS) - 80


@pytest.mark.parametrize("sampling", [None, GREEDY])
def test_a_fault_on_the_last_document_is_detected(server, settings, tmp_path, sampling):
    inject_faults(server, faulty_score=FAULTY_SCORES["highest"], faulty_from=20)
    with pytest.raises(KoEduError, match="failed a canary check"):
        annotate_texts(settings, tmp_path, TEXTS[:20], sampling=sampling)
    repair_server(server)
    assert_true_scores(settings, tmp_path, TEXTS[:20], sampling=sampling)


@pytest.mark.parametrize("has_expected_scores", [True, False])
def test_an_added_server_is_audited_before_it_labels(
    server, settings, tokenizer_directory, custom_rubric, tmp_path, has_expected_scores
):
    if not has_expected_scores:
        server.model.score = None
        settings = settings.model_copy(update={"rubric": str(custom_rubric)})
    annotate_texts(settings, tmp_path, TEXTS[:5])
    with serve_fake_judge(tokenizer_directory, record=True) as added:
        added.model.faulty_score = FAULTY_SCORES["highest"]
        with pytest.raises(KoEduError, match=f"at {added.url} failed the audit"):
            annotate_texts(settings.model_copy(update={"urls": (server.url, added.url)}), tmp_path, TEXTS)
    assert not any(TEXTS[0][2:30] in request.document for request in added.seen)


def test_one_faulty_server_of_two_loses_only_its_own_judgements(server, settings, tokenizer_directory, tmp_path):
    with serve_fake_judge(tokenizer_directory, score=get_true_score) as second:
        settings = settings.model_copy(update={"urls": (server.url, second.url), "mode": "generate"})
        annotate_texts(settings, tmp_path, TEXTS[:50])
        inject_faults(second, faulty_score=FAULTY_SCORES["lowest"])
        repair_server(server)
        with pytest.raises(KoEduError, match=f"{second.url} failed a canary check"):
            annotate_texts(settings, tmp_path, TEXTS)
    healthy_count = server.counts["documents"]
    assert_true_scores(settings.model_copy(update={"urls": (server.url,)}), tmp_path)
    assert server.counts["documents"] <= 250 + 16 < 250 + healthy_count


@pytest.mark.slow
def test_canaries_cost_under_one_percent_and_the_audit_runs_once(server, settings, tmp_path):
    annotate_texts(settings, tmp_path, TEXTS[:1])
    server.seen.clear()
    texts = [f"{index} {TEXTS[0]}" for index in range(900)]
    statistics = annotate_texts(settings, tmp_path, texts).stats
    canaries = [request for request in server.seen if request.is_edge_case]
    assert len(canaries) == 3 * statistics.canaries >= 3 * 6
    assert len(canaries) < 0.01 * len(server.seen)
    assert sum(len(it.document) for it in canaries) < 0.01 * sum(len(it.document) for it in server.seen)


def test_a_canary_that_differs_by_noise_does_not_fail_the_shard(server, settings, tmp_path):
    annotate_texts(settings, tmp_path, TEXTS[:1])
    for case in server.model.edge_cases.values():
        case["content_score"] += case["name"] == "expert_question_without_answer"
    assert annotate_texts(settings, tmp_path, TEXTS[:20]).stats.canaries == 10


@pytest.mark.parametrize("audit", [True, False])
@pytest.mark.parametrize("mode", ["readout", "generate"])
def test_a_reply_from_another_model_is_never_stored(server, settings, tmp_path, audit, mode):
    def swap_model(request):
        if server.counts["documents"] > 40:
            server.reply_model, server.model.faulty_score = "other-model", FAULTY_SCORES["highest"]

    settings, server.fault = settings.model_copy(update={"audit": audit, "mode": mode}), swap_model
    for _ in range(2):
        with pytest.raises(KoEduError, match="replied as the model 'other-model'"):
            annotate_texts(settings, tmp_path, TEXTS[:80])
    assert sum(path.read_text().count(" J ") for path in tmp_path.rglob("*.log")) <= 40
    repair_server(server)
    assert_true_scores(settings, tmp_path, TEXTS[:80])


@pytest.mark.parametrize("suffix", [":latest", "-2026-03-01", "-deployment"])
def test_another_name_of_the_same_model_is_accepted(server, make_settings, tmp_path, suffix):
    server.reply_model = server.name + suffix
    assert_true_scores(make_settings(server, model_aliases=f"{server.name}-deployment"), tmp_path, TEXTS[:3])


def test_after_an_interrupt_only_a_sample_is_repeated(server, settings, tmp_path):
    inject_faults(server, interrupt_at=200)
    with pytest.raises(KeyboardInterrupt):
        annotate_texts(settings, tmp_path, TEXTS)
    assert not look_up_judgements(tmp_path, get_judge_fingerprint(settings), hash_texts(TEXTS)).judgements
    repair_server(server)
    assert_true_scores(settings, tmp_path)
    assert server.counts["documents"] <= 100 + 16 + settings.concurrency + 1
    repair_server(server)
    assert_true_scores(settings, tmp_path)
    assert not server.counts["requests"]


@pytest.mark.parametrize("faulty_from", [1, 80, 110, 118])
@pytest.mark.parametrize("fault", ["highest", "random"])
def test_wrong_judgements_before_an_interrupt_are_never_used(server, settings, tmp_path, fault, faulty_from):
    settings = settings.model_copy(update={"mode": "generate"})
    inject_faults(server, faulty_score=FAULTY_SCORES[fault], faulty_from=faulty_from, interrupt_at=120)
    with pytest.raises(KeyboardInterrupt):
        annotate_texts(settings, tmp_path, TEXTS[:130])
    # The faulty server reproduces its own answers, which must not confirm them.
    inject_faults(server, faulty_score=FAULTY_SCORES[fault])
    with pytest.raises(KoEduError, match="failed a canary check"):
        annotate_texts(settings, tmp_path, TEXTS[:130])
    repair_server(server)
    assert_true_scores(settings, tmp_path, TEXTS[:130])


@pytest.mark.parametrize("was_faulty", [False, True])
def test_judgements_before_an_engine_crash_are_verified(server, settings, tmp_path, was_faulty):
    def crash_once(request):
        if was_faulty and server.counts["documents"] > 60:
            server.model.faulty_score = FAULTY_SCORES["highest"]
        return "die" if server.counts["documents"] > 100 else None

    server.fault = crash_once
    engine = Endpoint(server.url, revive=lambda: repair_server(server))
    assert_true_scores(settings, tmp_path, TEXTS[:150], connect=lambda: nullcontext([engine]))
    counts = Counter(it.document for it in server.seen if it.key == "content_value" and not it.is_edge_case)
    assert (counts.total() > 200) == was_faulty


def test_a_server_that_crashes_on_every_canary_fails_the_shard(server, settings, tmp_path):
    annotate_texts(settings, tmp_path, TEXTS[:1])
    server.fault = lambda request: "die" if request.is_edge_case else None
    engine = Endpoint(server.url, revive=server.restart)
    with pytest.raises(KoEduError, match="stored but unconfirmed"):
        annotate_texts(settings, tmp_path, TEXTS[:20], connect=lambda: nullcontext([engine]))
