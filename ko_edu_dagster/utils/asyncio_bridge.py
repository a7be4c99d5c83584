"""Call blocking code from an event loop, and coroutines from blocking code."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from ko_edu_dagster.utils.parallel import wait_for_result

T = TypeVar("T")


def _start_daemon_thread(action: Callable[[], T]) -> Future[T]:
    """Run `action` on a daemon thread, so that Ctrl-C does not wait for it to return."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def run_in_thread(action: Callable[[], T]) -> T:
    """Await the result of the blocking `action`."""
    return await asyncio.wrap_future(_start_daemon_thread(action))


def run_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion on another thread's event loop, and return its result.

    A notebook's main thread already has a loop, and a loop there would suppress Dagster's interrupt.
    """
    task_future: Future[asyncio.Task[Any]] = Future()

    async def main() -> T:
        task_future.set_result(task := asyncio.ensure_future(coroutine))
        return await task

    result = _start_daemon_thread(lambda: asyncio.run(main()))
    try:
        return wait_for_result(result)
    finally:
        if not result.done():
            with suppress(RuntimeError):  # the loop has just closed
                task_future.result().get_loop().call_soon_threadsafe(task_future.result().cancel)
            wait([result])
