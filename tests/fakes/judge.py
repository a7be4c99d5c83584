"""A fake vLLM server on loopback, for tests and benchmarks.

    with serving(tiny_tokenizer(tmp_path / "tokenizer")) as server:
        settings = JudgeSettings(**server.config)
        server.fault = lambda request: 500 if "poison" in request.document else None

`python -m tests.fakes.judge [serve MODEL] --tokenizer DIRECTORY --port N` runs it as a process, and prints its URL.
There, `POST /faults` with `{"text in a document": fault}` sets the faults, and `GET /stats` gives the counts.

A fault is an HTTP status, or one of "drop", "hang", "die" (stop serving), "unsure" (readout: little mass on the legal
tokens), "contrary" (the opposite answer), "cut", "prose", "range", "fenced" and "whitespace" (generate).
`server.model.faulty_score` and `server.reply_model` simulate a server that responds with wrong labels.
"""

import argparse
import asyncio
import os
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson

from tests.fakes.judge_model import FakeJudgeModel

RTX_5090_TOKENS_PER_SECOND = 15_359
BLOCK_SIZE = 16


@dataclass
class Request:
    mode: str
    """Either readout or generate."""
    document: str
    """Empty for the rubric alone."""
    key: str | None
    body: dict
    number: int
    is_edge_case: bool


def _make_error(status, message):
    return status, {"error": {"message": message, "type": "Error", "code": status}}


