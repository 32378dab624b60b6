"""How a kernel, a function that the host launches, is declared."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITCallable

_keyed: set[Callable] = set()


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


def cache_key(function: Any) -> str:
    """Have Triton work out a kernel's key in its disk cache, from the helpers up.

    Triton adds a helper's constants to the key only if it has met that helper before. So processes that call
    our ops in different orders would each compile them anew.
    """
    if function.fn not in _keyed:
        _keyed.add(function.fn)
        for helper in [_named(node, function) for node in ast.walk(function.parse())]:
            if isinstance(helper, JITCallable) and helper.fn not in _keyed:
                cache_key(helper)
    return function.cache_key


def _named(node: ast.AST, function: Any) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_named(node.value, function), node.attr, None)
    return function.fn.__globals__.get(node.id) if isinstance(node, ast.Name) else None
