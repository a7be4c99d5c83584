"""Generate: the model writes the whole JSON answer, on any OpenAI-compatible server."""

import json
import re
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import orjson
import xxhash

from ko_edu_dagster.judge.fingerprints import GREEDY, Sampling
from ko_edu_dagster.judge.judgement import DocumentError, Judgement
from ko_edu_dagster.judge.prompt import build_user_message
from ko_edu_dagster.judge.protocols.logprobs import PostFunction
from ko_edu_dagster.judge.rubric import Rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.tokenizer import JudgeTokenizer

PATH = "/v1/chat/completions"
MAX_PARSE_ATTEMPTS = 3

# Greedy decoding would repeat an invalid reply.
_RETRY_TEMPERATURE = 0.3
_ENGINE_OPTIONS = {"chat_template_kwargs": {"enable_thinking": False}}
_CHARS_PER_TOKEN = 1.7
_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.S | re.I)


def build_answer_schema(rubric: Rubric) -> dict[str, Any]:
    """Return the JSON schema of a valid answer to `rubric`."""
    properties: dict[str, Any] = {
        field.key: {"type": "boolean"} if field.type == "boolean" else {"type": "integer", "enum": list(field.values)}
        for field in rubric.fields
    }
    if rubric.confidence_key:
        properties[rubric.confidence_key] = {"type": "number", "minimum": 0, "maximum": 1}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def build_answer_pattern(rubric: Rubric) -> str:
    """Return a regular expression for the valid answers to `rubric`, with fixed whitespace."""
    pairs = [f'"{field.key}": ({"|".join(map(field.format_value, field.values))})' for field in rubric.fields]
    if rubric.confidence_key:
        pairs.append(rf'"{rubric.confidence_key}": (0\.[0-9]{{1,2}}|1\.0)')
    return r"\{" + ", ".join(pairs) + r"\}"


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise DocumentError("the reply has a duplicate key")
    return dict(pairs)


def parse_reply(rubric: Rubric, reply: Any) -> Judgement:
    """Return the answer to `rubric` in the chat completion `reply`, which may be in a code fence.

    Raises:
        DocumentError: The answer is incomplete or invalid. It is never repaired.
    """
    try:
        choice = reply["choices"][0]
        if choice.get("finish_reason") == "length":
            raise DocumentError("the reply was cut off at max_output_tokens")
        content = choice["message"]["content"].strip()
        fence_match = _CODE_FENCE.fullmatch(content)
        answer = json.loads(fence_match[1] if fence_match else content, object_pairs_hook=_reject_duplicate_keys)
        values = [answer.get(field.key) for field in rubric.fields]
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise DocumentError("the reply is not a JSON object") from None
    for field, value in zip(rubric.fields, values, strict=True):
        if type(value) is not (bool if field.type == "boolean" else int) or value not in field.values:
            raise DocumentError(f"the reply's {field.key} is missing or out of range")
    judgement: Judgement = {"mode": "generate", "values": list(map(int, values))}
    if (confidence := answer.get(rubric.confidence_key)) is not None:
        if type(confidence) not in (int, float) or not 0 <= confidence <= 1:
            raise DocumentError(f"the reply's {rubric.confidence_key} is out of range")
        judgement["confidence"] = confidence
    return judgement


@dataclass(frozen=True)
class Dialect:
    """The request options that one server accepts."""

    options: dict[str, Any]
    max_tokens_key: str = "max_tokens"
    is_known_engine: bool = False
    """Whether it accepts a seed and chat template options, and rejects a prompt that exceeds its context."""
    is_vllm: bool = False

    def remove_constraint(self) -> "Dialect":
        """Return this dialect without `response_format`."""
        return replace(self, options={key: value for key, value in self.options.items() if key != "response_format"})


