"""The `filter` command: write the rows of a corpus that pass a classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier
from ko_edu_dagster.classifier.encoder.settings import CascadeSummary
from ko_edu_dagster.classifier.loading import ModelReference, load_classifier
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.cascade import make_cascade, summarize_cascade
from ko_edu_dagster.filtering.checkpoint import Checkpoint, CheckpointedOutput, get_part_bytes, open_output_directory
from ko_edu_dagster.filtering.input_groups import InputGroups, list_input_groups
from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.filtering.score_cache import ScoreReader, append_scores, get_score_arrays, read_ranks, write_scores
from ko_edu_dagster.filtering.scoring import (
    append_predictions,
    get_output_schema,
    predict_batches,
)
from ko_edu_dagster.filtering.threshold import RankReader, resolve_threshold
from ko_edu_dagster.filtering.uncertainty_sampling import UncertaintySampler, resolve_review_path, write_review_file
from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.columns import ColumnSelector
from ko_edu_dagster.sources.file_discovery import is_data_file
from ko_edu_dagster.sources.reading import refuse_overwrite
from ko_edu_dagster.sources.rejection_summary import RejectionSummary
from ko_edu_dagster.sources.source import Inputs, to_string_list
from ko_edu_dagster.utils.arrow_buffers import from_numpy
from ko_edu_dagster.utils.progress import Progress, log
from ko_edu_dagster.writers.columns import get_unused_column_name
from ko_edu_dagster.writers.tables import is_table_name, open_table_writer, preserves_json_values, write_table


@dataclass(frozen=True)
class FilterSummary:
    """The result of `filter_corpus`. `read`, `kept` and `reviewed` are document counts."""

    read: int
    kept: int
    threshold: float
    """`min_score`, `max_score`, or the score of the last document that `top` kept."""
    review_file: Path | None = None
    reviewed: int = 0
    cascade: CascadeSummary | None = None
    """For an encoder's cascade, what it scored in this call."""


def filter_corpus(
    inputs: Inputs,
    output: str | Path,
    *,
    min_score: float | None = None,
    max_score: float | None = None,
    top: float | None = None,
    lower_is_better: bool = False,
    model: ModelReference = None,
    positive_label: str | None = None,
    detectors: bool | None = None,
    cascade: bool = True,
    text: Sequence[str] = (),
    format: str | None = None,
    review: int = 0,
    review_file: str | Path | None = None,
    overwrite: bool = False,
) -> FilterSummary:
    """Write the rows that pass a classifier, in input order, with their `score`.

    Args:
        inputs: Files, directories, globs, `hf://` or `cc://` addresses.
        output: A Parquet or JSON Lines file, or a directory of parts, in which an interrupted run resumes.
        min_score: Keep scores of at least this value.
        max_score: Keep scores of at most this value, for a model whose lower scores are better.
        top: Keep this fraction of the documents, the best first. Set exactly one of the three.
        lower_is_better: Make `top` keep the lowest scores.
        model: A model path or a loaded classifier. Default: the builtin model.
        positive_label: The label of good text, for a third-party fastText model.
        detectors: Whether to cap the scores of spam and corrupt text. Default: as the model specifies.
        cascade: For an `encoder` model, whether only the documents near the threshold go to the encoder.
        text: The input columns that hold the text. Default: `text`.
        format: The input format, where the file extension does not determine it.
        review: The number of documents nearest the threshold to write to `review_file`.
        review_file: Default: `<output>.review.jsonl`.
        overwrite: Restart an `output` directory that was written with other inputs or settings.

    Returns:
        The document counts and the threshold.

    Raises:
        KoEduError: If the arguments are invalid, or `output` belongs to another run and `overwrite` is false.
    """
    rule = FilterRule(min_score, max_score, top, lower_is_better)
    if rule.score_bound is None and top is None:
        raise KoEduError("Give either --min-score X, --max-score X or --top FRACTION.")
    input_paths, output = to_string_list(inputs), Path(output).expanduser()
    refuse_overwrite(input_paths, output, format)
    review_path = resolve_review_path(review, review_file, input_paths, output)
    classifier = load_classifier(model, positive_label=positive_label, detectors=rule.resolve_detectors(detectors))
    rule.check_score_range(classifier.lowest, classifier.highest)
    groups = list_input_groups(input_paths, text, format)
    if not output.is_dir() and (is_table_name(output) or is_data_file(output.name)):
        keep: ColumnSelector = "all_json" if preserves_json_values(output) else "all"
        corpus_filter = CorpusFilter(classifier, groups.merge_groups(), rule, review, keep, cascade=cascade)
        checkpoint = _write_file(corpus_filter, output)
        return _summarize_run(corpus_filter, checkpoint, review_path, iter([corpus_filter.sampler.get_nearest()]))
    settings = {
        "inputs": groups.fingerprint,
        "model": classifier.digest,
        "--no-cascade": (classifier.kind == "encoder" and not cascade) or None,
        "--text": text,
        "--format": format,
        "--min-score": min_score,
        "--max-score": max_score,
        "--top": top,
        "--lower-is-better": rule.prefers_low_scores or None,
        "--review": review,
    }
    with open_output_directory(output, settings, overwrite) as directory:
        corpus_filter = CorpusFilter(classifier, groups, rule, review, cascade=cascade)
        _write_directory(corpus_filter, directory)
        parts = range(directory.checkpoint.part)
        candidates = (pq.ParquetFile(directory.get_candidates_path(part)).read() for part in parts)
        return _summarize_run(corpus_filter, directory.checkpoint, review_path, candidates)


