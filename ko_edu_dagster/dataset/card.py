"""Render the data set card: Markdown with the Hub's front matter."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
import yaml

from ko_edu_dagster.dataset.card_markdown import escape_markdown, format_code_block, format_table
from ko_edu_dagster.judge.rubric import Rubric
from ko_edu_dagster.judge.settings import BUILTIN_MODEL
from ko_edu_dagster.sources.pii.kinds import PLACEHOLDERS

TOKEN_LIMITS = (512, 1024, 2048, 4096, 8192)

_NON_COMMERCIAL = re.compile(r"(?<![a-z])nc(?![a-z])|non[-_ ]?commercial|비영리|비상업", re.IGNORECASE)
_SIZE_CATEGORIES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B")


@dataclass(frozen=True)
class CardSource:
    name: str
    dataset: str
    """Its public name, never a local path."""
    revision: str | None = None
    license: str | None = None
    commercial: bool | None = None

    @property
    def non_commercial(self) -> bool:
        return self.commercial is False or bool(_NON_COMMERCIAL.search(self.license or ""))


@dataclass(frozen=True)
class CardJudge:
    model: str
    revision: str | None
    rubric: Rubric
    document_tokens: int


def get_flag_columns(rubric: Rubric) -> list[str]:
    """Return the names of the boolean columns of `rubric`."""
    return [field.column for field in rubric.fields if field.type == "boolean"]


def render_card(
    splits: Mapping[str, pl.DataFrame],
    sources: Sequence[CardSource],
    judge: CardJudge,
    *,
    masked: bool,
    corrected_count: int = 0,
) -> str:
    """Return the card.

    Args:
        splits: For each split, one row per document with `source`, `quality_score`, `token_count` and the flags.
        sources: Those without rows in `splits` are omitted.
        judge: The judge that labelled the rows.
        masked: Whether personal data was masked.
        corrected_count: How many rows have the user's score instead of the judge's.
    """
    splits = {name: rows for name, rows in splits.items() if len(rows)}
    present = {name for rows in splits.values() for name in rows["source"].unique()}
    sources = [source for source in sources if source.name in present]
    total, scale = sum(map(len, splits.values())), judge.rubric.scale
    review = "No person checked the labels."
    if corrected_count:
        review = f"The publisher then corrected {corrected_count:,} scores, marked by `annotation_model` `user`."
    sections = [
        _render_front_matter(list(splits), total),
        "# Korean text with educational-quality scores",
        f"{total:,} Korean documents from {len(sources)} source{'' if len(sources) == 1 else 's'}, each model-labelled "
        f"from {scale.lowest} to {scale.highest} for its worth as pretraining text. {review} "
        "Built with ko-edu, which removed near-duplicates by MinHash over MeCab morphemes.",
    ]
    if splits:
        sections += [
            *_render_scores(splits, judge.rubric),
            *_render_error_flags(splits, judge),
            *_render_lengths(splits, judge),
        ]
        sections += _render_sources(splits, sources)
    sections += [*_render_personal_data(masked), *_render_columns(judge.rubric), *_render_judge(judge)]
    return "\n\n".join(sections) + "\n"


def _render_front_matter(splits: Sequence[str], total: int) -> str:
    front: dict[str, object] = {
        "language": ["ko"],
        "license": "other",
        "task_categories": ["text-classification"],
        "annotations_creators": ["machine-generated"],
        "size_categories": [_SIZE_CATEGORIES[min(max(len(str(total)) - 3, 0), len(_SIZE_CATEGORIES) - 1)]],
        "tags": ["ko-edu", "data-quality"],
    }
    if splits:
        files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in splits]
        front["configs"] = [{"config_name": "default", "data_files": files}]
    return f"---\n{yaml.safe_dump(front, sort_keys=False)}---"


def _format_count_table(splits: Mapping[str, pl.DataFrame], label: str, conditions: Mapping[str, pl.Expr]) -> str:
    """Format a table of the number of rows in each of `splits` that meet each of `conditions`."""
    header = [label, *(cell for split in splits for cell in (split.capitalize(), "Share"))]
    lines = []
    for name, condition in conditions.items():
        counts = [(frame.filter(condition).height, len(frame)) for frame in splits.values()]
        lines.append([name, *(cell for count, total in counts for cell in (f"{count:,}", f"{count / total:.2%}"))])
    return format_table(header, lines)


def _render_scores(splits: Mapping[str, pl.DataFrame], rubric: Rubric) -> list[str]:
    rows = {str(score): pl.col("quality_score") == score for score in rubric.scale.scores}
    sections = ["## Score distribution", _format_count_table(splits, "Score", rows | {"Total": pl.lit(True)})]
    if "test" in splits:
        sections.append("The test split is drawn as evenly over the scores as it can be. Train has no near-copy of it.")
    return sections


def _render_error_flags(splits: Mapping[str, pl.DataFrame], judge: CardJudge) -> list[str]:
    if not (flags := get_flag_columns(judge.rubric)):
        return []
    if all(rows[flag].null_count() == len(rows) for rows in splits.values() for flag in flags):
        return ["## Parsing errors", "This judge does not look for parsing errors, so the flags are null."]
    return ["## Parsing errors", _format_count_table(splits, "Flag", {f"`{flag}`": pl.col(flag) for flag in flags})]


def _render_lengths(splits: Mapping[str, pl.DataFrame], judge: CardJudge) -> list[str]:
    rows = {f"under {limit:,}": pl.col("token_count") < limit for limit in TOKEN_LIMITS}
    window = "its opening" if judge.model == BUILTIN_MODEL else f"at most its first {judge.document_tokens:,} tokens"
    return [
        "## Token lengths",
        _format_count_table(splits, "Tokens", rows),
        f"`text` is whole, but the judge saw {window}: `text[:judged_chars]`."
        + (" This judge has no tokenizer, so its tokens are words." if judge.model == BUILTIN_MODEL else ""),
    ]


def _render_sources(splits: Mapping[str, pl.DataFrame], sources: Sequence[CardSource]) -> list[str]:
    counts = [dict(rows["source"].value_counts().iter_rows()) for rows in splits.values()]
    lines = [
        [
            escape_markdown(source.name),
            escape_markdown(source.dataset)
            + (f" at {escape_markdown(source.revision[:12])}" if source.revision else ""),
            escape_markdown(source.license or "Not stated") + (" **(non-commercial)**" * source.non_commercial),
            *(f"{count.get(source.name, 0):,}" for count in counts),
        ]
        for source in sources
    ]
    terms = "Each document stays under its source's licence."
    if non_commercial_names := [escape_markdown(source.name) for source in sources if source.non_commercial]:
        names = ", ".join(non_commercial_names)
        terms += f" **Non-commercial use only: {names}.** The `source` column tells their rows apart."
    header = ["Source", "From", "Licence", *map(str.capitalize, splits)]
    return ["## Sources and licences", format_table(header, lines, text_columns=3), terms]


def _render_personal_data(masked: bool) -> list[str]:
    if not masked:
        return ["## Personal data", "**None was removed.** Every column is as it was in the source."]
    rows = ([description, f"`{placeholder}`"] for placeholder, description in PLACEHOLDERS.items())
    return [
        "## Personal data",
        "These were masked by pattern in `text`, `url`, `source_dataset` and any other column copied from a source. "
        "Where an input's id held one, `id` has a hash of the masked text instead.",
        format_table(["Kind", "Replaced by"], rows, text_columns=2),
        "Nothing else was masked. Names, street addresses and spellings that the patterns miss remain, "
        "so the data is not anonymous.",
    ]


def _render_columns(rubric: Rubric) -> list[str]:
    rule = rubric.rule
    operands = ", ".join(f"`{column}`" for column in rule.of)
    combined = operands if len(rule.of) == 1 else f"The {rule.combine} of {operands}"
    caps = "".join(f", at most {cap} with `{column}`" for column, cap in rule.cap.items())
    meanings = {
        "id": "The source's name, and the document's id there or a hash of its text",
        "source`, `source_dataset`, `url": "Where the document came from",
        "text": "The whole text",
        "char_count`, `token_count": "Its length",
        "judged_chars": "How many of its characters the judge saw",
        "quality_score": combined + caps,
        "expected_score`, `confidence": "The score before rounding, and how sure the judge was; null where unknown",
        "annotation_model`, `judge_mode": "Which model judged, and how",
    }
    for field in rubric.fields:
        values = "true or false" if field.type == "boolean" else f"{field.lowest} to {field.highest}"
        meanings[field.column] = f"The judge's answer to `{field.key}`: {values}"
    rows = ([f"`{name}`", meaning] for name, meaning in meanings.items())
    return ["## Columns", format_table(["Column", "Meaning"], rows, text_columns=2)]


def _render_judge(judge: CardJudge) -> list[str]:
    rubric = judge.rubric
    rubric_description = f"the {escape_markdown(rubric.name)} rubric (hash `{rubric.digest[:12]}`)"
    if judge.model == BUILTIN_MODEL:
        description = (
            f"{BUILTIN_MODEL}, a small character n-gram model fitted to model-labelled documents. It reads no prompt: "
            f"its scores approximate those of a language model under {rubric_description}, whose prompt follows."
        )
    else:
        revision = f" at revision {escape_markdown(judge.revision)}" if judge.revision else ""
        description = f"{escape_markdown(judge.model)}{revision}, with {rubric_description}. This is its prompt."
    return ["## Judge and rubric", f"The judge was {description}", format_code_block(rubric.prompt)]
