"""Turn an encoder into a cascade for a filter rule. Other kinds are fast enough to score every document."""

from collections.abc import Callable

from ko_edu_dagster.classifier.base import Classifier
from ko_edu_dagster.classifier.encoder.settings import CascadeSummary
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.filtering.threshold import RankReader, Threshold, resolve_threshold


def make_cascade(
    classifier: Classifier,
    rule: FilterRule,
    rank_corpus: Callable[[Classifier], RankReader],
    resolve_rule: Callable[[FilterRule, RankReader], Threshold] = resolve_threshold,
) -> Classifier:
    """Return the cascade of an encoder for `rule`, and any other `classifier` unchanged.

    Args:
        classifier: A model, with or without the detectors.
        rule: A rule with `min_score`, `max_score` or `top`.
        rank_corpus: Scores the corpus with the given classifier. For `top`, the n-gram model's scores locate the band.
        resolve_rule: Returns the threshold, for example from a cache.
    """
    if classifier.kind != "encoder":
        return classifier
    from ko_edu_dagster.classifier.encoder.cascade import CascadeClassifier
    from ko_edu_dagster.classifier.encoder.model import EncoderClassifier

    if not isinstance(full := classifier.get_uncapped(), EncoderClassifier):
        return classifier
    uses_detectors = full is not classifier
    read_ranks = rank_corpus(load_classifier(full.ngram, detectors=uses_detectors)) if rule.top else list
    return load_classifier(CascadeClassifier(full, resolve_rule(rule, read_ranks).value), detectors=uses_detectors)


def summarize_cascade(classifier: Classifier) -> CascadeSummary | None:
    """Return what `classifier` has scored, or None if it is not a cascade or has scored nothing."""
    if classifier.kind != "encoder":
        return None
    from ko_edu_dagster.classifier.encoder.cascade import CascadeClassifier

    cascade = classifier.get_uncapped()
    summary = cascade.summarize_usage() if isinstance(cascade, CascadeClassifier) else None
    return summary if summary and summary.documents else None
