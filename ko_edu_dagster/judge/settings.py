"""The `[judge]` table of a project's config."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from ko_edu_dagster.judge.engine.settings import EngineSettings

DEFAULT_MODEL = "LilaRest/gemma-4-31B-it-NVFP4-turbo"
DEFAULT_KEY_VARIABLE = "KO_EDU_API_KEY"
BUILTIN_MODEL = "builtin-ngram"
AGREEMENT_REPEAT_COUNT = 3
"""The number of sampled repeats in `judge_agreement`."""
SHIPPED_RUBRICS = ("ko-edu", "three-axis")


def _has_version(url: str) -> bool:
    return bool(re.search(r"/v\d+((alpha|beta)\d*)?(/|$)", urlsplit(url).path))


@lru_cache(maxsize=256)
def build_request_url(base_url: str, path: str) -> str:
    """Append `path`, such as `/v1/models`, to `base_url`. An API under `/v1beta/openai` or `/v4` has no `/v1`."""
    if _has_version(base_url) and "/v1/" in path:
        return base_url + path.removeprefix("/v1")
    return base_url.removesuffix("/v1") + path


def normalize_server_url(url: str) -> str:
    """Return the canonical form of `url`. Error messages omit the value, because it may contain a password."""
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("a server's URL must have the form http://HOST:8000")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("a server's URL must have no password or query: put the key in the variable in api_key_env")
    base = parts.geturl().rstrip("/").removesuffix("/chat/completions")
    return base if _has_version(base.removesuffix("/v1")) else base.removesuffix("/v1")


def _resolve_file(directory: Path, name: str | None) -> str | None:
    return name if name is None or "://" in name else str(directory.absolute() / Path(name).expanduser())


def _resolve_directory_or_name(directory: Path, name: str | None) -> str | None:
    path = _resolve_file(directory, name)
    return path if name and path and (name.startswith((".", "~")) or Path(path).is_dir()) else name


class _ModelSettings(BaseModel):
    """The model and the server that runs it."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    kind: Literal["vllm", "server", "builtin"] = "vllm"
    model: str = Field(DEFAULT_MODEL, min_length=1)
    model_aliases: tuple[str, ...] = ()
    """Other names of `model` that a server may give in its replies."""
    revision: str | None = None
    tokenizer: str | None = None
    """A Hub name, `NAME@REVISION` or a directory; default: the model's."""
    urls: tuple[str, ...] = ()
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    mode: Literal["readout", "generate", "free"] = "readout"
    """Readout falls back to generate on a server that does not support it. Free is generate without a schema."""
    max_output_tokens: int = Field(160, ge=16)
    concurrency: int | None = Field(None, ge=1, le=4096)
    engine: EngineSettings = EngineSettings()

    @model_validator(mode="before")
    @classmethod
    def _infer_kind_from_urls(cls, values: Any) -> Any:
        return {"kind": "server", **values} if isinstance(values, dict) and values.get("urls") else values

    @field_validator("urls", "model_aliases", mode="before")
    @classmethod
    def _wrap_single_string(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("urls")
    @classmethod
    def _normalize_urls(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(normalize_server_url, urls)))

    @model_validator(mode="after")
    def _check_urls_match_kind(self) -> Self:
        if self.kind == "server" and not self.urls:
            raise ValueError('kind = "server" needs urls, such as urls = ["http://HOST:8000"]')
        if self.kind == "vllm" and self.urls:
            raise ValueError('kind = "vllm" starts its own server: remove urls, or set kind = "server"')
        return self

    @property
    def model_directory(self) -> Path | None:
        """The weights' directory, if the managed engine loads them from a local path."""
        return Path(self.model) if self.kind == "vllm" and Path(self.model).is_absolute() else None

    @property
    def model_name(self) -> str:
        """The value of `annotation_model`. It omits a directory's parent path, because data sets are published."""
        if self.kind == "builtin":
            return BUILTIN_MODEL
        return Path(self.model).name if Path(self.model).is_absolute() else self.model

    def _resolve_model_paths(self, directory: Path) -> dict[str, Any]:
        return {
            "model": _resolve_directory_or_name(directory, self.model) if self.kind == "vllm" else self.model,
            "tokenizer": _resolve_directory_or_name(directory, self.tokenizer),
            "engine": self.engine.relative_to(directory),
        }


class Comparison(_ModelSettings):
    """One `[[judge.compare]]`: a labelled file (`path`), or a second judge."""

    name: str | None = None
    path: str | None = None
    text: str = "text"
    score: str = "quality_score"
    format: str | None = None
    split: str | None = None

    @model_validator(mode="after")
    def _check_file_or_judge(self) -> Self:
        is_judge = (self.kind, self.model) != ("vllm", DEFAULT_MODEL) or (
            not self.path and "model" in self.model_fields_set
        )
        if bool(self.path) == is_judge:
            raise ValueError("give either path (a labelled file) or a second judge's kind, model and urls")
        return self

    @property
    def label(self) -> str:
        return self.name or (Path(self.path).name if self.path else self.model_name)


class JudgeSettings(_ModelSettings):
    api_key_env: str | None = Field(DEFAULT_KEY_VARIABLE, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    rubric: str = "ko-edu"
    prompt: str | None = None
    document_tokens: int = Field(2048, ge=16)
    shard_size: int = Field(4096, ge=1)
    quota_scale: float = Field(1.0, gt=0, allow_inf_nan=False)
    max_failed_share: float = Field(0.01, ge=0, le=1)
    timeout_seconds: float = Field(600.0, gt=0)
    retry_seconds: float = Field(1.0, ge=0)
    """The initial back-off delay."""
    audit: bool = True
    edge_cases: str | None = None
    agreement_sample: int = Field(200, ge=0)
    agreement_temperature: float = Field(0.7, gt=0, le=2)
    compare: tuple[Comparison, ...] = ()

    @model_validator(mode="after")
    def _check_builtin_rubric(self) -> Self:
        builtin = any(judge.kind == "builtin" for judge in self.compare)
        if (self.kind == "builtin" and self.prompt) or (
            (builtin or self.kind == "builtin") and self.rubric != "ko-edu"
        ):
            raise ValueError("the builtin judge reads no prompt and serves only the ko-edu rubric: use vllm or server")
        return self

    def resolve_paths(self, directory: Path) -> Self:
        """Return a copy with every relative path resolved against `directory`."""
        paths = {
            "rubric": self.rubric if self.rubric in SHIPPED_RUBRICS else _resolve_file(directory, self.rubric),
            "prompt": _resolve_file(directory, self.prompt),
            "edge_cases": _resolve_file(directory, self.edge_cases),
            "compare": tuple(
                entry.model_copy(
                    update={"path": _resolve_file(directory, entry.path)}
                    if entry.path
                    else entry._resolve_model_paths(directory)
                )
                for entry in self.compare
            ),
        }
        return self.model_copy(update=self._resolve_model_paths(directory) | paths)

    def apply_skip_audit(self, skip_audit: bool) -> Self:
        """Return a copy with `audit` disabled if `skip_audit` is true."""
        return self.model_copy(update={"audit": self.audit and not skip_audit})

    def derive_comparison_settings(self, comparison: Comparison) -> Self:
        """Return the settings of the judge in `comparison`: the same rubric, its own API key, and no audit."""
        values = {key: getattr(comparison, key) for key in _ModelSettings.model_fields}
        if comparison.engine == EngineSettings():
            del values["engine"]
        return self.model_copy(update=values | {"compare": (), "audit": False})
