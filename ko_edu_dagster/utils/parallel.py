"""Parallel maps that preserve order and bound memory."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def enable_interrupts() -> None:
    """Let SIGINT interrupt system calls. Importing Polars disables that, so call this before any unbounded wait."""
    signal.siginterrupt(signal.SIGINT, True)


def wait_for_result(future: Future[R]) -> R:
    """Return the result of `future`, remaining interruptible by SIGINT."""
    enable_interrupts()
    return future.result()


def map_on_executor(
    executor: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int | None = None
) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order.

    Args:
        executor: Runs the calls. It may be shared, and is not shut down.
        function: The function to apply.
        items: Consumed lazily.
        ahead: The maximum number of pending calls. Defaults to the CPU count plus one.
    """
    limit = ahead or get_cpu_count() + 1
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) >= limit:
            yield wait_for_result(pending.popleft())
    while pending:
        yield wait_for_result(pending.popleft())


def map_ordered(
    function: Callable[[T], R], items: Iterable[T], executor: Executor | None = None, ahead: int | None = None
) -> Iterator[R]:
    """Like `map_on_executor`, but shut `executor` down when the iteration ends. It defaults to one thread per CPU."""
    pool = executor or ThreadPoolExecutor(get_cpu_count())
    try:
        yield from map_on_executor(pool, function, items, ahead)
    finally:
        pool.shutdown(cancel_futures=True)
