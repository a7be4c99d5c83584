"""Probe which protocol and request options a server supports."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.client.http_client import HttpClient, HttpStatusError
from ko_edu_dagster.judge.judgement import DocumentError
from ko_edu_dagster.judge.protocols import generate, logprobs
from ko_edu_dagster.judge.protocols.factory import Protocols
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.utils.progress import log

_PROBE_TIMEOUT_SECONDS = 180.0
_PROBE_OUTPUT_TOKENS = 16  # Some APIs reject a lower limit.
_KNOWN_ENGINES = ("vllm", "sglang", "llamacpp")
_TOKENIZER_SAMPLE = '한국어 글의 품질을 0~4점으로 매깁니다. {"value": 3, "damaged": false}'


@dataclass(frozen=True)
class Capabilities:
    readout: logprobs.ReadoutProtocol | None
    dialect: generate.Dialect
    health_request: tuple[str, bytes]
    """The path and body of a request for the rubric alone, which also loads the rubric into the prefix cache."""


class CapabilityProber:
    """Send probe requests for the judge in `settings` and its `protocols` through `client`."""

    def __init__(self, client: HttpClient, settings: JudgeSettings, protocols: Protocols) -> None:
        self._client, self._settings, self._protocols = client, settings, protocols

    async def send_probe(self, path: str, body: bytes) -> Any:
        """POST `body` to `path` once, with a shorter timeout than a document's."""
        timeout = aiohttp.ClientTimeout(total=min(self._settings.timeout_seconds, _PROBE_TIMEOUT_SECONDS))
        return await self._client.request_json(path, body, timeout=timeout)

    async def _probe_support(self, path: str, body: bytes, is_last_attempt: bool = False) -> Any:
        """Return the reply, or the exception of a server that does not support the request."""
        try:
            return await self.send_probe(path, body)
        except DocumentError as error:
            return error
        except HttpStatusError as error:
            # Some servers report an unsupported option with a persistent HTTP 500.
            if error.is_unsupported or (is_last_attempt and error.status == 500):
                return error
            raise

    async def probe_capabilities(self, owner: str | None, is_last_attempt: bool) -> Capabilities:
        """Return the best protocol that the server supports.

        Args:
            owner: The `owned_by` value of the server's model card, which names the engine.
            is_last_attempt: Whether HTTP 500 means that a request is unsupported, instead of a transient failure.
        """
        readout, generation = self._protocols.readout, self._protocols.generate
        if readout and not (obstacle := await self._find_readout_obstacle(readout, is_last_attempt)):
            dialect = generation.list_dialects(is_vllm=True)[0]
            return Capabilities(readout, dialect, (logprobs.PATH, readout.rubric_request))
        dialects = generation.list_dialects(is_vllm=owner == "vllm", is_known_engine=owner in _KNOWN_ENGINES)
        dialect = await self._select_dialect(dialects, is_last_attempt)
        if not dialect.is_known_engine:
            await self._check_context_length(dialect)
        if readout:
            log.warning(f"Using generate, which is slower than readout, at {self._client.url}: {obstacle}.")
        return Capabilities(None, dialect, self._build_chat_probe(dialect, ""))

    def _build_chat_probe(self, dialect: generate.Dialect, text: str) -> tuple[str, bytes]:
        return generate.PATH, self._protocols.generate.build_request(dialect, text, max_tokens=_PROBE_OUTPUT_TOKENS)

    async def _select_dialect(self, dialects: list[generate.Dialect], is_last_attempt: bool) -> generate.Dialect:
        errors = []
        for dialect in dialects:
            reply = await self._probe_support(*self._build_chat_probe(dialect, ""), is_last_attempt)
            if not isinstance(reply, Exception):
                return dialect
            errors.append(reply)
        # The last dialects use the fewest options, so their errors show the actual cause.
        reasons = "; ".join(dict.fromkeys(map(str, errors[-2:])))
        raise self._client.make_authentication_error(errors[-1]) or KoEduError(
            f"The server at {self._client.url} rejects a request for the rubric alone: {reasons}"
        )

    async def _check_context_length(self, dialect: generate.Dialect) -> None:
        """Reject a server that, like Ollama, truncates the start of a long prompt (the rubric) and still answers."""

        async def count_prompt_tokens(path: str, body: bytes) -> int:
            match await self._probe_support(path, body, is_last_attempt=True):
                case {"usage": {"prompt_tokens": int(token_count)}}:
                    return token_count
            return 0

        filler = self._protocols.generate.build_filler_text()
        token_count = await count_prompt_tokens(*self._build_chat_probe(dialect, filler))
        # A unique prefix misses the prefix cache, whose hits some servers omit from the count.
        longer_count = await count_prompt_tokens(*self._build_chat_probe(dialect, f"{uuid.uuid4()} {filler}"))
        # A lower count for a minimal prompt shows that the server reports real counts.
        minimal_request = {"model": self._settings.model, "messages": [{"role": "user", "content": "."}]}
        minimal_body = orjson.dumps(minimal_request | {dialect.max_tokens_key: _PROBE_OUTPUT_TOKENS})
        if token_count >= longer_count > await count_prompt_tokens(generate.PATH, minimal_body):
            raise KoEduError(
                f"The server at {self._client.url} truncates long prompts (to {token_count:,} tokens), so the model "
                "would score long documents without the rubric. Increase its context length (for Ollama, "
                "OLLAMA_CONTEXT_LENGTH=8192), or lower document_tokens in [judge]."
            )

    async def _find_readout_obstacle(self, readout: logprobs.ReadoutProtocol, is_last_attempt: bool) -> str | None:
        # Token ids from another tokenizer are noise to the model, which can still answer with a confident digit.
        request = {"model": self._settings.model, "prompt": _TOKENIZER_SAMPLE, "add_special_tokens": False}
        with suppress(HttpStatusError):
            match await self._probe_support("/tokenize", orjson.dumps(request)):
                case {"tokens": [*ids]} if ids and ids != readout.tokenizer.encode_markup(_TOKENIZER_SAMPLE):
                    return "its tokenizer differs from the configured one, so set tokenizer in [judge] to its model's"
        reply = await self._probe_support(logprobs.PATH, readout.rubric_request, is_last_attempt)
        return None if logprobs.parse_top_logprobs(reply) else "it gives no probabilities by token id"
