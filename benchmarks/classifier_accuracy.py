"""Cross-validate `train`, as shipped, beside tuned fastText, and measure how much spam passes.

python -m benchmarks.classifier_accuracy --labels EXCERPTS [--whole-labels PAGES --web-excerpts FILE --corpus FILE...]

The inputs are those of `train_builtin`. With PAGES, the spam model is refitted in each fold and the detectors are on.
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from pathlib import Path
from random import Random

import fasttext
import numpy as np
import polars as pl

from benchmarks.classifier_attacks import generate_attacks
from benchmarks.train_builtin import (
    IS_WEB_PAGE,
    add_input_arguments,
    read_detector_data,
    read_labels,
    train_builtin,
    train_on_frame,
)
from ko_edu_dagster.classifier.detectors.capped import CappedClassifier
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.metrics.agreement import compute_average_precision, compute_precision_recall_f1, compute_spearman
from ko_edu_dagster.utils.progress import log

MODELS = ("ngram", "fasttext", "tuned-fasttext")


class TunedFastText:
    """Stock fastText at the best settings that we found: one class per label, read out as the expected label."""

    threshold = 2.5

    def __init__(self, labels, directory):
        rows = labels.select("quality_score", "text").rows()
        lines = [f"__label__{label} {' '.join(text.split())}\n" for label, text in rows]
        path = directory / "train.txt"
        path.write_text("".join(lines), encoding="utf-8")
        self.model = fasttext.train_supervised(str(path), epoch=50, lr=0.5, dim=32, thread=1, verbose=0)

    def predict(self, texts):
        predictions = zip(*self.model.predict([" ".join(text.split()) for text in texts], k=-1), strict=True)
        return {"score": np.array([np.dot([int(name[-1]) for name in names], p) for names, p in predictions])}


def train_models(names, labels, detector_data, directory):
    if detector_data and set(names) != {"tuned-fasttext"}:
        train_builtin(labels, detector_data, directory)
    for name in names:
        if name == "tuned-fasttext":
            yield name, TunedFastText(labels, directory)
            continue
        path = directory if detector_data and name == "ngram" else train_on_frame(labels, directory / name, name)
        model = load_classifier(path, detectors=False)
        yield name, CappedClassifier(model, directory) if detector_data else model


def generate_probes(held_out, seed):
    """Return adversarial texts by name, and groups of texts that share a label."""
    random = Random(seed)

    def select_texts(*conditions):
        return held_out.filter(*conditions)["text"].to_list()

    label, is_excerpt = pl.col("quality_score"), pl.col("spam").is_null()
    attacks = generate_attacks(select_texts(label == 0, is_excerpt), select_texts(label >= 3, is_excerpt), seed)
    probes = {
        f"Label 0 padded with {method}, {length} characters": texts for (method, length), texts in attacks.items()
    }
    if spam := select_texts(pl.col("spam")):
        openings = [text[:1200] for text in select_texts(label >= 3)]
        for ratio in (3, 10):
            probes[f"Good opening, then {ratio} times as much spam"] = [
                "\n".join([text, *random.choices(spam, k=30)])[: (ratio + 1) * len(text)] for text in openings
            ]
    candidates = [
        select_texts(label == value, pl.col("text").str.len_chars().is_between(500, 3600)) for value in range(4)
    ]
    return probes, [random.sample(texts, 8) for texts in candidates if len(texts) >= 8 for _ in range(5)]


def compute_figures(results, threshold):
    """Return the figures by name for one model's held-out `results`."""
    label, is_excerpt, is_spam = pl.col("quality_score"), pl.col("spam").is_null(), pl.col("spam").fill_null(False)
    subsets = {
        "Web pages": IS_WEB_PAGE,
        "Over 3,600 characters": pl.col("text").str.len_chars() > 3600,
        "Excerpts": is_excerpt,
        "Web excerpts": is_excerpt & (pl.col("source") == "web"),
    }
    figures = {}
    for name, condition in subsets.items():
        scores, labels = results.filter(condition).select("score", "quality_score").to_numpy().T
        figures[f"{name}: Spearman"] = compute_spearman(scores, labels)
        figures[f"{name}: average precision"] = compute_average_precision(labels >= 3, scores)
        at_threshold = compute_precision_recall_f1(labels >= 3, scores >= threshold)
        figures |= {f"{name}: {metric}": at_threshold[metric] for metric in ("precision", "recall")}
    # Two thirds of the threshold is a score of 2 on the scale 0-4.
    figures["Spam pages that score 2 or more"] = (results.filter(is_spam)["score"] >= threshold * 2 / 3).mean()
    figures["Spam pages that are capped"] = results.filter(is_spam)["is_capped"].mean()
    figures["Non-spam labelled 2 or more, capped"] = results.filter(~is_spam, label >= 2)["is_capped"].mean()
    figures["The same, among web pages"] = results.filter(~is_spam, label >= 2, IS_WEB_PAGE)["is_capped"].mean()
    return figures


def cross_validate(labels, detector_data, options):
    """Return lists of values to average, by figure and model."""
    values = defaultdict(lambda: defaultdict(list))
    for shuffle in range(options.shuffles):
        random = np.random.default_rng(options.seed + shuffle)
        folds, results, thresholds = random.permutation(len(labels)) % options.folds, defaultdict(list), {}
        for fold in range(options.folds):
            held_out = labels.filter(folds == fold)
            training = labels[random.permutation(np.flatnonzero(folds != fold))[: options.train_labels]]
            probes, groups = generate_probes(held_out, 1000 + options.seed + fold) if not shuffle else ({}, [])
            with tempfile.TemporaryDirectory() as directory:
                for name, model in train_models(options.models, training, detector_data, Path(directory)):
                    outputs, thresholds[name] = model.predict(held_out["text"].to_list()), model.threshold
                    is_capped = outputs.get("cap_reason", np.full(len(held_out), "")) != ""
                    results[name].append(held_out.with_columns(score=outputs["score"], is_capped=is_capped))
                    for probe, texts in probes.items():
                        values[f"{probe}: passes"][name] += (model.predict(texts)["score"] >= model.threshold).tolist()
                    for texts in groups:
                        *parts, joined, repeated = model.predict([*texts, "\n".join(texts), texts[0] * 2])["score"]
                        mean = np.average(parts, weights=list(map(len, texts)))
                        values["Change from joining 8 texts of one label"][name].append(joined - mean)
                        values["Change from doubling a text"][name].append(repeated - parts[0])
        for name, frames in results.items():
            for figure, value in compute_figures(pl.concat(frames), thresholds[name]).items():
                if value is not None:
                    values[figure][name].append(value)
    return values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_arguments(parser, required=False)
    parser.add_argument("--shuffles", type=int, default=3)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--train-labels", type=int, help="train on only this many of each fold's labels")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    if not bool(options.whole_labels) == bool(options.web_excerpts) == bool(options.corpus):
        parser.error("--whole-labels, --web-excerpts and --corpus must be given together")
    log.setLevel(logging.WARNING)
    labels = read_labels(options)
    values = cross_validate(labels, options.corpus and read_detector_data(options, labels), options)
    print(f"| | {' | '.join(options.models)} |\n|---" + "|--:" * len(options.models) + "|")
    for figure, by_model in values.items():
        print(f"| {figure} |", *(f"{np.mean(by_model[name] or np.nan):.3f} |" for name in options.models))


if __name__ == "__main__":
    main()