class FakeJudgeServer:
    """`pace` is uncached tokens per second. `record` keeps each request in `seen`.

    `cache_tokens` bounds the prefix cache, and `/metrics` reports it. Other `options` go to `FakeJudgeModel`.
    """

    def __init__(self, tokenizer, *, model="stand-in", api_key=None, readout=True, schemas=True, pace=None, **options):
        self.tokenizer, self.name, self.api_key = str(tokenizer), model, api_key
        self.readout, self.schemas, self.pace = readout, schemas, pace
        self.record, self.reply_model = options.pop("record", False), None
        self.cache_tokens = self.reported_cache_tokens = options.pop("cache_tokens", None)
        self.model = FakeJudgeModel(tokenizer, **options)
        self.fault = lambda request: None
        self.seen = []
        self.counts = Counter(dict.fromkeys(("requests", "readout", "generate", "documents"), 0))
        """`documents` and `edge_cases` count each text's first request; `requests` counts all, including probes."""
        self.busy_seconds = self.idle_seconds = 0.0
        self.url = self.port = None
        self._queue_end_time = None
        self._cached_rubrics, self._cached_documents, self._cached_token_count = set(), {}, 0
        self._listener, self._transports = None, set()

    @property
    def config(self):
        """The `[judge]` keys that use this server."""
        return {"kind": "server", "urls": [self.url], "model": self.name, "tokenizer": self.tokenizer}

    @property
    def stats(self):
        return {**self.counts, "busy_seconds": self.busy_seconds, "idle_seconds": self.idle_seconds}

    async def listen(self, host="127.0.0.1", port=0):
        self.loop = asyncio.get_running_loop()
        self._listener = await self.loop.create_server(
            lambda: _HttpProtocol(self), host, self.port or port, backlog=1024
        )
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http://{host}:{self.port}"

    async def close(self):
        self.abort_connections()

    def abort_connections(self):
        self._listener.close()
        for transport in list(self._transports):
            transport.abort()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self.close(), self.loop).result()

    def restart(self):
        self.stop()
        asyncio.run_coroutine_threadsafe(self.listen(), self.loop).result()

    def respond(self, path, headers, content):
        """Return `(status, body)`, `(status, body, delay)`, or the name of a connection fault."""
        if path == "/health":
            return 200, b""
        if path == "/metrics":
            names = ("prompt_tokens_total", "prompt_tokens_cached_total", "generation_tokens_total")
            lines = [f'vllm:{name}{{engine="0",model_name="{self.name}"}} {self.counts[name]}.0\n' for name in names]
            lines.append(f'vllm:cache_config_info{{kv_cache_size_tokens="{self.reported_cache_tokens}"}} 1.0\n')
            return 200, "".join(
                [*lines, "vllm:num_preemptions_total 0.0\n", "vllm:num_requests_running 0.0\n"]
            ).encode()
        if path == "/stats":
            return 200, self.stats
        if self.api_key and f"Bearer {self.api_key}\r\n".encode() not in headers:
            return 401, {"error": "Unauthorized"}
        if path == "/v1/models":
            card = {"id": self.name, "object": "model", "root": self.tokenizer, "max_model_len": 8192}
            return 200, {"object": "list", "data": [card | {"owned_by": "vllm" if self.readout else "other"}]}
        body = orjson.loads(content or b"{}")
        if path == "/faults":
            self.fault = lambda request: next((fault for text, fault in body.items() if text in request.document), None)
            return 200, {}
        if path == "/tokenize" and self.readout:
            return 200, {"tokens": self.model.tokenizer.encode_markup(body["prompt"])}
        if body.get("model") == self.name and path == "/v1/completions" and self.readout:
            return self._handle_completion(body)
        if body.get("model") == self.name and path == "/v1/chat/completions":
            return self._handle_chat(body)
        return _make_error(404, "Not Found")

    def _record_request(self, mode, document, key, body, is_first_request):
        is_edge_case = bool(self.model.find_edge_case(document))
        self.counts["edge_cases" if is_edge_case else "documents"] += is_first_request
        self.counts["requests"] += 1
        self.counts[mode] += 1
        request = Request(mode, document, key, body, self.counts["requests"], is_edge_case)
        if self.record:
            self.seen.append(request)
        return self.fault(request)

    def _handle_completion(self, body):
        ids = body["prompt"]
        document, key, prefix_length = self.model.parse_readout_prompt(ids)
        fault = self._record_request("readout", document, key, body, key in ("content_value", "content"))
        if isinstance(fault, int) or fault in ("drop", "hang", "die"):
            return _make_error(fault, "injected") if isinstance(fault, int) else fault
        mass = 0.3 if fault == "unsure" else 0.99
        top_logprobs = self.model.compute_logprobs(document, key, body["logprob_token_ids"], mass, fault == "contrary")
        token = max(top_logprobs, key=top_logprobs.get)
        logprobs = {
            "text_offset": [0],
            "token_logprobs": [top_logprobs[token]],
            "tokens": [token],
            "top_logprobs": [top_logprobs],
        }
        choice = {"index": 0, "text": "", "logprobs": logprobs, "finish_reason": "length"}
        return self._build_reply("text_completion", choice, document, prefix_length, len(ids), 1)

    def _handle_chat(self, body):
        if "response_format" in body and not self.schemas:
            return _make_error(400, "response_format is not supported")
        message = body["messages"][-1]["content"]
        document, prefix_length = self.model.parse_chat_message(message)
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        fault = self._record_request("generate", document, None, body, bool(document) and limit > 16)
        if isinstance(fault, int) or fault in ("drop", "hang", "die"):
            return _make_error(fault, "injected") if isinstance(fault, int) else fault
        if fault == "whitespace" and "structured_outputs" not in body:
            fault = "cut"
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        seed = body.get("seed") if body.get("temperature", 1) > 0.5 else None
        answer = self.model.generate_answer(document, schema, seed, fault == "contrary")
        text = orjson.dumps(answer | ({next(iter(answer)): 99} if fault == "range" else {})).decode()
        text = {"cut": text[:-9], "prose": "좋은 글입니다. 4점.", "fenced": f"```json\n{text}\n```"}.get(fault, text)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        choice["finish_reason"] = "length" if fault == "cut" else "stop"
        # Tokenizing would dominate the server's CPU time; Korean has about 0.6 tokens per character.
        tokens = int(0.6 * prefix_length), int(0.6 * len(message)), min(40, limit)
        return self._build_reply("chat.completion", choice, document, *tokens)

    def _update_prefix_cache(self, document, prefix_length, prompt_tokens):
        """Return the number of cached prompt tokens, in whole blocks. Eviction is least recently used first."""
        document_tokens = self._cached_documents.pop(hash(document), 0)
        cached = prefix_length + document_tokens if prefix_length in self._cached_rubrics else 0
        self._cached_rubrics.add(prefix_length)
        self._cached_documents[hash(document)] = prompt_tokens - prefix_length
        self._cached_token_count += prompt_tokens - prefix_length - document_tokens
        while self._cached_documents and self._cached_token_count + prefix_length > (self.cache_tokens or 1 << 20):
            self._cached_token_count -= self._cached_documents.pop(next(iter(self._cached_documents)))
        return min(cached, prompt_tokens - 1) // BLOCK_SIZE * BLOCK_SIZE

    def _build_reply(self, kind, choice, document, prefix_length, prompt_tokens, output_tokens):
        """Count the tokens and, with `pace`, delay the reply as a first-in, first-out queue would."""
        cached = self._update_prefix_cache(document, prefix_length, prompt_tokens)
        self.counts["prompt_tokens_total"] += prompt_tokens
        self.counts["prompt_tokens_cached_total"] += cached
        self.counts["generation_tokens_total"] += output_tokens
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": output_tokens}
        usage |= {"total_tokens": prompt_tokens + output_tokens, "prompt_tokens_details": {"cached_tokens": cached}}
        reply = {
            "id": "cmpl-0",
            "object": kind,
            "model": self.reply_model or self.name,
            "choices": [choice],
            "usage": usage,
        }
        if not self.pace:
            return 200, reply
        now, duration = time.monotonic(), (prompt_tokens - cached + output_tokens) / self.pace
        start = max(now, self._queue_end_time or now)
        self.idle_seconds += start - (self._queue_end_time or now)
        self.busy_seconds += duration
        self._queue_end_time = start + duration
        return 200, reply, self._queue_end_time - now


