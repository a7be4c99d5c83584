"""How a project trains an encoder and filters with one."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, replace
from typing import Any

from ko_edu_dagster.build.asset import BuildContext
from ko_edu_dagster.classifier.encoder.settings import EncoderOptions, require_encoder_extra
from ko_edu_dagster.classifier.registry import get_classifier_kind, hash_model
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.project import Project

ENCODER = "encoder"


def get_encoder_options(project: Project, *, pin: bool = False) -> EncoderOptions:
    """Return the options under `[classifier]` at their pinned revision. With `pin`, query the Hub if there is none."""
    options = EncoderOptions.from_mapping(project.config.classifier.model_dump(exclude={"kinds"}))
    if (local_options := replace(options, base_model=str(project.root / options.base_model))).local_directory:
        return local_options
    requested = options.get_requested_revision()
    revision = project.pins.get_revision(options.base_model, requested, options.resolve_revision if pin else None)
    return replace(options, revision=revision)


def get_encoder_fingerprint(project: Project) -> dict[str, Any]:
    """Return the settings whose change makes the trained encoder stale. A directory is identified by its content."""
    options = get_encoder_options(project)
    if directory := options.local_directory:
        options = replace(options, base_model=hash_model(directory, project.store.get_file_hash))
    return asdict(options)


def filters_with_encoder(project: Project) -> bool:
    """Return whether `[filter]` selects an encoder. A missing model is not one; the preflight reports it."""
    config = project.config.filter
    if not config.model:
        return config.classifier == ENCODER
    with suppress(KoEduError):
        path = project.resolve_model_path(config.model)
        return path is not None and get_classifier_kind(ENCODER).is_model(path)
    return False


def check_encoder_extra(project: Project) -> None:
    """Raise KoEduError if torch or transformers is missing. In a cluster, only the GPU workers need them."""
    if not project.config.cluster:
        require_encoder_extra()


def hold_device_for_kind(context: BuildContext, kind: str) -> AbstractContextManager[object]:
    """Return a context manager that, for an encoder, takes the GPU from the run's `GpuResource`."""
    if kind != ENCODER:
        return nullcontext()
    from ko_edu_dagster.classifier.encoder.device import hold_device

    return hold_device(lambda: context.gpu.reserve(context.project.config.judge.engine.gpu))
