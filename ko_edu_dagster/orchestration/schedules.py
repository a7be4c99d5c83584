"""The schedule that appends new Common Crawl dumps to the config and builds them."""

import dagster as dg

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.asset_factory import NO_RETRIES
from ko_edu_dagster.orchestration.backfill import find_active_build, launch_backfill
from ko_edu_dagster.orchestration.instance.backfills import reload_code_location
from ko_edu_dagster.orchestration.namespace import DUMP_JOB_NAME, Namespace
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.progress import escape_control_characters, log


def _build_new_dumps(context: dg.OpExecutionContext, project: Project, namespace: Namespace) -> None:
    from ko_edu_dagster.project.dump_discovery import append_dumps

    if active_build := find_active_build(project, context.instance, namespace, ignored_run_id=context.run.run_id):
        log.info(f"Nothing appended, because {active_build} is building.")
        return
    try:
        log.info(f"Appended: {', '.join(append_dumps(project)) or 'no new dump'}.")
    except KoEduError as error:
        # An unavailable index must not block the dumps that are already appended.
        log.warning(str(error))
    project = project.reload()
    if any(source.dump for source in project.config.source) and (pending := Snapshot(project).get_pending()):
        reload_code_location(context.instance, context.run)
        backfill_id = launch_backfill(context.instance, pending, "New dumps", namespace=namespace)
        log.info(f"Backfill {backfill_id} builds {len(pending):,} partitions.")


def build_dump_schedule(project: Project, cron: str, namespace: Namespace) -> dg.ScheduleDefinition:
    """Return the schedule `new_dumps`, which is on by default.

    Args:
        project: The project to append to.
        cron: When it ticks.
        namespace: The names of the schedule, its job and the project's assets.

    Raises:
        KoEduError: If `cron` is invalid.
    """
    name, project_key = namespace.get_name(DUMP_JOB_NAME), namespace.get_resource_key("project")

    @dg.op(
        name=namespace.get_name("append_and_build"),
        required_resource_keys={project_key},
        description="Appends each new dump to the config, then launches a backfill of what is missing or stale.",
    )
    def append_and_build(context: dg.OpExecutionContext) -> None:
        try:
            with getattr(context.resources, project_key).open_project(context) as current_project:
                _build_new_dumps(context, current_project, namespace)
        except KoEduError as error:
            raise dg.Failure(escape_control_characters(str(error))) from None

    @dg.job(name=name, tags=NO_RETRIES, description="Finds new Common Crawl dumps and builds them up to the report.")
    def dump_job() -> None:
        append_and_build()

    def evaluate_tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        active_build = find_active_build(project, context.instance, namespace)
        return dg.SkipReason(f"{active_build} is building.") if active_build else dg.RunRequest()

    try:
        default_status = dg.DefaultScheduleStatus.RUNNING
        return dg.schedule(cron, name=name, job=dump_job, default_status=default_status)(evaluate_tick)
    except dg.DagsterInvalidDefinitionError as error:
        raise KoEduError(f"commoncrawl.cron: {error}") from None
