"""The Dagster code location, for the project that $KO_EDU_PROJECT or the current directory names."""

from ko_edu_dagster.orchestration.code_location import build_standalone_definitions
from ko_edu_dagster.project.project import Project

defs = build_standalone_definitions(Project())
