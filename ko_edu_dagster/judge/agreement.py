"""Measure the judge's agreement with itself, with other judges and with labelled files."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.audit_criteria import MAX_FAILED_SAMPLE_SHARE
from ko_edu_dagster.judge.endpoint import EndpointFactory
from ko_edu_dagster.judge.fingerprints import GREEDY, Sampling
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.score_comparison import Scores, compare_scores
from ko_edu_dagster.judge.settings import AGREEMENT_REPEAT_COUNT, Comparison, JudgeSettings
from ko_edu_dagster.judge.truncation import get_judged_texts, truncate_texts
from ko_edu_dagster.metrics.score_range import ScoreRange


def read_labelled_sample(
    comparison: Comparison, path: str, sample_size: int, score_range: ScoreRange
) -> tuple[list[str], Scores]:
    """Return the masked texts and the labels of `sample_size` rows of `path`, whose columns `comparison` names.

    Raises:
        KoEduError: The label column is missing, or a label is not an integer in `score_range`.
    """
    from ko_edu_dagster.sources.pii import mask_personal_data
    from ko_edu_dagster.sources.reading import read_source
    from ko_edu_dagster.sources.source import Source

    texts: list[str] = []
    scores: list[int | None] = []
    valid_labels = {label: score for score in score_range.scores for label in (str(score), f"{score}.0")}
    column = comparison.score
    source = Source(
        path,
        text=(comparison.text,),
        take=sample_size,
        split=comparison.split,
        revision=comparison.revision,
        format=comparison.format,
    )
    for batch in read_source(source, keep=[column]):
        if not len(batch.documents):
            continue
        if batch.columns is None or not batch.columns.num_columns:
            raise KoEduError(f"{path} has no column {column}. Name its labels with score in [[judge.compare]].")
        texts += mask_personal_data(batch.documents["text"]).to_pylist()
        for label in batch.columns.column(0).to_pylist():
            if label not in (None, "") and str(label).strip() not in valid_labels:
                raise KoEduError(f"{path} has the {column} {label!r:.40}; the rubric's are integers, {score_range}.")
            scores.append(valid_labels.get(str(label).strip()))
    return texts, scores


def _get_scores(table: pa.Table) -> Scores:
    return list(table["quality_score"].to_pylist())


def _score_with_other_judge(settings: JudgeSettings, label: str, cache_directory: Path, texts: Sequence[str]) -> Scores:
    try:
        # A server takes the main judge's truncation, and needs no tokenizer; an engine's context fits only its own.
        judged_texts = texts if settings.kind == "server" else get_judged_texts(texts, truncate_texts(settings, texts))
        return _get_scores(annotate_texts(settings, cache_directory, judged_texts).table)
    except KoEduError as error:
        raise KoEduError(f"[[judge.compare]] {label}: {error}") from None


def _compare_all(
    settings: JudgeSettings, cache_directory: Path, texts: Sequence[str], connect: EndpointFactory | None
) -> Iterator[dict[str, Any]]:
    def annotate_sample(sample: Sequence[str], sampling: Sampling | None = None) -> pa.Table:
        return annotate_texts(settings, cache_directory, sample, connect=connect, sampling=sampling).table

    score_range, model_name = load_rubric(settings).scale, settings.model_name
    # Files are read first, so that an invalid one fails before any GPU time is spent.
    labelled_files = [
        (comparison.label, *read_labelled_sample(comparison, comparison.path, settings.agreement_sample, score_range))
        for comparison in settings.compare
        if comparison.path
    ]
    annotations = annotate_sample(texts) if texts else None

    if annotations is not None and settings.kind != "builtin":
        temperature = settings.agreement_temperature
        repeats = {
            f"repeat {seed}": _get_scores(annotate_sample(texts, Sampling(temperature, seed)))
            for seed in range(1, AGREEMENT_REPEAT_COUNT + 1)
        }
        for first, second in combinations(repeats.items(), 2):
            yield {"kind": "repeat", "temperature": temperature} | compare_scores(*first, *second, score_range)
        readout = [row["quality_score"] if row["judge_mode"] == "readout" else None for row in annotations.to_pylist()]
        if any(score is not None for score in readout):
            generated = _get_scores(annotate_sample(texts, GREEDY))
            yield {"kind": "mode"} | compare_scores("readout", readout, "generate", generated, score_range)

    for name, file_texts, labels in labelled_files:
        scores = _get_scores(annotate_sample(get_judged_texts(file_texts, truncate_texts(settings, file_texts))))
        yield {"kind": "labels"} | compare_scores(model_name, scores, name, labels, score_range)

    # Other judges run last, because one on the same GPU replaces the loaded model.
    for comparison in settings.compare:
        if annotations is not None and comparison.path is None:
            name = comparison.label
            scores = _score_with_other_judge(
                settings.derive_comparison_settings(comparison), name, cache_directory, texts
            )
            yield {"kind": "judge"} | compare_scores(model_name, _get_scores(annotations), name, scores, score_range)


def measure_agreement(
    settings: JudgeSettings, cache_directory: Path, texts: Sequence[str], *, connect: EndpointFactory | None = None
) -> list[dict[str, Any]]:
    """Return the `compare_scores` statistics of each compared pair, with its `kind` and `temperature`.

    Args:
        settings: The judge. The builtin judge is deterministic, so only its `compare` entries apply.
        cache_directory: The project's `judgements/` directory. Each repeat is cached under its own fingerprint.
        texts: The sample, already truncated.
        connect: Opens the main judge's endpoints; default: those in `settings`.
    """
    if not settings.agreement_sample:
        return []
    settings = settings.model_copy(update={"max_failed_share": max(settings.max_failed_share, MAX_FAILED_SAMPLE_SHARE)})
    return [{"temperature": None} | row for row in _compare_all(settings, cache_directory, texts, connect)]
