"""Count the good documents in a balanced and a random sample, using out-of-fold scores on labelled text."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.training import train_classifier
from ko_edu_dagster.judge.sampling import sample_indices
from ko_edu_dagster.metrics.score_range import ScoreRange
from ko_edu_dagster.utils.progress import log

SCORE_RANGE = ScoreRange(0, 4)


def predict_out_of_fold(table, folds):
    fold_indices, scores = np.random.default_rng(0).permutation(len(table)) % folds, np.zeros(len(table))
    for fold in range(folds):
        with tempfile.TemporaryDirectory() as directory:
            pq.write_table(table.filter(fold_indices != fold), Path(directory, "train.parquet"))
            classifier = load_classifier(
                train_classifier(Path(directory, "train.parquet"), Path(directory, "model")).path
            )
            scores[fold_indices == fold] = classifier.score(table.filter(fold_indices == fold)["text"].to_pylist())
    return scores


def count_good_documents(good, predicted, share, draws):
    """Return the mean over `draws`, each of which uses new ids and therefore a new random order."""
    pools = (pa.array([f"{draw}:{row}" for row in range(len(good))]) for draw in range(draws))
    return np.mean(
        [
            good[sample_indices(ids, round(share * len(good)), predicted=predicted, scale=SCORE_RANGE)].sum()
            for ids in pools
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", "--corpus", required=True, help="Parquet with text, quality_score and source")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--share", type=float, default=0.1)
    parser.add_argument("--ids", type=int, default=20_000_000, help="also time sampling from this many ids")
    options = parser.parse_args()
    log.setLevel(logging.WARNING)
    table = pq.read_table(options.labels)
    scores, good = predict_out_of_fold(table, options.folds), table["quality_score"].to_numpy() >= SCORE_RANGE.good
    print("| Pool | Documents | Scored 3 or more | Random finds | Balanced finds | Ratio |\n|---" + "|--:" * 5 + "|")
    for name, rows in {"all": np.ones(len(table), bool), "web": table["source"].to_numpy() == "web"}.items():
        random, balanced = (
            count_good_documents(good[rows], it, options.share, options.draws) for it in (None, scores[rows])
        )
        cells = f"{rows.sum():,} | {good[rows].sum()} | {random:.1f} | {balanced:.1f} | {balanced / random:.2f}"
        print(f"| {name} | {cells} |")
    if options.ids:
        ids = pc.cast(pa.array(np.arange(options.ids)), pa.large_string())
        for name, predicted in {"Random": None, "Balanced": np.resize(scores.astype(np.float32), len(ids))}.items():
            started = time.process_time()
            sample_indices(ids, 375_000, predicted=predicted, scale=SCORE_RANGE)
            print(f"\n{name}, 375,000 of {len(ids):,}: {time.process_time() - started:.1f} CPU s")


if __name__ == "__main__":
    main()
