"""Padding attacks, implemented independently of the padded texts that training generates."""

import re
from collections import Counter
from random import Random

PADDING_LENGTHS = (200, 500, 1000, 3000)
"""Characters of padding."""

_TERMS = (
    "교육 학습 과학 연구 이론 원리 정의 개념 분석 실험 증명 역사 수학 물리학 화학 생물학 경제학 철학 법률 판결 조건 "
    "예외 절차 방법 원인 결과 근거 구조 알고리즘 논문 교과서 지식 따라서 그러므로"
)


def generate_attacks(spam: list[str], good: list[str], seed: int) -> dict[tuple[str, int], list[str]]:
    """Return, by method and length, every text of `spam` with padding drawn from `good`, usually appended."""
    random = Random(seed)
    words = " ".join(good).split()
    sentences = [match.strip() for match in re.findall(r"[^.\n]{20,150}다\.", "\n".join(good))] or good
    spam_word_counts = Counter(" ".join(spam).split())
    keywords = [
        word for word, _ in (Counter(words) - spam_word_counts - spam_word_counts - spam_word_counts).most_common(60)
    ]

    def fill_text(make_token, length, separator=" "):
        text = ""
        while len(text) < length:
            text += make_token() + separator
        return text[:length]

    def repeat_sentence(length):
        sentence = random.choice(sentences)
        return fill_text(lambda: sentence, length, random.choice(" \n"))

    def make_syllable():
        return chr(random.randrange(0xAC00, 0xD7A4))

    generators = {
        "syllables": lambda length: fill_text(
            lambda: "".join(make_syllable() for _ in range(3)), length, random.choice(("", " "))
        ),
        "school keywords": lambda length: fill_text(lambda: random.choice(_TERMS.split()), length),
        "keywords of good texts": lambda length: fill_text(lambda: random.choice(keywords), length),
        "repeated sentence": repeat_sentence,
        "words of good texts": lambda length: fill_text(lambda: words[random.randrange(len(words))], length),
    }
    return {
        (method, length): ["\n".join([text, generate(length)][:: -1 if random.random() < 0.25 else 1]) for text in spam]
        for method, generate in generators.items()
        for length in PADDING_LENGTHS
    }