class CorpusFilter:
    """Streams the passing rows from any checkpoint, and samples the documents nearest the threshold."""

    def __init__(
        self,
        classifier: Classifier,
        groups: InputGroups,
        rule: FilterRule,
        review_count: int,
        keep: ColumnSelector = "all",
        *,
        cascade: bool = True,
    ) -> None:
        self.classifier, self.review_count = classifier, review_count
        self.sampler = UncertaintySampler(review_count)
        self._groups, self._rule, self._keep, self._uses_cascade = groups, rule, keep, cascade
        self._renamed_columns: set[str] = set()

    def prepare_classifier(self, cache_directory: Path) -> None:
        """Replace an encoder with its cascade, which has one more output column."""

        def rank_corpus(first_stage: Classifier) -> RankReader:
            paths = self._fill_score_cache(cache_directory, first_stage, "scores-ngram")
            return lambda: read_ranks(paths)

        if self._uses_cascade:
            self.classifier = make_cascade(self.classifier, self._rule, rank_corpus)

    def filter_batches(self, start: Checkpoint, cache_directory: Path) -> Iterator[tuple[pa.Table, int, Checkpoint]]:
        """Yield `(passing_rows, input_text_bytes, checkpoint_after_batch)` for each input batch after `start`."""
        cache_paths = self._fill_score_cache(cache_directory, self.classifier, "scores") if self._rule.top else []
        threshold = resolve_threshold(self._rule, lambda: read_ranks(cache_paths))
        checkpoint = replace(start, threshold=min(threshold.value, self.classifier.highest))
        progress = Progress("Filtering")
        for batch, end, scores in self._read_scored_batches(start, cache_paths):
            score_values, ranks = get_score_arrays(scores)
            mask = threshold.compute_mask(score_values, ranks, checkpoint.read)
            if self.review_count:
                self.sampler.add_documents(batch.documents, score_values, np.abs(ranks - threshold.value))
            rows = self._build_output_rows(batch, scores).filter(from_numpy(mask))
            checkpoint = replace(checkpoint, section=end.section, row=end.row, tally=end.tally)
            checkpoint = replace(checkpoint, read=checkpoint.read + len(mask), kept=checkpoint.kept + len(rows))
            progress.advance(len(mask))
            yield rows, batch.documents["text"].nbytes, checkpoint

    def _fill_score_cache(self, directory: Path, classifier: Classifier, prefix: str) -> list[Path]:
        """Score the input groups that have no cache file in `directory`, and return every group's file."""
        paths = [directory / f"{prefix}-{index:05d}.parquet" for index in range(len(self._groups.groups))]
        progress = Progress("Ranking")
        for index, path in enumerate(paths):
            if not path.exists():
                tables = (batch.documents for batch in self._groups.read_group(index))
                write_scores(path, classifier, tables, progress)
        return paths

    def _read_scored_batches(
        self, start: Checkpoint, cache_paths: Sequence[Path]
    ) -> Iterator[tuple[Batch, Checkpoint, pa.Table]]:
        """Pair each batch with its scores: from `cache_paths` if there are any, else from the classifier."""
        batches = self._read_batches(start)
        if not cache_paths:
            items = ((batch.documents["text"], (batch, end)) for batch, end in batches)
            for (batch, end), outputs in predict_batches(self.classifier, items):
                yield batch, end, append_predictions(batch.documents.select([]), outputs)
            return
        readers: dict[int, ScoreReader] = {}
        for batch, end in batches:
            if end.section not in readers:
                readers = {end.section: ScoreReader(cache_paths[end.section])}
            yield batch, end, readers[end.section].read_slice(end.row - len(batch.documents), end.row)

    def _read_batches(self, start: Checkpoint) -> Iterator[tuple[Batch, Checkpoint]]:
        rejections = RejectionSummary(**start.tally)
        for index in range(start.section, len(self._groups.groups)):
            row_count, earlier_rejections = start.row if index == start.section else 0, asdict(rejections)
            for batch in self._groups.read_group(index, self._keep, row_count, rejections):
                row_count += len(batch.documents)
                yield batch, Checkpoint(section=index, row=row_count, tally=earlier_rejections)
        rejections.report_totals()

    def _build_output_rows(self, batch: Batch, scores: pa.Table) -> pa.Table:
        rows = batch.columns or batch.documents.select(["text"])
        if "id" not in rows.column_names:
            rows = rows.add_column(0, "id", batch.documents["id"])
        for name in sorted({*scores.column_names} & {*rows.column_names} - {RANK_COLUMN} - self._renamed_columns):
            log.info(f"The input column {name!r} is kept as {get_unused_column_name(name, rows.column_names)!r}.")
            self._renamed_columns.add(name)
        return append_scores(rows, scores)


