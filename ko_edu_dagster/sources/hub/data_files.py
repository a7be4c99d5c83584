"""Selecting the files of a config and split from a Hub repository's listing.

`datasets` is not pointed at the repository itself, because it would then contact hosts other than HF_ENDPOINT.
"""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from fsspec.utils import glob_translate
from huggingface_hub import DatasetCard
from yaml import YAMLError, safe_load

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.file_discovery import is_data_file, parse_saved_shards
from ko_edu_dagster.sources.formats.registry import explain_unknown_format, get_extension
from ko_edu_dagster.utils.progress import log

T = TypeVar("T")

_IGNORED = re.compile(r"(?:^|/)(?:\.|__[^/]*/|config\.json$)")
# Unreadable data files count when splits are inferred, or the test split would replace such a train split.
_UNREADABLE_DATA = re.compile(r"\.(?:7z|rar|lz4|(?:parquet|arrow)\.(?:xz|bz2|gz|zstd?))$", re.IGNORECASE)


@dataclass(frozen=True)
class Repository:
    """A repository's `name` for messages, the `sizes` of its files by path, and the `--format` value."""

    name: str
    sizes: Mapping[str, int]
    read_file: Callable[[str], bytes]
    format: str | None = None

    def select_data_files(self, config: str | None, split: str | None, pattern: str | None) -> list[str]:
        """Return the paths to read. `pattern`, a file, directory or glob, narrows any `config` or `split`."""
        directory = (pattern or "").rstrip("/")
        is_directory = pattern is None or any(path.startswith(f"{directory}/") for path in self.sizes)
        paths = self._match_files("**" if is_directory else "", directory)
        if is_directory and (not directory or (not config and (split or self._find_saved_splits(directory)))):
            paths = self._list_split_files(config, split, directory)
        elif config or split:
            paths = sorted({*paths} & {*self._list_split_files(config, split, "")})
        unreadable = [path for path in paths if _UNREADABLE_DATA.search(path)]
        if len(unreadable) == len(paths):
            examples = (unreadable or sorted(path for path in self.sizes if not path.startswith(".")))[:8]
            remedy = explain_unknown_format(unreadable[0]) if unreadable else "Set `files`, or --format or `format`."
            raise KoEduError(
                f"{self.name} has no data files{f' matching {pattern}' if pattern else ''}. "
                f"Its first files are: {', '.join(examples) or 'none'}. {remedy}"
            )
        if unreadable:
            log.warning(
                f"{self.name}: left out {len(unreadable):,} that must be unpacked first, such as {unreadable[0]}."
            )
        return [path for path in paths if not _UNREADABLE_DATA.search(path)]

    def _match_files(self, pattern: str, directory: str) -> list[str]:
        pattern = posixpath.normpath(posixpath.join(directory, pattern)).lstrip("/")
        if pattern in self.sizes:
            return [pattern]
        candidates = [
            x for x in self.sizes if is_data_file(posixpath.basename(x), self.format) or _UNREADABLE_DATA.search(x)
        ]
        # Brackets are literal, as in `[원천]*`, if any path matches that way.
        for variant in (pattern.replace("[", "[[]"), pattern):
            try:
                regex = re.compile(glob_translate(unicodedata.normalize("NFC", variant)))
            except (ValueError, re.error) as error:
                raise KoEduError(f"{self.name}: {pattern} is not a valid glob: {error}.") from None
            if paths := [
                x for x in candidates if regex.match(unicodedata.normalize("NFC", x)) and not _IGNORED.search(x)
            ]:
                break
        return sorted(paths)

    def _list_split_files(self, config: str | None, split: str | None, directory: str) -> list[str]:
        settings = {} if directory else self._read_config(config)
        directory = directory or settings.get("data_dir") or ""
        if declared := settings.get("data_files"):
            entries = [
                x if isinstance(x, dict) else {"split": "train", "path": declared} for x in _ensure_list(declared)
            ]
            splits = {str(x["split"]): x["path"] for x in entries} if "split" in entries[0] else entries[0]
            patterns = _ensure_list(self._choose_option("split", splits, split, "train"))
            return list(dict.fromkeys(path for pattern in patterns for path in self._match_files(pattern, directory)))
        if saved_splits := self._find_saved_splits(directory):
            state_path = self._choose_option("split", saved_splits, split, "train")
            paths = [state_path.removesuffix("state.json") + x for x in parse_saved_shards(self.read_file(state_path))]
            if missing := [path for path in paths if path not in self.sizes]:
                raise KoEduError(
                    f"{self.name} lacks {missing[0]}, which {state_path} lists. Name the rest with `files`."
                )
            return paths
        paths = self._match_files("**", directory)
        return paths and self._keep_main_format(
            self._choose_option("split", _infer_splits(paths, directory), split, "train")
        )

    def _choose_option(self, key: str, choices: Mapping[str, T], requested: str | None, default: str | None) -> T:
        name = requested or (next(iter(choices)) if len(choices) == 1 else default)
        if name is None or name not in choices:
            problem = f"has no {key} {requested}" if requested else f"has several {key}s"
            raise KoEduError(f"{self.name} {problem}. Set `{key}` to one of: {', '.join(choices)}; or name its files.")
        return choices[name]

    def _read_config(self, requested: str | None) -> dict[str, Any]:
        """Return the config's entry in the YAML header of the data set's card."""
        card, yaml_file = (
            self.read_file(path).decode("utf_8_sig", "replace") if path in self.sizes else ""
            for path in ("README.md", ".huggingface.yaml")
        )
        try:
            declared = DatasetCard(card, True).data.get("configs") if card.lstrip().startswith("---") else None
            configs = {
                str(x["config_name"]): x for x in dict(safe_load(yaml_file) or {}).get("configs", declared) or ()
            }
        except (ValueError, TypeError, KeyError, YAMLError):
            raise KoEduError(
                f"{self.name} has a card whose header cannot be read. Name its data with `files`."
            ) from None
        default = next((name for name, settings in configs.items() if settings.get("default")), "default")
        return dict(self._choose_option("config", configs or {"default": {}}, requested, default))

    def _find_saved_splits(self, directory: str) -> dict[str, str]:
        """Return the `state.json` of each split that `save_to_disk` wrote in `directory`."""
        pattern = re.compile(re.escape(posixpath.join(directory, "")) + r"(?:([^/]+)/)?state\.json")
        matches = filter(None, map(pattern.fullmatch, self.sizes)) if self._match_files("**/*.arrow", directory) else ()
        return {match[1] or "train": match[0] for match in matches}

    def _keep_main_format(self, paths: list[str]) -> list[str]:
        """Drop the files in another format than most bytes: they are statistics, samples or a second copy."""
        sizes: Counter[str] = Counter()
        for path in paths:
            sizes[get_extension(path)] += self.sizes[path]
        main_extension = sizes.most_common(1)[0][0]
        if others := [path for path in paths if get_extension(path) != main_extension]:
            log.info(
                f"{self.name}: left out {len(others)} of another format, such as {others[0]}; `files` can name them"
            )
        return [path for path in paths if get_extension(path) == main_extension]


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _infer_splits(paths: list[str], directory: str) -> dict[str, list[str]]:
    """Group `paths` by the split that `datasets` infers from their names, using empty local files."""
    from datasets import load_dataset_builder

    with TemporaryDirectory(prefix="ko-edu-") as temporary, redirect_stderr(StringIO()):
        root = Path(temporary).resolve() / "repository"
        stubs = {path: root / _get_stub_name(posixpath.relpath(path, directory or ".")) for path in paths}
        for stub in set(stubs.values()):
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.touch()
        try:
            data_files = load_dataset_builder(str(root), cache_dir=temporary).config.data_files
        except ValueError as error:
            raise KoEduError(f"Cannot infer the splits of {paths[0]} and its siblings: {error} Set `files`.") from None
    stubs_by_split = {str(split): set(map(Path, files)) for split, files in data_files.items()}
    return {split: [x for x in paths if stubs[x] in members] for split, members in stubs_by_split.items()}


def _get_stub_name(path: str) -> str:
    """Neither shard numbers nor extensions affect the split, so all shards share one stub, and all stubs one format."""
    return re.sub(r"\d{5}", "00000", path).replace(".", "-") + ".txt"
