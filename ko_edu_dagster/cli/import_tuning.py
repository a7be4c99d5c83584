"""Reduce import time, which dominates a command that runs on a small file."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def speed_up_imports() -> Iterator[None]:
    """Idle BLAS threads, and the collector's passes over imported code, would nearly double the start-up."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
