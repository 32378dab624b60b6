"""Which transform is asked for, and what comes back."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.memory import new_tensor, new_vector, seen_as
from bitwarp.triton_kernels.strided import hide

NORMS = "backward", "ortho", "forward"

Result = tuple[Tensor, Tensor, Tensor, Tensor]
"""The indices, values and residuals, and whether the sparse path gave them."""
Found = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
"""The tones' cycles per sample, amplitudes and phases, and then the same last two."""


class Transform(NamedTuple):
    norm: str
    inverse: bool
    windowed: bool = False

    @property
    def roots(self) -> int:
        """How many times the values are divided by the square root of n."""
        return 2 - NORMS.index(self.norm) if self.inverse else NORMS.index(self.norm)


def float_of(dtype: torch.dtype) -> torch.dtype:
    """The real dtype in which such samples are transformed. As in NumPy, integers become doubles."""
    return torch.float32 if dtype in (torch.float32, torch.complex64) else torch.float64


def as_rows(x: Tensor) -> Tensor:
    """One signal, or a batch of them as a matrix."""
    return x.reshape(-1, x.shape[-1]) if x.ndim > 2 else x


def as_signals(x: Tensor) -> tuple:
    """One signal or a matrix of them, as `triton_kernels/sfft/samples.py` describes."""
    between, spacing = x.stride(0) if x.ndim > 1 else 0, x.stride(-1)
    if x.is_complex():
        return seen_as(x, x.dtype.to_real()), hide(2 * between, 2 * spacing), 1
    return x, hide(between, spacing), None


def new_result(x: Tensor, k: int, *numbers: object, **options: object) -> Result:
    return _new_parts(x, k, torch.int64, float_of(x.dtype).to_complex())


def new_found(x: Tensor, k: int, *numbers: object, **options: object) -> Found:
    return _new_parts(x, k, torch.float64, float_of(x.dtype), float_of(x.dtype))


def _new_parts(x: Tensor, k: int, *dtypes: torch.dtype) -> Any:
    """A list of k for each dtype, then the residuals and the flag."""
    lists = [x.new_empty(size=(*x.shape[:-1], k), dtype=dtype) for dtype in dtypes]
    residuals = x.new_empty(size=x.shape[:-1], dtype=float_of(x.dtype))
    return *lists, residuals, x.new_empty(size=(), dtype=torch.bool)


def quick_lists(x: Tensor, k: int, *dtypes: torch.dtype) -> Any:
    """The same lists in less time, for a plan."""
    if x.ndim > 2:
        return [x.new_empty(size=(*x.shape[:-1], k), dtype=dtype) for dtype in dtypes]
    shape, strides = ((k,), (1,)) if x.ndim == 1 else ((x.shape[0], k), (k, 1))
    return [new_tensor(x, shape, strides, dtype) for dtype in dtypes]


def _quick_parts(x: Tensor, k: int, *dtypes: torch.dtype) -> Any:
    if x.ndim > 2:
        return _new_parts(x, k, *dtypes)
    residuals = new_tensor(x, x.shape[:-1], (1,) * (x.ndim - 1), float_of(x.dtype))
    return *quick_lists(x, k, *dtypes), residuals, new_tensor(x, (), (), torch.bool)


def quick_result(x: Tensor, k: int, dtype: torch.dtype) -> Result:
    """`new_result` for a plan, with values of this dtype."""
    if x.ndim == 1:  # such calls are often so short that each step of Python shows
        lists = new_vector(x, k, torch.int64), new_vector(x, k, dtype)
        return *lists, new_tensor(x, (), (), dtype.to_real()), new_tensor(x, (), (), torch.bool)
    return _quick_parts(x, k, torch.int64, dtype)


def quick_found(x: Tensor, k: int) -> Found:
    """`new_found` for a plan."""
    return _quick_parts(x, k, torch.float64, real := float_of(x.dtype), real)
