"""Common particles and verb endings, which are split off a word so that MeCab analyses stem and suffix separately.

MeCab treats a lone word as a whole sentence, and so reads 한국의 as 한 + 국의. After the split, its morphemes are
closer to those that it finds in context, and a stem is analysed once instead of once per suffix.
"""

import numpy as np

from ko_edu_dagster.utils.jit import HASH_MULTIPLIER

# Frequent, and nearly always preceded by a morpheme boundary when MeCab reads them in context.
_SUFFIXES = """
이 가 은 는 을 를 의 에 와 과 도 로 적 란 던 한 할 된
에서 에게 에는 으로 까지 부터 처럼 이나 이다 이고 이며 이라 라고 라는 들이 들은 들을 들의 들과 과의
하고 하는 하여 하며 하지 하기 하게 한다 했다 해서 되는 되고 되어 었다 었고 였고 는데 지만 면서 거나 도록
에서는 에서도 으로서 으로써 이라는 이라고 입니다 습니다 합니다 하였다 하였고 하면서 되었다
"""
SUFFIXES = _SUFFIXES.split()
MAX_SUFFIX_LENGTH = 3
MIN_STEM_LENGTH = 2
"""Two syllables such as 마을, 회의 or 국가 are more often one morpheme than two."""

CODE_POINT_BITS = 21
SLOT_SHIFT = np.uint64(52)


def _pack_code_points(suffix: str) -> int:
    return sum(ord(character) << CODE_POINT_BITS * index for index, character in enumerate(reversed(suffix)))


def _build_suffix_table() -> np.ndarray:
    """Return a collision-free hash table that holds each suffix's packed code points."""
    packed = np.array(list(map(_pack_code_points, SUFFIXES)), np.uint64)
    table = np.zeros(1 << 64 - int(SLOT_SHIFT), np.uint64)
    table[packed * HASH_MULTIPLIER >> SLOT_SHIFT] = packed
    return table


SUFFIX_TABLE = _build_suffix_table()
