"""The schema of `ko-edu.toml`. Unknown keys are errors."""

import math
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ko_edu_dagster.classifier.registry import get_classifier_kind
from ko_edu_dagster.decontamination.definitions import DEFINITIONS
from ko_edu_dagster.dedup.settings import DEFAULT_MIN_SIMILARITY
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.export.settings import ExportSettings
from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.judge.settings import SHIPPED_RUBRICS, JudgeSettings
from ko_edu_dagster.sources.formats.registry import get_input_format
from ko_edu_dagster.sources.source import (
    COMMON_CRAWL_INDEX_URL,
    COMMON_CRAWL_PREFIX,
    COMMON_CRAWL_URL,
    DUMP_ID_PATTERN,
    Source,
)

CONFIG_NAME = "ko-edu.toml"
MAX_SHARDS = 10_000

Columns = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]
DumpId = Annotated[str, Field(pattern=f"^{DUMP_ID_PATTERN.pattern}$")]


def _validate_classifier_kind(name: str) -> str:
    try:
        return get_classifier_kind(name).name
    except KoEduError as error:
        raise ValueError(str(error)) from None


ClassifierKindName = Annotated[str, AfterValidator(_validate_classifier_kind)]


def _validate_input_format(name: str) -> str:
    try:
        return get_input_format(name).name
    except KoEduError as error:
        raise ValueError(str(error)) from None


