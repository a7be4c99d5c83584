"""A project's Dagster definitions: for `ko-edu` itself, or to merge into a user's code location."""

import re
import warnings
from collections.abc import Mapping, Sequence

import dagster as dg

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.asset_factory import build_assets
from ko_edu_dagster.orchestration.namespace import STANDALONE, Namespace
from ko_edu_dagster.orchestration.schedules import build_dump_schedule
from ko_edu_dagster.project.project import Project, ProjectPath
from ko_edu_dagster.project.project_cache import ProjectCache
from ko_edu_dagster.resources.gpu import GpuResource
from ko_edu_dagster.resources.project import ProjectResource

Dependency = dg.AssetDep | dg.AssetsDefinition | dg.AssetSpec | dg.AssetKey | str


def _ignore_preview_warnings() -> None:
    """Partitioned checks and static mappings are marked as previews, which users cannot act on."""
    for category in (dg.PreviewWarning, dg.BetaWarning):
        warnings.filterwarnings("ignore", category=category)


def _assemble_definitions(
    project: Project,
    namespace: Namespace,
    gpu: GpuResource,
    source_deps: Sequence[dg.AssetDep] = (),
    cache: ProjectCache | None = None,
) -> dg.Definitions:
    crawl = project.config.commoncrawl
    return dg.Definitions(
        # A project that consists of dumps has no source until the first tick.
        assets=[] if crawl and not project.sources else build_assets(project, namespace, source_deps),
        schedules=[build_dump_schedule(project, crawl.cron, namespace)] if crawl else [],
        resources={
            namespace.get_resource_key("project"): ProjectResource(project.root, not namespace.is_embedded, cache),
            namespace.get_resource_key("gpu"): gpu,
        },
    )


def build_standalone_definitions(project: Project, cache: ProjectCache | None = None) -> dg.Definitions:
    """Return the definitions that `ko-edu run` and `ko-edu ui` load for `project`; runs share `cache`."""
    _ignore_preview_warnings()
    executor = dg.Definitions(executor=dg.in_process_executor)
    return dg.Definitions.merge(_assemble_definitions(project, STANDALONE, GpuResource(), cache=cache), executor)


def _convert_source_deps(
    project: Project, source_deps: Mapping[str, Dependency | list[Dependency]]
) -> list[dg.AssetDep]:
    if unknown_names := sorted(source_deps.keys() - project.sources.keys()):
        raise KoEduError(f"source_deps has unknown sources {unknown_names}; the sources are {list(project.sources)}.")
    converted: dict[dg.AssetKey, dg.AssetDep] = {}
    for value in source_deps.values():
        for dependency in value if isinstance(value, list) else [value]:
            if isinstance(dependency, dg.AssetDep):
                converted[dependency.asset_key] = dependency
                continue
            for target in dependency.keys if isinstance(dependency, dg.AssetsDefinition) else [dependency]:
                # Between two partitioned assets, Dagster's default mapping would match equal keys.
                asset_dep = dg.AssetDep(target, partition_mapping=dg.AllPartitionMapping())
                converted[asset_dep.asset_key] = asset_dep
    return list(converted.values())


def build_definitions(
    project: ProjectPath = None,
    *,
    key_prefix: str | Sequence[str] | None = None,
    source_deps: Mapping[str, Dependency | list[Dependency]] | None = None,
    gpu: GpuResource | None = None,
) -> dg.Definitions:
    """Return a project's assets, checks and schedule, for `Definitions.merge`. They set no executor.

    Args:
        project: The project directory; default: found as the command finds it.
        key_prefix: Prefixes every asset key, and the names of ops, groups, resources, the job and the schedule.
        source_deps: By source name, the asset or list of assets that write the source's files.
        gpu: The resource of the assets that use the GPU; default: `GpuResource()`.

    Raises:
        KoEduError: The config or `key_prefix` is invalid, or `source_deps` names an unknown source.
    """
    prefix = tuple(key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix or ())
    if prefix and not all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", component) for component in prefix):
        raise KoEduError(f"Each component of key_prefix must match [A-Za-z][A-Za-z0-9_-]*; got {key_prefix!r}.")
    loaded_project = Project(project)
    with warnings.catch_warnings():
        _ignore_preview_warnings()
        dependencies = _convert_source_deps(loaded_project, source_deps or {})
        return _assemble_definitions(loaded_project, Namespace(prefix, True), gpu or GpuResource(), dependencies)
