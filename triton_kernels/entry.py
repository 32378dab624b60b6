"""How a kernel, a function that the host launches, is declared."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import triton
import triton.language as tl


def kernel(function: Callable | None = None, *, any_alignment: Sequence[str] = ()) -> Any:
    """`triton.jit`, with one compiled kernel for all values of each `tl.int32` or `tl.int64` parameter.

    A plan binds a launch once, so every int that changes between its calls must be declared so, or be hidden
    as `strided` describes. `any_alignment` names pointers that Triton must not take to be aligned.
    """
    if function is None:
        return functools.partial(kernel, any_alignment=any_alignment)
    return triton.jit(function, do_not_specialize=[*declared_ints(function), *any_alignment])


def declared_ints(function: Callable) -> dict[str, Any]:
    return {name: kind for name, kind in function.__annotations__.items() if isinstance(kind, tl.dtype)}
