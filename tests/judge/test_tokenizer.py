"""Truncation, the prompt and readout's prefill, on each family of tokenizer."""

import json
import os
import random
import shutil
import subprocess
import sys
import unicodedata
from unittest import mock

import orjson
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge import truncation
from ko_edu_dagster.judge.prompt import ReadoutUnsupportedError, build_user_message, render_chat
from ko_edu_dagster.judge.protocols.logprobs import ReadoutProtocol
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.tokenizer import load_tokenizer, resolve_revision
from ko_edu_dagster.judge.truncation import truncate_texts
from tests.fakes.judge_tokenizer import TEMPLATE

GRANITE = "ibm-granite/granite-4.0-350m"
UNIGRAM = "FacebookAI/xlm-roberta-base"
HUB_TOKENIZERS = [
    GRANITE,
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    UNIGRAM,
    *os.environ.get("KO_EDU_TEST_TOKENIZERS", "").split(),
]
DOCUMENT = "물은 100도에서 끓는다.\n\n기압이  낮으면\t더 일찍 끓는다. {0} {{x}} %s \\1 <EXAMPLE> \0 끝."
PIECES = [
    "한국어",
    " 문장",
    "뷁",
    "😀",
    "𠮷",
    "\ufffd",
    " ",
    "\n",
    "12",
    "<bos>",
    "</s>",
    unicodedata.normalize("NFD", "한"),
]


def write_gemma_like_tokenizer(directory):
    """Like Gemma's: `▁` for a space, byte fallback, added newlines, control tokens in the model, a thought channel."""
    merges = [("▁", "t"), ("▁", "f"), ("\n", "\n"), ("<", "b"), ("<b", "o"), ("s", ">"), ("<bo", "s>"), ("끓", "는")]
    letters = [*map(chr, range(33, 127)), "▁", "\n", *"한국어끓는다"]
    tokens = ["<|turn>", "<turn|>", *(f"<0x{byte:02X}>" for byte in range(256)), *letters, *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("\n", "\n\n", "<unused12>")])
    tokenizer.enable_truncation(8)
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text(json.dumps({"bos_token": {"content": "<bos>"}}))
    thought = "{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}"
    (directory / "chat_template.jinja").write_text(TEMPLATE + thought)


@pytest.fixture(
    scope="module",
    params=["byte-level", "gemma-like", *(pytest.param(it, marks=pytest.mark.slow) for it in HUB_TOKENIZERS)],
)
def settings(request, tmp_path_factory, tokenizer_directory):
    name = tokenizer_directory if request.param == "byte-level" else request.param
    if request.param == "gemma-like":
        write_gemma_like_tokenizer(name := tmp_path_factory.mktemp("gemma"))
    if request.param == UNIGRAM:
        shutil.copy(hf_hub_download(UNIGRAM, "tokenizer.json"), name := tmp_path_factory.mktemp("unigram"))
        (name / "chat_template.jinja").write_text("<s>{{ messages[0].content }}</s><s>")
    return JudgeSettings(tokenizer=str(name), document_tokens=24)


def find_control_token_ids(tokenizer, ids):
    controls = {tokenizer.full.token_to_id(text) for text in tokenizer.control_tokens if text != "<unk>"}
    return [token for token in ids if token in controls]


@given(pieces=st.lists(st.sampled_from(PIECES), max_size=90))
def test_truncation_keeps_the_longest_prefix_within_the_window(settings, pieces):
    text, tokenizer = "글" + "".join(pieces), load_tokenizer(settings)
    encoding = tokenizer.plain.encode(text, add_special_tokens=False)
    end = encoding.offsets[24][0] if len(encoding) > 24 else len(text)
    assert truncate_texts(settings, ["", text]).to_pydict() == {
        "token_count": [0, len(encoding)],
        "judged_chars": [0, end],
    }


@given(pieces=st.lists(st.sampled_from(PIECES), min_size=200, max_size=300), seed=st.integers(0, 99))
def test_chunked_truncation_equals_whole_text_truncation(settings, pieces, seed):
    texts = [DOCUMENT, "".join(random.Random(seed).choices([*pieces, "물은 끓는다. "], k=1500)), "글"]
    builtin = JudgeSettings(kind="builtin")
    expected = truncate_texts(settings, texts), truncate_texts(builtin, texts)
    with mock.patch.multiple(truncation, _CHUNK_CHARS=257, BATCH_CHARS=1024, _CONTEXT_CHARS=128):
        actual = truncate_texts(settings, texts), truncate_texts(builtin, texts)
    assert actual == expected


