"""Deduplicate Korean text, judge it, distil a classifier and filter corpora.

Each command is a function here. A function's module is imported when it is first used, so importing this is free.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ko_edu_dagster.classifier.loading import load_classifier as load_classifier
    from ko_edu_dagster.classifier.training import train_classifier as train
    from ko_edu_dagster.decontamination.decontaminate import decontaminate as decontaminate
    from ko_edu_dagster.dedup.deduplicate import deduplicate as deduplicate
    from ko_edu_dagster.errors import KoEduError as KoEduError
    from ko_edu_dagster.export.export_corpus import export_corpus as export
    from ko_edu_dagster.filtering.filter_corpus import filter_corpus as filter_corpus
    from ko_edu_dagster.filtering.scoring import score_corpus as score
    from ko_edu_dagster.lineage.trace import trace_documents as trace
    from ko_edu_dagster.orchestration.code_location import build_definitions as build_definitions
    from ko_edu_dagster.orchestration.runner import run_project as run
    from ko_edu_dagster.project.annotate_files import annotate_with_project_judge as annotate
    from ko_edu_dagster.project.config_writer import add_sources as add
    from ko_edu_dagster.project.config_writer import init_project as init
    from ko_edu_dagster.project.corrections import set_correction as correct
    from ko_edu_dagster.project.publishing import publish as publish
    from ko_edu_dagster.project.set_aside import set_aside_shards as set_aside
    from ko_edu_dagster.project.status import get_status as status

_EXPORTS = {
    "build_definitions": ("orchestration.code_location", "build_definitions"),
    "run": ("orchestration.runner", "run_project"),
    "filter_corpus": ("filtering.filter_corpus", "filter_corpus"),
    "load_classifier": ("classifier.loading", "load_classifier"),
    "score": ("filtering.scoring", "score_corpus"),
    "train": ("classifier.training", "train_classifier"),
    "deduplicate": ("dedup.deduplicate", "deduplicate"),
    "decontaminate": ("decontamination.decontaminate", "decontaminate"),
    "export": ("export.export_corpus", "export_corpus"),
    "KoEduError": ("errors", "KoEduError"),
    "add": ("project.config_writer", "add_sources"),
    "init": ("project.config_writer", "init_project"),
    "annotate": ("project.annotate_files", "annotate_with_project_judge"),
    "correct": ("project.corrections", "set_correction"),
    "publish": ("project.publishing", "publish"),
    "set_aside": ("project.set_aside", "set_aside_shards"),
    "status": ("project.status", "get_status"),
    "trace": ("lineage.trace", "trace_documents"),
}
"""The module and the attribute behind each public name."""
__all__ = [
    "KoEduError",
    "add",
    "annotate",
    "build_definitions",
    "correct",
    "decontaminate",
    "deduplicate",
    "export",
    "filter_corpus",
    "init",
    "load_classifier",
    "publish",
    "run",
    "score",
    "set_aside",
    "status",
    "trace",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name, attribute_name = _EXPORTS[name]
    return getattr(importlib.import_module(f"{__name__}.{module_name}"), attribute_name)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing the subpackage `export` binds it here, which would hide the function of that name.
        if not (name in _EXPORTS and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
