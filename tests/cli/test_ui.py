import signal
import socket
import stat
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from ko_edu_dagster.orchestration.ui.auth import make_cookie_name
from tests.command import run_ko_edu
from tests.daemon import find_free_port, list_process_tree, start_ui
from tests.projects import make_project, make_rows


def test_a_port_in_use_gets_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        root = make_project(tmp_path, {"a": make_rows("a", 1)})
        assert "--port" in run_ko_edu("-C", root, "ui", "--port", listener.getsockname()[1], ok=False)


def open_websocket(ui, **headers):
    return connect(
        f"{ui.url.replace('http', 'ws')}/graphql", subprotocols=["graphql-ws"], additional_headers=headers, proxy=None
    )


@pytest.mark.daemon
def test_a_background_ui_serves_only_its_owner_and_stops_completely(tmp_path):
    root, other_root = (make_project(tmp_path / name, {"a": make_rows("a", 1)}) for name in ("[2026] corpus", "other"))
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    with start_ui(root) as ui:
        signal.signal(signal.SIGINT, previous_handler)
        port, query = int(ui.url.rpartition(":")[2]), {"query": "{ version }"}
        assert f"running already, at {ui.url}" in run_ko_edu("-C", root, "ui", "--port", find_free_port(), ok=False)
        assert "The UI is at" not in run_ko_edu("-C", other_root, "ui", "--port", port, ok=False)

        assert '"telemetryEnabled": false' in ui.send_request("/").text
        assert ui.send_request("/graphql", "POST", json=query).status_code == 200
        for path in ("/", "/graphql", "/server_info", "/status", "/explorer/", "/explorer/report"):
            assert ui.send_request(path, authenticated=False).status_code == 403
        cookies = ui.send_request(f"/?token={ui.token}", authenticated=False).cookies.get_dict()
        assert cookies == {make_cookie_name(root): ui.token} and make_cookie_name(other_root) not in cookies
        forwarded = {"Host": "localhost:8123", "Origin": "http://localhost:8123"}
        assert ui.send_request("/graphql", "POST", False, forwarded, cookies=cookies, json=query).status_code == 200
        for headers in ({"Origin": "http://site.example"}, {"Host": "site.example"}):
            assert ui.send_request("/graphql", "POST", headers=headers, json=query).status_code == 403
        with open_websocket(ui, Authorization=f"token {ui.token}", Origin=ui.url) as websocket:
            assert websocket.subprotocol == "graphql-ws"
        for headers in ({}, {"Authorization": f"token {ui.token}", "Origin": "http://site.example"}):
            with pytest.raises(InvalidStatus, match="403"), open_websocket(ui, **headers):
                pass

        processes = list_process_tree(ui.process)
        listeners = {one.laddr for process in processes for one in process.net_connections("tcp") if not one.raddr}
        assert listeners == {("127.0.0.1", port)}
        unix_sockets = {one.laddr for process in processes for one in process.net_connections("unix") if one.laddr}
        assert {stat.S_IMODE(Path(path).parent.stat().st_mode) for path in unix_sockets} == {0o700}
        assert stat.S_IMODE((root / ".dagster" / "ui.json").stat().st_mode) == 0o600
        assert not any(ui.token in str([process.cmdline(), process.environ()]) for process in processes)

        ui.process.terminate()
        assert not [one for one in psutil.wait_procs(processes, timeout=90)[1] if one.status() != "zombie"]
    assert "Traceback" not in (tmp_path / "ui.log").read_text()
