"""The edge cases: texts with expected scores, used by the audit and as canaries."""

from dataclasses import dataclass

from pydantic import BaseModel, Field, ValidationError

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import get_edge_case_path
from ko_edu_dagster.judge.rubric import Rubric, load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.truncation import get_judged_texts, truncate_texts

MIN_EDGE_CASE_COUNT = 10


class _EdgeCaseRecord(BaseModel):
    name: str = ""
    text: str = Field(min_length=1)
    quality_score: int = Field(ge=0, le=100)
    three_axis_score: int | None = None
    why: str = ""


@dataclass(frozen=True)
class EdgeCase:
    name: str
    text: str
    judged_text: str
    """`text`, truncated to `document_tokens`."""
    expected_score: int | None
    """None if the file's scores do not apply to the rubric."""
    rationale: str


def _read_records(settings: JudgeSettings) -> list[_EdgeCaseRecord]:
    path, records = get_edge_case_path(settings), []
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise KoEduError(f"Cannot read the edge cases {path} as UTF-8 JSON Lines: {error}") from None
    for line_number, line in enumerate(lines, 1):
        try:
            records += [_EdgeCaseRecord.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            raise KoEduError(
                f"Line {line_number} of {path} is not a JSON object with text and quality_score."
            ) from None
    if len(records) < MIN_EDGE_CASE_COUNT or len({record.quality_score for record in records}) < 2:
        raise KoEduError(
            f"{path} has {len(records)} edge cases; the audit needs at least {MIN_EDGE_CASE_COUNT}, "
            "with at least two distinct values of quality_score."
        )
    return records


def _has_fields_of(rubric: Rubric, shipped_rubric_name: str) -> bool:
    shipped_fields = load_rubric(JudgeSettings(rubric=shipped_rubric_name)).fields
    return [(field.key, field.values) for field in rubric.fields] == [
        (field.key, field.values) for field in shipped_fields
    ]


def load_edge_cases(settings: JudgeSettings) -> list[EdgeCase]:
    """Read `settings.edge_cases`, or the shipped edge cases, whose scores apply only to the shipped rubrics' fields.

    Raises:
        KoEduError: The file is unreadable, malformed or too small.
    """
    rubric, records = load_rubric(settings), _read_records(settings)
    expected_scores: list[int | None] = [None] * len(records)
    if settings.edge_cases or _has_fields_of(rubric, "ko-edu"):
        expected_scores = [record.quality_score for record in records]
    elif _has_fields_of(rubric, "three-axis"):
        expected_scores = [record.three_axis_score for record in records]
    texts = [record.text for record in records]
    judged_texts = get_judged_texts(texts, truncate_texts(settings, texts))
    return [
        EdgeCase(record.name or f"case {index + 1}", record.text, judged_texts[index], score, record.why)
        for index, (record, score) in enumerate(zip(records, expected_scores, strict=True))
    ]
