"""How a weight of two or three dimensions is seen as the one matrix that is packed."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from bitwarp.ops.nn.packing import ROWS, packed_size, unpack_op


class Form(NamedTuple):
    """The matrix has a row for each output. Experts lie one below the other, each padded to whole blocks."""

    shape: tuple[int, ...]
    turned: bool = False
    """Whether the weight's last dimension is its outputs, as in x @ weight."""

    @property
    def outputs(self) -> int:
        return self.shape[-1 if self.turned else -2]

    @property
    def inputs(self) -> int:
        return self.shape[-2 if self.turned else -1]

    @property
    def rows(self) -> int:
        return self.outputs if len(self.shape) == 2 else self.shape[0] * (self.outputs + -self.outputs % ROWS)

    @property
    def strides(self) -> tuple[int, ...]:
        """Those of the plain weight."""
        return (self.shape[-2] * self.shape[-1], self.shape[-1], 1)[-len(self.shape) :]

    @property
    def packed_size(self) -> int:
        return packed_size(self.rows, self.inputs)

    def matrix_of(self, plain: Tensor) -> Tensor:
        plain = plain.detach().mT if self.turned else plain.detach()
        if plain.ndim == 3 and self.outputs % ROWS:
            plain = functional.pad(plain, (0, 0, 0, -self.outputs % ROWS))
        return plain.reshape(self.rows, self.inputs)

    def unpack(self, packed: Tensor) -> Tensor:
        plain = unpack_op(packed, self.rows, self.inputs)
        if len(self.shape) == 3:
            plain = plain.view(self.shape[0], -1, self.inputs)[:, : self.outputs]
        return (plain.mT if self.turned else plain).contiguous()
