"""The address of a judge server."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    url: str
    """The result of `normalize_server_url`."""
    api_key: str | None = field(default=None, repr=False)
    revive: Callable[[], None] | None = None
    """Managed engine only: restarts it if necessary and blocks until it responds at `url`, or raises `KoEduError`."""


EndpointFactory = Callable[[], AbstractContextManager[Sequence[Endpoint]]]
"""Called only when a request is needed, so that cached judgements never start an engine."""
