"""Find a project directory, and resolve the paths, sources and models that its config names."""

import glob
import importlib
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ko_edu_dagster.build.graph import PartitionGraph
from ko_edu_dagster.build.manifest_store import ManifestStore
from ko_edu_dagster.build.snapshot import UpstreamCache
from ko_edu_dagster.classifier.registry import BUILTIN_MODEL_PATH, CLASSIFIER_KINDS, hash_model
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.project.config import CONFIG_NAME, SourceConfig
from ko_edu_dagster.project.config_parser import parse_config, read_config_text
from ko_edu_dagster.project.pinned_state import PinnedState
from ko_edu_dagster.sources.file_discovery import would_list
from ko_edu_dagster.sources.source import HUB_PREFIX, Source

PROJECT_VARIABLE = "KO_EDU_PROJECT"
RESULT_NAMES = ("dataset", "filtered", "report.html")
"""The entries of the project directory that a run overwrites."""

_ASSET_REGISTRY_MODULE = "ko_edu_dagster.assets"
"""Loaded by name, like a plugin: the assets import this package, and not the reverse."""
_EXAMPLE_OUTPUTS = (
    "build/documents/source/documents.parquet",
    "dataset/data/train-00000.parquet",
    "filtered/source/0000.parquet",
    "pins/test.json",
)

ProjectPath = str | os.PathLike[str] | None
"""A project directory; None finds one as the command does."""


def find_project_root(directory: ProjectPath = None) -> Path:
    """Return the project at `directory`, else at $KO_EDU_PROJECT, else in the working directory or its `data/`."""
    given = directory or os.environ.get(PROJECT_VARIABLE)
    candidates = [Path(given).expanduser()] if given else [Path.cwd(), Path.cwd() / "data"]
    for candidate in candidates:
        if (candidate / CONFIG_NAME).is_file():
            return candidate.resolve()
    raise KoEduError(f"There is no {CONFIG_NAME} in {candidates[0]}. Make a project with `ko-edu init`, or use -C DIR.")


def resolve_relative_path(base_directory: Path, path: str) -> str:
    """Return `path` relative to `base_directory`, which is escaped if `path` is a glob."""
    expanded = Path(path).expanduser()
    is_glob = glob.escape(path) != path and not (base_directory / expanded).exists()
    return os.path.normpath((glob.escape(str(base_directory)) if is_glob else base_directory) / expanded)


def resolve_source_path(root: Path, path: str) -> str:
    """Return a source's local `path` as an absolute one. Raises KoEduError if it overlaps the project's outputs."""
    if "://" in path:
        raise KoEduError(f"Only hf:// and cc:// addresses can be read. Download {path}, and name the file.")
    absolute_path = resolve_relative_path(root, path)
    if any((root / Path(path).expanduser()).resolve().is_relative_to(root / name) for name in RESULT_NAMES):
        raise KoEduError(f"{path} is among the project's results, which a run overwrites. Read a copy from elsewhere.")
    if any(would_list(absolute_path, root / output) for output in _EXAMPLE_OUTPUTS):
        raise KoEduError(f"{path} holds the project, so it would read its own outputs. Name the input files in it.")
    return absolute_path


class Project:
    """A project directory, with its config as it was when this object was created."""

    def __init__(self, directory: ProjectPath = None) -> None:
        self.root = find_project_root(directory)
        self.config_path = self.root / CONFIG_NAME
        self.config = parse_config(read_config_text(self.config_path), self.config_path)
        self.sources = {source.name: source for source in self.config.source}
        self.judged_sources = [source for source in self.config.source if self.config.count_shards(source)]
        self.store = ManifestStore(self.root)
        self.pins = PinnedState(self.store)
        self.judgements = self.root / "judgements"
        self.dataset = self.root / "dataset"
        self.models = self.root / "models"
        self.filtered = self.root / "filtered"
        self.report = self.root / "report.html"
        self.upstream_cache: UpstreamCache | None = None

    def __fspath__(self) -> str:
        return str(self.root)

    def reload(self) -> "Project":
        """Return the same project with its config as it is now."""
        return Project(self.root)

    @cached_property
    def graph(self) -> PartitionGraph:
        if not self.sources:
            raise KoEduError("The project has no source. Add one with `ko-edu add INPUT`.")
        return PartitionGraph(self, importlib.import_module(_ASSET_REGISTRY_MODULE).ASSETS)

    def get_judge_settings(self, *, pin: bool = False) -> JudgeSettings:
        """Return the judge's settings at its pinned revision. With `pin`, query the Hub if none is pinned yet."""
        settings = self.config.judge.resolve_paths(self.root)
        if settings.kind == "builtin":
            return settings

        def resolve() -> str | None:
            from ko_edu_dagster.judge.tokenizer import resolve_revision

            return resolve_revision(settings)

        revision = self.pins.get_revision(self.config.judge.model, settings.revision, resolve if pin else None)
        return settings.model_copy(update={"revision": revision})

    def pin_judge_revision(self) -> None:
        self.get_judge_settings(pin=True)

    def get_source(self, config: SourceConfig, part: int = 0, *, pin: bool = False) -> Source:
        """Return the reader settings for `part` of a source. With `pin`, query the Hub if no revision is pinned."""
        source = Source(
            config.path if config.is_remote else resolve_source_path(self.root, config.path),
            part=part,
            **config.model_dump(
                include={"text", "id", "take", "seed", "parts", "config", "split", "files", "format", "url"}
            ),
        )
        if self.config.commoncrawl:
            source = replace(source, base_url=self.config.commoncrawl.base_url)
        if not config.path.startswith(HUB_PREFIX):
            return source

        def resolve() -> str:
            from ko_edu_dagster.sources.hub.files import resolve_revision

            return resolve_revision(config.path, config.revision)

        return replace(source, revision=self.pins.get_revision(config.path, config.revision, resolve if pin else None))

    def resolve_model_path(self, name: str) -> Path | None:
        """Return the model of `name`, which is a version in `models/` or a path; None for `builtin`."""
        if name == "builtin":
            return None
        for base in (self.models / name, self.root / Path(name).expanduser()):
            for candidate in (base, *(base / kind.model_file_name for kind in CLASSIFIER_KINDS.values())):
                if candidate.is_file() or any(kind.is_model(candidate) for kind in CLASSIFIER_KINDS.values()):
                    return candidate
        versions = ", ".join(sorted(path.name for path in self.models.glob("*-*"))) or "none yet"
        raise KoEduError(f"The model {name!r} is neither a file nor a kept version. Kept versions: {versions}.")

    def get_model_hash(self, name: str) -> str:
        """Return the content hash of the model that `resolve_model_path` finds for `name`."""
        return hash_model(self.resolve_model_path(name) or BUILTIN_MODEL_PATH, self.store.get_file_hash)
