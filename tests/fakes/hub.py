"""A loopback Hugging Face Hub.

with serve_fake_hub() as hub:       # this process and its children now use it; `hub.env` holds the variables
    add_preset_sources(hub, row_count=200)  # from tests.fakes.hub_sources
    hub.add("owner/name", {"data/train.jsonl": b"..."})
    hub.repos["dataset", "owner/name"].files
"""

import base64
import hashlib
import json
import os
import re
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest import mock
from urllib.parse import parse_qs, quote, unquote, urlsplit

from huggingface_hub import constants

from tests.fakes.file_server import FileServer

USER, TOKEN, READ_TOKEN = "tester", "hf_fakeWriteToken", "hf_fakeReadToken"
_TREE_PAGE = 200
_API = re.compile(r"/api/(dataset|model)s/([^/]+/[^/]+)(?:/(\w+)(?:/([^/]+))?)?")
_RESOLVE = re.compile(r"/(dataset)?(?:s/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


@dataclass
class Repo:
    kind: str
    name: str
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)
    """The files at each commit, oldest first."""
    refs: dict = field(default_factory=dict)

    @property
    def files(self):
        return self.commits[self.refs["main"]]

    def commit(self, files, ref="main"):
        self.refs[ref] = hashlib.sha1(f"{self.name}:{len(self.commits)}".encode()).hexdigest()
        self.commits[self.refs[ref]] = files
        return self.refs[ref]


