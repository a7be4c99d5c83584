"""The address of one partition of one asset."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AssetPartition:
    """`key` is `NAME` or `NAME/INDEX`, and None for an unpartitioned asset."""

    asset: str
    key: str | None = None

    def __str__(self) -> str:
        return f"{self.asset}/{self.key}" if self.key else self.asset

    @property
    def source(self) -> str:
        """The `NAME` of the key: a source's name for an asset that is partitioned by source."""
        return (self.key or "").partition("/")[0]

    @property
    def index(self) -> int:
        """The `INDEX` of the key, which numbers the parts or shards of a source; 0 if the key has none."""
        return int((self.key or "").partition("/")[2] or 0)

    def with_asset(self, asset: str) -> "AssetPartition":
        """Return the partition of `asset` that has the same key."""
        return AssetPartition(asset, self.key)
