"""Summarize which assets are not fresh, from the same snapshot as `ko-edu status`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ko_edu_dagster.build.asset import Metadata
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.stored_outputs import get_readable_manifest


@dataclass(frozen=True)
class AssetState:
    name: str
    counts: dict[str, int]
    """The number of partitions in each status."""
    reason: str
    """Why the first partition that is stale or failed is so."""

    @property
    def is_fresh(self) -> bool:
        return set(self.counts) == {"fresh"}


def get_asset_states(snapshot: Snapshot, names: Iterable[str] | None = None) -> list[AssetState]:
    """Return the state of each configured asset in `names` (default: all), in topological order."""
    selected_names = set(snapshot.graph.assets if names is None else names)
    asset_states = []
    for asset in snapshot.graph.ordered_assets:
        if asset.name in selected_names:
            states = [snapshot.get_state(partition) for partition in snapshot.graph.partitions[asset.name]]
            reason = next((state.reason for state in states if state.reason), "")
            asset_states.append(AssetState(asset.name, Counter(state.status for state in states), reason))
    return asset_states


def get_model_metadata(snapshot: Snapshot) -> Metadata | None:
    """Return the metadata of the first readable partition of `scores`, which describes the model, or None."""
    manifests = (get_readable_manifest(snapshot, partition) for partition in snapshot.graph.partitions["scores"])
    return next((manifest.metadata for manifest in manifests if manifest), None)
