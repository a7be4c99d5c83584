"""The files of a Hugging Face Hub data set at one commit. Only HF_ENDPOINT and its redirects are contacted."""

from functools import partial

from huggingface_hub import HfApi, get_session, get_token, hf_hub_url, hf_raise_for_status

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.formats.registry import find_format, require_format
from ko_edu_dagster.sources.http import TIMEOUT, Download, RemoteFile
from ko_edu_dagster.sources.hub.client import call_hub, make_read_error
from ko_edu_dagster.sources.hub.data_files import Repository
from ko_edu_dagster.sources.source import HUB_PREFIX, InputFile, Source, parse_hub_address
from ko_edu_dagster.utils.retry import Backoff

BACKOFF = Backoff(max_attempts=10)


def resolve_revision(path: str, revision: str | None) -> str:
    """Return the commit that `revision`, else the revision in `path`, else the main branch, points to now."""
    return _resolve_repository(path, revision)[1]


def list_hub_files(source: Source) -> list[InputFile]:
    """Return the data files that the config, split and glob of `source` select, in reading order."""
    address = parse_hub_address(source.path)
    if address.path_in_repo and source.files:
        raise KoEduError(f"{source.path} names files both in its path and in `files`. Keep one.")
    repo, commit = _resolve_repository(source.path, source.revision)
    headers = {"Authorization": f"Bearer {token}"} if (token := get_token()) else {}
    sizes = call_hub(source.path, partial(_list_file_sizes, repo, commit, headers))
    pattern = address.path_in_repo or source.files

    def make_download(path: str) -> Download:
        url, name = (
            hf_hub_url(repo, path, repo_type="dataset", revision=commit),
            f"{HUB_PREFIX}datasets/{address.repo}/{path}",
        )
        return Download(url, name, partial(make_read_error, name), BACKOFF, sizes[path], headers)

    def make_file(path: str) -> InputFile:
        download = make_download(path)
        input_format = find_format(path, source.format, is_named=path == pattern) or require_format(download.name)
        open_file = partial(RemoteFile, download)
        return InputFile(
            download.name, sizes[path], open_file, input_format, source.format, get_content_key=commit.__str__
        )

    repository = Repository(source.path, sizes, lambda path: make_download(path).read_range(), source.format)
    return list(map(make_file, repository.select_data_files(source.config, source.split, pattern)))


def _list_file_sizes(repo: str, commit: str, headers: dict[str, str]) -> dict[str, int]:
    """Use the REST endpoint, because `list_repo_tree` has no timeout and hangs on a stalled connection."""
    url: str | None = f"{HfApi().endpoint}/api/datasets/{repo}/tree/{commit}?recursive=true"
    sizes: dict[str, int] = {}
    while url:
        hf_raise_for_status(response := get_session().get(url, headers=headers, timeout=TIMEOUT))
        sizes |= {entry["path"]: entry["size"] for entry in response.json() if entry["type"] == "file"}
        url = response.links.get("next", {}).get("url")
    return sizes


def _resolve_repository(path: str, revision: str | None) -> tuple[str, str]:
    """Return the repository's current name, which differs after a rename, and the commit."""
    address = parse_hub_address(path)
    info = call_hub(
        path, lambda: HfApi().dataset_info(address.repo, revision=revision or address.revision, timeout=TIMEOUT)
    )
    if not info.sha:
        raise KoEduError(f"Cannot read {path}: it has no commit yet.")
    return info.id, info.sha
