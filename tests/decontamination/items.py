"""Evaluation items and pages for tests. All of the text is model-written."""

import random

QUESTION = [
    "갯벌이 바닷물을 정화하는 원리에 대한 설명으로 옳은 것은?",
    "조개와 게가 유기물을 먹어서 분해한다.",
    "밀물이 오염 물질을 먼바다로 모두 밀어낸다.",
    "펄 속의 소금이 세균을 없앤다.",
    "햇빛이 중금속을 증발시킨다.",
]
SHORT_QUESTION = ["다음 중 젖먹이 동물이 아닌 것은?", "돌고래", "박쥐", "펭귄", "두더지"]
_SYLLABLES = [chr(0xAC00 + 28 * index) for index in range(399)]


def make_text(seed, character_count):
    """Return random words with `character_count` syllables."""
    rng = random.Random(seed)
    return "".join(rng.choice(_SYLLABLES) + " " * (rng.random() < 0.3) for _ in range(character_count)).strip()


def make_page(body, seed=0):
    return f"{make_text(f'before {seed}', 600)}\n{body}\n{make_text(f'after {seed}', 600)}"
