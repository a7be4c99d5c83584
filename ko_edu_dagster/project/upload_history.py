"""Record what each Hub repository has received, because its earlier commits keep what a later upload omits."""

from dataclasses import dataclass
from pathlib import Path

from ko_edu_dagster.dataset.upload import RepoType, fetch_is_private
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.progress import log
from ko_edu_dagster.utils.versioned_json import read_record, write_record

_UNRECORDED_MASKING_VERSION = 1
"""The version of the uploads that were made before versions were recorded."""


@dataclass(frozen=True)
class UploadContent:
    origins: dict[str, str]
    """Each source's `origin`, by its name."""
    masking_version: int
    """0 for unmasked data. For several uploads, the lowest."""


def _get_history_path(project: Project) -> Path:
    return project.root / "pins" / "published.json"


def check_upload_history(
    project: Project, repo: str, repo_type: RepoType, content: UploadContent, excluded: set[str], *, public: bool
) -> UploadContent:
    """Warn if earlier commits hold more than this upload, and return the content of all commits including this one.

    Args:
        project: The project that uploads.
        repo: `OWNER/NAME`, or a bare name in the user's own namespace.
        repo_type: The kind of repository.
        content: What this upload holds.
        excluded: The names of the sources with `publish = false`.
        public: Whether this upload makes the repository public.

    Raises:
        KoEduError: `public` would expose such commits.
    """
    record = read_record(_get_history_path(project)) or {}
    uploads = record.get(repo_type, {})
    repo_id = next((name for name in uploads if repo.lower() in (name, name.partition("/")[2])), None)
    if not repo_id:
        return content
    origins: dict[str, str] = uploads[repo_id]
    masking_version = record.get("masking_versions", {}).get(f"{repo_type}/{repo_id}", _UNRECORDED_MASKING_VERSION)
    renamed = {name for name, origin in origins.items() if origin in content.origins.values()} - excluded
    omitted = sorted(origins.keys() - content.origins.keys() - renamed)
    if repo_type == "dataset" and masking_version < content.masking_version:
        omitted.append("unmasked personal data")
    if omitted:
        is_private = fetch_is_private(repo if "/" in repo else repo_id, repo_type)
        if is_private is None:
            return content
        problem = f"Earlier commits of {repo} may hold {', '.join(omitted)}, which this upload leaves out."
        if is_private and public:
            raise KoEduError(f"{problem} --public would show them. Publish under a new name, or delete it first.")
        log.warning(f"{problem} To remove them, delete the repository and publish again.")
    return UploadContent(origins | content.origins, min(masking_version, content.masking_version))


def record_upload(project: Project, url: str, repo_type: RepoType, history: UploadContent) -> None:
    """Store `history`, the result of `check_upload_history`, for the repository of `repo_type` at `url`."""
    record = read_record(_get_history_path(project)) or {}
    repo_id = "/".join(url.lower().split("/")[-2:])
    record.setdefault(repo_type, {})[repo_id] = history.origins
    record.setdefault("masking_versions", {})[f"{repo_type}/{repo_id}"] = history.masking_version
    write_record(_get_history_path(project), record)
