"""Upload the data set or the classifier to the Hub, without the sources that may not be published."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.dataset.upload import RepoType, upload_directory
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.partitions import TEST, TRAIN
from ko_edu_dagster.project.project import Project, ProjectPath
from ko_edu_dagster.project.upload_history import UploadContent, check_upload_history, record_upload
from ko_edu_dagster.project.upload_staging import stage_dataset, stage_model
from ko_edu_dagster.sources.pii import mask_string
from ko_edu_dagster.sources.pii.kinds import MASKING_VERSION

_NO_LICENSE = re.compile(r"\W*(?:unknown|none|n/?a|tbd|todo|unlicensed|(?:none|not) \w+|없음|미상|불명)?\W*", re.I)


def publish(repo: str, *, model: bool = False, public: bool = False, project: ProjectPath = None) -> str:
    """Upload the data set with its card, and return the repository's URL.

    Args:
        repo: `OWNER/NAME` on the Hub.
        model: Upload the classifier that `[filter]` selects instead.
        public: Make the repository public. Every uploaded source then needs a `license` or `publish = true`.
        project: The project's directory. Defaults to the current project.

    Raises:
        KoEduError: The results are stale, the upload would expose what it should not, or the Hub rejects it.
    """
    project = Project(project)
    repo_type: RepoType = "model" if model else "dataset"
    is_masked = project.config.documents.mask
    excluded = {source.name for source in project.config.source if not source.publish}
    included = [source for source in project.judged_sources if source.publish]
    if public:
        _check_licenses(included)
    if is_masked:
        _check_source_names(included)
    with _open_staging_directory(project) as directory:
        source_names = (stage_model if model else stage_dataset)(Snapshot(project), directory, excluded)
        origins = {name: project.sources[name].origin for name in sorted(source_names)}
        content = UploadContent(origins, MASKING_VERSION if is_masked else 0)
        history = check_upload_history(project, repo, repo_type, content, excluded, public=public)
        url = upload_directory(repo, directory, repo_type=repo_type, public=public)
        record_upload(project, url, repo_type, history)
    return url


def _check_licenses(sources: Sequence[SourceConfig]) -> None:
    unlicensed = [
        source.name
        for source in sources
        if _NO_LICENSE.fullmatch(source.license or "") and "publish" not in source.model_fields_set
    ]
    if unlicensed:
        raise KoEduError(
            f"--public needs a licence for every source, and none is stated for {', '.join(unlicensed)}. "
            "In each such [[source]], set `license`, or `publish = true` to upload it anyway, "
            "or `publish = false` to exclude it."
        )


def _check_source_names(sources: Sequence[SourceConfig]) -> None:
    if names := [source.name for source in sources if mask_string(source.name) != source.name]:
        raise KoEduError(
            f"A source's `name` is uploaded in every id, and these look like personal data: {', '.join(names)}. "
            "Rename them and run `ko-edu run`; their judgements and test documents are kept."
        )


@contextmanager
def _open_staging_directory(project: Project) -> Iterator[Path]:
    """Yield an empty directory on the project's disk, and block rebuilds of the splits meanwhile."""
    store, wait_message = project.store, "The splits are being built or published by another process; waiting for it."
    directory = store.cache / "publish"
    with store.lock(str(TEST), wait_message), store.lock(str(TRAIN), wait_message):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
