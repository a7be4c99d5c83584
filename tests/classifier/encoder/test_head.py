import numpy as np
import pytest

from ko_edu_dagster.classifier.encoder import head, kernel
from ko_edu_dagster.classifier.encoder.training import is_improvement


def test_ridge_equals_a_direct_solution_with_and_without_each_held_out_row(monkeypatch):
    monkeypatch.setattr(head, "_PENALTIES", np.array([2.0]))
    random = np.random.default_rng(0)
    features, labels = random.normal(5, 3, (60, 8)), random.integers(0, 5, 60)
    is_used, held_out = np.arange(60) % 6 > 0, np.array([41, 2, 59, 17])
    fit = head.fit_ridge(lambda: np.array_split(features, 7), labels, is_used, held_out)

    def predict_directly(mask):
        inputs = (features - features[mask].mean(axis=0)) / features[is_used].std(axis=0)
        weights = np.linalg.solve(inputs[mask].T @ inputs[mask] + 16 * np.eye(8), inputs[mask].T @ labels[mask])
        return inputs @ weights + labels[mask].mean()

    assert fit.head.predict(features) == pytest.approx(predict_directly(is_used), abs=1e-5)
    expected = [predict_directly(is_used & (np.arange(60) != row))[row] for row in held_out]
    assert fit.held_out_predictions == pytest.approx(expected, abs=1e-5)


def test_kernel_ridge_equals_a_direct_solution_without_each_held_out_row(monkeypatch):
    monkeypatch.setattr(head, "_PENALTIES", np.array([0.2]))
    random = np.random.default_rng(0)
    features, labels, held_out = random.normal(5, 3, (60, 30)), random.integers(0, 5, 60), np.array([41, 2, 59])
    fit = head.fit_ridge(lambda: [features], labels, np.ones(60, bool), held_out, kernel.fit_kernel([features]))
    points = features / features.std(axis=0)
    similarities = np.exp(-0.25 * ((points[:, None] - points) ** 2).mean(axis=2))

    def predict_directly(row):
        mask, ones = np.arange(60) != row, np.ones((59, 1))
        system = np.block([[similarities[mask][:, mask] + 0.2 * np.eye(59), ones], [ones.T, 0]])
        return np.append(similarities[row, mask], 1) @ np.linalg.solve(system, np.append(labels[mask], 0))

    assert fit.held_out_predictions == pytest.approx(list(map(predict_directly, held_out)), abs=2e-3)


def test_kernel_head_fits_a_nonlinear_label_from_few_landmarks_and_survives_serialisation(monkeypatch):
    monkeypatch.setattr(kernel, "MAX_LANDMARK_COUNT", 50)
    features = np.random.default_rng(0).normal(size=(700, 3))
    features[1] = features[0]
    labels, chunks = (features**2).sum(axis=1).clip(0, 4).round(), np.array_split(features, 20)
    fit = head.fit_ridge(lambda: chunks, labels, np.arange(700) < 500, np.arange(500), kernel.fit_kernel(chunks))
    assert len(fit.head.weights) == 50
    predictions = head.Head.from_arrays(fit.head.to_arrays()).predict(features[500:])
    assert np.corrcoef(predictions, labels[500:])[0, 1] > 0.9


@pytest.mark.parametrize("uses_kernel", [False, True])
def test_constant_features_predict_the_mean_label(uses_kernel):
    labels, chunks = np.arange(30) % 5, [np.full((30, 4), 0.3, np.float32)]
    fitted_kernel = kernel.fit_kernel(chunks) if uses_kernel else None
    fit = head.fit_ridge(lambda: chunks, labels, np.ones(30, bool), np.arange(30), fitted_kernel)
    assert fit.head.predict(np.full((1, 4), 0.3, np.float32)) == pytest.approx([2], abs=1e-3)


@pytest.mark.parametrize(("encoder_noise", "ngram_noise", "expected"), [(1, 1, 0.5), (0.1, 3, 0), (3, 0.1, 1)])
def test_the_more_accurate_model_has_more_weight(encoder_noise, ngram_noise, expected):
    random = np.random.default_rng(0)
    labels = random.integers(0, 5, 2000)
    weight = head.fit_ngram_weight(random.normal(labels, encoder_noise), random.normal(labels, ngram_noise), labels)
    assert weight == pytest.approx(expected, abs=0.06)


def test_only_a_clear_gain_is_an_improvement():
    random = np.random.default_rng(0)
    labels = random.integers(0, 5, 400)
    frozen = random.normal(labels, 0.8)
    assert is_improvement(random.normal(labels, 0.5), frozen, labels)
    assert not is_improvement(random.normal(labels, 1.2), frozen, labels)
    assert not is_improvement(frozen, frozen, labels)
    assert not is_improvement(-labels.astype(float), frozen, labels)
