"""A fake of the `vllm` executable. Like the real one, it has a core process that outlives a killed server.

Environment variables configure it: FAKE_VLLM_FAULT names a fault, FAKE_VLLM_UPSTREAM a judge to proxy to, and
FAKE_VLLM_STARTS a file to which each start appends its arguments, environment and pids.
"""

import argparse
import asyncio
import importlib
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

FAULTS = {
    "no-memory": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "crash": "RuntimeError: CUDA error: an illegal memory access was encountered",
}


def write_fake_vllm(directory):
    """Write an executable named `vllm` into `directory`."""
    path = Path(directory, "vllm")
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", __file__])} "$@"\n')
    path.chmod(0o755)
    return path


def exit_with_fault(fault):
    core = "\x1b[0;36m(EngineCore pid=7)\x1b[0m ERROR 01-02 03:04:05 [core.py:1]"
    print(core, "Traceback (most recent call last):")
    print(core, FAULTS[fault], f"(key {os.environ['VLLM_API_KEY']})")
    for line in range(50):
        print(f'(APIServer pid=6)   File "api_server.py", line {line}, in run')
    print("(APIServer pid=6) RuntimeError: Engine core initialization failed. See root cause above.", flush=True)
    os._exit(1)


class FakeServer:
    def __init__(self, model, core, fault):
        self.model, self.core, self.fault = model, core, fault
        self.request_count = 0
        self.core_lock = asyncio.Lock()

    def run_core_step(self):
        self.core.stdin.write(b"\n")
        self.core.stdout.readline()

    async def handle_request(self, scope, body):
        upstream = os.environ.get("FAKE_VLLM_UPSTREAM")
        if scope["path"] == "/health":
            return (200 if self.core.poll() is None else 503), b""
        if scope["path"] == "/metrics":
            names = ("prompt_tokens_total", "request_success_total")
            return 200, "".join(f'vllm:{name}{{engine="0"}} {self.request_count}.0\n' for name in names).encode()
        if scope["path"] == "/v1/models" and not upstream:
            return 200, json.dumps({"data": [{"id": self.model}]}).encode()
        if scope["method"] == "POST":
            if self.fault == "crash":
                exit_with_fault("crash")
            async with self.core_lock:
                await asyncio.to_thread(self.run_core_step)
            self.request_count += 1
        if not upstream:
            return 200, b"{}"
        import aiohttp

        headers = {"Content-Type": "application/json"}
        async with aiohttp.request(scope["method"], upstream + scope["path"], data=body, headers=headers) as reply:
            return reply.status, await reply.read()

    async def __call__(self, scope, receive, send):
        message = {"more_body": True}
        body = b""
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        status, reply = await self.handle_request(scope, body)
        await send(
            {"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]}
        )
        await send({"type": "http.response.body", "body": reply})


def main():
    parser = argparse.ArgumentParser("vllm serve")
    for flag in ("--host", "--port", "--served-model-name", "--middleware"):
        parser.add_argument(flag, required=True)
    options, _ = parser.parse_known_args()
    fault = os.environ.get("FAKE_VLLM_FAULT")
    core = subprocess.Popen(
        ["/bin/sh", "-c", "while read _; do echo; done; exec sleep 600"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=fault == "detached-core",
    )
    if starts := os.environ.get("FAKE_VLLM_STARTS"):
        environment = {name: value for name, value in os.environ.items() if name.startswith(("VLLM", "CUDA", "DO_"))}
        start = {"argv": sys.argv[1:], "env": environment, "server": os.getpid(), "core": core.pid}
        with Path(starts).open("a") as file:
            print(json.dumps(start | {"supervisor": os.getppid()}), file=file)
    if fault == "no-memory":
        exit_with_fault(fault)
    if fault == "never-ready":
        time.sleep(600)

    import uvicorn

    module, _, name = options.middleware.rpartition(".")
    app = getattr(importlib.import_module(module), name)(FakeServer(options.served_model_name, core, fault))
    server_options = {
        "lifespan": "off",
        "ws": "none",
        "loop": "asyncio",
        "log_level": "warning",
        "timeout_graceful_shutdown": 0,
    }
    uvicorn.run(app, host=options.host, port=int(options.port), **server_options)


if __name__ == "__main__":
    main()
