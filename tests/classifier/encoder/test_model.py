import json
import pickle
import shutil
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest

from ko_edu_dagster.classifier.encoder import training
from ko_edu_dagster.classifier.encoder.windows import TokenWindows
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.registry import list_model_files
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.agreement import compute_spearman
from tests.classifier.examples import get_column, make_labelled_rows

pytestmark = pytest.mark.encoder

ROWS = make_labelled_rows(200, seed=1)
TEXTS, LABELS = get_column(ROWS, "text"), np.array(get_column(ROWS, "quality_score"))


OUT_OF_MEMORY_MESSAGES = [
    "CUDA out of memory. Tried to allocate 2.00 MiB.",
    "CUDA error: out of memory",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
]


def limit_memory(monkeypatch, max_tokens, message):
    """Make a batch of more than `max_tokens` raise as it would on a full GPU."""
    iterate_batches = TokenWindows.iterate_batches

    def iterate_limited_batches(*arguments):
        for rows, length in iterate_batches(*arguments):
            if len(rows) * length > max_tokens:
                raise RuntimeError(message)
            yield rows, length

    monkeypatch.setattr(TokenWindows, "iterate_batches", iterate_limited_batches)


def test_scores_are_calibrated_and_depend_on_the_encoder(encoder_directory):
    model = load_classifier(encoder_directory)
    scores = model.score(TEXTS)
    assert compute_spearman(scores, LABELS) > 0.9
    assert np.mean(scores >= 3) == pytest.approx(np.mean(LABELS >= 3), abs=0.06)
    assert np.abs(scores - model.ngram.score(TEXTS)).mean() > 0.01
    assert not model.settings.is_fine_tuned and model.settings.validation is None


def test_score_is_independent_of_the_batch_and_survives_pickling(encoder_directory):
    model = load_classifier(encoder_directory)
    texts = ["", None, " \n", "[PAD]", "\x00\ud800", TEXTS[4] * 10_000, *TEXTS[:20]]
    scores = model.score(texts)
    assert scores[:2].tolist() == [0, 0] and ((scores >= 0) & (scores <= 4)).all()
    assert [model.score([text])[0] for text in texts] == pytest.approx(scores, abs=0.02)
    assert pickle.loads(pickle.dumps(model)).score(texts).tolist() == scores.tolist()


def test_features_include_the_end_of_a_long_text(encoder_directory):
    low, high = (" ".join(TEXTS[label::5])[:4000] for label in (0, 4))
    (features,) = load_classifier(encoder_directory).get_network().extract_features([[high * 2, high + low]])
    assert np.abs(features[0] - features[1]).max() > 0.1


def test_model_is_safetensors_and_json_without_local_paths(encoder_directory, tiny_base_model):
    files = list_model_files(encoder_directory)
    assert {path.suffix for path in files} == {".safetensors", ".json"}
    assert not any(str(tiny_base_model.parent).encode() in path.read_bytes() for path in files)
    assert list(encoder_directory.parent.iterdir()) == [encoder_directory]


