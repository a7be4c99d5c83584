"""Convert the asset declarations into Dagster assets, each of which materializes one partition per run."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg
from pydantic import Field

from ko_edu_dagster.assets import ASSETS
from ko_edu_dagster.build.asset import Asset, BuildOptions, CheckResult
from ko_edu_dagster.build.materialize import FailedCheckError, materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.code_versions import compute_code_versions
from ko_edu_dagster.orchestration.instance.partition_pools import PARTITION_POOLS_TAG
from ko_edu_dagster.orchestration.links import get_explorer_links
from ko_edu_dagster.orchestration.metadata import make_partition_metadata
from ko_edu_dagster.orchestration.metadata_values import make_text
from ko_edu_dagster.orchestration.namespace import Namespace
from ko_edu_dagster.orchestration.partition_mappings import build_partition_mappings
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.progress import escape_control_characters

NO_RETRIES = {"dagster/max_retries": "0"}

Events = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]


class JudgeLaunchConfig(dg.Config):
    """Launch options of the assets that use the judge."""

    skip_audit: bool = Field(default=False, description="Judge even though judge_audit has not passed.")
    rejudge: bool = Field(default=False, description="Go ahead with a change that invalidates over 10,000 judgements.")


def make_launch_config(asset_names: Iterable[str], options: BuildOptions) -> dict[str, Any]:
    """Return the `ops` of a run config that passes `options` to those of `asset_names` that use the judge."""
    config = JudgeLaunchConfig(skip_audit=options.skip_audit, rejudge=options.rejudge).model_dump()
    judge_asset_names = {asset.name for asset in ASSETS if asset.hooks.uses_judge}
    return {name: {"config": config} for name in asset_names if name in judge_asset_names}


def convert_check_results(asset: Asset, results: Iterable[CheckResult]) -> list[dg.AssetCheckResult]:
    """Return Dagster's form of `results`. A check of `asset` that does not apply has none, and shows as skipped."""
    is_blocking = {spec.name: spec.blocking for spec in asset.checks}
    return [
        dg.AssetCheckResult(
            check_name=result.name,
            passed=result.passed,
            severity=dg.AssetCheckSeverity.ERROR if is_blocking[result.name] else dg.AssetCheckSeverity.WARN,
            metadata={"detail": make_text(result.detail)},
        )
        for result in results
        if result.name in is_blocking
    ]


def _materialize(
    context: dg.AssetExecutionContext, project: Project, asset: Asset, options: BuildOptions, namespace: Namespace
) -> Events:
    partition = AssetPartition(asset.name, context.partition_key if context.has_partition_key else None)
    selected_names = {key.name for key in context.selected_asset_check_keys}

    def select_checks(results: Iterable[CheckResult]) -> list[dg.AssetCheckResult]:
        return convert_check_results(asset, (result for result in results if result.name in selected_names))

    try:
        if not context.selected_asset_keys:
            # A run of checks alone repeats their stored results, and never spends GPU time.
            yield from select_checks(
                CheckResult(**one) for one in Snapshot(project).get_fresh_manifest(partition).checks
            )
            return
        manifest, was_built = materialize_partition(project, partition, options)
    except KoEduError as error:
        if isinstance(error, FailedCheckError):
            yield from select_checks(error.checks)
        if not asset.hooks.is_retryable:
            context.instance.add_run_tags(context.run.run_id, NO_RETRIES)
        raise dg.Failure(escape_control_characters(str(error))) from None
    yield dg.MaterializeResult(
        asset_key=namespace.get_asset_key(asset.name),
        metadata=make_partition_metadata(Snapshot(project), partition, manifest, namespace, was_built=was_built),
        data_version=dg.DataVersion(manifest.content),
        check_results=select_checks(CheckResult(**check) for check in manifest.checks),
    )


def _build_asset(project: Project, asset: Asset, spec: dg.AssetSpec, namespace: Namespace) -> dg.AssetsDefinition:
    pools = {partition.key: asset.get_pool(project, partition) for partition in project.graph.partitions[asset.name]}
    default_pool = "cpu" if "cpu" in pools.values() else "gpu"
    other_pools = {key: pool for key, pool in pools.items() if pool != default_pool}
    project_key, gpu_key = namespace.get_resource_key("project"), namespace.get_resource_key("gpu")
    uses_gpu = asset.hooks.uses_judge or "gpu" in pools.values()

    def run_step(context: dg.AssetExecutionContext, options: BuildOptions) -> Events:
        with getattr(context.resources, project_key).open_project(context) as current_project:
            if uses_gpu:
                options = replace(options, gpu=getattr(context.resources, gpu_key).get_session())
            yield from _materialize(context, current_project, asset, options, namespace)

    def materialize(context: dg.AssetExecutionContext) -> Events:
        yield from run_step(context, BuildOptions())

    def materialize_with_judge(context: dg.AssetExecutionContext, config: JudgeLaunchConfig) -> Events:
        yield from run_step(context, BuildOptions(config.skip_audit, config.rejudge))

    check_specs = [
        dg.AssetCheckSpec(
            check.name,
            asset=spec.key,
            description=check.description,
            blocking=check.blocking,
            partitions_def=spec.partitions_def,
        )
        for check in asset.checks
    ]
    return dg.multi_asset(
        name=namespace.get_name(asset.name),
        specs=[spec],
        check_specs=check_specs,
        pool=default_pool,
        op_tags={PARTITION_POOLS_TAG: json.dumps(other_pools)} if other_pools else None,
        required_resource_keys={project_key, gpu_key} if uses_gpu else {project_key},
        # Makes the results of checks optional.
        can_subset=True,
    )(materialize_with_judge if asset.hooks.uses_judge else materialize)


def build_assets(
    project: Project, namespace: Namespace, source_deps: Sequence[dg.AssetDep] = ()
) -> list[dg.AssetsDefinition]:
    """Return a Dagster asset for every configured asset.

    Args:
        project: The project.
        namespace: The names to give the assets and their resources.
        source_deps: Further dependencies of `documents`.
    """
    code_versions, definitions = compute_code_versions(project), []
    for asset in project.graph.ordered_assets:
        keys = [partition.key for partition in project.graph.partitions[asset.name] if partition.key]
        columns = [dg.TableColumn(name, *details) for name, details in asset.get_columns(project).items()]
        links = get_explorer_links(AssetPartition(asset.name), namespace)
        dependencies = [
            dg.AssetDep(namespace.get_asset_key(name), partition_mapping=mapping)
            for name, mapping in build_partition_mappings(project.graph, asset.name).items()
        ]
        spec = dg.AssetSpec(
            namespace.get_asset_key(asset.name),
            description=asset.description,
            group_name=namespace.get_name(asset.group),
            kinds=asset.kinds,
            metadata={"dagster/column_schema": dg.TableSchema(columns), **links},
            code_version=code_versions[asset.name],
            partitions_def=dg.StaticPartitionsDefinition(keys) if keys else None,
            deps=[*dependencies, *(source_deps if asset.name == "documents" else ())],
        )
        definitions.append(_build_asset(project, asset, spec, namespace))
    return definitions
