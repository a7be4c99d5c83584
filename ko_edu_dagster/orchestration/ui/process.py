"""Start and stop the server process, which runs Dagster's web server and daemon."""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import orjson

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.instance.factory import get_dagster_environment, get_dagster_home, open_instance
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.utils.locks import is_locked
from ko_edu_dagster.utils.versioned_json import read_record

_HOST = "127.0.0.1"
_LOCK_NAME = "ui"
_STARTUP_TIMEOUT_SECONDS = 300
_LOG_TAIL_LINE_COUNT = 20
_ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class UiAddress:
    url: str
    token: str

    def get_login_url(self, path: str = "/") -> str:
        """Return the URL of `path` with the token, which the first visit exchanges for a cookie."""
        return f"{self.url}{path}?token={self.token}"


def _get_address_path(project: Project) -> Path:
    return get_dagster_home(project) / "ui.json"


def _write_address(project: Project, address: UiAddress) -> None:
    with write_atomically(_get_address_path(project)) as temporary_path:
        temporary_path.touch(mode=0o600, exist_ok=False)
        temporary_path.write_bytes(orjson.dumps({"format": 1, **asdict(address)}))


def is_ui_running(project: Project) -> bool:
    """Return whether `project`'s UI and daemon are running, on any machine."""
    return is_locked(project.store.get_lock_path(_LOCK_NAME))


def find_ui_address(project: Project) -> UiAddress | None:
    """Return the address of `project`'s running UI, or None. Only the UI's owner can read it."""
    record = read_record(_get_address_path(project)) if is_ui_running(project) else None
    return UiAddress(record["url"], record.get("token", "")) if record else None


def get_log_path(project: Project) -> Path:
    """Return the file that receives the output of the server process and of the runs that it starts."""
    return get_dagster_home(project) / "ui.log"


def make_exit_error(project: Project, event: str) -> KoEduError:
    """Return an error that reports `event`, such as "did not start", with the last lines of the server's log."""
    log_text = get_log_path(project).read_text(encoding="utf-8", errors="replace")
    last_lines = _ANSI_COLOR.sub("", log_text).splitlines()[-_LOG_TAIL_LINE_COUNT:]
    return KoEduError("\n".join([f"Dagster's UI {event}. Its log is {get_log_path(project)}.", *last_lines]))


def _wait_until_ready(project: Project, port: int, token: str) -> None:
    """The request waits in the listening socket's backlog until the server accepts it or exits."""
    with closing(HTTPConnection(_HOST, port, timeout=_STARTUP_TIMEOUT_SECONDS)) as connection:
        try:
            connection.request("GET", "/server_info", headers={"Authorization": f"Bearer {token}"})
            connection.getresponse().read()
        except (OSError, HTTPException):
            raise make_exit_error(project, "did not start") from None


def _install_signal_handlers() -> None:
    """Turn stop signals into KeyboardInterrupt.

    A shell starts background jobs with SIGINT ignored; runs would inherit that and could not be cancelled. SIGHUP
    stays ignored under nohup.
    """
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal_number == signal.SIGINT or signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)


@contextmanager
def serve_ui(project: Project, port: int = 0) -> Iterator[tuple[UiAddress, "subprocess.Popen[bytes]"]]:
    """Run the UI and the daemon on loopback for the duration of the context.

    Args:
        project: The project to serve.
        port: The TCP port; 0 selects a free one.

    Yields:
        The address and the server process, once it answers.

    Raises:
        KoEduError: If the project's UI is already running, `port` is in use, or the server does not start.
    """
    if running := find_ui_address(project):
        raise KoEduError(f"This project's UI is running already, at {running.get_login_url()}")
    try:
        # The server inherits this socket, so no other process can take the port while it starts.
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise KoEduError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None
    with listener, project.store.lock(_LOCK_NAME):
        port = listener.getsockname()[1]
        address = UiAddress(f"http://{_HOST}:{port}", secrets.token_hex(24))
        _write_address(project, address)
        open_instance(project).dispose()
        _install_signal_handlers()
        with get_log_path(project).open("ab") as log_file:
            # Append mode, because runs that an earlier UI started may still be writing.
            log_file.truncate(0)
            process = subprocess.Popen(
                [sys.executable, "-W", "ignore", "-m", f"{__package__}.server", str(listener.fileno())],
                env=os.environ | get_dagster_environment(project),
                cwd=get_dagster_home(project),
                # The server stops at the end of its input, so it also stops when this process is killed.
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        listener.close()
        try:
            _wait_until_ready(project, port, address.token)
            yield address, process
        finally:
            process.communicate()
