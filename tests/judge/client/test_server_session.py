import asyncio
import random
import shutil
import signal
import threading
from contextlib import nullcontext

import pytest
from tokenizers import Tokenizer, normalizers

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.client.endpoint_factory import check_judge, get_served_model
from ko_edu_dagster.judge.client.http_client import HttpClient
from ko_edu_dagster.judge.endpoint import Endpoint
from ko_edu_dagster.judge.judgement_log import FORMAT_VERSION
from tests.fakes.judge import serve_fake_judge


def read_record_types(directory):
    return [
        line.split()[1]
        for log in directory.rglob(f"*.v{FORMAT_VERSION}.log")
        for line in log.read_text().split("\n")
        if line
    ]


def test_transient_faults_change_no_row(fake_judge, make_settings, texts, tmp_path):
    settings = make_settings(fake_judge, timeout_seconds=1)
    baseline = annotate_texts(settings, tmp_path / "baseline", texts).table
    rng = random.Random(0)
    faults = {(text, "noncritical_damage"): [rng.choice([429, 500, 503, "drop"])] * 2 for text in texts}
    faults[texts[0], "content_value"] = ["hang"]
    fake_judge.fault = lambda request: (faults.get((request.document, request.key)) or [None]).pop()
    assert annotate_texts(settings, tmp_path / "faulty", texts).table == baseline
    assert not any(faults.values())


@pytest.mark.parametrize("fault", [401, 429, 503, "drop", "die"])
def test_an_outage_fails_quickly_and_records_no_document_failure(fake_judge, make_settings, tmp_path, fault):
    fake_judge.fault = lambda request: fault if request.number > 100 else None
    with pytest.raises(KoEduError, match=f"The server at {fake_judge.url}"):
        annotate_texts(make_settings(fake_judge), tmp_path, list(map(str, range(4096))))
    assert fake_judge.counts["requests"] < 400
    assert set(read_record_types(tmp_path)) == {"J"}


def test_servers_share_the_work_and_one_is_enough(fake_judge, tokenizer_directory, make_settings, texts, tmp_path):
    with serve_fake_judge(tokenizer_directory) as dying, serve_fake_judge(tokenizer_directory) as dead:
        dead.stop()
        dying.fault = lambda request: "die" if request.number > 30 else None
        settings = make_settings(fake_judge, urls=[dead.url, dying.url + "/v1/", fake_judge.url], concurrency=4)
        check_judge(settings)
        shared = annotate_texts(settings, tmp_path / "shared", texts)
    assert dying.counts["documents"] >= 8
    assert shared.table == annotate_texts(make_settings(fake_judge), tmp_path / "alone", texts).table


def test_a_dead_engine_is_restarted_and_the_document_that_crashes_it_is_isolated(
    fake_judge, make_settings, texts, tmp_path
):
    fake_judge.fault = lambda request: "die" if request.document == texts[50] else None
    engine = Endpoint(fake_judge.url, revive=fake_judge.restart)
    errors = annotate_texts(make_settings(fake_judge), tmp_path, texts, connect=lambda: nullcontext([engine])).table[
        "error"
    ]
    assert [index for index, error in enumerate(errors.to_pylist()) if error] == [50]
    assert sum(request.document == texts[50] for request in fake_judge.seen) == 3


@pytest.mark.parametrize("schemas", [True, False])
def test_a_chat_only_server_falls_back_to_generate(tokenizer_directory, make_settings, texts, tmp_path, schemas):
    with serve_fake_judge(tokenizer_directory, readout=False, schemas=schemas, record=True) as server:
        table = annotate_texts(make_settings(server), tmp_path, texts[:5]).table
    assert table["judge_mode"].to_pylist() == ["generate"] * 5
    standard = {"model", "messages", "max_tokens", "temperature", "reasoning_effort"}
    assert set(server.seen[-1].body) == standard | ({"response_format"} if schemas else set())


def test_ids_from_another_tokenizer_are_never_sent(
    fake_judge, tokenizer_directory, make_settings, texts, tmp_path, caplog
):
    other = shutil.copytree(tokenizer_directory, tmp_path / "other")
    tokenizer = Tokenizer.from_file(str(other / "tokenizer.json"))
    tokenizer.normalizer = normalizers.NFD()
    tokenizer.save(str(other / "tokenizer.json"))
    annotate_texts(make_settings(fake_judge, tokenizer=str(other)), tmp_path, texts[:5])
    assert fake_judge.counts["readout"] == 0
    assert "its tokenizer differs" in caplog.text


def test_the_api_key_is_read_from_the_environment_and_never_written(
    tokenizer_directory, make_settings, texts, tmp_path, monkeypatch
):
    with serve_fake_judge(tokenizer_directory, api_key="right-secret") as server:
        settings = make_settings(server, api_key_env="MY_KEY")
        monkeypatch.setenv("MY_KEY", "wrong-secret")
        for call in (lambda: check_judge(settings), lambda: annotate_texts(settings, tmp_path, texts)):
            with pytest.raises(KoEduError, match=r"refused the API key.*MY_KEY") as error:
                call()
            assert "secret" not in str(error.value)
        monkeypatch.setenv("MY_KEY", "right-secret\n")
        assert annotate_texts(settings, tmp_path, texts).stats.failed == 0
    assert not any(b"secret" in log.read_bytes() for log in tmp_path.rglob("*.log"))


def test_an_echoed_api_key_is_redacted(fake_judge):
    async def send_request():
        client = HttpClient(Endpoint(fake_judge.url, "Found"), None, 5)
        try:
            await client.request_json("/nowhere", b"{}")
        finally:
            await client.close()

    with pytest.raises(KoEduError, match=r"HTTP 404: Not \*\*\*$"):
        asyncio.run(send_request())


def test_check_judge_reports_the_served_models_or_an_unreachable_server(fake_judge, tokenizer_directory, make_settings):
    assert get_served_model(fake_judge.url + "/v1") == ("stand-in", str(tokenizer_directory))
    with pytest.raises(KoEduError, match=r"does not serve other.*stand-in"):
        check_judge(make_settings(fake_judge, model="other"))
    fake_judge.stop()
    with pytest.raises(KoEduError, match="not answering"):
        check_judge(make_settings(fake_judge))


def test_annotate_texts_works_inside_a_running_event_loop(fake_judge, make_settings, texts, tmp_path):
    async def annotate_in_loop():
        return annotate_texts(make_settings(fake_judge), tmp_path, texts[:3])

    assert asyncio.run(annotate_in_loop()).stats.documents == 3


def test_sigint_stops_the_requests_and_keeps_the_received_judgements(fake_judge, make_settings, texts, tmp_path):
    def fault(request):
        if request.number == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return "hang" if request.number >= 100 else None

    fake_judge.fault = fault
    with pytest.raises(KeyboardInterrupt):
        annotate_texts(make_settings(fake_judge), tmp_path, texts)
    assert set(read_record_types(tmp_path)) == {"J"}
