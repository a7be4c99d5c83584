"""A rubric: the prompt, the fields that the judge answers, and how they combine into `quality_score`."""

import tomllib
from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.settings import SHIPPED_RUBRICS, JudgeSettings
from ko_edu_dagster.metrics.score_range import ScoreRange
from ko_edu_dagster.utils.hashing import hash_json

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 1
PLACEHOLDER = "<EXAMPLE>"

_NAME_PATTERN = r"^\w+$"
_MAX_VALUE_COUNT = 101
_RESERVED_COLUMNS = frozenset(
    {"id", "source", "source_dataset", "url", "text", "char_count", "token_count", "judged_chars", "quality_score"}
    | {"expected_score", "confidence", "annotation_model", "judge_mode", "error"}
    # Intermediate tables use these columns, which would overwrite a field of the same name.
    | {"row", "file", "shard", "part", "place", "rank", "order", "text_hash", "count_all"}
)


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class RubricField(_FrozenModel):
    key: str = Field(pattern=_NAME_PATTERN)
    """The key in the judge's JSON answer."""
    column: str = Field(default_factory=lambda values: values.get("key", ""), pattern=_NAME_PATTERN)
    type: Literal["ordinal", "boolean"]
    lowest: int = Field(0, ge=0)
    highest: int = Field(1, lt=_MAX_VALUE_COUNT)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.type == "boolean" and (self.lowest, self.highest) != (0, 1):
            raise ValueError("a boolean field has no lowest or highest")
        if self.type == "ordinal" and ("highest" not in self.model_fields_set or self.lowest >= self.highest):
            raise ValueError("an ordinal field needs lowest < highest")
        return self

    @property
    def values(self) -> range:
        """False and true count as 0 and 1."""
        return range(self.lowest, self.highest + 1)

    def format_value(self, value: int) -> str:
        """Return `value` as a JSON literal."""
        return ("false", "true")[value] if self.type == "boolean" else str(value)


class Rule(_FrozenModel):
    of: tuple[str, ...] = Field(min_length=1)
    combine: Literal["min", "max", "sum", "mean"] = "min"
    cap: dict[str, int] = {}
    """The highest score that a document can have while the named boolean column is true."""

    @property
    def operator(self) -> Callable[[int, int], int]:
        return {"min": min, "max": max}.get(self.combine, int.__add__)

    def finalize_score(self, total: int) -> int:
        """Convert `total`, the reduction of the fields by `operator`, to a score. A mean is rounded half up."""
        return (2 * total + len(self.of)) // (2 * len(self.of)) if self.combine == "mean" else total

    def compute_score(self, values: Mapping[str, int]) -> int:
        """Return the `quality_score` of the field `values`, by column."""
        score = self.finalize_score(reduce(self.operator, (int(values[column]) for column in self.of)))
        return min([score, *(cap for column, cap in self.cap.items() if values.get(column))])


