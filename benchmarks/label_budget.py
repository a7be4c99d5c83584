"""Replay stored labels to measure `select = "uncertain"` and the learning curve's forecast.

python -m benchmarks.label_budget sampling --labels LABELS
python -m benchmarks.label_budget forecast --labels LABELS
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from ko_edu_dagster.classifier.base import RANK_COLUMN
from ko_edu_dagster.classifier.learning_curve import measure_learning_curve
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.text_buffer import pack_texts
from ko_edu_dagster.classifier.training import train_classifier
from ko_edu_dagster.judge.active_sampling import extend_sample
from ko_edu_dagster.judge.sampling import sample_indices
from ko_edu_dagster.metrics.agreement import compute_average_precision, compute_spearman
from ko_edu_dagster.metrics.learning_curve import extrapolate_spearman
from ko_edu_dagster.metrics.score_range import KO_EDU_RANGE

TEST_SHARE = 0.25


def split_labels(labels, seed):
    shuffled = labels.sample(fraction=1, shuffle=True, seed=seed).with_columns(
        pl.format(f"{seed}:{{}}", "id").alias("id")
    )
    test_count = int(len(labels) * TEST_SHARE)
    return shuffled[test_count:], shuffled[:test_count]


def fit(rows, directory):
    """Train as a project does: calibrated to the label distribution of the random share."""
    path = directory / "labels.parquet"
    rows.write_parquet(path)
    random_rows = rows.filter("is_random_sample") if "is_random_sample" in rows.columns else rows
    natural = dict(random_rows["quality_score"].value_counts().rows())
    return load_classifier(train_classifier(path, directory / "model", scale=KO_EDU_RANGE, natural=natural).path)


def predict(classifier, rows):
    return classifier.compute_outputs(pack_texts(rows["text"]))[RANK_COLUMN]


def evaluate(classifier, test):
    """Return average precision, Spearman, and the absolute and signed error in the share that is kept."""
    scores, labels = predict(classifier, test), test["quality_score"].to_numpy()
    is_good = labels >= KO_EDU_RANGE.good
    share_error = (scores >= classifier.threshold).mean() - is_good.mean()
    return compute_average_precision(is_good, scores), compute_spearman(scores, labels), abs(share_error), share_error


def replay_sampling(pool, test, quotas, reported_quotas, directory):
    """Return the metrics of `uncertain` at each of `reported_quotas`, and of random at that size and twice it."""
    ids = pool["id"].to_arrow()
    sampled = sample_indices(ids, quotas[0])
    is_random = np.isin(np.arange(len(pool)), sampled)
    classifier, results = fit(pool[sampled], directory), {}
    for quota in quotas[1:]:
        distances = np.abs(predict(classifier, pool) - classifier.threshold)
        new_indices, is_random = extend_sample(ids, quota, distances, sampled, is_random)
        sampled = np.concatenate([sampled, new_indices])
        classifier = fit(pool.with_columns(is_random_sample=pl.Series(is_random))[sampled], directory)
        if quota in reported_quotas:
            results[f"uncertain, {quota} labels"] = evaluate(classifier, test)
    for quota in sorted({factor * quota for quota in reported_quotas for factor in (1, 2)}):
        results[f"random, {quota} labels"] = evaluate(fit(pool[sample_indices(ids, quota)], directory), test)
    return results


def replay_forecast(pool, test, directory):
    """Return Spearman on a quarter of `pool`, the curve's prediction for all of it, and the measured value."""
    classifier = fit(pool[: len(pool) // 4], directory)
    curve = measure_learning_curve(
        classifier, [directory / "labels.parquet"], test.to_arrow(), score_range=KO_EDU_RANGE, natural=None
    )
    counts, spearmans = zip(*((point["labels"], point["spearman"]) for point in curve["points"]), strict=True)
    return (
        spearmans[-1],
        extrapolate_spearman(counts, np.array(spearmans), len(pool)),
        evaluate(fit(pool, directory), test)[1],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=["sampling", "forecast"])
    parser.add_argument("--labels", nargs="+", required=True, help="Parquet files with id, text and quality_score")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--quotas", type=int, nargs="+", default=[100, 200, 300, 400, 500, 600], help="the quota of each round"
    )
    parser.add_argument("--report", type=int, nargs="+", default=[600], help="the quotas to compare with random")
    options = parser.parse_args()
    labels = pl.concat(pl.read_parquet(path, columns=["id", "text", "quality_score"]) for path in options.labels)
    splits = [split_labels(labels, seed) for seed in range(options.seeds)]
    with tempfile.TemporaryDirectory() as directory:
        if options.experiment == "sampling":
            runs = [
                replay_sampling(pool, test, options.quotas, options.report, Path(directory)) for pool, test in splits
            ]
            print("| | Average precision | Spearman | Error in the share kept | Its bias |\n|---|--:|--:|--:|--:|")
            for name in runs[0]:
                values = np.array([run[name] for run in runs])
                errors = values.std(axis=0, ddof=1) / len(runs) ** 0.5
                cells = (f"{mean:.3f} ± {error:.3f}" for mean, error in zip(values.mean(axis=0), errors, strict=True))
                print(f"| {name} | {' | '.join(cells)} |")
        else:
            quarter, predicted, measured = np.array(
                [replay_forecast(pool, test, Path(directory)) for pool, test in splits]
            ).T
            errors = np.abs(predicted - measured)
            print(
                f"Spearman on a quarter {quarter.mean():.3f}; "
                f"predicted {predicted.mean():.3f}; measured {measured.mean():.3f}"
            )
            print(
                f"Absolute error: mean {errors.mean():.3f}, maximum {errors.max():.3f}; "
                f"within 0.03: {(errors <= 0.03).sum()}/{len(errors)}"
            )


if __name__ == "__main__":
    main()
