"""ASGI middleware that authenticates and counts requests. It runs in vLLM's interpreter, without this package.

vLLM's API key covers `/v1` but not `/invocations`, which also runs the model. Its gauges stay at zero when the
engine core hangs while idle, so pending requests are counted here.
"""

import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]

OPEN_REQUESTS_HEADER = "x-open-requests"
_PUBLIC_PATHS = ("/health", "/metrics", "/version")


class AuthMiddleware:
    def __init__(self, app: Callable[[Message, Any, Send], Awaitable[None]]) -> None:
        self.app = app
        self.credential = f"Bearer {os.environ['VLLM_API_KEY']}".encode()
        self.open_request_count = 0

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        async def send_with_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                count = (OPEN_REQUESTS_HEADER.encode(), str(self.open_request_count).encode())
                message = {**message, "headers": [*message.get("headers", ()), count]}
            await send(message)

        if scope["type"] == "lifespan" or scope["path"].rstrip("/") in _PUBLIC_PATHS:
            await self.app(scope, receive, send_with_count)
        elif hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self.credential):
            self.open_request_count += 1
            try:
                await self.app(scope, receive, send)
            finally:
                self.open_request_count -= 1
        elif scope["type"] == "http":
            await send({"type": "http.response.start", "status": 401, "headers": []})
            await send({"type": "http.response.body", "body": b'{"error": "Unauthorized"}'})