class Rubric(_FrozenModel):
    format: int = FORMAT_VERSION
    name: str
    prompt: str
    fields: tuple[RubricField, ...] = Field(alias="field", min_length=1, max_length=32)
    confidence_key: str | None = Field(None, pattern=_NAME_PATTERN)
    """The last key of a generated answer, with its self-reported confidence from 0 to 1."""
    rule: Rule = Field(alias="score")

    @field_validator("prompt")
    @classmethod
    def _check_placeholder(cls, prompt: str) -> str:
        if (count := prompt.count(PLACEHOLDER)) != 1:
            raise ValueError(f"it must contain {PLACEHOLDER} exactly once, where the document goes, not {count} times")
        # A trailing newline added by an editor must not invalidate the cached judgements.
        return prompt.strip()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        keys = [field.key for field in self.fields] + ([self.confidence_key] if self.confidence_key else [])
        types = {field.column: field.type for field in self.fields}
        if len(set(keys)) < len(keys) or len(types) < len(self.fields):
            raise ValueError("two fields have the same key or column")
        if reserved := _RESERVED_COLUMNS & types.keys():
            raise ValueError(
                f'ko-edu already has a column {min(reserved)}: give that field another with column = "NAME"'
            )
        if not set(self.rule.of) <= types.keys() or len(set(self.rule.of)) < len(self.rule.of):
            raise ValueError(f"score.of takes each of these columns at most once: {', '.join(types)}")
        lowest, highest = self._compute_score_bounds()
        if highest - lowest < 2 or highest >= _MAX_VALUE_COUNT:
            raise ValueError(f"the score must have at least 3 values, all under {_MAX_VALUE_COUNT}")
        for column, cap in self.rule.cap.items():
            if types.get(column) != "boolean" or column in self.rule.of or not lowest <= cap <= highest:
                raise ValueError(f"score.cap maps a boolean column outside score.of to a score, {lowest} to {highest}")
        return self

    def _compute_score_bounds(self) -> tuple[int, int]:
        scored = [field for field in self.fields if field.column in self.rule.of]
        lowest, highest = (reduce(self.rule.operator, (field.values[index] for field in scored)) for index in (0, -1))
        return self.rule.finalize_score(lowest), self.rule.finalize_score(highest)

    @property
    def scale(self) -> ScoreRange:
        return ScoreRange(*self._compute_score_bounds())

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(field.column for field in self.fields)

    @property
    def digest(self) -> str:
        """The hash of the prompt and the fields, which is part of a judgement's key."""
        fields = [[field.key, field.type, field.lowest, field.highest] for field in self.fields]
        return hash_json([self.prompt, fields, self.confidence_key])

    @property
    def rule_digest(self) -> str:
        """The hash of the columns and the combining rule, which is not part of a judgement's key."""
        return hash_json([self.columns, self.rule.model_dump()])

    def count_violations(self, table: "pa.Table") -> int:
        """Count the rows of `table` that are out of range or violate the rule. A null flag counts as false."""
        groups = table.group_by(["quality_score", *self.columns]).aggregate([([], "count_all")])
        return sum(row["count_all"] for row in groups.to_pylist() if not self._is_valid_row(row))

    def _is_valid_row(self, row: Mapping[str, Any]) -> bool:
        if row["quality_score"] is None:
            return all(row[column] is None for column in self.columns)
        in_range = all(field.type == "boolean" or row[field.column] in field.values for field in self.fields)
        values = {column: row[column] or 0 for column in self.columns}
        return in_range and row["quality_score"] == self.rule.compute_score(values)


def _read_text(path: Path, description: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise KoEduError(f"The {description} {path} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        choices = f" The shipped rubrics are {' and '.join(SHIPPED_RUBRICS)}." if description == "rubric" else ""
        raise KoEduError(f"Cannot read the {description} {path}: {error.strerror}.{choices}") from None


def _format_validation_error(error: ValidationError) -> str:
    """Report up to two errors, because a misspelt key is both unknown and missing."""
    errors = error.errors()
    reported = [errors[0], *(detail for detail in errors[1:] if detail["type"] == "extra_forbidden")][:2]
    messages = {
        "missing": "missing",
        "extra_forbidden": "unknown here",
        "tuple_type": "it must be a list: [[field]] for each field, and of = [...]",
        "string_pattern_mismatch": "it may contain only letters, digits and _",
    }
    return "; ".join(
        ": ".join(
            [
                *(f"number {step + 1}" if isinstance(step, int) else step for step in detail["loc"]),
                messages.get(detail["type"], detail["msg"].removeprefix("Value error, ")),
            ]
        )
        for detail in reported
    )


def load_rubric(settings: JudgeSettings) -> Rubric:
    """Load `settings.rubric`, with the wording of `settings.prompt` if that is set.

    Raises:
        KoEduError: A file is unreadable or invalid.
    """
    is_shipped = settings.rubric in SHIPPED_RUBRICS
    path = Path(__file__).with_name("rubrics") / f"{settings.rubric}.toml" if is_shipped else Path(settings.rubric)
    try:
        table: dict[str, Any] = {"name": path.stem, **tomllib.loads(_read_text(path, "rubric"))}
    except tomllib.TOMLDecodeError as error:
        hint = "" if path.suffix == ".toml" else ". A file with only the wording goes under prompt in [judge]."
        raise KoEduError(f"The rubric {path} is not valid TOML: {error}{hint}") from None
    if str(table.get("format", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise KoEduError(
            f"The rubric {path} has format {table['format']}; this ko-edu reads {FORMAT_VERSION}. Upgrade ko-edu."
        )
    if settings.prompt:
        table["prompt"] = _read_text(Path(settings.prompt), "prompt")
    try:
        return Rubric.model_validate(table)
    except ValidationError as error:
        wording = f" with the prompt {settings.prompt}" if settings.prompt else ""
        raise KoEduError(
            f"Cannot use the rubric {settings.rubric}{wording}: {_format_validation_error(error)}."
        ) from None
