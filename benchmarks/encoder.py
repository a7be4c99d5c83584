"""Cross-validate the `encoder` kind beside `ngram` and FineWeb-Edu's recipe, and measure its cascade.

python -m benchmarks.encoder --labels EXCERPTS --whole-labels PAGES [--corpus FILE] [--base-model NAME] [--cache FILE]

Both label files have source, text and quality_score (0-4). The web pages are the rows of PAGES whose source starts with
"hplt". The cascade is timed on FILE, a Parquet file of web pages with a text column. The detectors are off throughout.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModel, AutoTokenizer

from ko_edu_dagster.classifier.encoder.cascade import CascadeClassifier
from ko_edu_dagster.classifier.encoder.device import hold_device
from ko_edu_dagster.classifier.encoder.head import fit_ridge
from ko_edu_dagster.classifier.encoder.model import load_encoder
from ko_edu_dagster.classifier.encoder.network import Network
from ko_edu_dagster.classifier.encoder.settings import DEFAULT_BASE_MODEL, EncoderOptions
from ko_edu_dagster.classifier.encoder.training import train_encoder
from ko_edu_dagster.classifier.text_buffer import pack_texts
from ko_edu_dagster.classifier.training_set import Example, TrainingJob, open_training_set
from ko_edu_dagster.metrics.agreement import compute_average_precision, compute_spearman
from ko_edu_dagster.metrics.score_range import KO_EDU_RANGE
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.parallel import map_ordered

THRESHOLD = 3


class FeatureCache:
    """Keeps a frozen encoder's features, which do not depend on the fold, in memory and in the optional file `path`."""

    def __init__(self, path):
        self._path, self._features = path, load_file(path) if path and path.exists() else {}

    def get_features(self, model, texts, extract):
        """Return the features of `texts` under the weights of `model`, calling `extract` on those that are missing."""
        matrices = [values for name, values in model.named_parameters() if values.ndim == 2 and "pooler" not in name]
        model_hash = hash_json(matrices[-1].detach()[0].bfloat16().tolist())
        keys = [hash_json([model_hash, text]) for text in texts]
        if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in self._features}:
            self._features.update(zip(missing, extract(list(missing.values())), strict=True))
        return np.array([self._features[key] for key in keys])

    def patch_network(self):
        """Return a context manager within which `Network.extract_features` uses this cache."""
        extract_features = Network.extract_features

        def extract_cached_features(network, chunks):
            for texts in chunks:
                yield self.get_features(network.model, texts, lambda new: next(extract_features(network, [new])))

        return mock.patch.object(Network, "extract_features", extract_cached_features)

    def save(self):
        if self._path:
            save_file(self._features, self._path)


def extract_baseline_features(texts, base_model, device, cache):
    """Return the features of FineWeb-Edu's recipe: the last layer's mean over the first 512 tokens."""
    revision = EncoderOptions(base_model).get_requested_revision()
    tokenizer = AutoTokenizer.from_pretrained(base_model, revision=revision)
    dtype = torch.bfloat16 if device.supports_bfloat16 else torch.float32
    model = AutoModel.from_pretrained(base_model, revision=revision, dtype=dtype).to(device.torch_name)

    @torch.no_grad()
    def extract_features(missing):
        # One shape on a GPU, where each new one is compiled, and no padding on a CPU.
        batch_size, padding = (64, "max_length") if device.is_gpu else (1, False)
        for start in range(0, len(missing), batch_size):
            batch = [text[:4000] for text in missing[start : start + batch_size]]
            inputs = tokenizer(batch, truncation=True, max_length=512, padding=padding, return_tensors="pt")
            mask = inputs.to(model.device)["attention_mask"][..., None]
            yield from ((model(**inputs).last_hidden_state.float() * mask).sum(1) / mask.sum(1)).cpu().numpy()

    return cache.get_features(model, texts, extract_features)


def train_model(texts, labels, rows, path, options):
    """Train on all of each text: a whole document's label covers all of it."""
    examples = (Example(texts[row], int(labels[row])) for row in rows)
    encoder_options = {"base_model": options.base_model, "fine_tune": options.fine_tune}
    with open_training_set(examples, window=1_000_000) as training_set:
        train_encoder(TrainingJob(training_set, KO_EDU_RANGE, None, True, encoder_options), path)
    return load_encoder(path, None)


