"""The per-character lookup table of the scan kernel. Changing it changes the model format."""

import unicodedata
from functools import cache

import numpy as np

# Every character is counted in one class. The suffix classes apply only at the end of a word, and indicate prose.
FORMAT_1_CLASSES = (
    *("space", "syllable", "rare syllable", "last syllable", "jamo", "other letter", "lower", "upper", "last latin"),
    *("digit", "last digit", "period", "last period", "comma", "exclamation", "bracket", "quote", "symbol"),
    *("plain suffix", "polite suffix", "object suffix", "topic suffix", "connective suffix", "noun suffix"),
)
SUBCLASS_PARENTS = {"newline": "space", "U+FFFD": "symbol", "latin-1 letter": "other letter", "latin-1": "symbol"}
"""The classes that format 2 added, each with the class of format 1 that contains it."""
CHARACTER_CLASSES = (*FORMAT_1_CLASSES, *SUBCLASS_PARENTS)

# A table entry holds the folded character (16 bits), its class inside a word and at the end of one (6 bits each), and
# two flags.
INNER_CLASS_SHIFT, FINAL_CLASS_SHIFT, CLASS_MASK = 16, 22, 63
ENDS_WORD_BIT, MAY_COMPOSE_BIT = 28, 29

# Characters above U+FFFF use the entries of the surrogates, which valid text never contains.
EMOJI_BASE, ASTRAL_ENTRY = 0xD800, 0xDC00

_PUNCTUATION = {
    ("period", "last period"): ".。",
    ("comma", "comma"): ",，、",
    ("exclamation", "exclamation"): "!?~^！？",
    ("bracket", "bracket"): "()[]",
    ("quote", "quote"): "\"'“”‘’",
}
_SUFFIXES = {
    "plain suffix": "다",
    "polite suffix": "요죠",
    "object suffix": "을를",
    "topic suffix": "은는",
    "connective suffix": "고며면여서",
    "noun suffix": "의에",
}
_ZERO_WIDTH = "\u200b\u200c\u200d\u2060\ufeff\u3164\u2800"


def _encode_classes(inner_class: str, final_class: str | None = None) -> int:
    inner_index, final_index = CHARACTER_CLASSES.index(inner_class), CHARACTER_CLASSES.index(final_class or inner_class)
    return inner_index << INNER_CLASS_SHIFT | final_index << FINAL_CLASS_SHIFT


def to_code_points(text: str) -> np.ndarray:
    """Return the code points of `text` as uint32."""
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def get_common_syllables() -> str:
    """Return the 2,350 syllables of KS X 1001, which spell nearly all Korean text."""
    return bytes(b for lead in range(0xB0, 0xC9) for trail in range(0xA1, 0xFF) for b in (lead, trail)).decode("cp949")


@cache
def build_character_table() -> np.ndarray:
    """Return one entry per code point up to U+FFFF. Case, digits and whitespace are folded."""
    folded = np.arange(1 << 16, dtype=np.uint32)
    classes = np.full(1 << 16, _encode_classes("symbol"), np.uint32)
    for first, last in ((0x100, 0x1FFF), (0x3040, 0x30FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF)):
        classes[first : last + 1] = _encode_classes("other letter")
    classes[0x80:0xC0], classes[0xC0:0x100] = _encode_classes("latin-1"), _encode_classes("latin-1 letter")
    classes[0xFFFD] = _encode_classes("U+FFFD")
    classes[0x3131:0x318F] = _encode_classes("jamo")
    classes[0xAC00:0xD7A4] = _encode_classes("rare syllable")
    classes[to_code_points(get_common_syllables())] = _encode_classes("syllable", "last syllable")
    for suffix_class, syllables in _SUFFIXES.items():
        classes[to_code_points(syllables)] = _encode_classes("syllable", suffix_class)
    for class_names, marks in _PUNCTUATION.items():
        classes[to_code_points(marks)] = _encode_classes(*class_names) | 1 << ENDS_WORD_BIT
    classes[0x61:0x7B] = _encode_classes("lower", "last latin")
    classes[0x41:0x5B], folded[0x41:0x5B] = _encode_classes("upper", "last latin"), folded[0x61:0x7B]
    classes[0x30:0x3A], folded[0x30:0x3A] = _encode_classes("digit", "last digit"), 0x30
    spaces = [*range(0x21), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
    spaces += map(ord, _ZERO_WIDTH)
    classes[spaces], folded[spaces] = _encode_classes("space") | 1 << ENDS_WORD_BIT, 0x20
    classes[[0x0A, 0x0D]] = _encode_classes("newline") | 1 << ENDS_WORD_BIT
    entries = classes | folded
    entries[[*range(0x1100, 0x1200), ASTRAL_ENTRY]] |= 1 << MAY_COMPOSE_BIT
    for point in (*range(0x300, 0x3100), *range(0xA600, 0xAC00), *range(0xF900, 0xFB50), *range(0xFE20, 0xFE30)):
        character = chr(point)
        normalized = unicodedata.normalize("NFC", character)
        if len(normalized) > 1 or unicodedata.category(character)[0] == "M" or ord(normalized) > 0xFFFF:
            entries[point] |= 1 << MAY_COMPOSE_BIT
        elif normalized != character:
            # Compatibility hanja are common in Korean text; mapping them here avoids a slow normalisation pass.
            entries[point] = entries[ord(normalized)]
    return entries
