"""The partition graph: every partition of the configured assets, and the dependencies between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ko_edu_dagster.build.asset import Asset, Dependencies
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.errors import KoEduError

if TYPE_CHECKING:
    from ko_edu_dagster.project.project import Project


class PartitionGraph:
    """Derived from the config alone: constructing it opens no source."""

    def __init__(self, project: Project, assets: Sequence[Asset]) -> None:
        self._project = project
        self.partitions = {
            asset.name: [AssetPartition(asset.name, key) for key in asset.partitions.get_keys(project)]
            for asset in assets
        }
        """By asset name. The list is empty for an asset that is not configured."""
        if len(self.partitions) < len(assets):
            raise ValueError(f"Asset names must be unique: {[asset.name for asset in assets]}")
        self.assets = {asset.name: asset for asset in assets if self.partitions[asset.name]}
        """The configured assets by name, in registration order."""

    @cached_property
    def partition_indices(self) -> dict[AssetPartition, int]:
        """Each partition's index in `partitions[asset]`."""
        return {partition: index for group in self.partitions.values() for index, partition in enumerate(group)}

    @cached_property
    def edges(self) -> dict[AssetPartition, Dependencies]:
        """Every partition with its dependencies, in topological order and grouped by asset."""
        edges: dict[AssetPartition, Dependencies] = {}
        for name in self.assets:
            self._add_edges(name, edges, [])
        return edges

    def _add_edges(self, name: str, edges: dict[AssetPartition, Dependencies], path: list[str]) -> None:
        if name in path:
            raise ValueError(f"The assets form a cycle: {' -> '.join([*path, name])}")
        if name not in self.assets:
            raise ValueError(f"Asset {path[-1]!r} depends on {name!r}, which is not registered or not configured.")
        if self.partitions[name][0] in edges:
            return
        get_dependencies = self.assets[name].dependencies
        asset_edges = {partition: get_dependencies(self._project, partition) for partition in self.partitions[name]}
        upstream = (other.asset for edge in asset_edges.values() for other in edge.inputs + edge.gates)
        for upstream_name in dict.fromkeys(upstream):
            self._add_edges(upstream_name, edges, [*path, name])
        edges.update(asset_edges)

    @cached_property
    def ordered_assets(self) -> list[Asset]:
        """The configured assets in topological order."""
        return [self.assets[name] for name in dict.fromkeys(partition.asset for partition in self.edges)]

    def with_ancestors(self, partitions: Iterable[AssetPartition]) -> list[AssetPartition]:
        """Return `partitions` and their ancestors, in topological order."""
        selected = set(partitions)
        inherited: set[AssetPartition | None] = set()
        for partition, dependencies in reversed(self.edges.items()):
            if partition in selected or partition in inherited:
                selected.update(dependencies.parents, dependencies.gates)
                inherited.add(dependencies.previous)
        return [partition for partition in self.edges if partition in selected]

    def get_descendants(self, partitions: Iterable[AssetPartition]) -> set[AssetPartition]:
        """Return every partition downstream of `partitions`, excluding those."""
        roots = set(partitions)
        reached = set(roots)
        descendants: set[AssetPartition] = set()
        for partition, dependencies in self.edges.items() if roots else ():
            if (
                not reached.isdisjoint(dependencies.parents + dependencies.gates)
                or dependencies.previous in descendants
            ):
                reached.add(partition)
                descendants.add(partition)
        return descendants - roots

    def select(self, until: str | None = None, partition: str | None = None) -> list[AssetPartition]:
        """Return the matching partitions with their ancestors, in topological order.

        Args:
            until: An asset name; None matches every asset.
            partition: A key, a source's name or `ASSET/KEY`; None matches every partition.

        Raises:
            KoEduError: Nothing matches.
        """
        if until is not None and until not in self.assets:
            raise KoEduError(f"There is no asset {until!r} in this project. The assets are {', '.join(self.assets)}.")
        candidates = [candidate for candidate in self.edges if until in (None, candidate.asset)]
        matches = [match for match in candidates if partition in (None, match.key, match.source, str(match))]
        if not matches:
            prefixes = ", ".join(dict.fromkeys(candidate.source for candidate in candidates if candidate.key))
            hint = f"Partitions begin with: {prefixes}" if prefixes else f"{until} has no partitions"
            raise KoEduError(f"There is no partition {partition!r}. {hint}.")
        return self.with_ancestors(matches)
