"""Read one part of a source into the project's schema, with personal data masked."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.asset import BuildContext, CheckSpec, Dependencies, Hooks, MaterializeResult, Metadata, asset
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument, TraceSpec, make_step
from ko_edu_dagster.project.carried_columns import convert_for_storage, get_stored_names
from ko_edu_dagster.project.checks import DOCUMENTS_ADD_UP, check_documents_add_up
from ko_edu_dagster.project.columns import TEXT_COLUMNS
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.partitions import BY_SOURCE_PART
from ko_edu_dagster.project.preflight import prefix_errors
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.sources.file_discovery import list_local_files
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import Progress

if TYPE_CHECKING:
    import pyarrow as pa

    from ko_edu_dagster.sources.batch import Batch

MOST_ROWS_ARE_ACCEPTED = CheckSpec("most_rows_are_accepted", "At most half of the rows are rejected.", blocking=False)

_COLUMNS = {
    "key": ("string", "The input's id, unless it is missing or personal data; else a hash of the text"),
    "text": TEXT_COLUMNS["text"],
    "url": TEXT_COLUMNS["url"],
    "file": ("string", "The input file"),
    "file_row": ("int", "The row or line in it, from 1"),
    "input_key": ("string", "The key that masking replaced, else null. It never leaves the project."),
}
_READER_KEYS = {"path", "text", "id", "take", "seed", "parts", "config", "split", "files", "format", "url"}
_MAX_HASHED_BYTES = 4 << 30
"""A larger local source is identified by its files' sizes and mtimes, since hashing it would take minutes."""
_TRACE_OPENING_CHARS = 200
_EXCERPT_CHARS = 60


def _hash_local_files(project: Project, source: SourceConfig) -> str:
    stats = {path: path.stat() for path in list_local_files(project.get_source(source).path, source.format)}
    hash_content = sum(stat.st_size for stat in stats.values()) <= _MAX_HASHED_BYTES
    common_directory = os.path.commonpath([path.parent for path in stats])
    return hash_json(
        [
            [
                path.relative_to(common_directory).as_posix(),
                project.store.get_file_hash(path) if hash_content else [stat.st_size, stat.st_mtime_ns],
            ]
            for path, stat in stats.items()
        ]
    )


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    project = snapshot.project
    source = project.sources[partition.source]
    return {
        **source.model_dump(mode="json", include=_READER_KEYS),
        "columns": list(source.columns) or None,
        "mask": project.config.documents.mask,
        "revision": snapshot.memoize(("revision", source.name), lambda: project.get_source(source).revision),
        "input_files": None
        if source.is_remote
        else snapshot.memoize(("input_files", source.name), lambda: _hash_local_files(project, source)),
    }


def check_source(project: Project, source: SourceConfig) -> None:
    """Raise KoEduError unless `source` opens and has the columns that it names."""
    from ko_edu_dagster.sources.reading import check_source_readable

    with prefix_errors(f"Source {source.name}"):
        check_source_readable(project.get_source(source, pin=True), source.columns)


