"""Compile inner loops with numba.

The cache subclass and the hook use numba's private API, which is why pyproject.toml bounds its version.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""An odd multiplier that carries every bit of a hash into its high bits."""


class _RuntimeOnlyContext:
    """A proxy for numba's target context whose `refresh` initialises only the runtime."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def refresh(self) -> None:
        rtsys.initialize(self._context)


class _RuntimeOnlyCache(FunctionCache):  # type: ignore[misc]
    """Loads cached machine code without importing numba's compiler and SciPy, which costs over 0.4 s a command."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return super().load_overload(sig, _RuntimeOnlyContext(target_context))


def compile_kernel(function: F) -> F:
    """Compile `function` once per machine, to run without the GIL.

    Callers allocate all arrays, which keeps the first compilation short. Unsigned indices avoid a wraparound check.
    """
    compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    compiled._cache = _RuntimeOnlyCache(function)
    # The hook imports every installed numba extension, such as awkward, which a cached kernel does not need.
    compiled._compilation_chain_init_hook = lambda: None
    return cast(F, compiled)
