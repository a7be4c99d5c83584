import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import PlainTextResponse
from starlette.websockets import WebSocket

from ko_edu_dagster.orchestration.ui.auth import OwnerOnlyMiddleware

TOKEN = "0123abcd"
OWNER = {"host": "127.0.0.1:3000", "cookie": f"other=1; ours={TOKEN}"}


async def serve_secret(scope, receive, send):
    if scope["type"] == "websocket":
        await WebSocket(scope, receive, send).accept()
    else:
        await PlainTextResponse("secret")(scope, receive, send)


def send_request(headers, path="/", query="", scope_type="http"):
    """Return the first ASGI message of the response."""
    messages = []

    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        messages.append(message)

    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": scope_type, "scheme": "http", "path": path, "query_string": query.encode(), "headers": encoded}
    asyncio.run(OwnerOnlyMiddleware(serve_secret, TOKEN, "ours")(scope, receive, send))
    return messages[0]


@pytest.mark.parametrize(
    ("headers", "is_accepted"),
    [
        ({}, True),
        ({"origin": "http://127.0.0.1:3000", "sec-fetch-site": "same-origin"}, True),
        ({"host": "localhost:8123", "origin": "http://localhost:8123"}, True),
        ({"host": "[::1]:8123", "origin": "http://[::1]:8123"}, True),
        ({"cookie": "", "authorization": f"token {TOKEN}"}, True),
        ({"cookie": "", "authorization": f"Bearer {TOKEN}"}, True),
        ({"cookie": ""}, False),
        ({"cookie": "ours="}, False),
        ({"cookie": f"other={TOKEN}"}, False),
        ({"cookie": "ours=한글"}, False),
        ({"host": "site.example:3000"}, False),
        ({"host": "localhost.site.example"}, False),
        ({"host": "site.example", "origin": "http://site.example"}, False),
        ({"host": ""}, False),
        ({"origin": "http://site.example"}, False),
        ({"origin": "http://127.0.0.1:3001"}, False),
        ({"origin": "null"}, False),
        ({"sec-fetch-site": "same-site", "sec-fetch-dest": "image"}, False),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, False),
    ],
)
def test_only_the_owners_requests_and_websockets_are_accepted(headers, is_accepted):
    assert send_request(OWNER | headers)["status"] == (200 if is_accepted else 403)
    expected_type = "websocket.accept" if is_accepted else "websocket.close"
    assert send_request(OWNER | headers, scope_type="websocket")["type"] == expected_type


@pytest.mark.parametrize(("path", "expected_status"), [("/assets", 200), ("/graphql", 403)])
def test_another_site_may_link_to_a_page_but_not_to_a_graphql_query(path, expected_status):
    headers = OWNER | {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert send_request(headers, path)["status"] == expected_status


def test_the_first_visit_exchanges_the_token_for_a_cookie():
    response = send_request({"host": "localhost:9", "sec-fetch-dest": "document"}, "/explorer/", f"q=a&token={TOKEN}")
    headers = dict(response["headers"])
    assert (response["status"], headers[b"location"]) == (303, b"http://localhost:9/explorer/?q=a")
    assert headers[b"set-cookie"].startswith(f"ours={TOKEN}; HttpOnly".encode())
    assert send_request({"host": "localhost:9"}, query=f"token={TOKEN}")["status"] == 200


@given(st.text().filter(lambda text: TOKEN not in text))
def test_any_other_token_is_rejected_without_a_cookie(text):
    response = send_request({"host": "localhost", "authorization": f"token {text}"}, query=f"token={text}")
    assert response["status"] == 403
    assert b"set-cookie" not in dict(response["headers"])
