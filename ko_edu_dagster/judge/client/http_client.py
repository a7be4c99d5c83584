"""HTTP requests to one server. Failures are classified as caused by the document, or as transient."""

import urllib.request
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.client.model_check import get_model_spellings
from ko_edu_dagster.judge.endpoint import Endpoint
from ko_edu_dagster.judge.judgement import DocumentError
from ko_edu_dagster.judge.settings import build_request_url
from ko_edu_dagster.utils.retry import TransientError

_METADATA_TIMEOUT = aiohttp.ClientTimeout(total=15)
_BAD_REQUEST_STATUSES = (400, 413, 422)
_MAX_DETAIL_LENGTH = 200
_MAX_LISTED_MODELS = 10


class HttpStatusError(TransientError):
    def __init__(self, message: str, status: int, retry_after: str | None) -> None:
        super().__init__(message, retry_after)
        self.status = status

    @property
    def is_unsupported(self) -> bool:
        """Includes HTTP 403, because an API key may be valid for the chat endpoint only."""
        return self.status in (403, 404, 405, 501)


def _get_proxy(url: str) -> str | None:
    """Resolve the proxy once. aiohttp's `trust_env` resolves it in a thread on every request."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)


def format_model_names(cards: list[dict[str, Any]]) -> str:
    """Return the ids of the first model `cards`, separated by commas."""
    remainder = f" and {len(cards) - _MAX_LISTED_MODELS:,} more" if len(cards) > _MAX_LISTED_MODELS else ""
    return ", ".join(str(card["id"]) for card in cards[:_MAX_LISTED_MODELS]) + remainder


class HttpClient:
    """A connection pool for `endpoint`.

    Args:
        endpoint: The server's URL and API key.
        key_variable: The environment variable that holds the key, named in error messages.
        timeout: The default timeout of a request, in seconds.
    """

    def __init__(self, endpoint: Endpoint, key_variable: str | None, timeout: float) -> None:
        self.url, self._api_key, self._key_variable = endpoint.url, endpoint.api_key, key_variable
        authorization = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        self._session = aiohttp.ClientSession(
            # vLLM closes a connection that has been idle for 5 seconds.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            headers={"Content-Type": "application/json"} | authorization,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=15),
            proxy=_get_proxy(self.url),
        )

    async def close(self) -> None:
        await self._session.close()

    def _redact_api_key(self, text: str) -> str:
        return " ".join((text.replace(self._api_key, "***") if self._api_key else text).split())[:_MAX_DETAIL_LENGTH]

    def _extract_error_detail(self, content: bytes) -> str:
        try:
            reply = orjson.loads(content)
            return self._redact_api_key(str(reply.get("error", reply)["message"]))
        except (ValueError, LookupError, TypeError, AttributeError):
            return self._redact_api_key(content.decode(errors="replace"))

    async def _request_bytes(self, path: str, body: bytes | None, **options: Any) -> bytes:
        method, url = "POST" if body else "GET", build_request_url(self.url, path)
        try:
            # A redirect would send the documents to a server that the user did not configure.
            async with self._session.request(method, url, data=body, allow_redirects=False, **options) as response:
                content = await response.read()
        except TimeoutError:
            raise TransientError("the request timed out") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else str(error)
            raise TransientError(self._redact_api_key(cause or type(error).__name__)) from None
        if response.status == 200:
            return content
        message = f"HTTP {response.status}: {self._extract_error_detail(content)}".removesuffix(": ")
        if response.status in _BAD_REQUEST_STATUSES:
            raise DocumentError(message)
        raise HttpStatusError(message, response.status, response.headers.get("Retry-After"))

    async def request_json(self, path: str, body: bytes | None = None, **options: Any) -> Any:
        """POST `body` to `path` once, or GET `path` without a body, and return the decoded response.

        Raises:
            DocumentError: The server rejects the request as invalid.
            TransientError: Any other failure.
        """
        content = await self._request_bytes(path, body, **options)
        try:
            return orjson.loads(content)
        except ValueError:
            raise TransientError("the response is not JSON") from None

    def make_authentication_error(self, error: Exception) -> KoEduError | None:
        """Return the permanent error for `error` if it is HTTP 401 or 403, and otherwise None."""
        if not isinstance(error, HttpStatusError) or error.status not in (401, 403):
            return None
        variable = f"{self._key_variable}" if self._key_variable else "that api_key_env names"
        problem = "refused the API key" if self._api_key else "requires an API key"
        return KoEduError(
            f"The server at {self.url} {problem} (HTTP {error.status}). "
            f"Set a valid key in the environment variable {variable}."
        )

    async def fetch_metrics(self) -> str:
        """Return the server's Prometheus metrics, or an empty string if it does not expose them."""
        try:
            return (await self._request_bytes("/metrics", None, timeout=_METADATA_TIMEOUT)).decode(errors="replace")
        except (TransientError, DocumentError):
            return ""

    async def list_models(self) -> list[dict[str, Any]]:
        """Return the server's model cards, or an empty list if it does not list them."""
        try:
            reply = await self.request_json("/v1/models", timeout=_METADATA_TIMEOUT)
            return [dict(card, id=card["id"]) for card in reply["data"]]
        except HttpStatusError as error:
            if error.is_unsupported:
                return []
            raise self.make_authentication_error(error) or error from None
        except (DocumentError, LookupError, TypeError, ValueError):
            return []

    async def fetch_model_cards(self, model: str) -> list[dict[str, Any]]:
        """Return the card of `model`, then the cards of the same weights. Empty if the server lists no models.

        Raises:
            KoEduError: The server lists only other models.
        """
        cards = await self.list_models()
        matches = [card for card in cards if card["id"] in get_model_spellings(model)]
        if cards and not matches:
            raise KoEduError(
                f"The server at {self.url} does not serve {model}. Set model to one of: {format_model_names(cards)}."
            )
        root = matches[0].get("root") if matches else None
        return matches + [card for card in cards if root and card.get("root") == root]
