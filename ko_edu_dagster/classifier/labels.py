"""Read labels from files, both as a judge writes them and as a person types them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ko_edu_dagster.classifier.training_set import Example
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import KO_EDU_RANGE, THREE_AXIS_RANGE, ScoreRange
from ko_edu_dagster.sources.reading import read_inputs
from ko_edu_dagster.utils.progress import Progress, log

LABEL_COLUMN = "quality_score"
_JUDGED_CHARS_COLUMN, _IS_RANDOM_COLUMN = "judged_chars", "is_random_sample"

# Excel's text prefix, a decimal comma, and the Korean suffix for "points".
_NUMBER_AFFIX = re.compile(r"^'|,0{1,2}$|점$")
_MISSING_VALUES = {"", "nan", "null", "none", "na", "n/a", "#n/a", "-"}


class LabelReader:
    """Iterates once over the labelled rows of `inputs`, and can then infer their score range.

    Args:
        inputs: Files, directories, globs or remote addresses. The test split of a data set is skipped.
        text_columns: The columns that form the text; by default, `text`.
        label_column: The column that holds the labels. Rows where it is empty are skipped with a warning.
        format: The input format, where the file extension does not determine it.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        text_columns: Sequence[str] = (),
        label_column: str = LABEL_COLUMN,
        format: str | None = None,
    ) -> None:
        columns = [label_column, _JUDGED_CHARS_COLUMN, _IS_RANDOM_COLUMN]
        self._batches = read_inputs(inputs, text=text_columns, keep=columns, format=format, exclude_test_split=True)
        self._label_column = label_column
        self._first_locations: dict[int, str] = {}

    def __iter__(self) -> Iterator[Example]:
        unlabelled_counts: Counter[str] = Counter()
        current_file, has_column = "", True
        progress = Progress("Reading labels")
        for batch in self._batches:
            documents = batch.documents.select(["text", "file", "row"]).to_pydict()
            columns = {} if batch.columns is None else batch.columns.to_pydict()
            for file in dict.fromkeys(documents["file"]):
                # Validate each file when the next one starts, since the remaining files may be a large download.
                if file != current_file:
                    self._require_label_column(current_file, has_column)
                has_column = self._label_column in columns or (has_column and file == current_file)
                current_file = file
            nulls = [None] * len(batch.documents)
            values = (
                columns.get(name, nulls) for name in (self._label_column, _JUDGED_CHARS_COLUMN, _IS_RANDOM_COLUMN)
            )
            for text, file, row, label_value, judged_value, is_random in zip(*documents.values(), *values, strict=True):
                if (label := _parse_integer(label_value, self._label_column, file, row)) is None:
                    unlabelled_counts[file] += 1
                    continue
                if label not in self._first_locations:
                    self._first_locations[label] = f"{file}, row {row}"
                judged_chars = _parse_integer(judged_value, _JUDGED_CHARS_COLUMN, file, row) or 0
                yield Example(
                    text,
                    label,
                    judged_chars if judged_chars > 0 else None,
                    str(is_random).lower() not in ("false", "0"),
                )
            progress.advance(len(nulls))
        self._require_label_column(current_file, has_column)
        for file, count in unlabelled_counts.items():
            log.warning(f"Skipped {count:,} rows of {file} that have no {self._label_column}.")

    def _require_label_column(self, file: str, has_column: bool) -> None:
        if not has_column:
            raise KoEduError(
                f"{file} has no column {self._label_column!r}. Label it with `ko-edu annotate`, or name its label "
                "column with --label."
            )

    def resolve_score_range(self, explicit_range: ScoreRange | None) -> ScoreRange:
        """Return `explicit_range`, or else the range of the shipped rubric that the labels fit.

        Raises:
            KoEduError: A label is outside the range. A stray 5 or 33 must not widen it silently.
        """
        labels = self._first_locations
        score_range = explicit_range or (THREE_AXIS_RANGE if 5 in labels and 0 not in labels else KO_EDU_RANGE)
        for label, location in labels.items():
            if label not in score_range.scores:
                raise KoEduError(
                    f"{location}: {self._label_column} is {label}, outside the scale {score_range}. Correct it, or "
                    "pass the rubric's scale as --scale LOWEST-HIGHEST."
                )
        return score_range


def _parse_integer(value: object, column: str, file: str, row: int) -> int | None:
    cell = unicodedata.normalize("NFKC", str(value)).strip()
    if cell.lower() in _MISSING_VALUES:
        return None
    with suppress(ValueError):
        number = float(_NUMBER_AFFIX.sub("", cell))
        if number.is_integer() and abs(number) < 1e9:
            return int(number)
    raise KoEduError(f"{file}, row {row}: {column} is {cell[:40]!r}. Expected an integer or an empty cell.")
