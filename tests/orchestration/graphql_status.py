"""The partition states that Dagster's pages read through GraphQL, in the terms of `ko-edu status`."""

from ko_edu_dagster.project.status import get_status

QUERY = """{ assetNodes { assetKey { path } partitionKeys staleStatus staleCauses { partitionKey reason }
  partitionStats { numMaterialized numFailed numPartitions }
  assetPartitionStatuses { ... on DefaultPartitionStatuses { materializedPartitions failedPartitions } } } }"""


def read_ui_states(query_graphql):
    states = {}
    for node in query_graphql(QUERY)["assetNodes"]:
        (asset,), statuses = node["assetKey"]["path"], node["assetPartitionStatuses"]
        stale_keys = {cause["partitionKey"] for cause in node["staleCauses"]}
        if not node["partitionKeys"]:
            states[asset, None] = node["staleStatus"].lower()
        for key in node["partitionKeys"]:
            if key in statuses["materializedPartitions"]:
                states[asset, key] = "stale" if key in stale_keys else "fresh"
            else:
                states[asset, key] = "failed" if key in statuses["failedPartitions"] else "missing"
    return states


def read_command_states(root):
    return {(one["asset"], one["partition"]): one["status"] for one in get_status(root)["partitions"]}
