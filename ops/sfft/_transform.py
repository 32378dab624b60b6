"""Which transform is asked for, and what comes back."""

from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._memory import new_tensor

NORMS = "backward", "ortho", "forward"

Result = tuple[Tensor, Tensor, Tensor, Tensor]
"""The indices, values and residuals, and whether the sparse path gave them."""


class Transform(NamedTuple):
    norm: str
    inverse: bool
    windowed: bool

    @property
    def roots(self) -> int:
        """How many times the values are divided by the square root of n."""
        return 2 - NORMS.index(self.norm) if self.inverse else NORMS.index(self.norm)


def new_result(x: Tensor, k: int, *numbers: object, **options: object) -> Result:
    batch, dtype = x.shape[:-1], x.dtype.to_complex()
    indices = x.new_empty(size=(*batch, k), dtype=torch.int64)
    residuals = x.new_empty(size=batch, dtype=dtype.to_real())
    return indices, torch.empty_like(indices, dtype=dtype), residuals, x.new_empty(size=(), dtype=torch.bool)


def quick_result(x: Tensor, k: int) -> Result:
    """`new_result` for a plan, in which one signal is the case that must be quick."""
    if x.ndim > 1:
        return new_result(x, k)
    dtype = x.dtype.to_complex()
    bins = new_tensor(x, (k,), (1,), torch.int64), new_tensor(x, (k,), (1,), dtype)
    return *bins, new_tensor(x, (), (), dtype.to_real()), new_tensor(x, (), (), torch.bool)
