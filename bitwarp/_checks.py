"""Argument checks. Each message names the argument, what was given and what is allowed."""

import functools
import numbers
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.private import constant_when_compiled
from bitwarp.ops.tensors import INT64_MAX
from bitwarp.reference import polynomial

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_FLOAT_MAX = sys.float_info.max
_T = TypeVar("_T")


def check_tensor(
    name: str,
    value: Any,
    dtypes: Sequence[torch.dtype] | None = None,
    *,
    ndim: int | None = None,
    device: torch.device | None = None,
) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested or value.is_quantized:
        raise TypeError(f"{name} must be a plain dense tensor, got a sparse, nested or quantized one")
    if dtypes is not None and value.dtype not in dtypes:
        allowed = " or ".join([str(dtype) for dtype in dtypes])
        raise TypeError(f"{name} must have dtype {allowed}, got {value.dtype}")
    if ndim is not None and value.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional, got shape {tuple(value.shape)}")
    if device is not None and value.device != device:
        raise ValueError(f"{name} must be on {device}, got {value.device}")


def check_no_grad(name: str, value: Tensor) -> None:
    if value.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} must not require grad, as this op has no gradient; detach() it first")


def check_not_frozen(name: str, like: Tensor) -> None:
    """For an array that a call reads on the host. A CUDA graph would miss each later change to it."""
    if like.is_cuda and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing():
        raise ValueError(
            f"{name} must not be an array that the host reads while a CUDA graph is captured, as replays "
            "would ignore changes to it; to fix its values in the graph, give a list"
        )


def check_buffer(
    name: str, value: Any, dtype: torch.dtype, device: torch.device, shape: Sequence[int] | None = None
) -> None:
    """Check a tensor that an op writes into. Without a `shape`, any length will do."""
    check_tensor(name, value, [dtype], ndim=1 if shape is None else None, device=device)
    if shape is not None:
        check_shape(name, value, tuple(shape))
    if not value.is_contiguous():
        raise ValueError(f"{name} must be contiguous, got strides {value.stride()}")


def check_shape(name: str, value: Tensor, shape: tuple[int, ...]) -> None:
    if value.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(value.shape)}")


def as_int(name: str, value: Any) -> int:
    """Return the value as a plain int; NumPy's integers are welcome too."""
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    return value if isinstance(value, int) else operator.index(value)


def check_int(name: str, value: Any, lowest: int, highest: int = INT64_MAX) -> int:
    number = value if type(value) is int else as_int(name, value)
    if not lowest <= number <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, got {number}")
    return number


def check_real(name: str, value: Any, lowest: float = -_FLOAT_MAX, highest: float = _FLOAT_MAX) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {type(value).__name__}")
    number = value if isinstance(value, int) else float(value)
    if not lowest <= number <= highest:
        allowed = "finite" if highest == _FLOAT_MAX else f"from {lowest:g} to {highest:g}"
        raise ValueError(f"{name} must be {allowed}, got {value}")
    return float(number)


def check_dtype(name: str, value: Any, dtypes: Sequence[torch.dtype]) -> torch.dtype:
    if value not in dtypes:
        raise TypeError(f"{name} must be {' or '.join([str(dtype) for dtype in dtypes])}, got {value!r}")
    return value


def check_polynomial(name: str, value: Any, lowest: int, highest: int) -> int:
    """Check for an irreducible polynomial over GF(2) whose degree is from `lowest` to `highest`."""
    poly = operator.index(as_int(name, value))  # under torch.compile, this makes a symbolic int a constant
    if not 1 << lowest <= poly < 2 << highest:
        allowed = lowest if lowest == highest else f"{lowest} to {highest}"
        raise ValueError(f"{name} must be a polynomial of degree {allowed}, top bit included, got {poly:#x}")
    if not _is_irreducible(poly):
        raise ValueError(f"{name} must be irreducible over GF(2), got {poly:#x}, which has factors")
    return poly


_cached_test = functools.lru_cache(maxsize=256)(polynomial.is_irreducible)


@constant_when_compiled
def _is_irreducible(poly: int) -> bool:
    return _cached_test(poly)


def check_type(name: str, value: Any, expected: type) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be of type {expected.__name__}, got {type(value).__name__}")


def check_iterable(name: str, value: Iterable[_T]) -> Iterator[_T]:
    try:
        return iter(value)
    except TypeError:
        raise TypeError(f"{name} must be iterable, got {type(value).__name__}") from None


def check_choice(name: str, value: _T, choices: Sequence[_T]) -> _T:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value