class GenerateProtocol:
    """The chat requests for `rubric`. Without a `tokenizer`, only common control tokens are escaped."""

    def __init__(self, settings: JudgeSettings, rubric: Rubric, tokenizer: JudgeTokenizer | None) -> None:
        self._settings, self.rubric, self._tokenizer = settings, rubric, tokenizer

    def list_dialects(self, *, is_vllm: bool, is_known_engine: bool = False) -> list[Dialect]:
        """Return the dialects to probe, most constrained first. They disable reasoning where possible."""
        schema = {"name": "judgement", "strict": True, "schema": build_answer_schema(self.rubric)}
        formats = [{"type": "json_schema", "json_schema": schema}, {"type": "json_object"}]
        constraints: list[dict[str, Any]] = [*({"response_format": format_} for format_ in formats), {}]
        if is_vllm or is_known_engine:
            return [
                Dialect(options | _ENGINE_OPTIONS, is_known_engine=True, is_vllm=is_vllm) for options in constraints
            ]
        choices = product(constraints, ({"reasoning_effort": "none"}, {}), ("max_tokens", "max_completion_tokens"))
        return [Dialect(constraint | reasoning, max_tokens_key) for constraint, reasoning, max_tokens_key in choices]

    def build_filler_text(self) -> str:
        """Return a text of about `document_tokens` plus `max_output_tokens` tokens."""
        prompt, token_count = self.rubric.prompt, self._settings.document_tokens + self._settings.max_output_tokens
        ratio = len(prompt) / len(self._tokenizer.encode_markup(prompt)) if self._tokenizer else _CHARS_PER_TOKEN
        length = int(ratio * token_count)
        return (prompt * (length // len(prompt) + 1))[:length]

    def build_request(
        self, dialect: Dialect, text: str, attempt: int = 0, max_tokens: int | None = None, sampling: Sampling = GREEDY
    ) -> bytes:
        """Return the body of a chat request.

        Args:
            dialect: The server's request options.
            text: The truncated document.
            attempt: The number of invalid replies so far.
            max_tokens: Overrides `max_output_tokens`.
            sampling: The temperature and the base seed.
        """
        temperature = max(sampling.temperature, _RETRY_TEMPERATURE if attempt else 0)
        options = dialect.options
        if attempt and dialect.is_vllm:
            # Under a schema, Gemma 4 can emit whitespace until it reaches the token limit.
            options = {**_ENGINE_OPTIONS, "structured_outputs": {"regex": build_answer_pattern(self.rubric)}}
        body = {
            "model": self._settings.model,
            "messages": [{"role": "user", "content": build_user_message(self.rubric, self._tokenizer, text)}],
            dialect.max_tokens_key: max_tokens or self._settings.max_output_tokens,
            "temperature": temperature,
        }
        if temperature and dialect.is_known_engine:
            # A shared seed would give every document the same random draws. Some APIs reject any seed.
            body["seed"] = xxhash.xxh32_intdigest(text.encode(), sampling.seed * MAX_PARSE_ATTEMPTS + attempt) >> 1
        return orjson.dumps(body | options)

    async def judge_freely(self, post: PostFunction, dialect: Dialect, text: str) -> Judgement:
        """Request one greedy, unconstrained answer for `text`: the original protocol, which allows a code fence."""
        return parse_reply(self.rubric, await post(PATH, self.build_request(dialect.remove_constraint(), text)))

    async def judge_document(self, post: PostFunction, dialect: Dialect, text: str, sampling: Sampling) -> Judgement:
        """Request an answer for `text` until one is valid. In `mode = "free"`, only retries are constrained.

        Raises:
            DocumentError: All `MAX_PARSE_ATTEMPTS` replies are invalid.
        """
        for attempt in range(MAX_PARSE_ATTEMPTS):
            attempt_dialect = dialect.remove_constraint() if self._settings.mode == "free" and not attempt else dialect
            reply = await post(PATH, self.build_request(attempt_dialect, text, attempt, sampling=sampling))
            try:
                return parse_reply(self.rubric, reply)
            except DocumentError as error:
                last_error = error
        raise last_error