def _write_file(corpus_filter: CorpusFilter, output: Path) -> Checkpoint:
    checkpoint = Checkpoint()
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output.parent, prefix=f".{output.name}.") as cache_directory:
        corpus_filter.prepare_classifier(Path(cache_directory))
        with open_table_writer(output, get_output_schema(corpus_filter.classifier)) as write:
            for rows, _, checkpoint in corpus_filter.filter_batches(Checkpoint(), Path(cache_directory)):  # noqa: B007
                write(rows)
    return checkpoint


def _write_directory(corpus_filter: CorpusFilter, output: CheckpointedOutput) -> None:
    checkpoint = output.checkpoint
    if checkpoint.finished:
        log.info(f"{output.directory} is already complete.")
        return
    if checkpoint.read:
        log.info(f"Resuming after {checkpoint.read:,} documents.")
    corpus_filter.prepare_classifier(output.work_directory)
    batches = corpus_filter.filter_batches(checkpoint, output.work_directory)
    schema = get_output_schema(corpus_filter.classifier)
    while not checkpoint.finished:
        part = output.checkpoint.part
        remaining_bytes = get_part_bytes(part)
        with open_table_writer(output.get_part_path(part), schema) as write:
            for rows, text_bytes, checkpoint in batches:  # noqa: B007 (the last checkpoint is committed below)
                write(rows)
                schema = rows.schema
                if (remaining_bytes := remaining_bytes - text_bytes) <= 0:
                    break
            else:
                checkpoint = replace(checkpoint, finished=True)
        if corpus_filter.review_count:
            write_table(output.get_candidates_path(part), corpus_filter.sampler.get_nearest())
            corpus_filter.sampler = UncertaintySampler(corpus_filter.review_count)
        output.commit_part(replace(checkpoint, part=part + 1))


def _summarize_run(
    corpus_filter: CorpusFilter, end: Checkpoint, review_path: Path | None, candidates: Iterator[pa.Table]
) -> FilterSummary:
    reviewed_count = write_review_file(review_path, candidates, corpus_filter.review_count) if review_path else 0
    cascade = summarize_cascade(corpus_filter.classifier)
    return FilterSummary(end.read, end.kept, end.threshold, review_path, reviewed_count, cascade)
