"""Collect what the splits hold, and render their card."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.dataset.card import CardJudge, CardSource, get_flag_columns, render_card
from ko_edu_dagster.dataset.splits import get_source_dataset_name
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.columns import CORRECTION_MODE
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.partitions import TEST, TRAIN

CARD_NAME = "README.md"


def get_split_files(snapshot: Snapshot) -> dict[str, list[Path]]:
    """Return the files of `train` and `test`, which must be fresh in `snapshot`."""
    return {split.source: snapshot.get_files(split) for split in (TRAIN, TEST)}


def read_split_statistics(snapshot: Snapshot, files: Mapping[str, Sequence[Path]]) -> dict[str, pl.DataFrame]:
    """Read the columns that the card counts, for each split that has `files`."""
    flag_columns = get_flag_columns(load_rubric(snapshot.project.get_judge_settings()))
    columns = ["source", "quality_score", "token_count", "judge_mode", *flag_columns]
    return {
        split: pl.concat(pl.read_parquet(path, columns=columns, glob=False) for path in paths)
        for split, paths in files.items()
        if paths
    }


def make_card_source(snapshot: Snapshot, source: SourceConfig) -> CardSource:
    """Return what the card states about `source`."""
    project = snapshot.project
    dataset = get_source_dataset_name(source.path, masked=project.config.documents.mask)
    return CardSource(source.name, dataset, project.get_source(source).revision, source.license, source.commercial)


def render_dataset_card(snapshot: Snapshot, splits: Mapping[str, pl.DataFrame]) -> str:
    """Return the card for `splits`, the result of `read_split_statistics`. It names only the sources with rows."""
    settings = snapshot.project.get_judge_settings()
    revision = None if settings.kind == "builtin" else settings.revision
    judge = CardJudge(settings.model_name, revision, load_rubric(settings), settings.document_tokens)
    sources = [make_card_source(snapshot, source) for source in snapshot.project.judged_sources]
    corrected_count = sum(rows.filter(judge_mode=CORRECTION_MODE).height for rows in splits.values())
    return render_card(
        splits, sources, judge, masked=snapshot.project.config.documents.mask, corrected_count=corrected_count
    )
