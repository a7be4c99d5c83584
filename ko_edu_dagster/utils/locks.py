"""File locks that work across hosts, and that the kernel releases when their holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ko_edu_dagster.utils.progress import log


@contextmanager
def hold_lock(path: Path, wait_message: str | None = None) -> Iterator[None]:
    """Hold an exclusive lock.

    Args:
        path: The lock file.
        wait_message: A message to log if the lock is not acquired within a second.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        if wait_message:
            log.info(wait_message)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Return whether any process holds the lock file `path`."""
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
