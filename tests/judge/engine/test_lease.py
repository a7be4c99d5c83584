import json
import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil
import pytest
import requests

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.engine.runtime_directory import open_runtime_directory
from ko_edu_dagster.utils.gpu.processes import stop_engine
from tests.command import run_ko_edu

ALL_ROLES = {"supervisor", "server", "core"}


def send_request(endpoint, path="/v1/completions", key=None):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"Bearer {key or endpoint.api_key}"}
        return session.post(endpoint.url + path, headers=headers, timeout=60).status_code


@contextmanager
def start_lease_holder(host, **changes):
    code = (
        "import sys; from ko_edu_dagster.judge.engine.lease import *\n"
        "settings = EngineSettings.model_validate_json(sys.argv[2])\n"
        "with lease_engine(sys.argv[1], None, settings, context_tokens=4096):\n"
        "    print(flush=True); input()"
    )
    arguments = [sys.executable, "-c", code, host.model, host.make_settings(**changes).model_dump_json()]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as run:
        try:
            assert run.stdout.readline()
            yield run
        finally:
            run.kill()


def test_engine_is_reused_until_its_settings_change(host):
    with host.lease_engine() as first:
        assert send_request(first) == 200
    with host.lease_engine(context_tokens=2048) as second:
        assert (second.url, second.api_key) == (first.url, first.api_key)
    assert len(host.read_starts()) == 1

    with host.lease_engine(context_tokens=8192):
        assert len(host.read_starts()) == 2
    with host.lease_engine(args=["--seed", 1]) as last:
        assert send_request(last) == 200
    assert [host.get_live_roles(start) for start in host.read_starts()] == [set(), set(), ALL_ROLES]
    assert last.api_key != first.api_key


@pytest.mark.slow
def test_replaced_local_model_is_reloaded(host):
    with host.lease_engine():
        (host.directory / "plain" / "model.safetensors").write_text("new weights")
    with host.lease_engine():
        assert len(host.read_starts()) == 2


def test_engine_stops_when_idle_but_not_while_leased(host):
    with host.lease_engine(idle_seconds=0, stall_seconds=0.3) as endpoint:
        threading.Event().wait(1)
        assert send_request(endpoint) == 200
    host.wait_until(lambda: not host.get_live_roles(host.read_starts()[0]))
    assert len(host.read_starts()) == 1
    assert "was idle" in run_ko_edu("engine", "status")


def test_waiting_run_logs_the_holder_and_reuses_its_engine_after_a_kill(host, caplog):
    def lease_and_request():
        with host.lease_engine() as endpoint:
            return send_request(endpoint)

    with ThreadPoolExecutor() as pool, start_lease_holder(host) as run:
        waiting = pool.submit(lease_and_request)
        host.wait_until(lambda: f"process {run.pid} is using it" in caplog.text)
        assert not waiting.done()
        assert not psutil.Process(run.pid).children()
        os.killpg(run.pid, signal.SIGKILL)
        assert waiting.result() == 200
    assert len(host.read_starts()) == 1


@pytest.mark.parametrize(("max_deferral", "expected_starts"), [(3600, 2), (0, 3)])
@pytest.mark.slow
def test_incompatible_run_defers_to_the_next_shard_until_a_deadline(
    host, caplog, monkeypatch, max_deferral, expected_starts
):
    monkeypatch.setattr("ko_edu_dagster.judge.engine.lease._MAX_DEFERRAL_SECONDS", max_deferral)
    monkeypatch.setattr("ko_edu_dagster.judge.engine.lease._DEFERRAL_SECONDS", 1.5 * bool(max_deferral))

    def lease_and_request():
        with host.lease_engine(args=["--seed", 1]) as endpoint:
            return send_request(endpoint)

    with ThreadPoolExecutor() as pool:
        with host.lease_engine():
            other = pool.submit(lease_and_request)
            host.wait_until(lambda: "is using it" in caplog.text)
        if max_deferral:
            threading.Event().wait(0.1)
        else:
            other.result()
        with host.lease_engine() as endpoint:
            assert send_request(endpoint) == 200
        assert other.result() == 200
    assert len(host.read_starts()) == expected_starts


def test_engine_of_a_killed_run_exits_after_the_idle_timeout(host):
    with start_lease_holder(host, idle_seconds=0.2):
        assert host.get_live_roles(host.read_starts()[0]) == ALL_ROLES
    host.wait_until(lambda: not host.get_live_roles(host.read_starts()[0]))


@pytest.mark.parametrize("killed_role", sorted(ALL_ROLES))
@pytest.mark.slow
def test_killing_any_process_terminates_the_others_and_the_engine_restarts(host, killed_role):
    with host.lease_engine(stall_seconds=2) as endpoint:
        os.kill(host.read_starts()[0][killed_role], signal.SIGKILL)
        host.wait_until(lambda: not host.get_live_roles(host.read_starts()[0]))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: endpoint.revive(), range(4)))
        assert send_request(endpoint) == 200
    assert len(host.read_starts()) == 2


@pytest.mark.slow
def test_next_start_terminates_an_orphan_of_a_killed_supervisor(host):
    with host.lease_engine(fault="detached-core"):
        os.kill(host.read_starts()[0]["supervisor"], signal.SIGKILL)
    host.wait_until(lambda: host.get_live_roles(host.read_starts()[0]) == {"core"})
    assert "remain" in run_ko_edu("engine", "status")
    with host.lease_engine():
        assert not host.get_live_roles(host.read_starts()[0])


@pytest.mark.parametrize("stopped_role", ["server", "core"])
@pytest.mark.slow
def test_hung_engine_is_restarted(host, stopped_role, caplog):
    with host.lease_engine(stall_seconds=1) as endpoint:
        os.kill(host.read_starts()[0][stopped_role], signal.SIGSTOP)
        with suppress(requests.ConnectionError):
            send_request(endpoint)
        endpoint.revive()
        assert send_request(endpoint) == 200
    assert "made no progress" in caplog.text
    assert not host.get_live_roles(host.read_starts()[0])


