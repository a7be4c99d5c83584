"""The per-device lock, which all projects of one user on one host share."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.parallel import enable_interrupts
from ko_edu_dagster.utils.progress import log

_LOCK_NAME = "lease.lock"


def _get_root_directory() -> Path:
    """$HOME, $TMPDIR and $XDG_RUNTIME_DIR are unsuitable: they are shared between hosts or differ between logins."""
    override = os.environ.get("KO_EDU_ENGINE_DIR")
    return Path(override).resolve() if override else Path("/tmp").resolve() / f"ko-edu-engine-{os.getuid()}"


def _make_private_directory(directory: Path) -> Path:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise KoEduError(f"{directory} is not a directory owned by this user. Remove it, or set KO_EDU_ENGINE_DIR.")
    return directory


def open_device_directory(device_id: str) -> Path:
    """Create and return the directory, with mode 0700, for `device_id`: a GPU's UUID or `cpu`."""
    directory = _make_private_directory(_make_private_directory(_get_root_directory()) / device_id)
    directory.chmod(0o700)
    return directory


def list_device_directories() -> list[Path]:
    """Return the directory of every device that has been locked on this host."""
    return [open_device_directory(lock.parent.name) for lock in sorted(_get_root_directory().glob(f"*/{_LOCK_NAME}"))]


def is_lock_held(path: Path) -> bool:
    """Return whether any process holds an exclusive `flock` on `path`."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


class GpuLock:
    """An `flock` in a device's directory. The kernel wakes a waiter as soon as the holder releases it or dies."""

    def __init__(self, device_directory: Path) -> None:
        self.path = device_directory / _LOCK_NAME

    def get_holder(self) -> str | None:
        """Return a description of the process that holds the lock, or None if it is free."""
        return self.path.read_text(errors="replace") or "another run" if is_lock_held(self.path) else None

    @contextmanager
    def hold(self, device_name: str = "the GPU") -> Iterator[bool]:
        """Block until the lock is acquired, and yield whether another process held it first. Not reentrant.

        Args:
            device_name: Names the device in the message that is logged before a wait.
        """
        with self.path.open("ab", buffering=0) as file:
            if holder := self.get_holder():
                log.info(f"Waiting for {device_name}: {holder} is using it.")
            enable_interrupts()
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                file.truncate(0)
                file.write(f"process {os.getpid()}".encode())
                yield holder is not None
            finally:
                # Closing does not release the lock while a forked child shares the descriptor.
                fcntl.flock(file, fcntl.LOCK_UN)
