import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import dagster_webserver
import pytest
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import InProcessWorkspaceLoadTarget

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.event_recovery import recover_events
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.instance.webserver import OVERVIEW_QUERY_NAME, ManifestWebserver
from ko_edu_dagster.project.project import Project
from tests.orchestration.asgi import send_request
from tests.orchestration.graphql_status import read_command_states, read_ui_states
from tests.projects import build_all, make_project, make_rows, take_snapshot, write_rows

DEFINITIONS = """from ko_edu_dagster.orchestration.code_location import Project, build_standalone_definitions
defs = build_standalone_definitions(Project({root!r}))"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Source a is fresh, b is stale, c has failed and d is missing."""
    root = make_project(tmp_path_factory.mktemp("webserver"), {name: make_rows(name, 3) for name in "ab"})
    build_all(root, "judge_audit")
    make_project(root, {"a": make_rows("a", 3), "b": make_rows("b", 4), "c": [{"other": 1}], "d": make_rows("d", 1)})
    with pytest.raises(KoEduError):
        build_all(root, "documents")
    (root / "definitions.py").write_text(DEFINITIONS.format(root=str(root)))
    origin = InProcessCodeLocationOrigin(LoadableTargetOrigin(python_file=str(root / "definitions.py")))
    with (
        open_instance(Project(root)) as instance,
        WorkspaceProcessContext(instance, InProcessWorkspaceLoadTarget(origin)) as context,
    ):
        recover_events(take_snapshot(root), instance)
        write_rows(root / "inputs" / "b.jsonl", make_rows("b", 5))
        snapshots = SimpleNamespace(get_snapshot=lambda: take_snapshot(root))
        routes = ManifestWebserver(context, snapshots, lambda nonce: f"<header {nonce}>").build_routes()

        def query_graphql(query):
            reply = json.loads(send_request(routes, "/graphql", json.dumps({"query": query}), "application/json")[1])
            assert "errors" not in reply, reply
            return reply["data"]

        yield SimpleNamespace(root=root, instance=instance, routes=routes, query_graphql=query_graphql)


def query_asset(server, name, fields):
    return server.query_graphql(
        f'{{ assetNodeOrError(assetKey: {{path: ["{name}"]}}) {{ ... on AssetNode {{ {fields} }} }} }}'
    )["assetNodeOrError"]


def test_partition_states_equal_those_of_the_status_command(server):
    states = read_ui_states(server.query_graphql)
    assert states == read_command_states(server.root)
    assert [states["documents", name] for name in "abcd"] == ["fresh", "stale", "failed", "missing"]
    fields = """staleStatus staleStatusByPartition staleCauses(partition: "b") { reason }
        partitionStats { numMaterialized numFailed }"""
    node = query_asset(server, "documents", fields)
    assert (node["staleStatus"], node["staleStatusByPartition"]) == ("STALE", ["FRESH", "STALE", "MISSING", "MISSING"])
    assert node["staleCauses"] == [{"reason": "b is stale: input_files changed"}]
    assert node["partitionStats"] == {"numMaterialized": 2, "numFailed": 1}


def test_the_overview_shows_totals_and_other_pages_show_the_partition(server):
    def query_counts(operation_name):
        fields = "assetMaterializations(limit: 1) { metadataEntries { label ... on IntMetadataEntry { intValue } } }"
        query = f"""query {operation_name} {{
            assetOrError(assetKey: {{path: ["documents"]}}) {{ ... on Asset {{ {fields} }} }} }}"""
        (event,) = server.query_graphql(query)["assetOrError"]["assetMaterializations"]
        return {entry["label"]: entry.get("intValue") for entry in event["metadataEntries"]}

    totals = query_counts(OVERVIEW_QUERY_NAME)
    assert (totals["dagster/row_count"], totals["read"], query_counts("Other")["read"]) == (7, 7, 4)


def test_events_are_recovered_once(server):
    last_event_id = server.instance.event_log_storage.get_maximum_record_id()
    recover_events(take_snapshot(server.root), server.instance)
    assert server.instance.event_log_storage.get_maximum_record_id() == last_event_id > 0


def test_a_deleted_output_is_not_shown_as_up_to_date(server, tmp_path):
    directory = server.root / "build" / "judge_audit"
    shutil.move(directory, tmp_path / "audit")
    node = query_asset(server, "judge_audit", "staleStatus staleCauses { reason }")
    shutil.move(tmp_path / "audit", directory)
    assert node["staleStatus"] == "MISSING" and "deleted" in node["staleCauses"][0]["reason"]


def test_the_header_is_added_with_the_pages_nonce(server):
    page = send_request(server.routes, "/runs")[1]
    assert f'<script nonce="{page.partition("<body><header ")[2].partition(">")[0]}"' in page


def test_dagsters_frontend_still_has_the_names_that_are_relied_on():
    scripts = b"".join(path.read_bytes() for path in Path(dagster_webserver.__file__).parent.glob("webapp/**/*.js"))
    for name in (f"query {OVERVIEW_QUERY_NAME}(", "minimalAssetNodeBox", "minimalNodeStaleDot", "--minimal-bg"):
        assert name.encode() in scripts, name
