"""The one retry policy: exponential backoff with jitter, or longer when the server requests it."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import tenacity
import urllib3

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.progress import format_duration, log

T = TypeVar("T")

_MAX_RETRY_AFTER_SECONDS = 900.0
_MIN_LOGGED_DELAY_SECONDS = 5.0


class TransientError(KoEduError):
    """A retryable failure: a timeout, 429, 5xx or a dropped connection. `retry_after` is that header's value."""

    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Backoff:
    """The limits of a series of retries. Delays are in seconds."""

    max_attempts: int = 8
    initial_delay: float = 1.0
    max_delay: float = 60.0

    def compute_delay(self, failure_count: int, error: TransientError) -> float:
        """Return the seconds to wait after `failure_count` failures, or raise `error` at `max_attempts`."""
        if failure_count >= self.max_attempts:
            raise error
        delay = min(self.initial_delay * 2.0 ** (failure_count - 1), self.max_delay) * random.uniform(1.0, 1.5)
        with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            return max(delay, min(urllib3.Retry().parse_retry_after(error.retry_after or ""), _MAX_RETRY_AFTER_SECONDS))
        return delay

    def call_with_retries(
        self,
        action: Callable[[], T],
        name: str,
        sleep: Callable[[float], Any] | None = None,
        error_type: type[TransientError] = TransientError,
    ) -> T:
        """Return the result of `action`, retrying it after each `error_type`. `name` identifies it in the log."""

        def compute_logged_delay(state: Any) -> float:
            delay = self.compute_delay(state.attempt_number, state.outcome.exception())
            if delay >= _MIN_LOGGED_DELAY_SECONDS:
                log.info(f"{name}: the server is overloaded or unreachable; retrying in {format_duration(delay)}")
            return delay

        retry = tenacity.retry_if_exception_type(error_type)
        return tenacity.Retrying(sleep or time.sleep, retry=retry, wait=compute_logged_delay)(action)
