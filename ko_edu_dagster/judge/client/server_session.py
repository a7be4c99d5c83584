"""The requests to one server: availability, retries and flow control."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.client.capabilities import Capabilities, CapabilityProber
from ko_edu_dagster.judge.client.http_client import HttpClient, HttpStatusError
from ko_edu_dagster.judge.client.model_check import ModelCheck
from ko_edu_dagster.judge.client.token_budget import TokenBudget, parse_kv_cache_tokens
from ko_edu_dagster.judge.endpoint import Endpoint
from ko_edu_dagster.judge.fingerprints import GREEDY, Sampling
from ko_edu_dagster.judge.judgement import DocumentError, Judgement, Outcome, RequestStatistics
from ko_edu_dagster.judge.protocols.factory import Protocols
from ko_edu_dagster.judge.protocols.logprobs import ReadoutProtocol
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.utils.asyncio_bridge import run_in_thread
from ko_edu_dagster.utils.progress import log
from ko_edu_dagster.utils.retry import Backoff, TransientError

_READOUT_CONCURRENCY = 20
_GENERATE_CONCURRENCY = 64
_MAX_CONSECUTIVE_OUTAGES = 6


class OutageError(Exception):
    """The server became unavailable while this document was in flight."""


class OverloadError(Exception):
    """The server did not accept this document: it was already unavailable, or sent HTTP 429 for minutes."""


def _get_cached_tokens(reply: Any) -> int:
    match reply:
        case {"usage": {"prompt_tokens_details": {"cached_tokens": int(cached_tokens)}}}:
            return cached_tokens
    return 0


class ServerSession:
    """Judge texts on the server at `endpoint`, and add their token counts to `statistics`."""

    def __init__(
        self, endpoint: Endpoint, settings: JudgeSettings, protocols: Protocols, statistics: RequestStatistics
    ) -> None:
        self.url, self.rubric, self.statistics = endpoint.url, protocols.generate.rubric, statistics
        self.available, self.unavailable = asyncio.Event(), asyncio.Event()
        self._restart_engine, self._settings, self._protocols = endpoint.revive, settings, protocols
        self._client = HttpClient(endpoint, settings.api_key_env, settings.timeout_seconds)
        self._prober = CapabilityProber(self._client, settings, protocols)
        self._model_check = ModelCheck(settings, endpoint.url)
        self._capabilities: Capabilities
        self._is_probed = False
        self._token_budget = TokenBudget(None, 0)
        self._health_check: asyncio.Task[bool] | None = None
        self._reply_count = self._consecutive_outages = 0
        self._last_error = ""
        # Documents that start together stay synchronized, and the GPU would idle during their short follow-ups.
        field_count = len(self.rubric.fields)
        self._first_requests = asyncio.Semaphore(
            math.ceil((settings.concurrency or _READOUT_CONCURRENCY) / field_count)
        )

    @property
    def concurrency(self) -> int:
        """The maximum number of documents in flight."""
        default = _READOUT_CONCURRENCY if self._capabilities.readout else _GENERATE_CONCURRENCY
        return self._settings.concurrency or default

    def _compute_delay(self, max_attempts: int, failure_count: int, error: TransientError) -> float:
        return Backoff(max_attempts, self._settings.retry_seconds).compute_delay(failure_count, error)

    def make_unavailable_error(self) -> KoEduError:
        return KoEduError(
            f"The server at {self.url} is not answering ({self._last_error}). "
            "Check it and run again; the judgements so far are stored."
        )

    async def wait_until_ready(self) -> None:
        """Wait until the server responds, and restart the managed engine if necessary.

        Raises:
            KoEduError: The server stays unavailable, rejects the API key or does not serve the model.
        """
        if self._consecutive_outages >= _MAX_CONSECUTIVE_OUTAGES:
            raise self.make_unavailable_error()
        failure_count = 0
        while True:
            if self._restart_engine and (self._is_probed or failure_count):
                await run_in_thread(self._restart_engine)
            try:
                await self._probe_server(is_last_attempt=failure_count >= 2 and not self._restart_engine)
                break
            except TransientError as error:
                if authentication_error := self._client.make_authentication_error(error):
                    raise authentication_error from None
                failure_count, self._last_error = failure_count + 1, str(error)
                # A server that has responded before, or reports overload, is likely to recover.
                is_busy = isinstance(error, HttpStatusError) and error.status in (429, 503)
                try:
                    delay = self._compute_delay(7 if self._is_probed or is_busy else 3, failure_count, error)
                except TransientError:
                    raise self.make_unavailable_error() from None
                await asyncio.sleep(delay)
        self.unavailable.clear()
        self.available.set()

    async def _probe_server(self, is_last_attempt: bool) -> None:
        cards = await self._client.fetch_model_cards(self._settings.model)
        if self._is_probed:
            # The protocol must not change within a shard, even if the restarted server supports another one.
            with suppress(DocumentError):
                await self._prober.send_probe(*self._capabilities.health_request)
            return
        self._model_check.add_aliases(str(card["id"]) for card in cards)
        owner = cards[0].get("owned_by") if cards else None
        self._capabilities = await self._prober.probe_capabilities(owner, is_last_attempt)
        if readout := self._capabilities.readout:
            cache_tokens = parse_kv_cache_tokens(await self._client.fetch_metrics())
            self._token_budget = TokenBudget(cache_tokens, len(readout.prefix_ids))
        self._is_probed = True

    async def _send_health_request(self) -> bool:
        try:
            await self._prober.send_probe(*self._capabilities.health_request)
        except (TransientError, DocumentError) as error:
            return isinstance(error, HttpStatusError) and error.status == 429
        return True

    async def _is_healthy(self) -> bool:
        """Request the rubric alone. Requests that fail together share one health request."""
        if not self.available.is_set():
            return False
        if not self._health_check or self._health_check.done():
            self._health_check = asyncio.create_task(self._send_health_request())
        return await asyncio.shield(self._health_check)

    def _mark_unavailable(self, error: TransientError) -> None:
        if self.available.is_set():
            log.warning(f"The server at {self.url} stopped answering ({error}). Waiting for it.")
            self._last_error = str(error)
            self._consecutive_outages += 1
            self.available.clear()
            self.unavailable.set()

    async def _post_with_retries(self, path: str, body: bytes) -> Any:
        failure_count = throttle_count = 0
        while True:
            previous_reply_count = self._reply_count
            try:
                reply = await self._client.request_json(path, body)
            except TransientError as error:
                is_throttled = isinstance(error, HttpStatusError) and error.status == 429
                if not is_throttled and not await self._is_healthy():
                    self._mark_unavailable(error)
                    raise OutageError from None
                failure_count, throttle_count = failure_count + (not is_throttled), throttle_count + is_throttled
                try:
                    max_attempts, count = (8, throttle_count) if is_throttled else (5, failure_count)
                    delay = self._compute_delay(max_attempts, count, error)
                except TransientError:
                    if not is_throttled:
                        raise DocumentError(str(error)) from None
                    self._mark_unavailable(error)
                    raise OverloadError from None
            else:
                self._model_check.check_reply(reply)
                self._record_usage(reply)
                return reply
            await asyncio.sleep(delay)
            if self._reply_count > previous_reply_count:
                # The rate limit admits other requests, so it will admit this one too.
                throttle_count = min(throttle_count, 3)

    def _record_usage(self, reply: Any) -> None:
        self._reply_count += 1
        self.statistics.cached_tokens += _get_cached_tokens(reply)
        with suppress(LookupError, TypeError):
            self.statistics.prompt_tokens += reply["usage"]["prompt_tokens"]
            self.statistics.output_tokens += reply["usage"]["completion_tokens"]

    async def _read_out(self, readout: ReadoutProtocol, token_ids: bytes) -> Judgement | None:
        reservation = await self._token_budget.reserve_tokens(token_ids.count(b","))
        is_first_request = True

        async def post(path: str, body: bytes) -> Any:
            nonlocal is_first_request
            if is_first_request:
                is_first_request = False
                async with self._first_requests:
                    # A document that was never sent must not be blamed for an outage.
                    if not self.available.is_set():
                        raise OverloadError
                    return await self._post_with_retries(path, body)
            reply = await self._post_with_retries(path, body)
            self._token_budget.record_follow_up(reservation, _get_cached_tokens(reply))
            return reply

        try:
            return await readout.judge_document(post, token_ids)
        finally:
            self._token_budget.release_tokens(reservation)

    async def judge_text(
        self, text: str, token_ids: bytes, *, sampling: Sampling | None = None, free_generation: bool = False
    ) -> Outcome:
        """Return the judgement of `text`, or the reason for its failure.

        Args:
            text: The truncated document.
            token_ids: Its result of `ReadoutProtocol.encode_documents`; used only in readout.
            sampling: If given, generate the answer with these parameters, instead of using readout.
            free_generation: Generate one answer without any constraint, instead of using the configured mode.

        Raises:
            OutageError, OverloadError: The server is unavailable.
            JudgeFaultError: A reply names another model.
        """
        readout, dialect, generation = self._capabilities.readout, self._capabilities.dialect, self._protocols.generate
        try:
            if free_generation:
                judgement = await generation.judge_freely(self._post_with_retries, dialect, text)
            elif readout and not sampling and (readout_judgement := await self._read_out(readout, token_ids)):
                judgement = readout_judgement
            else:
                judgement = await generation.judge_document(self._post_with_retries, dialect, text, sampling or GREEDY)
        except DocumentError as error:
            return str(error)
        self._consecutive_outages = 0
        return judgement

    async def judge_texts(self, texts: Sequence[str], *, free_generation: bool = False) -> list[Outcome]:
        """Call `judge_text` on a small number of `texts` concurrently, and return their outcomes in order."""
        readout = None if free_generation else self._capabilities.readout
        encoded_texts = readout.encode_documents(texts) if readout else [b""] * len(texts)
        semaphore = asyncio.Semaphore(self.concurrency)

        async def judge_with_limit(text: str, token_ids: bytes) -> Outcome:
            async with semaphore:
                return await self.judge_text(text, token_ids, free_generation=free_generation)

        tasks = [asyncio.create_task(judge_with_limit(*pair)) for pair in zip(texts, encoded_texts, strict=True)]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def close(self) -> None:
        if self._health_check:
            self._health_check.cancel()
        await self._client.close()
