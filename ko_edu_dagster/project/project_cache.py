"""Share the parsed config and the upstream freshness checks between consecutive runs in one process.

A partition may have every source among its ancestors. Checking them again for each partition takes quadratic time.
"""

import time
from pathlib import Path

from ko_edu_dagster.build.snapshot import Snapshot, UpstreamCache
from ko_edu_dagster.project.config import CONFIG_NAME
from ko_edu_dagster.project.config_parser import read_config_text
from ko_edu_dagster.project.project import Project

_MAX_AGE_SECONDS = 30
"""Bounds how long a change to a source or an indirect ancestor goes unnoticed. A partition that is built meanwhile
records the hashes of the files that it read, so it is stale afterwards."""


class ProjectCache:
    """For a caller that materializes the assets one after another, in topological order."""

    def __init__(self) -> None:
        self._asset_name = self._config_text = ""
        self._project: Project | None = None
        self._expiry_time = 0.0

    def start_asset(self, asset_name: str) -> None:
        """Declare that only partitions of `asset_name` are materialized until the next call."""
        self._asset_name, self._project = asset_name, None

    def load_project(self, root: Path) -> Project:
        """Return the project at `root` with its current config."""
        config_text = read_config_text(root / CONFIG_NAME)
        if not self._project or config_text != self._config_text or time.monotonic() >= self._expiry_time:
            project = Project(root)
            names = [asset.name for asset in project.graph.ordered_assets]
            earlier_names = names[: names.index(self._asset_name)] if self._asset_name in names else []
            # No manifest records a gate, so a partition that passed an outdated one would be fresh.
            gate_names = {gate.asset for edge in project.graph.edges.values() for gate in edge.gates}
            project.upstream_cache = UpstreamCache(Snapshot(project), frozenset(earlier_names) - gate_names)
            self._project, self._config_text = project, config_text
            self._expiry_time = time.monotonic() + _MAX_AGE_SECONDS
        return self._project
