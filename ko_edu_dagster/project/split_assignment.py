"""Assign annotated documents to the train and test splits, following the pinned test documents through changes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.dataset.splits import MAX_TEST_ROWS, sample_test_ids
from ko_edu_dagster.dedup.lsh import find_near_duplicates
from ko_edu_dagster.dedup.signature_file import load_signatures
from ko_edu_dagster.judge.judgement_cache import hash_texts
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.columns import CORRECTION_MODE, RANDOM_SAMPLE_COLUMN, get_judgement_columns
from ko_edu_dagster.project.corrections import read_corrections
from ko_edu_dagster.project.document_lookup import join_documents
from ko_edu_dagster.project.input_ids import restore_input_ids
from ko_edu_dagster.project.partitions import get_signatures_path, get_source_partitions


def read_annotated_rows(snapshot: Snapshot) -> pl.DataFrame:
    """Return every document that has a score from the judge or a correction, in source order and then row order."""
    source_indices = {name: index for index, name in enumerate(snapshot.project.sources)}
    frames = [
        pl.read_parquet(snapshot.get_files(shard)[0], glob=False).with_columns(
            source=pl.lit(shard.source), source_index=source_indices[shard.source]
        )
        for shard in snapshot.graph.partitions["annotations"]
    ]
    rows = pl.concat(frames, how="diagonal_relaxed").sort("source_index", "part", "row")
    if RANDOM_SAMPLE_COLUMN in rows.columns:
        rows = rows.with_columns(pl.col(RANDOM_SAMPLE_COLUMN).fill_null(True))
    return _apply_corrections(snapshot, rows).filter(pl.col("quality_score").is_not_null())


def _apply_corrections(snapshot: Snapshot, rows: pl.DataFrame) -> pl.DataFrame:
    """Give each corrected row the user's score, mark it as the user's, and clear the judge's other answers."""
    corrections = [item for item in read_corrections(snapshot.project) if item.text_hash]
    if not corrections:
        return rows
    scores = {item.text_hash: item.score for item in corrections}
    candidates = rows.filter(pl.col("char_count").is_in([item.record["char_count"] for item in corrections]))
    hashes = _hash_documents(snapshot, candidates)
    scores_by_id = {document_id: scores[whole_hash] for document_id, _, whole_hash in hashes if whole_hash in scores}
    columns = get_judgement_columns(load_rubric(snapshot.project.get_judge_settings()))
    replacements = dict.fromkeys(columns, pl.lit(None)) | {
        "quality_score": pl.col("id").replace_strict(scores_by_id, default=None, return_dtype=pl.Int64),
        "annotation_model": pl.lit("user"),
        "judge_mode": pl.lit(CORRECTION_MODE),
    }
    return rows.with_columns(
        pl.when(_has_id_in(list(scores_by_id))).then(value.cast(rows.schema[name])).otherwise(name).alias(name)
        for name, value in replacements.items()
    )


def _has_id_in(ids: list[str]) -> pl.Expr:
    return pl.col("id").is_in(pl.Series(ids, dtype=pl.String).implode())


def _sample_eligible_ids(snapshot: Snapshot, annotated: pl.DataFrame, seed: int) -> list[str]:
    eligible_sources = [source.name for source in snapshot.project.judged_sources if source.test]
    if RANDOM_SAMPLE_COLUMN in annotated.columns:
        annotated = annotated.filter(RANDOM_SAMPLE_COLUMN)
    return sample_test_ids(annotated.filter(pl.col("source").is_in(eligible_sources)), seed)


