import numpy as np
import pytest

from ko_edu_dagster.classifier.encoder.band import HeldOutScores, fit_band


def sample_scores(seed, noise=0.25, count=3000):
    random = np.random.default_rng(seed)
    full = random.gamma(3, 0.55, count).clip(0, 4.9)
    return HeldOutScores(random.normal(full, noise), full, np.ones(count))


@pytest.mark.parametrize("threshold", [1, 2.5, 3, 4])
def test_band_gives_the_full_models_decision_on_other_texts(threshold):
    band, other = fit_band(sample_scores(0), threshold, 4), sample_scores(1, count=50_000)
    is_encoded = band.compute_mask(other.ngram)
    kept, expected = np.where(is_encoded, other.full, other.ngram) >= threshold, other.full >= threshold
    assert band.low < threshold < band.high
    assert np.mean(kept == expected) == pytest.approx(band.agreement, abs=0.004)
    assert np.mean(kept == expected) > 0.99
    assert kept[expected].mean() > 0.9
    assert is_encoded.mean() < 0.45


def test_band_widens_as_the_models_disagree():
    narrow, wide = (fit_band(sample_scores(0, noise), 3, 4) for noise in (0.1, 0.6))
    assert wide.low < narrow.low and narrow.high < wide.high


def test_band_does_not_vanish_when_a_few_texts_agree_by_chance():
    band = fit_band(HeldOutScores(np.array([0.5, 1.0, 4.0]), np.array([1.0, 0.5, 3.5]), np.ones(3)), 3, 4)
    assert (band.low, band.high) == (2.5, 3.5)


def test_texts_without_weight_do_not_widen_the_band():
    accurate, noisy = sample_scores(0, 0.1), sample_scores(1, 1.0)
    weights = np.repeat([1.0, 0.0], 3000)
    mixed = HeldOutScores(np.append(accurate.ngram, noisy.ngram), np.append(accurate.full, noisy.full), weights)
    assert fit_band(mixed, 3, 4) == fit_band(accurate, 3, 4)
