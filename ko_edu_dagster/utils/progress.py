"""Progress reporting. The terminal and Dagster's run log both have handlers on `log`."""

import logging
import re
import time
from collections.abc import Sequence

log = logging.getLogger("ko_edu")
log.setLevel(logging.INFO)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Escape control characters and bidirectional overrides in `text`, so that it is safe to print to a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_truncated_list(names: Sequence[object]) -> str:
    """A list short enough for a message."""
    return ", ".join(map(str, names[:2])) + (f" and {len(names) - 2} more" if len(names) > 2 else "")


class Progress:
    """Logs the completed count, the rate and the remaining time at intervals.

    Args:
        label: The prefix of each message.
        total: The expected count, if it is known.
        unit: The plural noun for label is counted.
        interval: Seconds between messages. Shorter work logs nothing.
    """

    def __init__(self, label: str, total: int | None = None, unit: str = "documents", interval: float = 10.0) -> None:
        self.label, self.total, self.unit, self.interval = label, total, unit, interval
        self.done = 0
        self._start_time = self._last_log_time = time.monotonic()

    def advance(self, count: int = 1) -> None:
        """Add `count` completed units."""
        self.done += count
        now = time.monotonic()
        if now - self._last_log_time < self.interval or not self.done:
            return
        self._last_log_time = now
        rate = self.done / (now - self._start_time)
        if self.total:
            remaining = format_duration(max(self.total - self.done, 0) / rate)
            log.info(f"{self.label}: {self.done:,} of {self.total:,} {self.unit}, {rate:,.1f}/s, {remaining} left")
        else:
            log.info(f"{self.label}: {self.done:,} {self.unit}, {rate:,.1f}/s")