def cross_validate(texts, labels, baseline_features, seed, options):
    """Return the held-out outputs by model, and the last fold's model, whose weights are loaded."""
    folds = np.random.default_rng(seed).permutation(len(texts)) % 5
    outputs = defaultdict(lambda: np.zeros(len(texts)))
    for fold in range(5):
        is_test, training_rows = folds == fold, np.flatnonzero(folds != fold)
        test_texts = [texts[row] for row in np.flatnonzero(is_test)]
        baseline = fit_ridge(lambda: [baseline_features], labels, ~is_test, training_rows)
        outputs["FineWeb-Edu's recipe"][is_test] = baseline.head.predict(baseline_features[is_test])
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            model = train_model(texts, labels, training_rows, Path(directory, "model"), options)
            cascade = CascadeClassifier(model, THRESHOLD)
            print(f"Fold {fold}, {time.perf_counter() - start_time:.0f} s: {model.settings}, {cascade.band}")
            for name, classifier in {"ngram": model.ngram, "encoder": model, "cascade": cascade}.items():
                outputs[name][is_test] = classifier.score(test_texts)
            outputs["is_encoded"][is_test] = cascade.band.compute_mask(outputs["ngram"][is_test])
    return outputs, model


def compute_figures(outputs, labels, subsets):
    """Yield the figure, the model and the value."""
    for subset, mask in subsets.items():
        for name in ("ngram", "FineWeb-Edu's recipe", "encoder", "cascade"):
            scores, is_good = outputs[name][mask], labels[mask] >= THRESHOLD
            yield f"{subset}: Spearman", name, compute_spearman(scores, labels[mask])
            yield f"{subset}: average precision", name, compute_average_precision(is_good, scores)
        for name in ("ngram", "cascade"):
            agrees = (outputs[name] >= THRESHOLD) == (outputs["encoder"] >= THRESHOLD)
            yield f"{subset}: the full model's decision", name, agrees[mask].mean()
        yield f"{subset}: sent to the encoder", "cascade", outputs["is_encoded"][mask].mean()


def time_cascade(model, texts, device):
    """Print the speed of the full model and of the cascade, on batches scored as `filter` scores them."""
    copy_count, get_time, unit = (40, time.perf_counter, "s") if device.is_gpu else (1, time.process_time, "CPU s")
    batches, decisions = pack_texts(texts * copy_count).split_batches(2000), {}
    for name, classifier in {"full": model, "cascade": CascadeClassifier(model, THRESHOLD)}.items():
        classifier.score(texts[: 5 * copy_count])
        start_time = get_time()
        outputs = list(map_ordered(classifier.compute_outputs, batches, classifier.create_executor()))
        print(f"{name}: {len(texts) * copy_count / (get_time() - start_time):,.1f} documents/{unit}")
        decisions[name] = np.concatenate([batch["score"] for batch in outputs]) >= THRESHOLD
    share = np.mean(np.concatenate([batch["decided_by"] for batch in outputs]) == "encoder")
    print(f"Sent to the encoder: {share:.1%}. Same decision: {np.mean(decisions['full'] == decisions['cascade']):.1%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", required=True)
    parser.add_argument("--whole-labels", required=True)
    parser.add_argument("--corpus")
    parser.add_argument("--base-model", default=DEFAULT_BASE_MODEL)
    parser.add_argument("--fine-tune", action=argparse.BooleanOptionalAction, help="Default: as for `train`")
    parser.add_argument("--cache", type=Path, help="A file that keeps the encoder's features for the next run")
    parser.add_argument("--shuffles", type=int, default=1)
    options = parser.parse_args()
    whole, excerpts = (pq.read_table(path).to_pylist() for path in (options.whole_labels, options.labels))
    texts = [row["text"] for row in whole + excerpts]
    labels = np.array([row["quality_score"] for row in whole + excerpts])
    subsets = {
        "Web pages": np.array([row["source"].startswith("hplt") for row in whole] + [False] * len(excerpts)),
        "Over 3,600 characters": np.array([len(text) > 3600 for text in texts]),
        "Excerpts": np.arange(len(texts)) >= len(whole),
    }
    values = defaultdict(lambda: defaultdict(list))
    cache = FeatureCache(options.cache)
    with hold_device() as device:
        print(f"Device: {device.name}")
        baseline_features = extract_baseline_features(texts, options.base_model, device, cache)
        for seed in range(options.shuffles):
            with cache.patch_network():
                outputs, model = cross_validate(texts, labels, baseline_features, seed, options)
            cache.save()
            for figure, name, value in compute_figures(outputs, labels, subsets):
                values[figure][name].append(value)
        for figure, by_model in values.items():
            print(f"{figure}:", ", ".join(f"{name} {np.mean(results):.3f}" for name, results in by_model.items()))
        if options.corpus:
            time_cascade(model, pq.read_table(options.corpus)["text"].to_pylist(), device)


if __name__ == "__main__":
    main()
