"""HTTP downloads that verify and resume their byte ranges.

`HfFileSystem` and fsspec's HTTP file system return a response's body unchecked, so an error page, a short body or an
ignored Range header becomes file content. A length check around `HfFileSystem` would still restart a dropped range
instead of resuming it, and Common Crawl would still need this module.
"""

import io
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import IO

import requests
import urllib3
from fsspec.spec import AbstractBufferedFile

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.retry import Backoff, TransientError

TIMEOUT = 60.0

_MIN_READ_AHEAD, _MAX_READ_AHEAD = 32 << 10, 4 << 20
_MAX_SKIPPED_BYTES = 256 << 20


def make_transient_error(name: str, status: int, headers: Mapping[str, str]) -> TransientError | None:
    """Return the error for a retryable `status` from `name`; None for any other status."""
    if status not in (408, 429) and status < 500:
        return None
    # The Hub gives the seconds until its rate limit resets in its own header.
    reset = re.search(r"\bt=(\d+)", headers.get("RateLimit", "")) if status == 429 else None
    retry_after = headers.get("Retry-After") or (reset[1] if reset else None)
    return TransientError(f"Cannot reach {name}: the server answers HTTP {status}. Try again later.", retry_after)


def make_connection_error(name: str, error: Exception) -> TransientError:
    """Return a retryable error that names only the type of `error`, whose text can hold a signed URL or a token."""
    return TransientError(f"Cannot reach {name}: {type(error).__name__}. Check the connection and try again.")


class _Session(requests.Session):
    """Ignores ~/.netrc, whose login would replace the token and be forwarded to the file servers."""

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        if self.should_strip_auth(response.url, prepared_request.url or ""):
            prepared_request.headers.pop("Authorization", None)


def _apply_url_credentials(request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.prepare_auth(None)
    return request


@cache
def _get_session(process_id: int) -> requests.Session:
    """One connection pool per process, because a forked child must not share sockets."""
    session = _Session()
    session.auth = _apply_url_credentials
    session.headers["User-Agent"] = f"ko-edu/{version('ko-edu-dagster')} (Korean corpus builder)"
    session.headers["Accept-Encoding"] = "identity"
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=32))
    return session


@dataclass(frozen=True)
class Download:
    """A URL, with `name` for messages and `make_error` to explain a status that is not retryable."""

    url: str
    name: str
    make_error: Callable[[int, Mapping[str, str]], KoEduError]
    backoff: Backoff
    size: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    cancelled: threading.Event = field(default_factory=threading.Event)

    def read_range(self, start: int = 0, stop: int | None = None) -> bytes:
        """Return every byte from `start` to `stop`, or to the end of the file, or raise `KoEduError`."""
        self.write_range(output := io.BytesIO(), start, stop)
        return output.getvalue()

    def write_range(self, output: IO[bytes], start: int = 0, stop: int | None = None) -> None:
        """Write the bytes of `read_range(start, stop)` to the empty `output`. Any progress resets the backoff."""

        def request_remainder() -> bool:
            offset = start + output.tell()
            try:
                output.writelines(self._request_range(offset, stop) if offset != stop else ())
            except TransientError:
                if start + output.tell() == offset:
                    raise
                return False
            return True

        while not self.backoff.call_with_retries(request_remainder, self.name, self.cancelled.wait):
            pass

    def _request_range(self, start: int, stop: int | None) -> Iterator[bytes]:
        headers = {**self.headers, **({"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {})}
        self._check_not_cancelled()
        try:
            with _get_session(os.getpid()).get(self.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
                offset, size = self._validate_response(response, start)
                for chunk in response.raw.stream(256 << 10, decode_content=False):
                    self._check_not_cancelled()
                    if requested := chunk[max(start - offset, 0) : stop and stop - offset]:
                        yield requested
                    offset += len(chunk)
                    if stop and offset >= stop and response.status_code == 200:
                        break
        except ValueError:
            raise KoEduError(f"Cannot read {self.name}: its URL or the token is malformed.") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise make_connection_error(self.name, error) from None
        if offset < (stop or size or 0):
            raise TransientError(f"Cannot read {self.name}: the response ends at byte {offset:,}. Try again later.")

    def _check_not_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise KoEduError(f"Reading {self.name} was cancelled.")

    def _validate_response(self, response: requests.Response, start: int) -> tuple[int, int | None]:
        """Return the file offset at which the body starts, and the file's size if the server gives it."""
        status, headers = response.status_code, response.headers
        if status not in (200, 206):
            raise make_transient_error(self.name, status, headers) or self.make_error(status, headers)
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("Content-Range", ""))
        offset, length = (int(match[1]), match[2]) if match else (0, headers.get("Content-Length", ""))
        size = int(length) if length.isdecimal() else None
        has_wrong_size = self.size is not None and size != self.size and (size is not None or not match)
        if has_wrong_size or offset > start or (status == 206 and not match):
            raise TransientError(
                f"Invalid range response for {self.name}: requested start={start}, expected size={self.size}; "
                f"received HTTP {status}, start={offset}, size={size}. Try again later."
            )
        if start - offset > _MAX_SKIPPED_BYTES:
            raise KoEduError(f"Cannot read {self.name}: the server ignores Range requests. Download the file instead.")
        return offset, size


class SeekableFile(AbstractBufferedFile):  # type: ignore[misc]
    """A read-only file over `_fetch_range(start, stop)`."""

    def seek(self, loc: int, whence: int = 0) -> int:
        try:
            return int(super().seek(loc, whence))
        except ValueError as error:  # `zipfile` and pyarrow expect the error that a local file raises.
            raise OSError(error) from None


class RemoteFile(SeekableFile):
    """A seekable `Download` of known size. The Hub limits requests, so read-ahead grows while reads are sequential."""

    def __init__(self, download: Download) -> None:
        self._fetch_range, self._run_start, self._run_stop = download.read_range, 0, 0
        super().__init__(None, download.name, size=download.size, block_size=_MIN_READ_AHEAD)

    def read(self, length: int | None = -1) -> bytes:
        if not 0 <= self.loc - self._run_stop <= _MIN_READ_AHEAD:
            self._run_start = self.loc
        self.cache.blocksize = min(max((self.loc - self._run_start) // 4, _MIN_READ_AHEAD), _MAX_READ_AHEAD)
        data: bytes = super().read(length)
        self._run_stop = self.loc
        return data
