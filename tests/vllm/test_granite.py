"""Granite 350M on real vLLM. The tests share one warm engine, as runs do."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow.parquet as pq
import pytest
import requests
import tomlkit

from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.audit import run_audit
from ko_edu_dagster.judge.client.endpoint_factory import make_endpoint_factory
from ko_edu_dagster.judge.engine.runtime_directory import open_runtime_directory
from ko_edu_dagster.judge.fingerprints import get_judge_fingerprint
from ko_edu_dagster.judge.judgement_cache import hash_texts, look_up_judgements
from ko_edu_dagster.judge.protocols import generate
from ko_edu_dagster.judge.protocols.factory import prepare_protocols
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.tokenizer import resolve_revision
from ko_edu_dagster.utils.gpu.processes import is_alive
from tests.command import run_ko_edu
from tests.fakes.vllm_cpu import GRANITE, get_cpu_engine_settings, read_counters
from tests.vllm.readout_cost import measure_readout_cost

pytestmark = pytest.mark.vllm

# In vLLM's HTTP client, an inherited timeout of over 24 days overflows `poll`.
ENGINE_SETTINGS = get_cpu_engine_settings() | {"env": {"HF_HUB_ETAG_TIMEOUT": "600"}}
CPU_SETTINGS = {"audit": False, "timeout_seconds": 1800, "engine": ENGINE_SETTINGS}


@pytest.fixture(scope="module")
def settings():
    return JudgeSettings(model=GRANITE, revision=resolve_revision(JudgeSettings(model=GRANITE)), **CPU_SETTINGS)


def list_engine_processes():
    server = psutil.Process(open_runtime_directory("cpu").read_running_state().server_pid)
    return [server, *server.children(recursive=True)]


def post_json(url, body, key="wrong"):
    with requests.Session() as session:
        session.trust_env = False
        return session.post(url, body, headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"})


def test_the_graph_starts_the_engine_and_annotates_through_it(tmp_path, demo_texts):
    texts = demo_texts[40:44]
    (tmp_path / "demo.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    project = tmp_path / "project"
    run_ko_edu("init", project, tmp_path / "demo.jsonl", "--judge", "vllm", "--model", GRANITE)
    config = tomlkit.parse((project / "ko-edu.toml").read_text())
    config["judge"].update({"agreement_sample": 2, "shard_size": 2, **CPU_SETTINGS})
    config["source"][0]["annotate"] = len(texts)
    (project / "ko-edu.toml").write_text(tomlkit.dumps(config))
    run_ko_edu("engine", "stop")

    output = run_ko_edu("-C", project, "run", "--until", "annotations", timeout=1800)

    assert output.count("Starting vLLM") == 1
    shards = [pq.read_table(file) for file in project.glob("build/annotations/*/annotations.parquet")]
    rows = [row for shard in shards for row in shard.to_pylist()]
    assert (len(shards), len(rows)) == (2, len(texts))
    assert all(row["annotation_model"] == GRANITE and 0 <= row["quality_score"] <= 4 for row in rows)
    assert sum(row["judge_mode"] == "readout" for row in rows) >= len(rows) / 2

    key = open_runtime_directory("cpu").key_path.read_bytes()
    assert [file for file in project.rglob("*") if file.is_file() and key in file.read_bytes()] == []


def test_readout_takes_three_tokens_and_the_rubric_from_cache(settings, tmp_path, demo_texts, force_readout):
    cost = measure_readout_cost(settings, tmp_path, demo_texts[20:32])
    assert cost.output_tokens_per_document == 3
    assert 0.9 <= cost.cached_rubric_share <= 1


def test_every_socket_is_on_loopback_and_requests_need_the_api_key(settings):
    with make_endpoint_factory(settings)() as (endpoint,):
        for path in ("/v1/completions", "/invocations", "/tokenize"):
            assert post_json(endpoint.url + path, json.dumps({"model": GRANITE, "prompt": "a"})).status_code == 401
        connections = [connection for process in list_engine_processes() for connection in process.net_connections()]
    assert {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN} == {
        "127.0.0.1"
    }
    assert endpoint.api_key not in open_runtime_directory("cpu").log_path.read_text()


@pytest.mark.parametrize("attempt", [0, 1])
def test_generate_gets_a_valid_answer_on_the_first_attempt_and_on_a_retry(settings, demo_texts, attempt):
    rubric = load_rubric(settings)
    protocol = prepare_protocols(settings, rubric).generate
    body = protocol.build_request(protocol.list_dialects(is_vllm=True)[0], demo_texts[20], attempt)
    with make_endpoint_factory(settings)() as (endpoint,):
        reply = post_json(endpoint.url + generate.PATH, body, endpoint.api_key).json()
    assert len(generate.parse_reply(rubric, reply)["values"]) == 3
    assert f'"{rubric.fields[0].key}": ' in reply["choices"][0]["message"]["content"]


def test_granite_fails_the_audit(settings, tmp_path):
    assert "Spearman" in run_audit(settings, tmp_path).failure


def test_a_killed_server_is_cleaned_up_and_restarted_during_a_shard(settings, tmp_path, demo_texts, force_readout):
    settings, texts = settings.model_copy(update={"concurrency": 2}), demo_texts[32:40]

    def count_stored_judgements():
        return len(look_up_judgements(tmp_path, get_judge_fingerprint(settings), hash_texts(texts)).judgements)

    with ThreadPoolExecutor() as pool:
        shard = pool.submit(annotate_texts, settings, tmp_path, texts)
        while (stored_count := count_stored_judgements()) < 2:
            with pytest.raises(TimeoutError):
                shard.result(timeout=0.05)
        killed = list_engine_processes()
        os.kill(killed[0].pid, signal.SIGKILL)
        table = shard.result().table

    assert len(killed) > 1
    assert not any(map(is_alive, killed))
    assert table["quality_score"].null_count == 0
    with make_endpoint_factory(settings)() as (endpoint,):
        # The remainder are requests for the rubric alone.
        assert 0 < read_counters(endpoint).completed_requests <= 3 * (len(texts) - stored_count) + 2


def test_stop_leaves_no_process(settings):
    with make_endpoint_factory(settings)():
        processes = list_engine_processes()
    assert "Stopped" in run_ko_edu("engine", "stop")
    assert not any(map(is_alive, processes))
