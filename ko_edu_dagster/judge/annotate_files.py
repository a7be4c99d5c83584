"""Annotate files that are not project sources, to estimate the GPU hours or to compare labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.endpoint import EndpointFactory
from ko_edu_dagster.judge.judgement import RequestStatistics, build_annotation_schema
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.truncation import TRUNCATION_SCHEMA, get_judged_texts, truncate_texts
from ko_edu_dagster.sources import pii
from ko_edu_dagster.sources.batch import DOCUMENTS_SCHEMA, Batch
from ko_edu_dagster.sources.reading import read_inputs, refuse_overwrite
from ko_edu_dagster.sources.source import Inputs, to_string_list
from ko_edu_dagster.utils.progress import format_duration
from ko_edu_dagster.writers.tables import open_table_writer

PUBLISHED_DOCUMENTS = 504_096

_DOCUMENT_COLUMNS = ["id", "text"]


@dataclass
class AnnotationSummary(RequestStatistics):
    scores: Counter[int] = field(default_factory=Counter)
    modes: Counter[str] = field(default_factory=Counter)

    @property
    def documents_per_second(self) -> float | None:
        """The rate of the documents that needed a request, or None if there were none."""
        requested_count = self.documents - self.cache_hits - self.failed
        return requested_count / self.seconds if requested_count and self.seconds else None

    def hours(self, documents: int = PUBLISHED_DOCUMENTS) -> float | None:
        """Return the hours for this number of similar `documents` at the measured rate."""
        rate = self.documents_per_second
        return rate and documents / rate / 3600

    def describe(self) -> str:
        """Return the summary that `ko-edu annotate` prints."""
        lines = [f"{self.documents:,} documents: {self.cache_hits:,} already judged, {self.failed:,} failed."]
        if self.scores:
            lines.append("Scores: " + ", ".join(f"{score}: {count:,}" for score, count in sorted(self.scores.items())))
            lines.append("Modes: " + ", ".join(f"{mode}: {count:,}" for mode, count in self.modes.most_common()))
        if rate := self.documents_per_second:
            cached = f" ({self.cached_tokens:,} from the cache)" if self.cached_tokens else ""
            lines.append(f"Tokens: {self.prompt_tokens:,} in{cached}, {self.output_tokens:,} out.")
            lines.append(
                f"{rate:,.1f} documents/s over {format_duration(self.seconds)}: "
                f"{PUBLISHED_DOCUMENTS:,} like these would take about {format_duration(PUBLISHED_DOCUMENTS / rate)}."
            )
        return "\n".join(lines)


def _read_shards(batches: Iterable[Batch], limit: int | None, shard_size: int) -> Iterator[pa.Table]:
    buffer, remaining_count = DOCUMENTS_SCHEMA.empty_table(), limit
    for batch in batches:
        documents = batch.documents.slice(0, remaining_count)
        buffer = pa.concat_tables([buffer, documents])
        while len(buffer) >= shard_size:
            yield buffer.slice(0, shard_size)
            buffer = buffer.slice(shard_size)
        if remaining_count is not None and not (remaining_count := remaining_count - len(documents)):
            break
    if len(buffer):
        yield buffer


def annotate_files(
    settings: JudgeSettings,
    cache_directory: Path,
    inputs: Inputs,
    output: str | Path,
    *,
    limit: int | None = None,
    text: Sequence[str] = (),
    format: str | None = None,
    mask: bool = True,
    connect: EndpointFactory | None = None,
) -> AnnotationSummary:
    """Write each document of `inputs` with its annotation to `output`.

    Args:
        settings: The judge.
        cache_directory: The project's `judgements/` directory.
        inputs: Files, directories or Hub addresses.
        output: A Parquet or JSON Lines file.
        limit: Annotate only the first `limit` documents.
        text: The text columns; default: detected.
        format: The input format; default: from the file extension.
        mask: Mask personal data as a project does, so that the project finds these judgements in the cache.
        connect: Opens the endpoints; default: those in `settings`.
    """
    paths = to_string_list(inputs)
    if limit is not None and limit < 1:
        raise KoEduError(f"The limit must be at least 1, not {limit}.")
    refuse_overwrite(paths, Path(output))
    schema = pa.schema(
        [
            *map(DOCUMENTS_SCHEMA.field, _DOCUMENT_COLUMNS),
            *TRUNCATION_SCHEMA,
            *build_annotation_schema(load_rubric(settings)),
        ]
    )
    summary = AnnotationSummary()
    with open_table_writer(Path(output), schema) as write_table:
        for shard in _read_shards(read_inputs(paths, text=text, format=format), limit, settings.shard_size):
            column = pii.mask_personal_data(shard["text"]) if mask else shard["text"]
            texts = column.to_pylist()
            truncations = truncate_texts(settings, texts)
            result = annotate_texts(
                settings, Path(cache_directory), get_judged_texts(texts, truncations), connect=connect
            )
            write_table(pa.table([shard["id"], column, *truncations.columns, *result.table.columns], schema=schema))
            for name, count in asdict(result.stats).items():
                setattr(summary, name, getattr(summary, name) + count)
            summary.scores.update(result.table["quality_score"].drop_null().to_pylist())
            summary.modes.update(result.table["judge_mode"].drop_null().to_pylist())
    return summary
