"""Assemble the files of an upload in a staging directory."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.classifier.registry import get_classifier_kind
from ko_edu_dagster.dataset.splits import write_split
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.dataset_card import CARD_NAME, get_split_files, read_split_statistics, render_dataset_card
from ko_edu_dagster.project.partitions import TEST, TRAIN
from ko_edu_dagster.project.score_histograms import compute_natural_distribution
from ko_edu_dagster.sources.pii import mask_personal_data
from ko_edu_dagster.utils.atomic_write import write_text
from ko_edu_dagster.utils.progress import log
from ko_edu_dagster.utils.versioned_json import write_record


def _require_fresh(snapshot: Snapshot, description: str, *partitions: AssetPartition) -> None:
    for partition in partitions:
        if partition not in snapshot.graph.edges:
            raise KoEduError(f"There is no {description} to publish: the config does not define {partition}.")
        if not (state := snapshot.get_state(partition)).fresh:
            raise KoEduError(
                f"The {description} is not up to date: {partition} is {state}. Run `ko-edu run`, then publish."
            )


def _read_included_rows(files: Sequence[Path], excluded: Collection[str]) -> Iterator[pl.DataFrame]:
    for path in files:
        with pq.ParquetFile(path) as file:
            for index in range(file.num_row_groups):
                rows = pl.DataFrame(file.read_row_group(index)).filter(~pl.col("source").is_in(list(excluded)))
                if len(rows):
                    yield rows


def stage_dataset(snapshot: Snapshot, directory: Path, excluded: set[str]) -> set[str]:
    """Write the splits without the `excluded` sources, and their card, to `directory`. Return the sources in them."""
    _require_fresh(snapshot, "data set", TRAIN, TEST)
    source_names = {name for split in (TRAIN, TEST) for name in snapshot.get_metadata(split)["sources"]}
    if not source_names - excluded:
        reason = "every annotated source has `publish = false`" if source_names else "the splits are empty"
        raise KoEduError(f"There is nothing to publish: {reason}.")
    files = get_split_files(snapshot)
    if omitted := sorted(source_names & excluded):
        log.info(f"Leaving out {', '.join(omitted)} (publish = false).")
        files = {
            split: write_split(directory, split, _read_included_rows(paths, excluded)) for split, paths in files.items()
        }
    else:
        (directory / "data").mkdir()
        for path in (path for paths in files.values() for path in paths):
            (directory / "data" / path.name).symlink_to(path)
    write_text(directory / CARD_NAME, render_dataset_card(snapshot, read_split_statistics(snapshot, files)))
    return source_names - excluded


def _resolve_filter_model(snapshot: Snapshot) -> Path:
    project, config = snapshot.project, snapshot.project.config.filter
    if not config.model:
        partition = AssetPartition("classifier", config.classifier)
        _require_fresh(snapshot, "classifier", partition)
        if reason := snapshot.get_metadata(partition).get("skipped"):
            raise KoEduError(f"There is no {config.classifier} classifier to publish. {reason}")
        return project.root / str(snapshot.get_metadata(partition)["model"])
    path = project.resolve_model_path(config.model)
    if not path or path.parent.parent != project.models:
        raise KoEduError(
            f"[filter] uses the model {config.model!r}, which this project did not train. "
            "Remove `model`, or set it to a version in models/."
        )
    version = re.fullmatch(r"\w+-([0-9a-f]{8})", path.parent.name)
    if version and not project.get_model_hash(config.model).startswith(version[1]):
        name = snapshot.store.get_relative_name(path)
        raise KoEduError(f"{name} was changed or damaged. Restore it, or pin another version.")
    return path


def _check_pinned_vocabulary(snapshot: Snapshot, path: Path) -> None:
    """Reject a fastText model, other than the current one, that lists personal data among its words."""
    import fasttext

    current = AssetPartition("classifier", "fasttext")
    if current in snapshot.graph.edges and snapshot.get_state(current).fresh and path in snapshot.get_files(current):
        return
    words = pl.Series(fasttext.load_model(str(path)).get_words(on_unicode_error="replace"))
    # A word has no context, so it is given the label under which the most numbers are masked.
    if count := (pl.Series(mask_personal_data(words.to_arrow(), "account passport")) != words).sum():
        raise KoEduError(
            f"{snapshot.store.get_relative_name(path)} lists the words that it was trained on, and {count:,} of them "
            "look like personal data. Remove `model` from [filter], run `ko-edu run`, and publish that version."
        )


def stage_model(snapshot: Snapshot, directory: Path, excluded: set[str]) -> set[str]:
    """Write the filter's model, card and metrics to `directory`. Return the judged sources that are not `excluded`."""
    path, config = _resolve_filter_model(snapshot), snapshot.project.config
    judged = {source.name for source in snapshot.project.judged_sources}
    is_fasttext = get_classifier_kind("fasttext").is_model(path)
    if is_fasttext and config.filter.model and config.documents.mask:
        _check_pinned_vocabulary(snapshot, path)
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        (link := directory / file.relative_to(path.parent)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    # A pinned version may have been trained on a source that is no longer judged.
    if not (trained_on := ", ".join(sorted(excluded if config.filter.model else excluded & judged))):
        for name in (CARD_NAME, "metrics.json"):
            shutil.copyfile(path.with_name(name), directory / name)
    elif is_fasttext:
        raise KoEduError(
            f"A fastText model lists the words that it was trained on, and {trained_on} has `publish = false`. "
            'Publish the ngram model (`classifier = "ngram"` under [filter]), or train without that source.'
        )
    else:
        _write_reevaluated_card(snapshot, path, directory, excluded)
        log.warning(f"The card leaves out {trained_on} (publish = false), but the weights are uploaded as trained.")
    return judged - excluded


def _write_reevaluated_card(snapshot: Snapshot, model_path: Path, directory: Path, excluded: set[str]) -> None:
    """Write the model's metrics and card from the test rows that may be published."""
    from ko_edu_dagster.classifier.evaluation import evaluate_classifier
    from ko_edu_dagster.classifier.loading import load_classifier
    from ko_edu_dagster.classifier.model_card import render_model_card

    _require_fresh(snapshot, "data set", TRAIN, TEST)
    columns = {"text": pl.String, "quality_score": pl.Int8, "source": pl.String}
    batches = (rows.select(*columns) for rows in _read_included_rows(snapshot.get_files(TEST), excluded))
    test = pl.concat([pl.DataFrame(schema=columns), *batches], how="vertical_relaxed").to_arrow()
    classifier, judge = load_classifier(model_path), snapshot.project.get_judge_settings()
    rubric = load_rubric(judge)
    metrics = evaluate_classifier(classifier, test, scale=rubric.scale, natural=compute_natural_distribution(snapshot))
    write_record(directory / "metrics.json", metrics)
    if snapshot.project.config.filter.model:
        card = render_model_card(classifier, metrics)
    else:
        card = render_model_card(classifier, metrics, judge=judge.model_name, rubric=rubric.name)
    write_text(directory / CARD_NAME, card)
