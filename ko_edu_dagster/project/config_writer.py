"""Write a commented `ko-edu.toml`, and append sources to one without changing its existing text."""

import re
import shutil
import tomllib
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.project.config import CONFIG_NAME, CommonCrawlConfig
from ko_edu_dagster.project.config_parser import parse_config, read_config_text
from ko_edu_dagster.project.project import (
    RESULT_NAMES,
    Project,
    ProjectPath,
    resolve_relative_path,
    resolve_source_path,
)
from ko_edu_dagster.sources.input_names import get_input_names
from ko_edu_dagster.sources.source import (
    HUB_PREFIX,
    Inputs,
    Source,
    TableInput,
    parse_dump_name,
    parse_hub_address,
    to_string_list,
)
from ko_edu_dagster.utils.atomic_write import write_text

PRESETS = ("demo", "ko-edu-500k")

_PRESET_DIRECTORY = Path(__file__).parent / "presets"
_DEMO_SOURCES = (
    "law",
    "filings",
    "abstracts",
    "petitions",
    "blogs",
    "reviews",
    "search",
    "webtext",
    "crawl",
    "fineweb",
)
_REMOTE_QUOTAS = {key: CommonCrawlConfig.model_fields[key].default for key in ("take", "annotate")}


def _derive_source_name(path: str, used_names: set[str]) -> str:
    """Return an unused name from the last non-glob component of `path`, and add it to `used_names`."""
    from ko_edu_dagster.sources.pii import mask_string

    path = re.sub(r"@[^/]*", "", path) if "://" in path else path.encode(errors="backslashreplace").decode()
    # The name is the prefix of every id, so it leaves the project. Masking comes first, because the `.com` of an
    # e-mail address is removed as a file extension.
    [stem] = get_input_names([mask_string(unicodedata.normalize("NFC", path))])
    characters = (x if x in "0123456789_" or unicodedata.category(x) in ("Ll", "Lo") else " " for x in stem.lower())
    base = "-".join("".join(characters).split()).encode()[:80].decode(errors="ignore").strip("-_") or "source"
    name, suffix = base, 1
    while name in used_names:
        suffix += 1
        name = f"{base}-{suffix}"
    used_names.add(name)
    return name


def _make_config_path(root: Path, path: str) -> str:
    """Return `path` relative to `root` if it is inside, else absolute, so that the project can be moved."""
    if "://" in path:
        return path
    expanded = Path(path).expanduser()
    # The extension determines the format, and a symlink's target may have none, as in the Hub's cache.
    absolute_path = expanded.parent.resolve() / expanded.name if expanded.is_file() else expanded.resolve()
    if absolute_path.is_relative_to(root):
        return absolute_path.relative_to(root).as_posix()
    return str(absolute_path) if absolute_path.exists() else resolve_relative_path(Path.cwd(), path)


def _build_source_tables(
    root: Path, inputs: Inputs, keys: dict[str, Any], names: set[str], paths: set[str]
) -> tuple[list[dict[str, Any]], dict[Path, TableInput]]:
    """Return a `[[source]]` table for each input, and the file to which each in-memory table must be saved.

    Local inputs are validated now, and remote ones by `run`.
    """
    from ko_edu_dagster.sources.reading import check_source_readable

    explicit_keys = {key: value for key, value in keys.items() if value is not None and value != []}
    text, id_columns, carried = (tuple(to_string_list(explicit_keys.get(key, ()))) for key in ("text", "id", "columns"))
    tables, unsaved_tables = [], {}
    for path in to_string_list(inputs):
        source = Source(path, text, id_columns, format=explicit_keys.get("format"), url=explicit_keys.get("url"))
        if isinstance(path, TableInput):
            name = _derive_source_name("table", names)
            config_path = f"inputs/{name}.parquet"
            if (root / config_path).exists():
                raise KoEduError(f"{root / config_path} exists already and would be overwritten. Move it.")
            unsaved_tables[root / config_path] = path
        else:
            config_path = _make_config_path(root, path)
            name = _derive_source_name(config_path, names)
        if config_path in paths:
            raise KoEduError(f"{path} is a source already.")
        paths.add(config_path)
        quotas = {}
        if source.is_remote:
            (parse_hub_address if path.startswith(HUB_PREFIX) else parse_dump_name)(path)
            if "annotate" not in explicit_keys:
                quotas = {"annotate": explicit_keys["take"]} if "take" in explicit_keys else _REMOTE_QUOTAS
        else:
            readable_path = resolve_source_path(root, config_path) if source.is_local else path
            check_source_readable(replace(source, path=readable_path), carried)
        tables.append({"name": name, "path": config_path, **quotas, **explicit_keys})
    return tables, unsaved_tables


def _save_tables(unsaved_tables: dict[Path, TableInput]) -> None:
    """A project outlives the process, so it reads a copy of an in-memory table."""
    from ko_edu_dagster.sources.formats.table import iterate_tables
    from ko_edu_dagster.writers.tables import open_table_writer

    for path, table_input in unsaved_tables.items():
        with open_table_writer(path) as write:
            for table in iterate_tables(table_input.table):
                write(table)


def _format_source_tables(tables: Sequence[dict[str, Any]]) -> str:
    return "".join(f"\n[[source]]\n{tomlkit.dumps(table)}" for table in tables)