class Hub(FileServer):
    """Files are served by a redirect to another host, as on the real Hub. Only USER can write, with TOKEN."""

    def __init__(self):
        super().__init__()
        self.repos, self.renamed, self.blobs, self.env = {}, {}, {}, {}

    def add(self, name, files, *, kind="dataset", **settings):
        """Create a repository, or give one a new commit with exactly these files."""
        repo = self.repos.setdefault((kind, name), Repo(kind, name, **settings))
        repo.commit({".gitattributes": b"*.parquet filter=lfs\n", **files})
        return repo

    def route(self, request):
        path = urlsplit(request.path).path
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if path.startswith("/cdn/"):
            kind, owner, name, commit, file = unquote(path).split("/", 6)[2:]
            return request.reply_file(self.repos[kind, f"{owner}/{name}"].commits[commit][file])
        if path.startswith("/lfs/"):
            self.blobs[hashlib.sha256(request.body).hexdigest()] = request.body
            return request.reply(200)
        if token not in ("", TOKEN, READ_TOKEN):
            return _reply_error(request, 401, None, "Invalid credentials in Authorization header")
        if path == "/api/validate-yaml":
            return request.reply(200, {"errors": [], "warnings": []})
        if path == "/api/repos/create":
            return self._create_repo(request, token)
        if path.endswith(".git/info/lfs/objects/batch"):
            return self._handle_lfs_batch(request)
        if found := _API.fullmatch(path) or _RESOLVE.fullmatch(path):
            return self._route_repo(request, token, *found.groups())
        return _reply_error(request, 404, None, "Not found")

    def _route_repo(self, request, token, kind, name, action, revision, file=None):
        if name in self.renamed:
            return request.reply(307, b"", {"Location": request.path.replace(name, self.renamed[name], 1)})
        repo = self.repos.get((kind or "model", name))
        if not repo or (repo.private and not token):
            return _reply_error(
                request, 404 if token else 401, "RepoNotFound" if token else None, "Repository not found"
            )
        revision = unquote(revision or "main")
        if (commit := repo.refs.get(revision, revision)) not in repo.commits:
            return _reply_error(request, 404, "RevisionNotFound", f"Invalid rev id: {revision}")
        if action == "resolve":
            if repo.gated and not token:
                return _reply_error(request, 401, "GatedRepo", "Access to this data set is restricted.")
            return self._resolve_file(request, repo, commit, unquote(file))
        if action in (None, "revision"):
            siblings = [{"rfilename": file} for file in repo.commits[commit]]
            return request.reply(200, {"id": name, "sha": commit, "private": repo.private, "siblings": siblings})
        if action == "tree":
            return self._list_tree(request, repo.commits[commit])
        if token != TOKEN or not name.startswith(f"{USER}/"):
            return _reply_error(request, 403, None, "You don't have write access to this repository")
        handlers = {
            "preupload": self._handle_preupload,
            "commit": self._handle_commit,
            "settings": self._update_settings,
        }
        return handlers[action](request, repo)

    def _resolve_file(self, request, repo, commit, file):
        if (content := repo.commits[commit].get(file)) is None:
            return _reply_error(request, 404, "EntryNotFound", "Entry not found")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{commit}{hashlib.sha1(file.encode()).hexdigest()}"'}
        if request.command == "HEAD" or file.endswith((".md", "state.json")):
            return request.reply_file(content, headers)
        cdn = self.url.replace("127.0.0.1", "localhost")
        return request.reply(302, b"", {"Location": f"{cdn}/cdn/{repo.kind}/{repo.name}/{commit}/{quote(file)}"})

    def _list_tree(self, request, files):
        url = urlsplit(request.path)
        directories = sorted({file.rpartition("/")[0] for file in files} - {""})
        entries = [{"type": "directory", "path": directory, "oid": "0" * 40, "size": 0} for directory in directories]
        entries += [{"type": "file", "path": file, "oid": "0" * 40, "size": len(files[file])} for file in sorted(files)]
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        stop = start + _TREE_PAGE
        link = {"Link": f'<{self.url}{url.path}?cursor={stop}>; rel="next"'} if stop < len(entries) else {}
        request.reply(200, entries[start:stop], link)

    def _create_repo(self, request, token):
        payload = json.loads(request.body)
        kind, name = payload.get("type", "model"), f"{payload['organization'] or USER}/{payload['name']}"
        if token != TOKEN or not name.startswith(f"{USER}/"):
            return _reply_error(
                request, 403 if token else 401, None, "You don't have the rights to create a repository"
            )
        exists = (kind, name) in self.repos
        if not exists:
            self.add(name, {}, kind=kind, private=_is_private(payload))
        return request.reply(409 if exists else 200, {"url": f"{self.url}/{'datasets/' * (kind == 'dataset')}{name}"})

    def _handle_preupload(self, request, repo):
        files = [
            {"path": path, "uploadMode": "regular" if path.endswith((".md", ".json")) else "lfs", "shouldIgnore": False}
            for path in (file["path"] for file in json.loads(request.body)["files"])
        ]
        request.reply(200, {"files": files})

    def _handle_lfs_batch(self, request):
        objects = json.loads(request.body)["objects"]
        for blob in objects:
            if blob["oid"] not in self.blobs:
                blob["actions"] = {"upload": {"href": f"{self.url}/lfs/{blob['oid']}"}}
        request.reply(200, {"transfer": "basic", "objects": objects})

    def _handle_commit(self, request, repo):
        files = dict(repo.files)
        for line in map(json.loads, request.body.splitlines()):
            change, value = line["key"], line["value"]
            if change == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif change == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            elif change == "deletedFile":
                del files[value["path"]]
        commit = repo.commit(files)
        url = f"{self.url}/{'datasets/' * (repo.kind == 'dataset')}{repo.name}/commit/{commit}"
        request.reply(200, {"commitOid": commit, "commitUrl": url})

    def _update_settings(self, request, repo):
        repo.private = _is_private(json.loads(request.body))
        request.reply(200, {})


def _is_private(payload):
    return payload.get("visibility") == "private" or bool(payload.get("private"))


def _reply_error(request, status, code, message):
    request.reply(status, {"error": message}, {"X-Error-Message": message, **({"X-Error-Code": code} if code else {})})


@contextmanager
def serve_fake_hub(token=None, port=0):
    """The developer's own login and cache are hidden inside the block. Pass `token=TOKEN` to be logged in."""
    with ExitStack() as stack:
        hub = stack.enter_context(Hub().serve(port))
        home = stack.enter_context(tempfile.TemporaryDirectory())
        disabled_features = ("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS")
        hub.env = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": home,
            "HF_TOKEN_PATH": f"{home}/token",
            "HF_TOKEN": token or "",
            "HUGGING_FACE_HUB_TOKEN": "",
            "HF_HUB_OFFLINE": "0",
            **dict.fromkeys(disabled_features, "1"),
        }
        stack.enter_context(mock.patch.dict(os.environ, hub.env))
        # huggingface_hub reads the variables once, on import.
        patched = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_TOKEN_PATH": hub.env["HF_TOKEN_PATH"],
            "HF_HUB_CACHE": f"{home}/hub",
            "HF_HUB_OFFLINE": False,
            **dict.fromkeys(disabled_features, True),
        }
        stack.enter_context(mock.patch.multiple(constants, **patched))
        yield hub
