"""Score streams of documents in parallel, preserving their order."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier, Predictions
from ko_edu_dagster.classifier.loading import ModelReference, load_classifier
from ko_edu_dagster.classifier.text_buffer import TextBuffer, pack_texts
from ko_edu_dagster.sources.reading import read_inputs, refuse_overwrite
from ko_edu_dagster.sources.source import Inputs, to_string_list
from ko_edu_dagster.utils.arrow_buffers import from_numpy, make_string_array
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import Progress
from ko_edu_dagster.writers.columns import get_unused_column_name
from ko_edu_dagster.writers.tables import open_table_writer

T = TypeVar("T")


def score_corpus(
    inputs: Inputs,
    output: str | Path,
    *,
    model: ModelReference = None,
    positive_label: str | None = None,
    detectors: bool | None = None,
    text: Sequence[str] = (),
    format: str | None = None,
) -> int:
    """Write each document's `id` and the classifier's output columns, in input order.

    Args:
        inputs: Files, directories, globs, `hf://` or `cc://` addresses.
        output: A Parquet or JSON Lines file.
        model: A model path or a loaded classifier. Default: the builtin model.
        positive_label: The label of good text, for a third-party fastText model.
        detectors: Whether to cap the scores of spam and corrupt text. Default: as the model specifies.
        text: The input columns that hold the text. Default: `text`.
        format: The input format, where the file extension does not determine it.

    Returns:
        The number of rows written.
    """
    input_paths, output = to_string_list(inputs), Path(output).expanduser()
    batches = read_inputs(input_paths, text=text, keep_blank=True, format=format)
    classifier = load_classifier(model, positive_label=positive_label, detectors=detectors)
    progress = Progress("Scoring")
    refuse_overwrite(input_paths, output)
    with open_table_writer(output, get_output_schema(classifier)) as write:
        items = ((batch.documents["text"], batch.documents.select(["id"])) for batch in batches)
        for ids, outputs in predict_batches(classifier, items):
            del outputs[RANK_COLUMN]
            write(append_predictions(ids, outputs))
            progress.advance(len(ids))
    return progress.done


def score_tables(classifier: Classifier, tables: Iterable[pa.Table], *, rank: bool = False) -> Iterator[pa.Table]:
    """Yield each of `tables` with the predictions for its `text` column, and with the ranking score if `rank`."""
    for table, outputs in predict_batches(classifier, ((table["text"], table) for table in tables)):
        selected_outputs = {name: values for name, values in outputs.items() if rank or name != RANK_COLUMN}
        yield append_predictions(table, selected_outputs)


def predict_batches(
    classifier: Classifier, items: Iterable[tuple[pa.ChunkedArray, T]]
) -> Iterator[tuple[T, Predictions]]:
    """Map `items` of `(texts, payload)` to `(payload, outputs of classifier)`, in order, on every core."""
    pending_payloads: deque[T] = deque()

    def pack_batches() -> Iterator[TextBuffer]:
        for texts, payload in items:
            pending_payloads.append(payload)
            yield pack_texts(texts)

    buffers = pack_batches()
    prefetched = deque(islice(buffers, 2))
    # A single batch does not justify starting workers, and on this thread SIGINT interrupts it.
    if len(prefetched) == 1:
        yield pending_payloads.popleft(), classifier.compute_outputs(prefetched.popleft())
    if not prefetched:
        return
    all_buffers = chain((prefetched.popleft() for _ in range(len(prefetched))), buffers)
    for outputs in map_ordered(classifier.compute_outputs, all_buffers, classifier.create_executor()):
        yield pending_payloads.popleft(), outputs


def append_predictions(table: pa.Table, predictions: Predictions) -> pa.Table:
    """Append `predictions` to `table`, as with `append_columns`."""
    arrays = [_convert_to_arrow(values) for values in predictions.values()]
    return append_columns(table, pa.Table.from_arrays(arrays, list(predictions)))


def append_columns(table: pa.Table, columns: pa.Table) -> pa.Table:
    """Append `columns` to `table`. A colliding column of `table` is renamed to `input_NAME`."""
    for name in columns.column_names:
        if name in table.column_names:
            table = table.rename_columns({name: get_unused_column_name(name, table.column_names)})
        table = table.append_column(name, columns[name])
    return table


def get_output_schema(classifier: Classifier) -> pa.Schema:
    """Return the schema of `score_corpus`'s output for `classifier`."""
    return append_predictions(pa.Table.from_arrays([pa.nulls(0, pa.string())], ["id"]), classifier.predict([])).schema


def _convert_to_arrow(values: np.ndarray) -> pa.Array:
    """Convert one output column. NumPy strings have no null, so an empty string stands for it."""
    if values.dtype.kind == "U":
        return make_string_array([value or None for value in values.tolist()]).cast(pa.string())
    return from_numpy(values)
