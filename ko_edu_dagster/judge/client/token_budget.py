"""Limit the document tokens in flight on a server, so that follow-up requests hit its prefix cache."""

import asyncio
import math
import re
from typing import NamedTuple

_USABLE_CACHE_SHARE = 0.9
# The answer prefix and the partly filled blocks of a document's requests.
_OVERHEAD_TOKENS = 128
# Hits are aligned to cache blocks, and the blocks of a hybrid model's full-attention layers can be this large.
_MAX_ALIGNMENT_TOKENS = 256
_BACKOFF_FACTOR = 0.7
_RECOVERY_RATE = 0.005
# Enough to saturate prefill. It bounds the back-off on a server that misses for another reason.
_MIN_BACKOFF_TOKENS = 4096


def parse_kv_cache_tokens(metrics_text: str) -> int | None:
    """Return the KV cache's capacity in tokens from vLLM's `/metrics`, or None if it is unknown or not a prefix cache.

    `kv_cache_size_tokens` accounts for a hybrid model's layer groups. Older versions report only the block count,
    which overestimates the capacity of such a model.
    """
    capacities = []
    for line in re.findall(r"^vllm:cache_config_info\{(.*)\}", metrics_text, re.MULTILINE):
        if 'enable_prefix_caching="False"' not in line:
            labels = {name: int(value) for name, value in re.findall(r'(\w+)="(\d{1,18})"', line)}
            block_capacity = labels.get("num_gpu_blocks", 0) * labels.get("block_size", 0)
            capacities.append(labels.get("kv_cache_size_tokens") or block_capacity)
    return min(filter(None, capacities), default=None)


class Reservation(NamedTuple):
    document_tokens: int
    backoff_count: int
    """The budget's count at admission."""


class TokenBudget:
    """A first-in, first-out semaphore weighted by tokens, with multiplicative decrease on prefix cache misses.

    Args:
        cache_tokens: The KV cache's capacity. If None, only misses limit the budget.
        rubric_tokens: The length of the prompt prefix that all documents share.
    """

    def __init__(self, cache_tokens: int | None, rubric_tokens: int) -> None:
        self._max_limit = _USABLE_CACHE_SHARE * cache_tokens - rubric_tokens if cache_tokens else math.inf
        self.limit, self.tokens_in_flight = self._max_limit, 0
        self._rubric_tokens, self._backoff_count, self._has_seen_hit = rubric_tokens, 0, False
        self._admission_lock, self._released = asyncio.Lock(), asyncio.Event()

    async def reserve_tokens(self, document_tokens: int) -> Reservation:
        """Wait until `document_tokens` fit under the limit. A document that exceeds the limit runs alone."""
        cost = document_tokens + _OVERHEAD_TOKENS
        async with self._admission_lock:
            while self.tokens_in_flight and self.tokens_in_flight + cost > self.limit:
                self._released.clear()
                await self._released.wait()
            self.tokens_in_flight += cost
        return Reservation(document_tokens, self._backoff_count)

    def release_tokens(self, reservation: Reservation) -> None:
        """Return the tokens of `reservation`, and raise a reduced limit slightly."""
        cost = reservation.document_tokens + _OVERHEAD_TOKENS
        self.tokens_in_flight -= cost
        self.limit = min(self._max_limit, self.limit + _RECOVERY_RATE * cost)
        self._released.set()

    def record_follow_up(self, reservation: Reservation, cached_tokens: int) -> None:
        """Reduce the limit if a follow-up request's `cached_tokens` do not cover the document of `reservation`."""
        # A server that never reports a hit has no prefix cache, or does not report it.
        self._has_seen_hit |= cached_tokens > 0
        is_miss = cached_tokens < self._rubric_tokens + reservation.document_tokens - _MAX_ALIGNMENT_TOKENS
        # Documents admitted before the last reduction say nothing about the current limit.
        if is_miss and self._has_seen_hit and reservation.backoff_count == self._backoff_count:
            reduced_limit = _BACKOFF_FACTOR * min(self.limit, self.tokens_in_flight)
            self.limit = min(self.limit, max(_MIN_BACKOFF_TOKENS, reduced_limit))
            self._backoff_count += 1