class _HttpProtocol(asyncio.Protocol):
    """Minimal HTTP/1.1: a web framework would use more CPU than the client under test."""

    def __init__(self, server):
        self.server, self.buffer = server, b""

    def connection_made(self, transport):
        self.transport = transport
        self.server._transports.add(transport)

    def connection_lost(self, error):
        self.server._transports.discard(self.transport)

    def data_received(self, data):
        self.buffer += data
        end = self.buffer.find(b"\r\n\r\n") + 4
        headers = self.buffer[:end]
        length = int(headers.lower().partition(b"content-length:")[2].partition(b"\r")[0] or 0)
        if end < 4 or len(self.buffer) < end + length:
            return
        content, self.buffer = self.buffer[end : end + length], self.buffer[end + length :]
        match self.server.respond(headers.split(b" ", 2)[1].decode(), headers, content):
            case "drop":
                self.transport.abort()
            case "die":
                self.server.abort_connections()
            case (status, body):
                self.send(status, body)
            case (status, body, delay):
                self.server.loop.call_later(delay, self.send, status, body)

    def send(self, status, body):
        body = body if isinstance(body, bytes) else orjson.dumps(body)
        if not self.transport.is_closing():
            header = b"HTTP/1.1 %d -\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            self.transport.write(header % (status, len(body)) + body)


@contextmanager
def serve_fake_judge(tokenizer, **options):
    """A `StandIn` on a thread of this process."""
    server, loop = FakeJudgeServer(tokenizer, **options), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    asyncio.run_coroutine_threadsafe(server.listen(), loop).result()
    try:
        yield server
    finally:
        server.stop()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("command", nargs="?", choices=["serve"])
    parser.add_argument("model", nargs="?", default="stand-in")
    parser.add_argument("--served-model-name")
    parser.add_argument("--tokenizer", help="a directory or Hub name; default: the model")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--pace", type=float, nargs="?", const=RTX_5090_TOKENS_PER_SECOND)
    parser.add_argument("--prompt", type=Path, action="append", default=[], help="another rubric's wording")
    parser.add_argument("--incompetent", action="store_true", help="fail the audit")
    options, _ = parser.parse_known_args()
    tokenizer = options.tokenizer or options.model
    server = FakeJudgeServer(
        Path(tokenizer).absolute() if Path(tokenizer).is_dir() else tokenizer,
        model=options.served_model_name or options.model,
        api_key=os.environ.get("VLLM_API_KEY"),
        pace=options.pace,
        prompts=[path.read_text(encoding="utf-8-sig") for path in options.prompt],
        competent=not options.incompetent,
    )
    await server.listen(options.host, options.port)
    print(server.url, flush=True)
    await asyncio.wait([asyncio.create_task(server._listener.serve_forever())])


if __name__ == "__main__":
    asyncio.run(_main())
