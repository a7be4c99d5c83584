"""Annotate files that are not among a project's sources."""

from collections.abc import Sequence
from pathlib import Path

from ko_edu_dagster.judge.annotate_files import AnnotationSummary, annotate_files
from ko_edu_dagster.judge.client.endpoint_factory import check_judge
from ko_edu_dagster.project.project import Project, ProjectPath
from ko_edu_dagster.sources.source import Inputs


def annotate_with_project_judge(
    inputs: Inputs,
    output: str | Path,
    *,
    limit: int | None = None,
    text: Sequence[str] = (),
    format: str | None = None,
    skip_audit: bool = False,
    project: ProjectPath = None,
) -> AnnotationSummary:
    """Write each document with its annotation. The judgements enter the project's cache, so a run reuses them.

    Args:
        inputs: Files, directories or Hub addresses.
        output: A Parquet or JSON Lines file.
        limit: Annotate only the first `limit` documents.
        text: The text columns; default: detected.
        format: The input format; default: from the file extension.
        skip_audit: Label without the audit and the canary checks.
        project: The project directory; default: the current project.
    """
    opened = Project(project)
    check_judge(opened.get_judge_settings())
    judge, mask = opened.get_judge_settings(pin=True).apply_skip_audit(skip_audit), opened.config.documents.mask
    return annotate_files(judge, opened.judgements, inputs, output, limit=limit, text=text, format=format, mask=mask)