def _check_sources(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    project, names = snapshot.project, dict.fromkeys(partition.source for partition in pending)
    list(map_ordered(lambda name: check_source(project, project.sources[name]), names))


def _pin_revision(project: Project, partition: AssetPartition) -> None:
    project.get_source(project.sources[partition.source], pin=True)


def _look_up_document(snapshot: Snapshot, document: TracedDocument) -> Step:
    partition, record = document.partition, document.record
    manifest = snapshot.get_manifest(partition)
    assert manifest
    origin = {
        "source": partition.source,
        "path": manifest.metadata["source"],
        "revision": manifest.metadata["revision"],
    }
    if document.id is None:
        details = {"row": record["row"], "rejected": record["reason"]}
    else:
        text = record["text"]
        details = {"row": record["file_row"], "url": record["url"]}
        details |= {"characters": len(text), "opening": text[:_TRACE_OPENING_CHARS]}
    return make_step(snapshot, partition, {**origin, "file": record["file"], **details})


def format_excerpt(values: dict[str, Any]) -> str:
    """Return the start of the text in the `values` of this asset's trace step, quoted and on one line."""
    is_truncated = values["characters"] > _EXCERPT_CHARS
    return '"' + " ".join(values["opening"][:_EXCERPT_CHARS].split()) + ('…"' if is_truncated else '"')


def _format_trace(values: dict[str, Any]) -> list[str]:
    revision = f" at {values['revision']}" if values["revision"] else ""
    lines = [f"source {values['source']}: {values['path']}{revision}", f"row {values['row']} of {values['file']}"]
    if "rejected" in values:
        return [*lines, f"rejected: {values['rejected']}"]
    return [*lines, *filter(None, [values["url"]]), format_excerpt(values)]


def _relativize_files(table: pa.Table, project: Project) -> pa.Table:
    """Make the `file` paths inside the project relative to its root, so that the project can be moved."""
    import pyarrow.compute as pc

    files, prefix = table["file"], f"{project.root}{os.sep}"
    relative_files = pc.if_else(pc.starts_with(files, prefix), pc.utf8_slice_codeunits(files, len(prefix)), files)
    return table.set_column(table.schema.get_field_index("file"), "file", relative_files)


@asset(
    name="documents",
    group="corpus",
    kinds={"parquet", "huggingface"},
    description="One row per document read, in one schema, with personal data masked. Rejected rows keep their reason.",
    columns=lambda project: (
        _COLUMNS
        | {
            name: ("any", "A source's `columns`")
            for source in project.config.source
            for name in get_stored_names(source)
        }
    ),
    row_count_key="documents",
    checks=[DOCUMENTS_ADD_UP, MOST_ROWS_ARE_ACCEPTED],
    code_version=3,
    pool="cpu",
    partitions=BY_SOURCE_PART,
    dependencies=lambda project, partition: Dependencies(),
    settings=_get_settings,
    trace=TraceSpec(look_up=_look_up_document, format_lines=_format_trace),
    hooks=Hooks(preflight=_check_sources, pin=_pin_revision, is_retryable=True),
)
def materialize_documents(context: BuildContext) -> MaterializeResult:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ko_edu_dagster.sources.batch import DOCUMENTS_SCHEMA, REJECTED_SCHEMA
    from ko_edu_dagster.sources.pii.documents import mask_documents
    from ko_edu_dagster.sources.reading import read_source
    from ko_edu_dagster.writers.tables import open_table_writer

    project, store, partition = context.project, context.store, context.partition
    config = project.sources[partition.source]
    source = project.get_source(config, partition.index)
    schema = pa.schema(zip(_COLUMNS, [*DOCUMENTS_SCHEMA.types, pa.string()], strict=True))

    def convert_batch(batch: Batch) -> tuple[Batch, int]:
        documents = _relativize_files(batch.documents, project)
        columns, masked_count = mask_documents(
            documents, enabled=project.config.documents.mask, id_label=" ".join(config.id)
        )
        table = pa.table({**columns, "file": documents["file"], "file_row": documents["row"]}, schema=schema)
        carried = convert_for_storage(config, batch.columns, len(table), mask=project.config.documents.mask)
        for name, values in carried.items():
            table = table.append_column(name, values)
        return replace(batch, documents=table, rejected=_relativize_files(batch.rejected, project)), masked_count

    fingerprint = context.snapshot.get_fingerprint(partition)
    download_directory = store.get_directory(partition) / "downloads"
    files = [store.get_table_path(partition), store.get_table_path(partition, "rejected")]
    batches = read_source(
        source,
        keep=config.columns,
        checkpoint=download_directory / fingerprint,
        counts=store.cache / "samples" / fingerprint,
    )
    progress = Progress(str(partition), source.take and source.take // source.parts)
    reasons: Counter[str] = Counter()
    read_count = masked_count = 0
    empty_schema = pa.schema([*schema, *((name, pa.null()) for name in get_stored_names(config))])
    with (
        open_table_writer(files[0], empty_schema) as write,
        open_table_writer(files[1], REJECTED_SCHEMA) as write_rejected,
    ):
        for batch, batch_masked_count in map_ordered(convert_batch, batches):
            write(batch.documents)
            write_rejected(batch.rejected)
            reasons.update(batch.rejected["reason"].to_pylist())
            read_count += len(batch.documents) + len(batch.rejected)
            masked_count += batch_masked_count
            progress.advance(len(batch.documents))
    shutil.rmtree(download_directory, ignore_errors=True)

    document_count, rejected_count = (pq.read_metadata(file).num_rows for file in files)
    metadata = {
        "read": read_count,
        "rejected": rejected_count,
        "documents": document_count,
        "masked": masked_count,
        "reasons": dict(reasons.most_common(10)),
        "source": config.path,
        "revision": source.revision or config.dump,
    }
    detail = f"{rejected_count:,} of {read_count:,} rows were rejected"
    detail += f"; see {store.get_relative_name(files[1])}." if rejected_count else "."
    acceptance = MOST_ROWS_ARE_ACCEPTED.make_result(2 * rejected_count <= read_count, detail)
    checks = [check_documents_add_up(read_count, rejected=rejected_count, stored=document_count), acceptance]
    return MaterializeResult(files, metadata, checks, notes=[detail] if rejected_count and acceptance.passed else [])
