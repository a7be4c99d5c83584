"""Parse `ko-edu.toml`, and describe its errors in the user's terms."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.export.settings import ExportSettings
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.project.config import (
    ClassifierConfig,
    ClusterConfig,
    CommonCrawlConfig,
    Config,
    DedupConfig,
    DocumentsConfig,
    EvaluationSetConfig,
    FilterConfig,
    SourceConfig,
)

_PATTERN_HINTS = {
    "source": "use only a-z, 0-9, _ and -, or Hangul",
    "evaluation_set": "use only a-z, 0-9, _ and -, or Hangul",
    "commoncrawl": 'name a dump, such as "CC-MAIN-2026-17"',
}


def _list_known_keys() -> list[str]:
    schema = Config.model_json_schema()
    return [key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())]


def _describe_unknown_key(key: str) -> str:
    """Uncommenting a key without its table's header puts the key in the previous table."""
    tables: dict[str, type[BaseModel]] = {
        "[judge]": JudgeSettings,
        "[[source]]": SourceConfig,
        "[documents]": DocumentsConfig,
        "[dedup]": DedupConfig,
        "[classifier]": ClassifierConfig,
        "[filter]": FilterConfig,
        "[[evaluation_set]]": EvaluationSetConfig,
        "[export]": ExportSettings,
        "[commoncrawl]": CommonCrawlConfig,
        "[cluster]": ClusterConfig,
    }
    if headers := [header for header, table in tables.items() if key in table.model_fields]:
        return f"unknown key in this table; it belongs under {' or '.join(headers)}"
    suggestions = [known for known in difflib.get_close_matches(key, _list_known_keys(), 1) if known != key]
    return "unknown key" + (f"; did you mean `{suggestions[0]}`?" if suggestions else " in this table")


def _format_validation_error(details: Any, raw: dict[str, Any]) -> str:
    location = [str(component) for component in details["loc"]]
    if location[:1] == ["source"] and len(location) > 1 and isinstance(table := raw["source"][int(location[1])], dict):
        location[1] = str(table.get("name", f"#{int(location[1]) + 1}"))
    message = details["msg"].removeprefix("Value error, ")
    if location == ["format"] and isinstance(details["input"], int) and details["input"] > 1:
        message = "this config is for a newer ko-edu; upgrade to open it"
    elif details["type"] == "tuple_type" and isinstance(details["input"], dict):
        message = f"write [[{'.'.join(location)}]], with double brackets"
    elif details["type"] == "extra_forbidden":
        message = _describe_unknown_key(location[-1])
    elif details["type"] == "string_pattern_mismatch" and location[0] in _PATTERN_HINTS:
        message = _PATTERN_HINTS[location[0]]
    return f"{'.'.join(location)}: {message}" if location else message


def read_config_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise KoEduError(f"{path} is not UTF-8, which TOML requires. Save it again as UTF-8.") from None


def parse_config(text: str, path: Path) -> Config:
    """Parse the TOML `text`. Raises KoEduError, naming `path` and every invalid key."""
    try:
        raw = tomllib.loads(text)
        return Config.model_validate(raw)
    except tomllib.TOMLDecodeError as error:
        raise KoEduError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise KoEduError(
            f"{path}: " + "\n  ".join(_format_validation_error(details, raw) for details in error.errors())
        ) from None