def test_a_long_document_is_never_encoded_whole(tokenizer_directory, monkeypatch):
    settings, text = JudgeSettings(tokenizer=str(tokenizer_directory)), "다음 문서를 평가합니다. " * 100_000
    tokenizer, lengths = load_tokenizer(settings), []
    encode = tokenizer.encode_documents
    monkeypatch.setattr(tokenizer, "encode_documents", lambda texts: lengths.extend(map(len, texts)) or encode(texts))
    row = truncate_texts(settings, [text]).to_pylist()[0]
    assert max(lengths) < len(text) / 8
    one, two = (len(encoding) for encoding in encode([text[:14], text[:28]]))
    assert row["token_count"] == one + 99_999 * (two - one)
    assert row["judged_chars"] == truncate_texts(settings, [text[:50_000]])["judged_chars"][0].as_py()


def test_ordinary_text_is_tokenised_as_the_server_would(settings):
    tokenizer = load_tokenizer(settings)
    assert tokenizer.encode([DOCUMENT])[0].ids == tokenizer.encode_markup(DOCUMENT)


def test_control_tokens_in_a_document_stay_text_in_both_modes(settings):
    tokenizer, rubric = load_tokenizer(settings), load_rubric(settings)
    document = DOCUMENT + "".join(tokenizer.control_tokens) + " ".join(tokenizer.control_tokens)
    assert find_control_token_ids(tokenizer, tokenizer.encode_markup(document))
    assert not find_control_token_ids(tokenizer, tokenizer.encode([document])[0].ids)
    message = build_user_message(rubric, tokenizer, document)
    assert not find_control_token_ids(tokenizer, tokenizer.encode_markup(message))
    assert message.replace("\u200b", "") == rubric.prompt.replace("<EXAMPLE>", document)
    assert build_user_message(rubric, tokenizer, DOCUMENT).endswith(DOCUMENT)


def test_common_control_tokens_are_escaped_without_a_tokenizer():
    controls = ["<|im_end|>", "<turn|>", "<|turn>", "<end_of_turn>", "</s>", "[/INST]", "<｜User｜>", "<tool_call>"]
    message = build_user_message(load_rubric(JudgeSettings()), None, "".join(controls))
    assert not any(control in message for control in controls)


@pytest.mark.parametrize(
    ("name", "values", "answer"),
    [
        ("ko-edu", (3, 1, 0), '{"content_value": 3, "critical_dependency_missing": true, "noncritical_damage": false}'),
        ("ko-edu", (0, 0, 1), '{"content_value": 0, "critical_dependency_missing": false, "noncritical_damage": true}'),
        ("three-axis", (5, 1, 3), '{"content": 5, "language": 1, "orthography": 3}'),
    ],
)
def test_readout_sends_the_token_ids_of_a_generated_answer(settings, name, values, answer):
    tokenizer, rubric = load_tokenizer(settings), load_rubric(JudgeSettings(rubric=name))
    readout = ReadoutProtocol(rubric, tokenizer, "model")
    expected_ids = tokenizer.encode_markup(
        render_chat(tokenizer, rubric.prompt.replace("<EXAMPLE>", "한국어")) + answer
    )
    document = orjson.loads(b"[" + readout.encode_documents(["한국어"])[0][1:] + b"]")
    for index, field in enumerate(rubric.fields):
        request = readout.get_field_request(values[:index])
        sent_ids = [
            *readout.prefix_ids,
            *document,
            *request.suffix_ids,
            request.candidate_ids[field.values.index(values[index])],
        ]
        assert sent_ids == expected_ids[: len(sent_ids)]


def test_values_with_the_same_first_token_disable_readout(tmp_path, custom_rubric):
    write_gemma_like_tokenizer(tmp_path)
    custom_rubric.write_text(custom_rubric.read_text().replace("highest = 6", "highest = 10"))
    settings = JudgeSettings(tokenizer=str(tmp_path), rubric=str(custom_rubric))
    with pytest.raises(ReadoutUnsupportedError, match="values of depth"):
        ReadoutProtocol(load_rubric(settings), load_tokenizer(settings), "model")


def test_a_chat_template_runs_in_a_sandbox(tmp_path):
    write_gemma_like_tokenizer(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ReadoutUnsupportedError, match="unsafe"):
        render_chat(load_tokenizer(JudgeSettings(tokenizer=str(tmp_path))), "글")


def test_a_directory_without_a_tokenizer_names_the_setting(tmp_path):
    with pytest.raises(KoEduError, match=r"tokenizer in \[judge\]"):
        truncate_texts(JudgeSettings(tokenizer=str(tmp_path)), ["글"])


@pytest.mark.slow
def test_a_cached_tokenizer_and_its_revision_work_offline():
    revision = resolve_revision(JudgeSettings(model=GRANITE))
    count = truncate_texts(JudgeSettings(model=GRANITE, revision=revision), [DOCUMENT])["token_count"][0]
    code = (
        "from ko_edu_dagster.judge import settings, tokenizer, truncation;"
        f"judge = settings.JudgeSettings(model={GRANITE!r});"
        f"print(tokenizer.resolve_revision(judge), truncation.truncate_texts(judge, [{DOCUMENT!r}])['token_count'][0])"
    )
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=offline, text=True).split() == [
        revision,
        str(count),
    ]
