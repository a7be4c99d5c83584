"""Sample the documents nearest the threshold into a review file with an empty label column."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ko_edu_dagster.classifier.labels import LABEL_COLUMN
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.reading import read_inputs, refuse_overwrite
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, from_numpy, to_numpy
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.writers.tables import is_table_name, write_table

MAX_REVIEW_COUNT = 100_000

CANDIDATE_SCHEMA = pa.schema(
    [("id", pa.string()), ("score", pa.float64()), ("text", pa.large_string()), ("gap", pa.float64())]
)
"""`gap` is the distance between the ranking score and the threshold."""

_MAX_CELL_CHARS = 32_767


class UncertaintySampler:
    """Retains the `count` candidates with the smallest `gap`. Ties go to the earliest."""

    def __init__(self, count: int) -> None:
        self._count, self._max_gap = count, np.inf
        self._tables = [pa.Table.from_batches([], CANDIDATE_SCHEMA)]
        self._row_count = 0

    def add_documents(self, documents: pa.Table, scores: np.ndarray, gaps: np.ndarray) -> None:
        """Add `documents` (`id`, `text`) with their `scores` and their distances `gaps` from the threshold."""
        columns = [documents["id"], from_numpy(scores), documents["text"], from_numpy(gaps)]
        self.add_candidates(pa.Table.from_arrays(columns, schema=CANDIDATE_SCHEMA))

    def add_candidates(self, candidates: pa.Table) -> None:
        """Add `candidates`, which has `CANDIDATE_SCHEMA`."""
        eligible = candidates.filter(from_numpy(_get_gaps(candidates) < self._max_gap))
        if len(eligible):
            self._tables.append(eligible)
            self._row_count += len(eligible)
        if self._row_count > 2 * self._count:
            self._max_gap = _get_gaps(self.get_nearest())[-1]

    def get_nearest(self) -> pa.Table:
        """Return the retained candidates in ascending order of `gap`."""
        candidates = pa.concat_tables(self._tables)
        nearest = candidates.take(from_numpy(np.argsort(_get_gaps(candidates), kind="stable")[: self._count]))
        self._tables, self._row_count = [nearest], len(nearest)
        return nearest


def _get_gaps(candidates: pa.Table) -> np.ndarray:
    return to_numpy(combine_chunks(candidates["gap"])) if len(candidates) else np.empty(0)


def resolve_review_path(count: int, review_file: str | Path | None, inputs: Sequence[str], output: Path) -> Path | None:
    """Validate the review options before any document is scored.

    Args:
        count: The value of `--review`.
        review_file: The value of `--review-file`.
        inputs: The filter's inputs, which the review file must not overwrite.
        output: The filter's output, which must not contain the review file.

    Returns:
        The review file's path, or None if `count` is 0.
    """
    if not 0 <= count <= MAX_REVIEW_COUNT:
        raise KoEduError(f"--review takes a document count from 0 to {MAX_REVIEW_COUNT:,}, not {count:,}.")
    if not count:
        if review_file is not None:
            raise KoEduError("--review-file requires --review N, the number of documents to write to it.")
        return None
    path = _get_default_path(output) if review_file is None else _validate_path(Path(review_file).expanduser(), output)
    refuse_overwrite(inputs, path)
    _check_unlabelled(path)
    return path


def _get_default_path(output: Path) -> Path:
    """Return a sibling of `output`: a file inside it would be read as part of the filtered corpus."""
    name = output.resolve().name
    if is_table_name(output):
        name = name.removesuffix(".gz").removesuffix(".zst").rpartition(".")[0]
    return (output if output.name not in ("", "..") else output.resolve()).with_name(f"{name}.review.jsonl")


def _validate_path(path: Path, output: Path) -> Path:
    if path.is_dir() or not (is_table_name(path) or path.suffix.lower() == ".xlsx"):
        raise KoEduError(f"Cannot write the review file {path}: its extension must be .xlsx, .jsonl or .parquet.")
    if path.resolve().is_relative_to(output.resolve()):
        raise KoEduError(f"The review file {path} would be part of the output {output}. Choose a path outside it.")
    return path


def _check_unlabelled(path: Path) -> None:
    """Raise if `path` is an existing review file that contains a label."""
    if not path.exists() or not path.stat().st_size:
        return
    for batch in read_inputs([str(path)], keep=[LABEL_COLUMN]):
        if batch.columns is not None and any(column.null_count < len(column) for column in batch.columns.columns):
            raise KoEduError(f"{path} already contains labels. Move it, or name another file with --review-file.")


def write_review_file(path: Path, candidate_tables: Iterable[pa.Table], count: int) -> int:
    """Write the `count` nearest rows of `candidate_tables` to `path`, nearest first, and return the row count."""
    sampler = UncertaintySampler(count)
    for candidates in candidate_tables:
        sampler.add_candidates(candidates)
    table = sampler.get_nearest().drop_columns("gap")
    table = table.add_column(2, LABEL_COLUMN, pa.nulls(len(table), pa.int64()))
    _check_unlabelled(path)
    if path.suffix.lower() == ".xlsx":
        _write_workbook(path, table)
    else:
        write_table(path, table)
    return len(table)


def _write_workbook(path: Path, table: pa.Table) -> None:
    import xlsxwriter

    with write_atomically(path) as temporary_path, xlsxwriter.Workbook(temporary_path) as workbook:
        sheet = workbook.add_worksheet("review")
        # The number format `@` keeps a cell's type as text after an edit.
        text_format = workbook.add_format({"num_format": "@", "text_wrap": True, "valign": "top"})
        number_format = workbook.add_format({"valign": "top"})
        for column, (name, width) in enumerate(zip(table.column_names, (24, 10, 14, 140), strict=True)):
            sheet.set_column(column, column, width, number_format)
            sheet.write_string(0, column, name)
        sheet.freeze_panes(1, 0)
        for row, document in enumerate(table.to_pylist(), 1):
            sheet.write_number(row, 1, document["score"], number_format)
            for column, name in ((0, "id"), (3, "text")):
                # Excel's limit counts UTF-16 code units.
                value = document[name].encode("utf-16-le")[: 2 * _MAX_CELL_CHARS].decode("utf-16-le", "ignore")
                if value.startswith("<r>") and value.endswith("</r>"):
                    # xlsxwriter treats such a string as rich-text XML and writes it unescaped.
                    value += " "
                sheet.write_string(row, column, value, text_format)
