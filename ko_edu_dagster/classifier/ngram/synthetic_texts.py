"""Generate training texts for the gate: low-quality texts padded to resemble good ones, and excerpts of good ones."""

import re
from collections import Counter
from collections.abc import Sequence
from random import Random

from ko_edu_dagster.classifier.ngram.character_classes import get_common_syllables
from ko_edu_dagster.classifier.ngram.windows import WINDOW_SIZE

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_WORD_SUFFIX = re.compile(r"(?<=\w\w)([하한할되된했합]\w*|에서|으로|[은는이가을를의에와과로도다고])?\W*$")
_ALL_SYLLABLES = "".join(map(chr, range(0xAC00, 0xD7A4)))


def generate_padded_texts(low_texts: Sequence[str], good_texts: Sequence[str], count: int, random: Random) -> list[str]:
    """Return `count` texts of which at least a seventh is padding.

    Args:
        low_texts: The texts to pad.
        good_texts: The source of the padding's words and sentences.
        count: The number of texts to generate.
        random: The random number generator.
    """
    words = [word for text in good_texts for word in text.split()]
    stop_words = {word for word, _ in Counter(word for text in low_texts for word in text.split()).most_common(100)}
    frequent_words = [word for word, _ in Counter(words).most_common(400)]
    keywords = [word for word in frequent_words if word not in stop_words] or frequent_words
    alphabets = (_ALL_SYLLABLES, get_common_syllables(), "".join(random.choices(words, k=2000)))

    def sample_words(length: int) -> list[str]:
        topic_words = " ".join(random.choices(good_texts, k=random.choice((1, 2, 5)))).split()
        return random.choices(random.choice((words, words, topic_words)), k=length // 3) if topic_words else []

    def sample_keywords(length: int) -> list[str]:
        keyword_count = random.choice((3, 8, 20, 50, 150))
        pools = frequent_words[: 2 * keyword_count], keywords[: 2 * keyword_count], keywords, words
        sample = random.choices(random.choice(pools), k=keyword_count)
        if random.random() < 0.5:
            sample = [_WORD_SUFFIX.sub("", word) for word in sample]
        separator = random.choice(("", "", ","))
        sequence = random.choice((sample * (length // len(sample) + 1), random.choices(sample, k=length // 2)))
        return [word + separator for word in sequence[: length // 2]]

    def repeat_sentence(length: int) -> list[str]:
        sentence = random.choice(_SENTENCE_END.split(random.choice(good_texts)))[: length // 3]
        return [sentence] * (length // (len(sentence) + 1) + 1)

    def sample_syllables(length: int) -> list[str]:
        alphabet, max_word_length = random.choice(alphabets), random.choice((3, 5, 8, 200))
        word_count = 2 * length // max_word_length + 1
        return ["".join(random.choices(alphabet, k=random.randint(1, max_word_length))) for _ in range(word_count)]

    texts = []
    for _ in range(count):
        # Most fit in one window, where the padding is hardest to tell from the text.
        total_length = random.randint(150, WINDOW_SIZE if random.random() < 0.75 else 3 * WINDOW_SIZE)
        low_text = random.choice(low_texts)[: int(total_length * random.uniform(0.03, 0.85))]
        padding_length = total_length - len(low_text)
        generate = random.choices((sample_words, sample_keywords, repeat_sentence, sample_syllables), (8, 6, 4, 2))[0]
        padding = " ".join(generate(padding_length))[:padding_length]
        texts.append(f"{low_text} {padding}" if random.random() < 0.8 else f"{padding} {low_text}")
    return texts


def generate_excerpts(good_texts: Sequence[str], low_texts: Sequence[str], count: int, random: Random) -> list[str]:
    """Return `count` excerpts of up to one window. Some follow a repeated navigation menu, which is not padding.

    Args:
        good_texts: The texts to excerpt, at uniformly random positions.
        low_texts: The source of the menus' words.
        count: The number of excerpts to generate.
        random: The random number generator.
    """
    menu_words = [_WORD_SUFFIX.sub("", word) for text in low_texts for word in text.split()]
    excerpts = []
    for text in random.choices(good_texts, list(map(len, good_texts)), k=count):
        length = random.randint(WINDOW_SIZE // 2, WINDOW_SIZE)
        excerpt = text[random.randint(0, max(len(text) - length, 0)) :][:length]
        if menu_words and random.random() < 0.15:
            menu = random.choice((" | ", " > ", " - ")).join(random.choices(menu_words, k=random.randint(4, 12))) + "\n"
            excerpt = menu * (random.randint(0, WINDOW_SIZE) // len(menu) + 1) + excerpt
        excerpts.append(excerpt)
    return excerpts