def _hash_documents(snapshot: Snapshot, rows: pl.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield each row's id, the hash of its judged prefix and the hash of its whole text."""
    is_whole = pl.col("judged_chars") == pl.col("char_count")
    yield from rows.filter(is_whole).select("id", "text_hash", whole_hash="text_hash").iter_rows()
    for (source,), group in rows.filter(~is_whole).group_by("source", maintain_order=True):
        for frame in join_documents(snapshot, source, group.select("id", "text_hash", "part", "row"), ["text"]):
            yield from zip(frame["id"], frame["text_hash"], hash_texts(frame["text"].to_list()), strict=True)


def sample_test_split(snapshot: Snapshot, seed: int) -> dict[str, Any]:
    """Return the record to pin for `seed`: the test ids, and the values that identify them after their ids change."""
    annotated = restore_input_ids(snapshot, read_annotated_rows(snapshot))
    ids = _sample_eligible_ids(snapshot, annotated, seed)
    rows = annotated.filter(_has_id_in(ids))
    paths = {source.name: source.path for source in snapshot.project.judged_sources}
    lengths = dict(rows.select("id", "char_count").iter_rows())
    return {"ids": ids, "paths": paths, "hashes": list(_hash_documents(snapshot, rows)), "lengths": lengths}


def _resolve_source_name(snapshot: Snapshot, old_name: str, old_paths: dict[str, str]) -> str:
    """Return the current name of the source that was pinned as `old_name`; "" if another source now has that name."""
    paths = {name: source.path for name, source in snapshot.project.sources.items()}
    if paths.get(old_name) == old_paths[old_name]:
        return old_name
    new_names = (name for name, path in paths.items() if path == old_paths[old_name] != old_paths.get(name))
    return next(new_names, "" if paths.get(old_name) in old_paths.values() else old_name)


def _resolve_test_ids(snapshot: Snapshot, annotated: pl.DataFrame) -> list[str]:
    """Return the current input ids of the pinned test documents, so that none moves into train under a new id.

    A document is identified by its text. If that has changed too, a renamed source is identified by its path.
    """
    pinned = snapshot.project.pins.get_test_split()
    names = {old_name: _resolve_source_name(snapshot, old_name, pinned["paths"]) for old_name in pinned["paths"]}
    split_ids = (old_id.split(":", 1) for old_id in pinned["ids"])
    new_ids = {f"{source}:{key}": f"{names[source]}:{key}" for source, key in split_ids}
    schema = dict.fromkeys(("id", "old_id", "text_hash", "whole_hash"), pl.String)
    rows = pl.DataFrame([(new_ids[row[0]], *row) for row in pinned["hashes"]], schema, orient="row")
    unmatched = rows.join(annotated, on=["id", "text_hash"], how="anti")
    if old_ids := dict(unmatched.select("whole_hash", "old_id").iter_rows()):
        lengths = [pinned["lengths"][old_id] for old_id in old_ids.values()]
        for new_id, _, whole_hash in _hash_documents(snapshot, annotated.filter(pl.col("char_count").is_in(lengths))):
            if whole_hash in old_ids:
                new_ids[old_ids[whole_hash]] = new_id
    return list(new_ids.values())


def select_test_rows(snapshot: Snapshot, annotated: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `annotated` that are pinned as test documents."""
    with_input_ids = restore_input_ids(snapshot, annotated)
    return annotated.filter(with_input_ids.select(_has_id_in(_resolve_test_ids(snapshot, with_input_ids))).to_series())


def get_test_split_notes(snapshot: Snapshot, annotated: pl.DataFrame, test_count: int) -> list[str]:
    """Return warnings about a test split of `test_count` rows that is empty, has shrunk, or could be much larger."""
    pinned_count = len(snapshot.project.pins.get_test_split()["ids"])
    hint = "`ko-edu run --redraw-test` draws a new test split."
    if not pinned_count:
        return ["The test split is empty: it needs a score with five documents in sources with `test = true`."]
    if test_count < pinned_count:
        missing_count = pinned_count - test_count
        return [f"{missing_count:,} of the {pinned_count:,} pinned test documents are no longer annotated. {hint}"]
    if pinned_count < MAX_TEST_ROWS // 2:
        possible_count = len(_sample_eligible_ids(snapshot, annotated, 0))
        if possible_count > 2 * pinned_count:
            return [
                f"The test split was drawn with {pinned_count:,} rows, and could now have {possible_count:,}. {hint}"
            ]
    return []


def load_row_signatures(snapshot: Snapshot, rows: pl.DataFrame) -> Iterator[NDArray[np.uint32]]:
    """Yield the signatures of `rows` (`source`, `part`, `row`), one matrix per part in order of first appearance."""
    project = snapshot.project
    for (source, part), group in rows.group_by("source", "part", maintain_order=True):
        path = get_signatures_path(project, get_source_partitions(project.sources[source], "signatures")[part])
        yield load_signatures(path, group["row"].to_numpy())


def select_train_rows(snapshot: Snapshot, annotated: pl.DataFrame, test: pl.DataFrame) -> pl.DataFrame:
    """Return `annotated` without `test`, its near-duplicates, and the documents that share a judged prefix with it."""
    candidates = annotated.join(test, on="id", how="anti", maintain_order="left")
    if candidates.is_empty() or test.is_empty():
        return candidates
    test_signatures = np.concatenate(list(load_row_signatures(snapshot, test)))
    is_near = np.concatenate(
        [find_near_duplicates(signatures, test_signatures) for signatures in load_row_signatures(snapshot, candidates)]
    )
    has_same_prefix = candidates["text_hash"].is_in(test["text_hash"].implode()).to_numpy()
    return candidates.filter(~(is_near | has_same_prefix))