@pytest.mark.parametrize("name", ["ko-edu.json", "head.safetensors", "transformer/model.safetensors"])
def test_truncated_file_is_reported(encoder_directory, tmp_path, name):
    path = shutil.copytree(encoder_directory, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(KoEduError, match="is damaged"):
        load_classifier(tmp_path / "model")


def test_base_model_with_its_own_code_is_refused(train_tiny_encoder, tiny_base_model, tmp_path):
    base = shutil.copytree(tiny_base_model, tmp_path / "base")
    (base / "custom.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    (base / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "custom.Config"}}))
    with pytest.raises(KoEduError, match="Cannot load base_model"):
        train_tiny_encoder(tmp_path / "model", base_model=str(base))
    assert list(tmp_path.iterdir()) == [base]


@pytest.mark.parametrize("message", OUT_OF_MEMORY_MESSAGES)
def test_scoring_survives_running_out_of_memory(encoder_directory, monkeypatch, message):
    expected = load_classifier(encoder_directory).score(TEXTS)
    limit_memory(monkeypatch, 600, message)
    model = load_classifier(encoder_directory)
    assert model.score(TEXTS) == pytest.approx(expected, abs=0.02)
    assert model.get_network().batch_tokens == 512
    limit_memory(monkeypatch, 10, message)
    with pytest.raises(KoEduError, match="too little free memory"):
        model.score(TEXTS)


def test_other_runtime_errors_are_not_retried(encoder_directory, monkeypatch):
    limit_memory(monkeypatch, 600, "CUDA error: device-side assert triggered")
    with pytest.raises(RuntimeError, match="device-side assert"):
        load_classifier(encoder_directory).score(TEXTS)


def test_attention_does_not_use_cudnn(encoder_directory):
    import torch

    model, states = load_classifier(encoder_directory), set()
    model.get_network().model.register_forward_hook(lambda *_: states.add(torch.backends.cuda.cudnn_sdp_enabled()))
    model.score(TEXTS[:1])
    assert states == {False}


def test_encoder_stays_frozen_if_fine_tuning_does_not_fit(train_tiny_encoder, encoder_directory, tmp_path, monkeypatch):
    import torch

    def fail_allocation(*arguments):
        raise RuntimeError(OUT_OF_MEMORY_MESSAGES[1])

    monkeypatch.setattr(training, "MIN_FINE_TUNING_LABELS", 100)
    monkeypatch.setattr(torch.optim.AdamW, "step", fail_allocation)
    model = load_classifier(train_tiny_encoder(tmp_path / "model", fine_tune=True))
    assert model.digest == load_classifier(encoder_directory).digest


def test_cancellation_stops_a_running_batch(encoder_directory):
    model, has_started = load_classifier(encoder_directory), threading.Event()
    model.get_network().model.register_forward_hook(lambda *_: has_started.set())
    executor = model.create_executor()
    future = executor.submit(model.score, TEXTS * 50)
    assert has_started.wait(60)
    executor.shutdown(cancel_futures=True)
    assert isinstance(future.exception(), CancelledError)


@pytest.mark.parametrize("is_better", [False, True])
def test_fine_tuning_is_kept_only_if_it_is_better(
    train_tiny_encoder, encoder_directory, tmp_path, monkeypatch, is_better
):
    monkeypatch.setattr(training, "MIN_FINE_TUNING_LABELS", 100)
    monkeypatch.setattr(training, "is_improvement", lambda *_: is_better)
    model = load_classifier(train_tiny_encoder(tmp_path / "model", fine_tune=True))
    weights, frozen_weights = (path / "transformer/model.safetensors" for path in (model.directory, encoder_directory))
    assert (weights.read_bytes() != frozen_weights.read_bytes()) == model.settings.is_fine_tuned == is_better
    assert model.settings.validation["fine_tuned"] > 0.8
    assert compute_spearman(model.score(TEXTS), LABELS) > 0.9


def test_interrupted_training_resumes_to_the_same_model(train_tiny_encoder, tmp_path, monkeypatch):
    from ko_edu_dagster.classifier.encoder import fine_tuning, network

    monkeypatch.setattr(training, "MIN_FINE_TUNING_LABELS", 100)
    monkeypatch.setattr(training, "is_improvement", lambda *_: True)
    monkeypatch.setattr(fine_tuning, "CHECKPOINT_INTERVAL_SECONDS", 0)
    compute_features, calls, interruptions = network.Network.compute_features, [], []

    def count_calls(*arguments):
        calls.append(None)
        if len(calls) in interruptions:
            raise KeyboardInterrupt
        return compute_features(*arguments)

    monkeypatch.setattr(network.Network, "compute_features", count_calls)
    expected, uninterrupted_count = load_classifier(train_tiny_encoder(tmp_path / "a", fine_tune=True)), len(calls)
    # Once while extracting features, and once while fine-tuning.
    interruptions += [uninterrupted_count + 4, uninterrupted_count + uninterrupted_count // 2]
    for _ in interruptions:
        with pytest.raises(KeyboardInterrupt):
            train_tiny_encoder(tmp_path / "b", fine_tune=True)
    assert load_classifier(train_tiny_encoder(tmp_path / "b", fine_tune=True)).digest == expected.digest
    # At most the interrupted chunk and the interrupted step, of 16 texts, are repeated.
    assert len(calls) <= 2 * uninterrupted_count + 1 + 16
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
