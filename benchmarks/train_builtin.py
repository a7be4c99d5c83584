"""Train the builtin n-gram model and the spam model.

python -m benchmarks.train_builtin --labels EXCERPTS --whole-labels PAGES --web-excerpts FILE --corpus FILE... -o DIR

Both label files have id, source, text and quality_score (0-4); PAGES also has spam and garbled. The web excerpts are
the texts of the ids in web_excerpt_spam.csv, which holds model-labelled spam flags. The corpus is ordinary Korean text
without spam. Both have id and text.
"""

import argparse
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ko_edu_dagster.classifier.detectors.spam_model import SPAM_MODEL_FILE_NAME
from ko_edu_dagster.classifier.detectors.training import ReferenceCorpus, build_reference_corpus, fit_spam_model
from ko_edu_dagster.classifier.ngram.model import NgramClassifier
from ko_edu_dagster.classifier.ngram.training import fit_ngram
from ko_edu_dagster.classifier.registry import BUILTIN_MODEL_PATH
from ko_edu_dagster.classifier.text_buffer import normalize_nfc
from ko_edu_dagster.classifier.training import MAX_WINDOW, train_classifier
from ko_edu_dagster.classifier.training_set import Example, TrainingJob, open_training_set
from ko_edu_dagster.metrics.score_range import ScoreRange

IS_WEB_PAGE = pl.col("spam").is_not_null() & pl.col("source").str.starts_with("hplt")
SCORE_RANGE = ScoreRange(0, 4)


class DetectorData(NamedTuple):
    """What the spam model learns from besides the label files. No text in it has a quality label."""

    reference: ReferenceCorpus
    web_excerpts: pl.DataFrame


def add_input_arguments(parser, required):
    parser.add_argument("--labels", required=True, help="labelled excerpts")
    parser.add_argument("--whole-labels", required=required, help="labelled whole documents, with spam and garbled")
    parser.add_argument("--web-excerpts", required=required, help="the texts that web_excerpt_spam.csv flags")
    parser.add_argument("--corpus", required=required, nargs="+", help="Parquet files of text without spam")


def read_labels(options):
    """Both label files as one frame. `spam` is null for an excerpt."""
    frames = [pl.read_parquet(path) for path in (options.whole_labels, options.labels) if path]
    empty_flags = pl.DataFrame(schema={"spam": pl.Boolean, "garbled": pl.Boolean})
    return pl.concat([*frames, empty_flags], how="diagonal")


def read_excerpt_flags():
    return pl.read_csv(Path(__file__).with_name("web_excerpt_spam.csv"))


def read_detector_data(options, labels):
    def read_unlabelled(paths):
        texts = pl.concat([pl.read_parquet(path, columns=["id", "text"]) for path in sorted(paths)])
        return texts.join(labels, on="id", how="anti", maintain_order="left")

    web_excerpts = read_unlabelled([options.web_excerpts]).join(read_excerpt_flags(), on="id", maintain_order="left")
    return DetectorData(build_reference_corpus(read_unlabelled(options.corpus)["text"].to_list()), web_excerpts)


def train_on_frame(labels, output, kind="ngram"):
    """Train on all of each text: a whole document's label covers all of it."""
    with tempfile.TemporaryDirectory() as directory:
        labels.select("text", "quality_score").write_parquet(Path(directory, "labels.parquet"))
        return train_classifier(Path(directory, "labels.parquet"), output, kind=kind, window=MAX_WINDOW).path


def fit_quality_model(labels):
    """Fit the model as `train` does, and then recalibrate its threshold.

    Good web pages are rare, so one threshold for all labels passes too few of them and too many other documents. This
    one makes the ratio of passed to good documents average 1 over those two groups, on held-out scores.
    """
    filler_texts = tomllib.loads(Path(__file__).with_name("filler_texts.toml").read_text(encoding="utf-8"))["texts"]
    examples = [*map(Example, labels["text"], labels["quality_score"]), *(Example(text, 0) for text in filler_texts)]
    with open_training_set(examples, MAX_WINDOW) as training_set:
        model, rows, scores = fit_ngram(TrainingJob(training_set, SCORE_RANGE, None, True, {}))
        pages = set(map(normalize_nfc, labels.filter(IS_WEB_PAGE)["text"]))
        groups = np.array([text in pages for text in training_set.read_strings(rows)], int)
        good_counts = np.bincount(groups, training_set.labels[rows] >= SCORE_RANGE.good, 2).clip(1)
    order, good = np.argsort(-scores), SCORE_RANGE.good
    threshold = np.interp(2, np.cumsum(1 / good_counts[groups[order]]), scores[order]).clip(good - 0.5, good + 0.5)
    outputs, old_scores = model.calibration
    new_scores = np.interp(old_scores, (0, good - 1, threshold, good + 1, 5), (0, good - 1, good, good + 1, 5))
    return NgramClassifier(model.settings, model.linear, model.head, np.array([outputs, new_scores]))


def train_builtin(labels, detector_data, output_directory):
    (output_directory / BUILTIN_MODEL_PATH.name).write_bytes(fit_quality_model(labels).to_bytes())
    flagged = labels.update(read_excerpt_flags(), on="id")
    # An excerpt without a flag counts as not spam, except for a web page labelled 0, which may well be.
    is_unknown = pl.col("spam").is_null() & (pl.col("source") == "web") & (pl.col("quality_score") == 0)
    known = pl.concat([flagged.filter(~is_unknown), detector_data.web_excerpts], how="diagonal")
    known = known.with_columns(pl.col("spam", "garbled").fill_null(False), pl.col("quality_score").fill_null(0))
    columns = (known[name].to_numpy() for name in ("quality_score", "spam", "garbled"))
    spam_model = fit_spam_model(known["text"].to_list(), *columns, detector_data.reference)
    (output_directory / SPAM_MODEL_FILE_NAME).write_bytes(spam_model.to_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_arguments(parser, required=True)
    parser.add_argument("--output", "-o", type=Path, required=True)
    options = parser.parse_args()
    labels = read_labels(options)
    train_builtin(labels, read_detector_data(options, labels), options.output)


if __name__ == "__main__":
    main()
