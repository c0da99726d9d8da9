"""The Numba decorators of all compiled kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba

_NUMBA_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit_compile[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call, and cache the machine code on disk for later processes."""
    return _create_dispatcher(function)


def jit_compile_fastmath[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_compile`, but sums may be reordered so that they vectorize. NaN and infinity keep their semantics."""
    return _create_dispatcher(function, fastmath={"reassoc", "contract", "nsz"})


def _create_dispatcher[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_NUMBA_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # neither the package's directory nor the user's cache is writable
        dispatcher.enable_caching()
    return cast(Function, dispatcher)
