"""Upload a directory to the Hugging Face Hub."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import RepositoryNotFoundError

from ko_edu_dagster.classifier.registry import CLASSIFIER_KINDS
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.http import TIMEOUT
from ko_edu_dagster.sources.hub.client import LOGIN_HINT, call_hub

RepoType = Literal["dataset", "model"]


def fetch_is_private(repo: str, repo_type: RepoType) -> bool | None:
    """Return whether the repository `repo` of `repo_type` is private, or None if it does not exist."""

    def fetch_visibility() -> bool | None:
        try:
            return bool(HfApi().repo_info(repo, repo_type=repo_type, timeout=TIMEOUT).private)
        except RepositoryNotFoundError:
            return None

    return call_hub(repo, fetch_visibility)


def upload_directory(repo: str, directory: Path, *, repo_type: RepoType, public: bool) -> str:
    """Upload in one commit, which also deletes the splits or classifier that it replaces, and return the URL.

    Args:
        repo: `OWNER/NAME` on the Hub. It is created if necessary.
        directory: The files to upload, except hidden ones.
        repo_type: The kind of repository.
        public: Make the repository public. If false, a repository that is already public is rejected.
    """
    names = (path.relative_to(directory).as_posix() for path in sorted(directory.rglob("*")) if path.is_file())
    files = [name for name in names if "/." not in f"/{name}"]
    if not files:
        raise KoEduError(f"There is nothing to upload in {directory}.")
    if not (token := get_token()):
        raise KoEduError(f"Uploading to the Hub needs a token with write access: {LOGIN_HINT}.")
    api = HfApi(token=token)
    managed_names = {"data", *(kind.model_file_name for kind in CLASSIFIER_KINDS.values())}

    def commit_files() -> str:
        # Created private even with `public`, so that a failed upload exposes nothing.
        url = api.create_repo(repo, repo_type=repo_type, private=True, exist_ok=True)
        info = (api.dataset_info if repo_type == "dataset" else api.model_info)(url.repo_id, timeout=TIMEOUT)
        if not info.private and not public:
            raise KoEduError(f"{repo} exists and is public. Pass --public to upload to it, or choose another name.")
        remote_files = (file.rfilename for file in info.siblings or [])
        replaceable = {name for name in remote_files if name.partition("/")[0] in managed_names}
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(name) for name in sorted(replaceable.difference(files))),
            *(CommitOperationAdd(name, directory / name) for name in files),
        ]
        try:
            api.create_commit(info.id, operations, repo_type=repo_type, commit_message="Upload with ko-edu")
        except RuntimeError as error:
            # huggingface_hub wraps every failure of an LFS upload in RuntimeError.
            raise error.__cause__ or KoEduError(f"Cannot upload to {repo}: {error}") from None
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            raise KoEduError(f"The Hub refuses the upload to {repo}: {error}") from None
        if public and info.private:
            api.update_repo_settings(info.id, repo_type=repo_type, private=False)
        return str(url)

    return call_hub(repo, commit_files, _make_upload_error)


def _make_upload_error(repo: str, status: int, headers: Mapping[str, str]) -> KoEduError:
    reasons = {
        401: f"the Hub does not accept the token. To replace it, {LOGIN_HINT}.",
        403: "the token may not write there. Use one with write access, and an owner that you belong to.",
        404: "it does not exist, or the token may not see it. Check the owner's name.",
    }
    hub_message = f" The Hub says: {headers['X-Error-Message']}" if "X-Error-Message" in headers else ""
    return KoEduError(f"Cannot upload to {repo}: {reasons.get(status, f'the Hub answers HTTP {status}.')}{hub_message}")
