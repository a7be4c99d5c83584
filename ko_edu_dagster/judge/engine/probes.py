"""Probe the engine's health and metrics with `http.client`, which ignores proxy variables."""

import re
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from ko_edu_dagster.judge.engine.argument_validation import HOST
from ko_edu_dagster.judge.engine.auth_middleware import OPEN_REQUESTS_HEADER

_PROMETHEUS_SAMPLE = re.compile(r"^vllm:(\w+)(?:\{.*\})? (\S+)$", re.MULTILINE)


@dataclass(frozen=True)
class Metrics:
    """vLLM's counters since its start."""

    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    steps: int
    """Engine iterations that produced at least one token."""
    preemptions: int
    completed_requests: int
    pending_requests: int

    @property
    def processed_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


def _send_get_request(port: int, path: str, timeout: float, api_key: str = "") -> tuple[int | None, str, int]:
    """Return the HTTP status (None without a response), the body and the number of open requests."""
    try:
        with closing(HTTPConnection(HOST, port, timeout=timeout)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {api_key}"} if api_key else {})
            response = connection.getresponse()
            return (
                response.status,
                response.read().decode(errors="replace"),
                int(response.getheader(OPEN_REQUESTS_HEADER, 0)),
            )
    except (OSError, HTTPException):
        return None, "", 0


def fetch_health_status(port: int, timeout: float = 2.0) -> int | None:
    """Return 200 if the engine on `port` is healthy, 503 if its core is dead, and None without a response."""
    return _send_get_request(port, "/health", timeout)[0]


def accepts_api_key(port: int, api_key: str, timeout: float = 2.0) -> bool:
    """Return whether the server on `port` authorises the bearer token `api_key`."""
    return _send_get_request(port, "/v1/models", timeout, api_key)[0] == 200


def fetch_metrics(port: int, timeout: float = 2.0) -> Metrics | None:
    """Return the counters of the engine on `port`, or None without a response within `timeout` seconds."""
    status, body, open_requests = _send_get_request(port, "/metrics", timeout)
    if status != 200:
        return None
    totals: dict[str, float] = defaultdict(float)
    for name, value in _PROMETHEUS_SAMPLE.findall(body):
        totals[name] += float(value)
    return Metrics(
        prompt_tokens=int(totals["prompt_tokens_total"]),
        cached_tokens=int(totals["prompt_tokens_cached_total"]),
        output_tokens=int(totals["generation_tokens_total"]),
        steps=int(totals["iteration_tokens_total_count"]),
        preemptions=int(totals["num_preemptions_total"]),
        completed_requests=int(totals["request_success_total"]),
        pending_requests=max(int(totals["num_requests_running"] + totals["num_requests_waiting"]), open_requests),
    )
