"""Which transform is asked for, and what comes back."""

from typing import NamedTuple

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
