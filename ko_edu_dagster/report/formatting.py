"""Format the numbers and times that the report and the explorer display."""

from datetime import UTC, datetime


def format_percent(share: float | None) -> str:
    """Format `share`, from 0 to 1. A positive share is never displayed as 0.0%."""
    return "–" if share is None else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def format_ratio(count: int, total: int) -> str:
    """Format `count` as a percentage of `total`, which may be 0."""
    return format_percent(count / total if total else None)


def format_metric(value: float | None) -> str:
    """Format `value` with two decimals; None means that the metric is undefined."""
    return "–" if value is None else f"{value:.2f}"


def format_timestamp(iso_time: str) -> str:
    """Format the ISO 8601 time `iso_time` in UTC, to the minute."""
    return datetime.fromisoformat(iso_time).astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")
