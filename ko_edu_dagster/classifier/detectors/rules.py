"""The rule-based detectors. Each reads the counts of every window, and returns one severity per text.

A severity is 0 where the detector does not fire, and otherwise in (0, 1]; a higher one gives a lower cap.
"""

import tomllib
from functools import cache
from pathlib import Path

import numpy as np

from ko_edu_dagster.classifier.ngram.character_classes import CHARACTER_CLASSES
from ko_edu_dagster.classifier.ngram.kernels import KEYWORDS, LENGTH, NOVEL_TRIGRAMS, REPEATED_CHARS, TRIGRAMS
from ko_edu_dagster.classifier.ngram.windows import KeywordTable, Windows, compile_keywords

KEYWORDS_PATH = Path(__file__).with_name("keywords.toml")
SPAM_TOPICS = ("gambling", "adult", "loan")

_TRIGGER_GROUPS = [f"{topic}_{suffix}" for suffix in ("jargon", "topic") for topic in SPAM_TOPICS]
_KEYWORD_GROUPS = [*_TRIGGER_GROUPS, "solicitation", "reporting", "ignored"]
_SENTENCE_STRUCTURE_CLASSES = ("newline", "last period", "plain suffix", "object suffix", "topic suffix")


@cache
def load_keyword_table() -> KeywordTable:
    """Return the shipped keywords, compiled."""
    groups = tomllib.loads(KEYWORDS_PATH.read_text(encoding="utf-8"))
    return compile_keywords([groups[name].split() for name in _KEYWORD_GROUPS], len(_TRIGGER_GROUPS))


def get_keyword_counts(windows: Windows, group: str) -> np.ndarray:
    """Return each window's number of keywords from `group`."""
    return windows.counts[:, KEYWORDS + _KEYWORD_GROUPS.index(group)]


def detect_advertising(windows: Windows, topic: str) -> np.ndarray:
    """Fire where any window advertises `topic`: its jargon is dense, and outweighs the vocabulary of reporting."""
    jargon, topic_terms, solicitation, reporting = (
        get_keyword_counts(windows, group)
        for group in (f"{topic}_jargon", f"{topic}_topic", "solicitation", "reporting")
    )
    # Ordinary finance writing mentions loans in every sentence.
    supporting_terms = solicitation + topic_terms / (4 if topic == "loan" else 1)
    evidence = jargon + np.minimum(supporting_terms / 2, 1.5 * jargon) - 1.5 * reporting
    return np.logical_or.reduceat(evidence >= 4, windows.offsets[:-1]).astype(float)


def detect_keyword_stuffing(windows: Windows) -> np.ndarray:
    """Fire on run-on Hangul words from a small vocabulary, with almost no particles, sentence ends or line breaks."""
    lengths = windows.counts[:, LENGTH]
    bare_words = _get_class_counts(windows, "last syllable")
    structure = sum(_get_class_counts(windows, name) for name in _SENTENCE_STRUCTURE_CLASSES)
    is_stuffed = (bare_words > 0.19 * lengths + 10) & (bare_words > 6 * structure)
    return _grade_by_share(windows, is_stuffed & (windows.counts[:, TRIGRAMS] < 0.7 * lengths), 0.3, 1)


def detect_mojibake(windows: Windows) -> np.ndarray:
    """Fire on Korean bytes decoded as Latin-1, and on UTF-8 decoded as CP949, which yields rare syllables."""
    latin_1_counts = _get_class_counts(windows, "latin-1") + _get_class_counts(windows, "latin-1 letter")
    rare_counts, lengths = _get_class_counts(windows, "rare syllable"), windows.counts[:, LENGTH]
    # Leader dots, degree signs and accented words are legitimate, but never this dense in both letters and symbols.
    is_latin_1 = (latin_1_counts > 0.2 * lengths) & (_get_class_counts(windows, "latin-1 letter") > 0.08 * lengths + 2)
    return _grade_by_share(windows, is_latin_1 | (rare_counts > 0.04 * lengths + 4), 0.1, 0.7)


def detect_replacement_characters(windows: Windows) -> np.ndarray:
    """Fire where U+FFFD replaces more than one character in a hundred."""
    return _grade_by_share(windows, _get_class_counts(windows, "U+FFFD") > 0.01 * windows.counts[:, LENGTH] + 2, 0.1, 1)


def detect_repetition(windows: Windows) -> np.ndarray:
    """Fire on a phrase that loops within windows, and on a passage that recurs in most windows."""
    counts, lengths = windows.counts, windows.counts[:, LENGTH]
    # Digits are folded, so a table of distinct numbers would count as repeated.
    is_text = _get_class_counts(windows, "digit") + _get_class_counts(windows, "last digit") < 0.15 * lengths
    is_loop = is_text & (counts[:, REPEATED_CHARS] > 0.7 * lengths + 20)
    is_copy = is_text & (counts[:, NOVEL_TRIGRAMS] < 0.02 * lengths)
    severities = _grade_by_share(windows, is_loop, 0.3, 1), _grade_by_share(windows, is_loop | is_copy, 0.6, 1)
    # The text beside a repeated menu is intact, so the cap falls steeply only when little of it is left.
    return np.asarray(np.maximum(*severities) ** 3)


def compute_text_means(windows: Windows, values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` over each text's windows, weighted by their lengths."""
    totals = np.add.reduceat(values * windows.counts[:, LENGTH], windows.offsets[:-1])
    return np.asarray(totals / np.maximum(windows.text_counts[:, LENGTH], 1))


def grade_severity(values: np.ndarray, threshold: float, saturation: float) -> np.ndarray:
    """Return 0 for `values` up to `threshold`, rising linearly to 1 at `saturation`."""
    return np.asarray(((values - threshold) / (saturation - threshold)).clip(0, 1))


def _grade_by_share(windows: Windows, is_affected: np.ndarray, threshold: float, saturation: float) -> np.ndarray:
    return grade_severity(compute_text_means(windows, is_affected), threshold, saturation)


def _get_class_counts(windows: Windows, character_class: str) -> np.ndarray:
    return windows.counts[:, CHARACTER_CLASSES.index(character_class)]
