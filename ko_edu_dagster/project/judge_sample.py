"""Sample a source's documents for the judge, keeping those that were sampled before."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.judge.active_sampling import extend_sample
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.sampling import sample_indices
from ko_edu_dagster.project.columns import RANDOM_SAMPLE_COLUMN
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.document_lookup import join_documents
from ko_edu_dagster.project.input_ids import restore_input_ids
from ko_edu_dagster.utils.progress import log


def _predict(
    snapshot: Snapshot, source: SourceConfig, candidates: pl.DataFrame, model: str, column: str
) -> tuple[NDArray[np.float64], tuple[float, float], float]:
    """Return the output `column` of `model` for each of `candidates`, its score range and its default threshold."""
    from ko_edu_dagster.classifier.loading import load_classifier
    from ko_edu_dagster.filtering.scoring import score_tables

    classifier = load_classifier(snapshot.project.resolve_model_path(model))
    texts = (frame.to_arrow() for frame in join_documents(snapshot, source.name, candidates, ["text"]))
    outputs = np.concatenate([table[column].to_numpy() for table in score_tables(classifier, texts, rank=True)])
    return outputs, (classifier.lowest, classifier.highest), classifier.threshold


def _sample_balanced(
    snapshot: Snapshot, source: SourceConfig, candidates: pl.DataFrame, quota: int, retained: NDArray[np.int64]
) -> NDArray[np.int64]:
    score_range = load_rubric(snapshot.project.get_judge_settings()).scale
    scores, (lowest, highest), _ = _predict(snapshot, source, candidates, source.select_model, "score")
    predicted = score_range.lowest + (scores - lowest) / (highest - lowest) * (score_range.highest - score_range.lowest)
    ids = candidates["id"].to_arrow()
    return sample_indices(ids, quota, predicted=predicted, scale=score_range, already=retained)[len(retained) :]


def _find_latest_model(snapshot: Snapshot) -> str | None:
    """Return the last trained version of the kind that filters. It is stale by now, because the sample is growing."""
    manifest = snapshot.get_manifest(AssetPartition("classifier", snapshot.project.config.filter.classifier))
    return manifest.metadata.get("version") if manifest and not snapshot.store.find_corrupt_file(manifest) else None


def _compute_threshold_distances(
    snapshot: Snapshot, source: SourceConfig, candidates: pl.DataFrame
) -> NDArray[np.float64] | None:
    """Return each candidate's distance from the filter's threshold, or None if no model predicts this rubric yet."""
    from ko_edu_dagster.classifier.base import RANK_COLUMN
    from ko_edu_dagster.filtering.threshold import resolve_threshold

    config, latest_model = snapshot.project.config, _find_latest_model(snapshot)
    if not latest_model and source.select_model == "builtin" and config.judge.rubric != "ko-edu":
        return None
    model = latest_model or source.select_model
    log.info(f"{source.name}: sampling the documents nearest the filter's threshold under {model}.")
    ranks, score_range, good_score = _predict(snapshot, source, candidates, model, RANK_COLUMN)
    rule = config.get_filter_rule(source)
    # A configured bound is on the scale of the model that filters, which this model need not share.
    if (latest_model and not config.filter.model) or rule.top or config.filter.model == model:
        threshold = resolve_threshold(rule.with_default_bound(score_range, good_score), lambda: [ranks]).value
    else:
        threshold = rule.get_default_bound(score_range, good_score)
    return np.abs(ranks - threshold)


def sample_documents(snapshot: Snapshot, source: SourceConfig, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the source's quota of `candidates` (`id`, `part`, `row`), and pin them.

    Pinned documents keep their order. New ones follow in row order, so that a shard reads few row groups. With
    `select = "uncertain"`, the result also has `RANDOM_SAMPLE_COLUMN`.
    """
    project = snapshot.project
    input_ids = restore_input_ids(snapshot, candidates.with_columns(source=pl.lit(source.name)))["id"]
    # Without the source prefix, so that renaming the source samples the same documents.
    ids = input_ids.str.strip_prefix(f"{source.name}:")
    pinned_ids, uncertain_ids = (
        pl.Series("id", values, pl.String) for values in project.pins.get_sample(source, project.sources)
    )
    pinned_indices = pinned_ids.to_frame().join(ids.to_frame().with_row_index("index"), on="id", maintain_order="left")
    quota = project.config.count_sample(source, len(candidates))
    retained = pinned_indices["index"].to_numpy().astype(np.int64)[:quota]
    is_random = np.zeros(len(ids), bool)
    is_random[retained] = ~ids.gather(retained).is_in(uncertain_ids.implode()).to_numpy()

    has_choice = len(retained) < quota < len(candidates)
    distances = None
    if has_choice and source.select == "uncertain":
        distances = _compute_threshold_distances(snapshot, source, candidates)
    if distances is not None:
        new_indices, is_random = extend_sample(ids.to_arrow(), quota, distances, retained, is_random)
    elif has_choice and source.select == "balanced":
        new_indices = _sample_balanced(snapshot, source, candidates.with_columns(id=ids), quota, retained)
    else:
        new_indices = sample_indices(ids.to_arrow(), quota, already=retained)[len(retained) :]
        # A sample of every document is unbiased as a whole.
        is_random[new_indices if quota < len(candidates) else slice(None)] = True
    indices = np.concatenate([retained, np.sort(new_indices)])

    # Ids that are no longer sampled stay pinned, so that undoing the change restores their judgements and test rows.
    sampled_ids, sample = ids.gather(indices), candidates.select(pl.all().gather(indices))
    if source.select == "uncertain":
        sample = sample.with_columns(pl.Series(RANDOM_SAMPLE_COLUMN, is_random[indices]))
        unsampled_ids = uncertain_ids.filter(~uncertain_ids.is_in(sampled_ids.implode()))
        uncertain_ids = pl.concat([unsampled_ids, sampled_ids.filter(~is_random[indices])])
    all_ids = pl.concat([pinned_ids, sampled_ids]).unique(maintain_order=True)
    project.pins.pin_sample(source, project.config.get_quota(source), all_ids.to_list(), uncertain_ids.to_list())
    return sample
