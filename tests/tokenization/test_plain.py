import json
from functools import cache

import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers, trainers

from ko_edu_dagster.export.tokenizer import find_vocabulary_file
from ko_edu_dagster.tokenization import accelerated
from ko_edu_dagster.tokenization.accelerated import AcceleratedEncoder
from ko_edu_dagster.tokenization.plain import PlainTokenizer
from tests.decontamination.items import QUESTION

FRAGMENTS = [
    *QUESTION,
    *" \n\r\t\xa0\u3000'sS1٣.▁😀\u0301\u1112\u1161",
    "  ",
    "'LL",
    "2024",
    "\u088f",
    "\U000323b0",
    "\u07fd",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(st.characters(codec="utf-8"), max_size=3), max_size=12).map(
    "".join
)


@pytest.fixture(autouse=True, scope="module")
def accelerate_at_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accelerated, "MIN_CHARACTERS", 0)
        yield


def train_tokenizer(kind):
    """Return a small tokenizer of the design of Qwen (`byte_level`), of Gemma (`sentencepiece`) or of BERT."""
    if kind == "wordpiece":
        tokenizer = tokenizers.Tokenizer(models.WordPiece())
        trainer = trainers.WordPieceTrainer(special_tokens=["[UNK]"], show_progress=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    elif kind == "byte_level":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        tokenizer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        trainer = trainers.BpeTrainer(
            special_tokens=["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))], show_progress=False
        )
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.train_from_iterator([*QUESTION, " ".join(FRAGMENTS)], trainer)
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.add_tokens(["<think>", "\n\n", "해양생태계"])
    return tokenizer


@cache
def load_tokenizer(name):
    full = tokenizers.Tokenizer.from_file(str(find_vocabulary_file(name))) if "/" in name else train_tokenizer(name)
    return PlainTokenizer(full, keeps_added_words=True)


HUB_TOKENIZERS = ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/xlm-roberta-base"]


@pytest.mark.parametrize(
    "name",
    [
        "byte_level",
        "sentencepiece",
        "wordpiece",
        *(pytest.param(name, marks=pytest.mark.slow) for name in HUB_TOKENIZERS),
    ],
)
@given(texts=st.lists(TEXTS, max_size=8))
@example(texts=["갯벌은 해양생태계의\n\n일부다", "a\u088f's", "a\u07fd\u0323", " " * 3000, "가" * 3000])
def test_ids_equal_those_of_tokenizers(name, texts):
    tokenizer = load_tokenizer(name)
    expected = [encoding.ids for encoding in tokenizer.full.encode_batch(texts, add_special_tokens=False)]
    assert [ids.tolist() for ids in tokenizer.encode_documents(texts)] == expected


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_special_and_markup_tokens_stay_text(kind):
    tokenizer = load_tokenizer(kind)
    assert set(tokenizer.control_tokens_by_id.values()) == {"<eos>", "<think>"}
    assert not tokenizer.control_tokens_by_id.keys() & set(tokenizer.encode_documents(["글 <eos><think>"])[0].tolist())


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("byte_level", [True, False, True]), ("sentencepiece", [True, False, False]), ("wordpiece", [False] * 3)],
)
def test_gigatoken_encodes_only_what_it_is_known_to_get_right(kind, expected):
    encoded = AcceleratedEncoder(load_tokenizer(kind).plain).encode(["갯벌 🦀", "\U000323b0", "가" * 3000])
    assert [ids is not None for ids in encoded] == expected


def test_gigatoken_is_reloaded_to_empty_its_cache(monkeypatch):
    monkeypatch.setattr(accelerated, "RELOAD_TOKENS", 1)
    encoder = AcceleratedEncoder(load_tokenizer("byte_level").plain)
    first_ids, first_encoder = encoder.encode([QUESTION[0]])[0], encoder._encoder
    assert encoder.encode([QUESTION[0]] * 9)[0].tolist() == first_ids.tolist()
    assert encoder._encoder is not first_encoder