InputFormatName = Annotated[str, AfterValidator(_validate_input_format)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SourceConfig(_Table):
    name: str = Field(pattern=r"^[\p{Ll}\p{Lo}0-9_-]+$", max_length=100)
    path: str = Field(min_length=1)
    text: Columns = ()
    id: Columns = ()
    url: str | None = Field(None, min_length=1)
    columns: Columns = ()
    format: InputFormatName | None = None
    take: int | None = Field(None, ge=1, strict=True)
    annotate: int | None = Field(None, ge=0, strict=True)
    parts: int = Field(1, ge=1, le=1000)
    seed: int = Field(0, ge=0)
    min_similarity: float = Field(DEFAULT_MIN_SIMILARITY, gt=0, le=1, strict=True)
    select: Literal["random", "balanced", "uncertain"] = "random"
    select_model: str = "builtin"
    test: bool = True
    min_score: float | None = Field(None, allow_inf_nan=False)
    max_score: float | None = Field(None, allow_inf_nan=False)
    config: str | None = None
    split: str | None = None
    files: str | None = None
    revision: str | None = None
    license: str | None = None
    commercial: bool | None = None
    publish: bool = True
    weight: float | None = Field(None, ge=0, allow_inf_nan=False, strict=True)

    @property
    def is_remote(self) -> bool:
        return Source(self.path).is_remote

    @property
    def dump(self) -> str | None:
        return self.path.removeprefix(COMMON_CRAWL_PREFIX) if self.path.startswith(COMMON_CRAWL_PREFIX) else None

    @property
    def origin(self) -> str:
        """The input that it reads, which identifies it after a rename."""
        return " ".join(filter(None, (self.path, self.config, self.split, self.files)))

    @model_validator(mode="after")
    def _require_remote_quota(self) -> Self:
        if self.is_remote and self.annotate is None:
            raise ValueError("a remote source must say how many documents to judge: set `annotate` (0 only filters it)")
        return self


class EvaluationSetConfig(_Table):
    name: str = Field(pattern=r"^[a-z0-9_-]+$", max_length=100)
    path: str | None = Field(None, min_length=1)
    """Default: the path of the ready definition of this name."""
    text: Columns = ()
    id: Columns = ()
    format: InputFormatName | None = None
    config: str | None = None
    split: str | None = None
    files: str | None = None
    revision: str | None = None

    def to_source_config(self) -> SourceConfig:
        """Return the source that reads this set. A ready definition's repository defaults to its test files."""
        ready_path = DEFINITIONS[self.name].path if self.name in DEFINITIONS else ""
        path = self.path or ready_path
        repository = "/".join(ready_path.split("/")[:5])
        if path.rstrip("/") in (repository, ready_path):
            path = repository if self.config or self.split or self.files else ready_path
        return SourceConfig(**self.model_dump(exclude={"path"}), path=path, annotate=0)

    @model_validator(mode="after")
    def _require_path(self) -> Self:
        if self.path is None and self.name not in DEFINITIONS:
            raise ValueError(f"set `path`, or name a ready definition: {', '.join(DEFINITIONS)}")
        return self


class DocumentsConfig(_Table):
    mask: bool = True


class DedupConfig(_Table):
    fold_numbers: bool = False


class ClassifierConfig(_Table):
    kinds: tuple[ClassifierKindName, ...] = ("ngram", "fasttext")
    base_model: str | None = Field(None, min_length=1)
    revision: str | None = Field(None, min_length=1)
    fine_tune: bool | None = None


class FilterConfig(_Table):
    min_score: float | None = Field(None, allow_inf_nan=False)
    max_score: float | None = Field(None, allow_inf_nan=False)
    top: float | None = Field(None, gt=0, le=1)
    lower_is_better: bool = False
    classifier: ClassifierKindName = "ngram"
    model: str | None = None
    positive_label: str | None = None
    detectors: bool | None = None
    cascade: bool = True

    def get_rule(self) -> FilterRule:
        """Return the rule of every source that does not override it."""
        return FilterRule(self.min_score, self.max_score, self.top, self.lower_is_better)

    @model_validator(mode="after")
    def _validate_rule(self) -> Self:
        try:
            self.get_rule().resolve_detectors(self.detectors)
        except KoEduError as error:
            raise ValueError(str(error)) from None
        return self


class CommonCrawlConfig(_Table):
    since: DumpId
    take: int = Field(60_000, ge=1, strict=True)
    annotate: int = Field(50_000, ge=0, strict=True)
    cron: str = "0 3 * * *"
    skip: tuple[DumpId, ...] = ()
    base_url: str = COMMON_CRAWL_URL
    index_url: str = COMMON_CRAWL_INDEX_URL


class ClusterConfig(_Table):
    postgres: str | None = None
    redis: str | None = None
    gpus: int = Field(1, ge=1, le=400)
    cpu_runs: int = Field(2, ge=1, le=1000)


class Config(_Table):
    format: Literal[1] = 1
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    source: tuple[SourceConfig, ...] = ()
    documents: DocumentsConfig = DocumentsConfig()
    dedup: DedupConfig = DedupConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    filter: FilterConfig = FilterConfig()
    evaluation_set: tuple[EvaluationSetConfig, ...] = ()
    export: ExportSettings | None = None
    commoncrawl: CommonCrawlConfig | None = None
    cluster: ClusterConfig | None = None

    @property
    def classifier_kinds(self) -> list[str]:
        """The kinds to train: `classifier.kinds`, and the kind that filters unless a model is pinned."""
        return list(dict.fromkeys([*self.classifier.kinds, *([] if self.filter.model else [self.filter.classifier])]))

    @property
    def uses_detectors(self) -> bool:
        """`filter.detectors`, which defaults to whether the rubric is a shipped one and higher scores are better."""
        detectors = self.filter.get_rule().resolve_detectors(self.filter.detectors)
        return self.judge.rubric in SHIPPED_RUBRICS if detectors is None else detectors

    def get_filter_rule(self, source: SourceConfig) -> FilterRule:
        """Return the rule for `source`: its own `min_score` or `max_score`, or else that of `[filter]`."""
        rule = self.filter.get_rule()
        if source.min_score is None and source.max_score is None:
            return rule
        if source.max_score is not None and not rule.prefers_low_scores:
            raise KoEduError("max_score requires `lower_is_better = true` or `max_score` under [filter].")
        return FilterRule(source.min_score, source.max_score, lower_is_better=rule.prefers_low_scores)

    @model_validator(mode="after")
    def _validate_source_rules(self) -> Self:
        for source in self.source:
            try:
                self.get_filter_rule(source)
            except KoEduError as error:
                raise ValueError(f"source {source.name!r}: {error}") from None
        return self

    def _scale_quota(self, count: int) -> int:
        # Rounding first keeps 0.1 * 30, which is just over 3 in floating point, from becoming 4.
        return max(math.ceil(round(count * self.judge.quota_scale, 6)), min(count, 1))

    def get_quota(self, source: SourceConfig) -> int | None:
        """Return `annotate`, or else `take`, times `quota_scale`; None if `source` sets neither."""
        quota = source.take if source.annotate is None else source.annotate
        return None if quota is None else self._scale_quota(quota)

    def count_sample(self, source: SourceConfig, document_count: int) -> int:
        """Return how many documents the judge is sent if `source` has `document_count` after deduplication."""
        quota = self.get_quota(source)
        return min(self._scale_quota(document_count) if quota is None else quota, document_count)

    def count_shards(self, source: SourceConfig) -> int:
        quota = self.get_quota(source)
        return 1 if quota is None else -(-quota // self.judge.shard_size)

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        for kind, tables in (("sources", self.source), ("evaluation sets", self.evaluation_set)):
            for name, count in Counter(table.name for table in tables).items():
                if count > 1:
                    raise ValueError(f"{count} {kind} are named {name!r}; each needs a name of its own")
        if (shard_count := sum(map(self.count_shards, self.source))) > MAX_SHARDS:
            raise ValueError(f"the quotas make {shard_count:,} shards, over {MAX_SHARDS:,}; raise `judge.shard_size`")
        return self
