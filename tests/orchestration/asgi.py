"""Requests to an ASGI application in this process."""

import asyncio

from starlette.applications import Starlette


def send_request(routes, path, body=None, content_type="application/x-www-form-urlencoded"):
    """Return the status and the text of the response to a GET, or with a `body` to a POST."""
    messages = []

    async def receive():
        return {"type": "http.request", "body": (body or "").encode()}

    async def send(message):
        messages.append(message)

    headers = [(b"content-type", content_type.encode())]
    scope = {"type": "http", "method": "POST" if body else "GET", "path": path, "query_string": b"", "headers": headers}
    asyncio.run(Starlette(routes=routes)(scope, receive, send))
    return messages[0]["status"], b"".join(message["body"] for message in messages[1:]).decode()
