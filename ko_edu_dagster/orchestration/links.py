"""URLs of the UI's pages. They have no host, so they also work through `ssh -L`."""

from typing import Any
from urllib.parse import quote, urlencode

import dagster as dg

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.orchestration.namespace import STANDALONE, Namespace
from ko_edu_dagster.project.partitions import REPORT


def get_partition_url(partition: AssetPartition, namespace: Namespace = STANDALONE) -> str:
    """Return the URL of Dagster's page for `partition`."""
    url = "/assets/" + "/".join(namespace.get_asset_key(partition.asset).path)
    return f"{url}?view=partitions&partition={quote(partition.key, safe='')}" if partition.key else url


def get_explorer_links(
    partition: AssetPartition, namespace: Namespace, source_name: str | None = None
) -> dict[str, dg.MetadataValue[Any]]:
    """Return the metadata entries that link a partition, or a whole asset, to the explorer.

    Args:
        partition: Without a key, the whole asset.
        namespace: An embedded one has no explorer, and so no links.
        source_name: Restricts the explorer's list to this source.
    """
    if namespace.is_embedded:
        return {}
    query = {"source": source_name, "split": partition.key if partition.asset == "splits" else None}
    query_string = urlencode({name: value for name, value in query.items() if value})
    url = f"/explorer/browse?{query_string}" if query_string else "/explorer/"
    links: dict[str, dg.MetadataValue[Any]] = {"explorer": dg.MetadataValue.md(f"[Browse the documents]({url})")}
    return (
        {"report": dg.MetadataValue.md("[Open the report](/explorer/report)"), **links}
        if partition == REPORT
        else links
    )
