"""The partition states that the web server shows, computed at most once per polling interval."""

import threading
import time
from pathlib import Path

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.project import Project

_MIN_LIFETIME_SECONDS = 1.0
_LIFETIME_TO_COST_RATIO = 4
"""Limits an open browser tab to a fifth of one core, however large the project is."""


class SnapshotCache:
    """Shares one snapshot of the project in `root` between concurrent requests."""

    def __init__(self, root: Path) -> None:
        self._root, self._lock = root, threading.Lock()
        self._snapshot: Snapshot | None = None
        self._expiry_time = 0.0

    def get_snapshot(self) -> Snapshot | None:
        """Return a recent snapshot whose states are all computed, or None if the config is invalid."""
        with self._lock:
            if (start_time := time.monotonic()) >= self._expiry_time:
                self._snapshot = self._take_snapshot()
                cost = time.monotonic() - start_time
                self._expiry_time = time.monotonic() + max(_MIN_LIFETIME_SECONDS, _LIFETIME_TO_COST_RATIO * cost)
            return self._snapshot

    def _take_snapshot(self) -> Snapshot | None:
        try:
            snapshot = Snapshot(Project(self._root))
            for partition in snapshot.graph.edges:
                snapshot.get_state(partition)
        except KoEduError:
            return None
        return snapshot
