"""Mark the words that differ between two texts."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice

MAX_COMPARED_WORDS = 5_000
"""`SequenceMatcher` is quadratic in the worst case, so longer texts are compared only up to this word count."""

_WORD = re.compile(r"\S+")


@dataclass(frozen=True)
class Segment:
    """A span of text. The segments of a text concatenate to the whole text."""

    text: str
    is_marked: bool = False


@dataclass(frozen=True)
class TextDiff:
    first: list[Segment]
    second: list[Segment]
    is_truncated: bool
    """Whether a text has more than `MAX_COMPARED_WORDS` words. The remainder is not marked."""

    @property
    def is_identical(self) -> bool:
        return not any(segment.is_marked for segment in (*self.first, *self.second))


def compare_texts(first: str, second: str) -> TextDiff:
    """Split `first` and `second` into segments, marking the words that the other lacks. White space is ignored."""
    first_words, second_words = (list(islice(_WORD.finditer(text), MAX_COMPARED_WORDS + 1)) for text in (first, second))
    is_truncated = max(len(first_words), len(second_words)) > MAX_COMPARED_WORDS
    first_values, second_values = (
        [word[0] for word in words[:MAX_COMPARED_WORDS]] for words in (first_words, second_words)
    )
    changes = [
        opcode for opcode in SequenceMatcher(None, first_values, second_values).get_opcodes() if opcode[0] != "equal"
    ]
    return TextDiff(
        _split_segments(first, first_words, [(start, stop) for _, start, stop, _, _ in changes]),
        _split_segments(second, second_words, [(start, stop) for _, _, _, start, stop in changes]),
        is_truncated,
    )


def _split_segments(text: str, words: list[re.Match[str]], marked_ranges: list[tuple[int, int]]) -> list[Segment]:
    segments, offset = [], 0
    for start_index, stop_index in marked_ranges:
        if stop_index > start_index:
            start, stop = words[start_index].start(), words[stop_index - 1].end()
            segments += [Segment(text[offset:start]), Segment(text[start:stop], is_marked=True)]
            offset = stop
    return [segment for segment in (*segments, Segment(text[offset:])) if segment.text]
