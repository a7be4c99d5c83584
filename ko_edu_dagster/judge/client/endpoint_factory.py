"""Open and check the endpoints of the configured judge."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.client.http_client import HttpClient, format_model_names
from ko_edu_dagster.judge.endpoint import Endpoint, EndpointFactory
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import DEFAULT_KEY_VARIABLE, JudgeSettings, normalize_server_url
from ko_edu_dagster.judge.tokenizer import load_tokenizer
from ko_edu_dagster.utils.asyncio_bridge import run_loop
from ko_edu_dagster.utils.progress import log
from ko_edu_dagster.utils.retry import TransientError

T = TypeVar("T")

_TEMPLATE_TOKENS = 128
_CONTEXT_ALIGNMENT = 512


def _make_endpoint(url: str, key_variable: str | None) -> Endpoint:
    api_key = os.environ.get(key_variable, "").strip() if key_variable else ""
    if not (api_key.isascii() and api_key.isprintable()):
        raise KoEduError(f"The API key in the environment variable {key_variable} is not printable ASCII.")
    return Endpoint(url, api_key or None)


def compute_context_tokens(settings: JudgeSettings) -> int:
    """Return the longest request's token count. It ignores `settings.mode`, so the audit needs no engine restart."""
    prompt_tokens = len(load_tokenizer(settings).encode_markup(load_rubric(settings).prompt))
    required_tokens = prompt_tokens + _TEMPLATE_TOKENS + settings.document_tokens + settings.max_output_tokens
    return -(-required_tokens // _CONTEXT_ALIGNMENT) * _CONTEXT_ALIGNMENT


def make_endpoint_factory(settings: JudgeSettings) -> EndpointFactory:
    """Return a factory that opens `settings.urls`, or leases the managed engine for `kind = "vllm"`."""
    if settings.kind != "vllm":
        return lambda: nullcontext([_make_endpoint(url, settings.api_key_env) for url in settings.urls])

    @contextmanager
    def lease_endpoints() -> Iterator[Sequence[Endpoint]]:
        from ko_edu_dagster.judge.engine.lease import lease_engine

        token_count = compute_context_tokens(settings)
        with lease_engine(settings.model, settings.revision, settings.engine, context_tokens=token_count) as endpoint:
            yield [endpoint]

    return lease_endpoints


async def _query_server(url: str, key_variable: str | None, query: Callable[[HttpClient], Awaitable[T]]) -> T:
    client = HttpClient(_make_endpoint(url, key_variable), key_variable, timeout=15)
    try:
        return await query(client)
    except TransientError as error:
        raise KoEduError(f"The server at {url} is not answering ({error}). Start it, or correct its URL.") from None
    finally:
        await client.close()


async def _check_any_server(settings: JudgeSettings) -> None:
    errors = []
    queries = [
        _query_server(url, settings.api_key_env, lambda client: client.fetch_model_cards(settings.model))
        for url in settings.urls
    ]
    for query in asyncio.as_completed(queries):
        try:
            await query
            return
        except KoEduError as error:
            errors.append(str(error))
    raise KoEduError("\n".join(errors))


def check_judge(settings: JudgeSettings) -> None:
    """Raise `KoEduError` if the judge in `settings` cannot run. This starts no engine and judges nothing."""
    rubric = load_rubric(settings)
    if unmentioned_keys := [field.key for field in rubric.fields if field.key not in rubric.prompt]:
        log.warning(f"The prompt never mentions {', '.join(unmentioned_keys)}, which the judge has to answer.")
    if settings.kind == "server":
        run_loop(_check_any_server(settings))
    elif settings.kind == "vllm":
        from ko_edu_dagster.judge.engine import lease

        lease.preflight(settings.model, settings.revision, settings.engine)


def get_served_model(url: str) -> tuple[str, str | None]:
    """Return the name of the only model at `url`, and its Hub name or local path if that differs and is accessible.

    Raises:
        KoEduError: `url` is invalid or unreachable, or the server does not list exactly one model.
    """
    try:
        base_url = normalize_server_url(url)
    except ValueError as error:
        raise KoEduError(f"Cannot use that judge: {error}.") from None
    cards = run_loop(_query_server(base_url, DEFAULT_KEY_VARIABLE, HttpClient.list_models))
    if not cards:
        raise KoEduError(f"The server at {base_url} does not list its models. Name one with --model.")
    if len({str(card.get("root") or card["id"]) for card in cards}) > 1:
        raise KoEduError(
            f"The server at {base_url} has several models. Name one with --model: {format_model_names(cards)}."
        )
    name, root = cards[0]["id"], str(cards[0].get("root") or "")
    is_accessible = re.fullmatch(r"\w[\w.-]*/[\w.-]+", root) or (root[:1] == "/" and os.access(root, os.R_OK))
    return name, root if is_accessible and root != name else None