def test_failed_start_reports_the_cause_and_redacts_the_api_key(host):
    with pytest.raises(KoEduError) as raised, host.lease_engine(fault="no-memory"):
        pass
    (start,) = host.read_starts()
    assert "\n  torch.OutOfMemoryError: CUDA out of memory" in str(raised.value)
    assert "root cause above" not in str(raised.value)
    assert start["env"]["VLLM_API_KEY"] not in str(raised.value)
    host.wait_until(lambda: not host.get_live_roles(start))


def test_hung_start_times_out(host):
    with pytest.raises(KoEduError, match="start_seconds"), host.lease_engine(fault="never-ready", start_seconds=0.3):
        pass


def test_unrunnable_executable_is_reported(host):
    host.executable.write_text("#!/no/such/python\n")
    with pytest.raises(KoEduError, match="cannot be run"), host.lease_engine():
        pass


@pytest.mark.slow
def test_crash_loop_raises_with_the_cause(host):
    with host.lease_engine(fault="crash") as endpoint:
        with pytest.raises(KoEduError, match=r"(?s)keeps failing.*illegal memory access"):
            for _ in range(10):
                with suppress(requests.ConnectionError):
                    send_request(endpoint)
                endpoint.revive()
        with pytest.raises(KoEduError, match="keeps failing"):
            endpoint.revive()
    assert [host.get_live_roles(start) for start in host.read_starts()] == [set()] * 4


@pytest.mark.slow
def test_crashes_with_progress_between_them_are_not_a_crash_loop(host, monkeypatch):
    monkeypatch.setattr("ko_edu_dagster.judge.engine.lease._MAX_RESTARTS", 1)
    with host.lease_engine(stall_seconds=2) as endpoint:
        for _ in range(2):
            assert {send_request(endpoint) for _ in range(20)} == {200}
            host.wait_until(lambda: open_runtime_directory("cpu").read_state().made_progress)
            os.kill(host.read_starts()[-1]["server"], signal.SIGKILL)
            endpoint.revive()
    assert len(host.read_starts()) == 3


def test_released_lease_does_not_restart_the_engine(host):
    with host.lease_engine() as endpoint:
        pass
    stop_engine(open_runtime_directory("cpu").path)
    with pytest.raises(KoEduError, match="has ended"):
        endpoint.revive()
    assert len(host.read_starts()) == 1


def test_stored_pids_are_not_signalled_after_a_reboot(host):
    with host.lease_engine():
        directory = open_runtime_directory("cpu")
        before = directory.read_state()
    stop_engine(directory.path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as unrelated:
        directory.write_state(replace(before, server_pid=unrelated.pid, supervisor_pid=unrelated.pid))
        assert "No engine is running" in run_ko_edu("engine", "stop")
        with host.lease_engine() as endpoint:
            assert send_request(endpoint) == 200
        assert unrelated.poll() is None


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1}', '{"version": 99}'])
def test_unreadable_state_of_a_dead_engine_is_ignored(host, content):
    (open_runtime_directory("cpu").path / "state.json").write_text(content)
    assert open_runtime_directory("cpu").read_state() is None


def test_running_engine_of_a_newer_version_is_rejected(host):
    with host.lease_engine():
        (open_runtime_directory("cpu").path / "state.json").write_text('{"version": 99}')
    with pytest.raises(KoEduError, match="newer ko-edu"), host.lease_engine():
        pass


def test_engine_listens_on_loopback_and_never_exposes_its_api_key(host, caplog, monkeypatch):
    monkeypatch.setenv("VLLM_HOST_IP", "0.0.0.0")
    with host.lease_engine() as endpoint:
        assert [send_request(endpoint, path, key="wrong") for path in ("/v1/completions", "/invocations")] == [401, 401]
        status = run_ko_edu("engine", "status") + run_ko_edu("engine", "status", "--json")
    (start,) = host.read_starts()
    processes = [psutil.Process(start[role]) for role in ALL_ROLES]
    assert {connection.laddr.ip for process in processes for connection in process.net_connections()} == {"127.0.0.1"}
    assert start["env"]["VLLM_HOST_IP"] == "127.0.0.1"
    assert start["env"]["VLLM_NO_USAGE_STATS"] == start["env"]["DO_NOT_TRACK"] == "1"

    directory = open_runtime_directory("cpu")
    assert stat.S_IMODE(directory.path.stat().st_mode) == 0o700
    assert [file for file in directory.path.glob("*.*") if endpoint.api_key in file.read_text()] == []
    assert endpoint.api_key not in f"{status} {caplog.text} {endpoint} {[process.cmdline() for process in processes]}"


def test_symlinked_runtime_directory_is_rejected(host):
    (host.directory / "engines").mkdir()
    (host.directory / "engines" / "cpu").symlink_to(host.model)
    with pytest.raises(KoEduError, match="not a directory owned by this user"), host.lease_engine():
        pass


def test_status_and_stop_commands(host):
    assert run_ko_edu("engine", "status") == "No engine is running.\n"
    with host.lease_engine() as endpoint:
        send_request(endpoint)
        (engine,) = json.loads(run_ko_edu("engine", "status", "--json"))
        assert (engine["state"], engine["model"], engine["requests_answered"]) == ("ready", host.model, 1)
        assert (engine["pid"], engine["used_by"]) == (host.read_starts()[0]["server"], f"process {os.getpid()}")
        assert "Cancel that run" in run_ko_edu("engine", "stop")
        assert not host.get_live_roles(host.read_starts()[0])
