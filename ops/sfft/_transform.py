"""Which transform is asked for, and what comes back."""

from typing import NamedTuple

import torch
from torch import Tensor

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


def new_result(x: Tensor, k: int, *options: object) -> Result:
    batch, dtype = x.shape[:-1], x.dtype.to_complex()
    indices = x.new_empty(size=(*batch, k), dtype=torch.int64)
    residuals = x.new_empty(size=batch, dtype=dtype.to_real())
    return indices, torch.empty_like(indices, dtype=dtype), residuals, x.new_empty(size=(), dtype=torch.bool)
