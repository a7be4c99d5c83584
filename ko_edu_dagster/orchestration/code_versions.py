"""Code versions that follow a project's settings, from which Dagster computes its own staleness."""

from ko_edu_dagster.build.manifest_store import ManifestStore
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.pinned_state import PinnedState
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.hashing import hash_json


def _make_reference_project(project: Project) -> Project:
    """Return `project`'s config with one placeholder source, no pins and no outputs.

    Dagster has one code version for all partitions of an asset. So it must not depend on the list of sources, or
    adding one would mark the others as stale; nor on anything that a build writes.
    """
    source = SourceConfig(name="source", path="hf://datasets/owner/name", annotate=1)
    reference = Project(project.root)
    reference.config = project.config.model_copy(update={"source": [source]})
    reference.sources, reference.judged_sources = {source.name: source}, [source]
    reference.store = ManifestStore(project.store.cache / "reference")
    reference.store.cache = project.store.cache
    reference.pins = PinnedState(reference.store)
    return reference


def compute_code_versions(project: Project) -> dict[str, str]:
    """Return each asset's code version: its declared number, and a hash of its own and its ancestors' settings."""
    graph, reference = project.graph, Snapshot(_make_reference_project(project))
    versions: dict[str, str] = {}
    for asset in graph.ordered_assets:
        try:
            settings = [reference.get_settings(first) for first in reference.graph.partitions[asset.name][:1]]
        except (KoEduError, OSError):
            # For example, a model file is missing. The asset reports that when it is materialized.
            settings = []
        parent_names = {parent.asset for one in graph.partitions[asset.name] for parent in graph.edges[one].parents}
        upstream_versions = [versions[name] for name in sorted(parent_names)]
        versions[asset.name] = f"{asset.code_version}-{hash_json([settings, upstream_versions])[:8]}"
    return versions
