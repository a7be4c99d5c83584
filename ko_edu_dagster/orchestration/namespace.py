"""The names that a project's definitions have in a Dagster code location."""

from dataclasses import dataclass

import dagster as dg

DUMP_JOB_NAME = "new_dumps"


@dataclass(frozen=True)
class Namespace:
    """Maps ko-edu's names to Dagster's, so that a project does not collide with other definitions."""

    key_prefix: tuple[str, ...] = ()
    is_embedded: bool = False
    """The code location is the user's own: it has other resources, another run launcher and no explorer."""

    def get_asset_key(self, asset_name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.key_prefix, asset_name])

    def get_name(self, name: str) -> str:
        """Return the qualified name of an op, job, schedule or group, as Dagster derives it from an asset key."""
        return self.get_asset_key(name).to_python_identifier()

    def get_resource_key(self, name: str) -> str:
        return self.get_name(f"ko_edu_{name}") if self.is_embedded else name


STANDALONE = Namespace()
"""The namespace of `ko-edu run` and `ko-edu ui`."""