def _build_judge_table(judge: str, model: str | None) -> dict[str, Any]:
    if judge == "builtin":
        if model:
            raise KoEduError("The builtin judge has its own model. Leave out --model, or choose --judge vllm or a URL.")
        return {"kind": judge}
    if judge == "vllm":
        return {"kind": judge, "model": model or JudgeSettings().model}
    if not judge.startswith(("http://", "https://")):
        raise KoEduError(f"--judge is vllm, builtin or a server's URL such as http://127.0.0.1:8000, not {judge!r}.")
    if model:
        # The server need not be up yet.
        return {"kind": "server", "urls": [judge], "model": model}

    from ko_edu_dagster.judge.client.endpoint_factory import get_served_model

    model, tokenizer = get_served_model(judge)
    return {"kind": "server", "urls": [judge], "model": model} | ({"tokenizer": tokenizer} if tokenizer else {})


def init_project(
    directory: str | Path,
    inputs: Inputs = (),
    *,
    preset: str | None = None,
    judge: str | None = None,
    model: str | None = None,
    prompt: str | Path | None = None,
    **source_keys: Any,
) -> Project:
    """Create a project. Nothing is written if any argument is invalid.

    Args:
        directory: The project directory; it need not exist.
        inputs: Paths, addresses or in-memory tables. Each becomes a source, after those of the preset.
        preset: `demo` or `ko-edu-500k`.
        judge: `vllm`, `builtin` or a server's URL. Default: `vllm`, or `builtin` for the demo.
        model: The judge's model.
        prompt: A file that replaces the rubric's prompt; it is copied into the project.
        **source_keys: `[[source]]` keys for every input, such as `text`, `format` or `annotate`.
    """
    root = Path(directory).expanduser().resolve()
    path = root / CONFIG_NAME
    if root.is_file():
        raise KoEduError(f"{directory} is a file. Name the project directory first: ko-edu init DIR INPUT...")
    if path.exists():
        raise KoEduError(f"{path} exists already. Edit it, or append sources with `ko-edu add`.")
    if not (root / "build" / "documents").is_dir() and (
        conflicts := [name for name in RESULT_NAMES if (root / name).exists()]
    ):
        raise KoEduError(
            f"A run would write its results over {root / conflicts[0]}. Move that, or choose another directory."
        )
    if preset not in (None, *PRESETS):
        raise KoEduError(f"There is no preset {preset!r}. The presets are {' and '.join(PRESETS)}.")

    judge_table = _build_judge_table(judge or ("builtin" if preset == "demo" else "vllm"), model)
    copies: dict[Path, Path] = {}
    if prompt:
        judge_table["prompt"] = "prompt.txt"
        copies[root / "prompt.txt"] = Path(prompt).resolve()
    sources = ""
    if preset == "demo":
        copies |= {root / "demo" / file.name: file for file in (_PRESET_DIRECTORY / "demo").iterdir()}
        tables = [{"name": name, "path": f"demo/{name}.jsonl", "license": "Apache-2.0"} for name in _DEMO_SOURCES]
        sources = "\n" + (_PRESET_DIRECTORY / "demo.toml").read_text(encoding="utf-8")
        sources += "\n# The demo's documents are model-written.\n" + _format_source_tables(tables)
    elif preset:
        sources = "\n" + (_PRESET_DIRECTORY / f"{preset}.toml").read_text(encoding="utf-8")
    names = {table["name"] for table in tomllib.loads(sources).get("source", ())}
    input_tables, unsaved_tables = _build_source_tables(root, inputs, source_keys, names, set())
    sources += _format_source_tables(input_tables)

    template = (_PRESET_DIRECTORY / "template.toml").read_text(encoding="utf-8")
    text = template.replace("[judge]\n", f"[judge]\n{tomlkit.dumps(judge_table)}", 1) + sources
    settings = parse_config(text, path).judge
    load_rubric(settings.model_copy(update={"prompt": prompt and str(prompt)}))
    for copy, original in copies.items():
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            raise KoEduError(f"{copy} exists already and would be overwritten. Move it, or choose another directory.")
    for copy, original in copies.items():
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    _save_tables(unsaved_tables)
    write_text(path, text)
    return Project(root)


def add_sources(inputs: Inputs, *, project: ProjectPath = None, **source_keys: Any) -> list[str]:
    """Append one source per input to the config, and return their names.

    Args:
        inputs: Paths, addresses or in-memory tables. A table is saved under `inputs/`.
        project: The project directory; default: found as the command finds it.
        **source_keys: `[[source]]` keys for every input, such as `text`, `format` or `annotate`.
    """
    project = Project(project)
    with project.store.lock("config"):
        text = read_config_text(project.config_path)
        config = parse_config(text, project.config_path)
        names, paths = {source.name for source in config.source}, {source.path for source in config.source}
        # The test split is drawn from the first sources only.
        keys = source_keys | ({"test": False} if any(map(config.count_shards, config.source)) else {})
        tables, unsaved_tables = _build_source_tables(project.root, inputs, keys, names, paths)
        text = text.rstrip("\n") + "\n" + _format_source_tables(tables)
        parse_config(text, project.config_path)
        _save_tables(unsaved_tables)
        write_text(project.config_path, text)
    return [table["name"] for table in tables]
