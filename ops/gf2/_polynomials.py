"""`Polynomials` and `Bitsliced`: how values are stored, and the arithmetic that needs no modulus."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops._checks import as_int, check_int, check_tensor, check_type
from bitwarp.ops._results import moved, register_result
from bitwarp.ops._tensors import Device, as_device
from bitwarp.ops.gf2._elementwise import add_op
from bitwarp.ops.gf2._fold import sum_op
from bitwarp.ops.gf2._packed import batch_shape, dtype_of, from_ints, limb_shape, to_ints
from bitwarp.ops.gf2._transpose import bitslice_op, planes_shape, unbitslice_op

MAX_DEGREE = 2048


@dataclass(frozen=True, eq=False)
class Bitsliced:
    """Values stored as bit planes. `Field.bitslice` makes one, and `Field.unbitslice` undoes it."""

    planes: Tensor
    """int32. Bit `j` of `planes[t, i, w]` is the coefficient of x^i in element `1024 * t + 32 * j + w`."""
    field: "Polynomials"
    """The `Field` that they belong to, or plain `Polynomials`, as a product of `clmul` has."""
    shape: tuple[int, ...]

    def to(self, device: torch.device | str | int) -> Self:
        """The same values on another device."""
        return moved(self, device)


register_result(Bitsliced, "bitwarp.gf2.Bitsliced", ["planes"], ["field", "shape"])

Values = TypeVar("Values", Tensor, Bitsliced)


class Polynomials:
    """Polynomials over GF(2) of n bits, for n from 1 to 4096: the operands and products of `clmul`.

    A polynomial is an int whose bit `i` is the coefficient of x^i. In a tensor it takes one uint8, int16,
    int32 or int64, the smallest that holds n bits. Above 64 bits it takes a last dimension of int64 limbs,
    least significant first, which shapes and `dim` arguments here leave out. Bits from n up are ignored in
    operands and zero in results.
    """

    def __init__(self, n: int) -> None:
        self._n = check_int("n", n, 1, 2 * MAX_DEGREE)
        self._name = f"Polynomials({self._n})"

    @property
    def n(self) -> int:
        """The bits in an element."""
        return self._n

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of a tensor of elements."""
        return dtype_of(self._n)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomials) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return self._name

    def __getstate__(self) -> dict[str, Any]:
        return {"n": self._n}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Polynomials.__init__(self, state["n"])

    def tensor(self, values: Any, device: Device = None) -> Tensor:
        """Pack an int, or nested lists of ints, each from 0 to 2^n - 1."""
        array = np.array(values, dtype=object)
        numbers = [as_int("each of values", value) for value in array.flat]
        for number in numbers:
            if not 0 <= number < 1 << self._n:
                raise ValueError(f"values must be from 0 to 2^{self._n} - 1, got {number:#x}")
        return from_ints(numbers, self._n, array.shape, as_device(device))

    def tolist(self, a: Tensor | Bitsliced) -> Any:
        """The elements as nested lists of non-negative ints."""
        packed = self.unbitslice(a) if isinstance(a, Bitsliced) else a
        shape = self._check_packed("a", packed)
        elements = [bits % (1 << self._n) for bits in to_ints(packed, self._n)]
        return np.array(elements, dtype=object).reshape(shape).tolist()

    def bitslice(self, a: Tensor) -> Bitsliced:
        """Transpose to bit planes, in which a 32-bit word holds one coefficient of 32 elements."""
        shape = self._check_packed("a", a)
        return Bitsliced(bitslice_op(a, self._n), self, shape)

    def unbitslice(self, a: Bitsliced) -> Tensor:
        """Transpose back to an ordinary tensor."""
        self._check_bitsliced("a", a)
        return unbitslice_op(a.planes, self._n, a.shape)

    def add(self, a: Values, b: Values) -> Values:
        """The sum, which is also the difference. Operands broadcast."""
        return self._pairwise(a, b, lambda x, y: add_op(x, y, self._n), torch.bitwise_xor)

    def sum(self, a: Tensor, dim: int | None = None) -> Tensor:
        """The sum along one dimension, or of all the elements."""
        shape = self._check_packed("a", a)
        rows = a.reshape(math.prod(shape), *limb_shape(self._n)) if dim is None else self._move_last(a, dim)
        return sum_op(rows, self._n)

    def _each(self, a: Any, on_packed: Callable[[Tensor], Tensor]) -> Any:
        """Check an operand and apply an op, unpacking a bitsliced one for it."""
        if isinstance(a, Bitsliced):
            return self.bitslice(on_packed(self.unbitslice(a)))
        self._check_packed("a", a)
        return on_packed(a)

    def _pairwise(
        self,
        a: Any,
        b: Any,
        on_packed: Callable[[Tensor, Tensor], Tensor],
        on_planes: Callable[[Tensor, Tensor], Tensor] | None = None,
        results: "Polynomials | None" = None,
    ) -> Any:
        """Check two operands and apply an op. Bitsliced ones are unpacked if they must broadcast."""
        if not isinstance(a, Bitsliced):
            return on_packed(*self._broadcast(a, b))
        self._check_bitsliced("a", a)
        self._check_bitsliced("b", b, a.planes.device)
        results = self if results is None else results
        if on_planes is not None and a.shape == b.shape:
            return Bitsliced(on_planes(a.planes, b.planes), results, a.shape)
        return results.bitslice(on_packed(*self._broadcast(self.unbitslice(a), self.unbitslice(b))))

    def _broadcast(self, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        a_shape, b_shape = self._check_packed("a", a), self._check_packed("b", b, a.device)
        if a_shape == b_shape:
            return a, b
        common_shape("a and b", a_shape, b_shape)
        return torch.broadcast_tensors(a, b)

    def _move_last(self, a: Tensor, dim: int) -> Tensor:
        rank = len(batch_shape(a, self._n))
        if rank == 0:
            raise ValueError(f"dim must name a dimension of a, which is a single element, got {dim!r}")
        return a.movedim(check_int("dim", dim, -rank, rank - 1) % rank, rank - 1)

    def _check_packed(self, name: str, a: Tensor, device: torch.device | None = None) -> tuple[int, ...]:
        """Return its shape in elements."""
        check_tensor(name, a, [self.dtype], device=device)
        limbs = limb_shape(self._n)
        if limbs and a.shape[-1:] != limbs:
            raise ValueError(
                f"{name} must have a last dimension of {limbs[0]} limbs, got shape {tuple(a.shape)}"
            )
        return tuple(batch_shape(a, self._n))

    def _check_bitsliced(self, name: str, a: Bitsliced, device: torch.device | None = None) -> None:
        check_type(name, a, Bitsliced)
        check_type(f"{name}.field", a.field, Polynomials)
        if a.field._name != self._name:
            raise ValueError(f"{name} must belong to {self._name}, got elements of {a.field._name}")
        check_tensor(f"{name}.planes", a.planes, [torch.int32], device=device)
        expected = planes_shape(math.prod(a.shape), self._n)
        if a.planes.shape != expected:
            raise ValueError(f"{name}.planes must have shape {expected}, got {tuple(a.planes.shape)}")


def common_shape(names: str, first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    if any(i != j and i != 1 and j != 1 for i, j in zip(first[::-1], second[::-1], strict=False)):
        raise ValueError(f"{names} must broadcast together, got shapes {first} and {second}")
    return tuple(torch.broadcast_shapes(first, second))
