"""The real web UI and daemon, started as a user starts them."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import requests

from tests.command import COMMAND


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds, description, interval_seconds=0.2):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s waiting for {description}"
        time.sleep(interval_seconds)
    return value


def list_process_tree(process):
    """A process that the test started, and its descendants."""
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def run_in_background(*args, log, env=None):
    """Run `ko-edu ARGS` in the background; at the end, stop it and whatever it started."""
    with log.open("a") as output:
        process = psutil.Popen(
            [*COMMAND, *map(str, args)],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | (env or {}),
            start_new_session=True,
        )
    try:
        yield process
    finally:
        members = list_process_tree(process)
        with suppress(psutil.Error):
            process.send_signal(signal.SIGTERM)
        kill_processes(psutil.wait_procs(members, timeout=10)[1])


@dataclass
class UiClient:
    url: str
    token: str
    process: psutil.Popen

    def send_request(self, path, method="GET", authenticated=True, headers=None, **options):
        headers = ({"Authorization": f"Bearer {self.token}"} if authenticated else {}) | (headers or {})
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, headers=headers, timeout=120, **options)

    def query_graphql(self, query, **variables):
        reply = self.send_request("/graphql", "POST", json={"query": query, "variables": variables}).json()
        assert "errors" not in reply, reply
        return reply["data"]


@contextmanager
def start_ui(root, env=None):
    """Yield a client of `ko-edu ui` once it has printed its address. Its output goes to `ui.log` beside `root`."""
    log = root.parent / "ui.log"
    log.write_text("")
    with run_in_background("-C", root, "ui", "--port", find_free_port(), log=log, env=env) as process:

        def find_address():
            assert process.poll() is None, log.read_text()
            return re.search(r"The UI is at (http://\S+)/\?token=(\w+)\n", log.read_text())

        yield UiClient(*wait_until(find_address, 300, "the UI").groups(), process)
