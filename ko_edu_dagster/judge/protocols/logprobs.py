"""Readout: prefill the JSON answer up to each value, and read the value from the next token's probabilities."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from os.path import commonprefix
from typing import Any

import orjson

from ko_edu_dagster.judge.judgement import Judgement
from ko_edu_dagster.judge.prompt import ReadoutUnsupportedError, split_chat_template
from ko_edu_dagster.judge.rubric import Rubric
from ko_edu_dagster.judge.tokenizer import JudgeTokenizer

PATH = "/v1/completions"
MIN_PROBABILITY_MASS = 0.9

PostFunction = Callable[[str, bytes], Awaitable[Any]]


@dataclass(frozen=True)
class FieldRequest:
    """The part of a field's request that follows the document."""

    suffix_ids: list[int]
    candidate_ids: list[int]
    """The first token of each of the field's values."""
    body_suffix: bytes
    candidate_keys: list[str]
    """The keys of `candidate_ids` in the reply's `top_logprobs`."""


def _serialize_suffix(suffix_ids: Sequence[int], candidate_ids: Sequence[int]) -> bytes:
    prompt_suffix = b"".join(b",%d" % token_id for token_id in suffix_ids)
    return prompt_suffix + b'],"logprob_token_ids":%b}' % orjson.dumps(candidate_ids)


def parse_top_logprobs(reply: Any) -> dict[str, float] | None:
    """Return the first token's log probabilities, or None unless `reply` keys them by token id, as vLLM does."""
    try:
        logprobs = reply["choices"][0]["logprobs"]["top_logprobs"][0]
        is_valid = logprobs and all(key.startswith("token_id:") and value <= 1e-3 for key, value in logprobs.items())
    except (LookupError, TypeError, AttributeError):
        return None
    return logprobs if is_valid else None


class ReadoutProtocol:
    """The readout requests for `rubric` and `model`. Everything except a document's token ids is serialized once.

    Raises:
        ReadoutUnsupportedError: `tokenizer` has no usable chat template, or cannot distinguish a field's values.
    """

    def __init__(self, rubric: Rubric, tokenizer: JudgeTokenizer, model: str) -> None:
        self._rubric, self.tokenizer = rubric, tokenizer
        self._template = split_chat_template(tokenizer, rubric.prompt)
        self.prefix_ids = tokenizer.encode_markup(self._template.prefix)
        self.get_field_request = lru_cache(maxsize=4096)(self._build_field_request)
        options = {"model": model, "max_tokens": 1, "temperature": 0, "logprobs": 5, "return_tokens_as_token_ids": True}
        self._body_prefix = orjson.dumps(options | {"prompt": self.prefix_ids})[:-2]
        lowest_values = tuple(field.lowest for field in rubric.fields)
        requests = [self.get_field_request(lowest_values[:index]) for index in range(len(lowest_values))]
        if not self.prefix_ids:
            raise ReadoutUnsupportedError("no token precedes the document in the prompt")
        self.rubric_request = self._body_prefix + _serialize_suffix([], requests[0].candidate_ids)
        """Sent first: a sliding-window model caches the rubric's last blocks only for a prompt that ends there."""

    def _build_field_request(self, previous_values: tuple[int, ...]) -> FieldRequest:
        """Tokenize whole answers and compare them, since tokenizers differ on whether a value includes its space."""
        *previous_fields, field = self._rubric.fields[: len(previous_values) + 1]
        pairs = zip(previous_fields, previous_values, strict=True)
        previous_json = "".join(f'"{previous.key}": {previous.format_value(value)}, ' for previous, value in pairs)
        prefill = f'{self._template.suffix}{{{previous_json}"{field.key}": '
        answers = [self.tokenizer.encode_markup(prefill + field.format_value(value)) for value in field.values]
        common_length = len(commonprefix(answers))  # noqa: RUF071
        candidate_ids = [token_ids[common_length] for token_ids in answers if len(token_ids) > common_length]
        if len(set(candidate_ids)) < len(answers):
            raise ReadoutUnsupportedError(f"the values of {field.key} do not differ in their first token")
        suffix_ids, keys = answers[0][:common_length], [f"token_id:{token_id}" for token_id in candidate_ids]
        return FieldRequest(suffix_ids, candidate_ids, _serialize_suffix(suffix_ids, candidate_ids), keys)

    def encode_documents(self, texts: Sequence[str]) -> list[bytes]:
        """Return the token ids of each of `texts` as a JSON array fragment, with a comma before every id."""
        encodings = self.tokenizer.encode([text.rstrip() for text in texts] if self._template.strips_end else texts)
        return [b"," + orjson.dumps(encoding.ids)[1:-1] if len(encoding) else b"" for encoding in encodings]

    async def judge_document(self, post: PostFunction, token_ids: bytes) -> Judgement | None:
        """Send one request per field through `post`. Return None if a field's valid values are too improbable."""
        values: tuple[int, ...] = ()
        field_probabilities = []
        for field in self._rubric.fields:
            try:
                request = self.get_field_request(values)
            except ReadoutUnsupportedError:
                return None
            reply = await post(PATH, b"".join((self._body_prefix, token_ids, request.body_suffix)))
            logprobs = parse_top_logprobs(reply) or {}
            probabilities = [math.exp(logprobs.get(key, -math.inf)) for key in request.candidate_keys]
            if sum(probabilities) < MIN_PROBABILITY_MASS:
                return None
            values += (field.values[probabilities.index(max(probabilities))],)
            field_probabilities.append([round(probability, 4) for probability in probabilities])
        return {"mode": "readout", "values": list(values), "probabilities": field_probabilities}
