"""Polynomials over GF(2), packed or as bit planes, and their carry-less product."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from bitwarp._checks import as_int, check_int, check_tensor, check_type
from bitwarp._devices import Device, as_device
from bitwarp._results import Movable, register_result
from bitwarp.gf2.conversion import pack, unpack
from bitwarp.gf2.operands import (
    UNSIGNED,
    apply_to_pair,
    as_signed,
    check_packed,
    element_shape,
    move_last,
    plan_packed,
)
from bitwarp.ops.gf2.elementwise import add_op, clmul_op
from bitwarp.ops.gf2.fold import sum_op
from bitwarp.ops.gf2.packed import dtype_of, limb_shape
from bitwarp.ops.gf2.sliced_product import clmul_bitsliced_op
from bitwarp.ops.gf2.transpose import bitslice_op, planes_shape, unbitslice_op
from bitwarp.ops.register import Op
from bitwarp.ops.tensors import INT_OF_SIZE

_MAX_DEGREE = 2048
_PACKED_DTYPES = (*INT_OF_SIZE.values(), *UNSIGNED.values())


@dataclass(frozen=True, eq=False)
class Bitsliced(Movable):
    """Values stored as bit planes. `Field.bitslice` makes one, and `Field.unbitslice` undoes it."""

    planes: Tensor
    """int32. Bit `j` of `planes[t, i, w]` is the coefficient of x^i in element `1024 * t + 32 * j + w`."""
    field: "Polynomials"
    """The `Field` that they belong to, or plain `Polynomials`, as a product of `clmul` has."""
    shape: tuple[int, ...]


register_result(Bitsliced, "bitwarp.gf2.Bitsliced", ["planes"], ["field", "shape"])


_Values = TypeVar("_Values", Tensor, Bitsliced)


class Polynomials:
    """Polynomials over GF(2) of n bits, for n from 1 to 4096: the operands and products of `clmul`.

    A polynomial is an int whose bit `i` is the coefficient of x^i. In a tensor it takes one uint8, int16,
    int32 or int64, the smallest that holds n bits. Above 64 bits it takes a last dimension of int64 limbs,
    least significant first, which shapes and `dim` arguments here leave out. Bits from n up are ignored in
    operands and zero in results. Unsigned dtypes work too, and a result is unsigned if any operand is.
    """

    def __init__(self, n: int) -> None:
        self._n = check_int("n", n, 1, 2 * _MAX_DEGREE)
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
        """Pack an int, nested lists of ints or a NumPy array. Each value is from 0 to 2^n - 1."""
        return pack(values, self._n, as_device(device))

    def tolist(self, a: Tensor | Bitsliced) -> Any:
        """The elements as nested lists of non-negative ints."""
        packed = self.unbitslice(a) if isinstance(a, Bitsliced) else a
        return unpack(packed, check_packed("a", packed, self._n), self._n)

    def bitslice(self, a: Tensor) -> Bitsliced:
        """Transpose to bit planes, in which a 32-bit word holds one coefficient of 32 elements."""
        a = as_signed(a)
        run, shape = plan_packed(bitslice_op, self._n, None, a), element_shape("a", a, self._n)
        return Bitsliced(run(a), self, shape)

    def unbitslice(self, a: Bitsliced) -> Tensor:
        """Transpose back to an ordinary tensor."""
        self._check_bitsliced("a", a)
        return unbitslice_op(a.planes, a.shape, n=self._n)

    def add(self, a: _Values, b: _Values) -> _Values:
        """The sum, which is also the difference. Operands broadcast."""
        if isinstance(a, Bitsliced):
            return self._on_bitsliced(a, b, add_op, None, torch.bitwise_xor)
        return apply_to_pair(add_op, self._n, None, a, b)

    def sum(self, a: Tensor, dim: int | None = None) -> Tensor:
        """The sum along one dimension, or of all the elements."""
        n = self._n
        run, shape = plan_packed(sum_op, n, None, a), element_shape("a", a, n)
        if dim is not None:
            return run(move_last(a, dim, n))
        return run(a if len(shape) == 1 else a.reshape(math.prod(shape), *limb_shape(n)))

    def _on_bitsliced(
        self,
        a: Bitsliced,
        b: Any,
        packed: Op,
        modulus: str | None,
        on_planes: Callable[[Tensor, Tensor], Tensor] | None = None,
        results: "Polynomials | None" = None,
    ) -> Any:
        """Check two operands and apply an op. They are unpacked to broadcast, except a lone factor."""
        self._check_bitsliced("a", a)
        self._check_bitsliced("b", b, a.planes.device)
        results = self if results is None else results
        if on_planes is not None and a.shape == b.shape:
            return Bitsliced(on_planes(a.planes, b.planes), results, a.shape)
        if on_planes is not None and packed is not add_op:  # a sum would fill the last tile's spare places
            for many, one in (a, b), (b, a):
                if math.prod(one.shape) == 1 and len(one.shape) <= len(many.shape):
                    repeated = -(one.planes[:, :, :1] & 1).expand_as(one.planes)
                    return Bitsliced(
                        on_planes(many.planes, repeated.expand_as(many.planes)), results, many.shape
                    )
        return results.bitslice(
            apply_to_pair(packed, self._n, modulus, self.unbitslice(a), self.unbitslice(b))
        )

    def _check_bitsliced(self, name: str, a: Bitsliced, device: torch.device | None = None) -> None:
        check_type(name, a, Bitsliced)
        check_type(f"{name}.field", a.field, Polynomials)
        if a.field._name != self._name:
            raise ValueError(f"{name} must belong to {self._name}, got elements of {a.field._name}")
        check_tensor(f"{name}.planes", a.planes, [torch.int32], device=device)
        expected = planes_shape(math.prod(a.shape), self._n)
        if a.planes.shape != expected:
            raise ValueError(f"{name}.planes must have shape {expected}, got {tuple(a.planes.shape)}")


def clmul(a: _Values, b: _Values, n: int | None = None) -> _Values:
    """The carry-less product of polynomials of n bits, with no reduction, as `Polynomials(2 * n)`.

    Operands broadcast, and are both tensors or both `Bitsliced`.

    Args:
        n: 1 to 2048. By default, a `Bitsliced` value's own, or the width of a tensor's dtype. So it must be
            given for tensors of limbs.

    Example:
        >>> clmul(torch.tensor([3, -1]), torch.tensor(6)).tolist()  # 64 x 64 bits to two limbs
        [[10, 0], [2, 2]]
    """
    if isinstance(a, Bitsliced):
        operands = a.field
        check_type("a.field", operands, Polynomials)
        if n is not None and as_int("n", n) != operands.n:
            raise ValueError(f"n must be the {operands.n} bits that a has, got {n!r}")
        bits = check_int("n", operands.n, 1, _MAX_DEGREE)
        return operands._on_bitsliced(
            a, b, clmul_op, None, lambda x, y: clmul_bitsliced_op(x, y, n=bits), Polynomials(2 * bits)
        )
    check_tensor("a", a, _PACKED_DTYPES)
    return apply_to_pair(
        clmul_op, 8 * a.itemsize if n is None else check_int("n", n, 1, _MAX_DEGREE), None, a, b
    )
