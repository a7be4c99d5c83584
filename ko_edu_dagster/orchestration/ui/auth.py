"""Restrict the web server to its owner: loopback `Host`, same-origin requests and a secret token."""

import re
import secrets
import socket
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from ko_edu_dagster.utils.hashing import hash_json

# Any port is accepted, because `ssh -L` may forward a different one.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_LOGIN_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>ko-edu: token required</title>
<meta name="color-scheme" content="light dark">
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 36rem; margin: 15vh auto; padding: 0 1rem">
<h1>Token required</h1>
<p>Open the address that <code>ko-edu ui</code> printed, or enter its token. Each start has a new token.</p>
<form><label>Token <input name="token" type="password" size="40" autofocus></label> <button>Log in</button></form>
"""


def make_cookie_name(project_root: Path) -> str:
    """Return a name that differs between projects and machines, because a browser shares cookies between ports."""
    return f"ko-edu-{hash_json([socket.gethostname(), str(project_root)])[:12]}"


def _is_cross_origin(connection: HTTPConnection) -> bool:
    """Return whether a page of another origin, which includes another local port, caused the request."""
    headers = connection.headers
    if "origin" in headers:
        return headers["origin"].lower() != f"http://{headers['host'].lower()}"
    # Browsers omit `Origin` on GET, and Dagster executes GraphQL on GET. So other sites may only link to pages.
    is_page_link = headers.get("sec-fetch-dest") == "document" and not connection.scope["path"].startswith("/graphql")
    return headers.get("sec-fetch-site") in ("same-site", "cross-site") and not is_page_link


class OwnerOnlyMiddleware:
    """ASGI middleware that rejects every HTTP or WebSocket request that is not the owner's.

    Args:
        app: The protected application.
        token: Accepted as `?token=`, as `Authorization: Bearer TOKEN` or `token TOKEN`, or in the cookie.
        cookie_name: The result of `make_cookie_name`.
    """

    def __init__(self, app: ASGIApp, token: str, cookie_name: str) -> None:
        self._app, self._token, self._cookie_name = app, token, cookie_name

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        if rejection := self._find_rejection(connection):
            await (WebSocketClose(1008) if scope["type"] == "websocket" else rejection)(scope, receive, send)
            return
        has_url_token = self._is_valid_token(connection.query_params.get("token"))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("X-Frame-Options", "SAMEORIGIN")
                if has_url_token:
                    headers.append("Set-Cookie", f"{self._cookie_name}={self._token}; HttpOnly; Path=/; SameSite=Lax")
            await send(message)

        app = self._app
        if has_url_token and connection.headers.get("sec-fetch-dest") == "document":
            # The redirect removes the token from the browser's address bar.
            app = RedirectResponse(connection.url.remove_query_params("token"), 303)
        await app(scope, receive, send_with_headers)

    def _is_valid_token(self, candidate: str | None) -> bool:
        return secrets.compare_digest((candidate or "").encode(errors="replace"), self._token.encode())

    def _find_rejection(self, connection: HTTPConnection) -> Response | None:
        if not _LOOPBACK_HOST.fullmatch(connection.headers.get("host", "")):
            return PlainTextResponse("The Host header must be 127.0.0.1, localhost or [::1].", 403)
        if _is_cross_origin(connection):
            return PlainTextResponse("Cross-origin requests are not allowed.", 403)
        candidates = (
            connection.query_params.get("token"),
            connection.headers.get("authorization", "").partition(" ")[2],
            connection.cookies.get(self._cookie_name),
        )
        return None if any(map(self._is_valid_token, candidates)) else HTMLResponse(_LOGIN_PAGE, 403)
