"""The public classes of `bitwarp.gf2`."""

import math
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops._checks import as_int, check_int, check_polynomial, check_tensor, check_type
from bitwarp.ops._tensors import Device, as_device
from bitwarp.ops.gf2._bitslice import bitslice_op, planes_shape, unbitslice_op
from bitwarp.ops.gf2._mul import mul_bitsliced_op, mul_op
from bitwarp.ops.gf2._packed import batch_shape, dtype_of, from_ints, limb_shape, to_ints
from bitwarp.reference.gf2 import field as reference

MAX_DEGREE = 2048


@dataclass(frozen=True, eq=False)
class Bitsliced:
    """Field elements stored as bit planes. `Field.bitslice` makes one, and `Field.unbitslice` undoes it."""

    planes: Tensor
    """int32. Bit `j` of `planes[t, i, w]` is the coefficient of x^i in element `1024 * t + 32 * j + w`."""
    field: "Field"
    shape: tuple[int, ...]


class Field:
    """GF(2^n): polynomials over GF(2), modulo an irreducible one of degree n.

    An element is an int whose bit `i` is the coefficient of x^i. In a tensor it takes one uint8, int16,
    int32 or int64, the smallest that holds n bits. Above 64 bits it takes a last dimension of int64 limbs,
    least significant first. Bits from n up are ignored in operands and zero in results.

    Args:
        n: 1 to 2048.
        modulus: Irreducible, with its x^n bit. The default has the fewest terms, and is the smallest such.

    Example:
        >>> aes = Field(8)
        >>> aes.tolist(aes.mul(aes.tensor([0x80, 0x57]), aes.tensor([0x02, 0x83]))) == [0x1B, 0xC1]
        True
    """

    def __init__(self, n: int, modulus: int | None = None) -> None:
        self._n = n = check_int("n", n, 1, MAX_DEGREE)
        modulus = _default_modulus(n) if modulus is None else check_polynomial("modulus", modulus, n, n)
        self._modulus = f"{modulus:#x}"

    @property
    def n(self) -> int:
        return self._n

    @property
    def modulus(self) -> int:
        return int(self._modulus, 16)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of a tensor of elements."""
        return dtype_of(self._n)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._modulus == other._modulus

    def __hash__(self) -> int:
        return hash(self._modulus)

    def __repr__(self) -> str:
        return f"Field({self._n}, modulus={self._modulus})"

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
        self._check_packed("a", packed)
        modulus = self.modulus
        elements = [reference.element(bits, modulus) for bits in to_ints(packed, self._n)]
        return np.array(elements, dtype=object).reshape(batch_shape(packed, self._n)).tolist()

    def bitslice(self, a: Tensor) -> Bitsliced:
        """Transpose to bit planes, in which a 32-bit word holds one coefficient of 32 elements."""
        self._check_packed("a", a)
        return Bitsliced(bitslice_op(a, self._n), self, tuple(batch_shape(a, self._n)))

    def unbitslice(self, a: Bitsliced) -> Tensor:
        """Transpose back to an ordinary tensor."""
        self._check_bitsliced("a", a)
        return unbitslice_op(a.planes, self._n, a.shape)

    @overload
    def mul(self, a: Tensor, b: Tensor) -> Tensor: ...
    @overload
    def mul(self, a: Bitsliced, b: Bitsliced) -> Bitsliced: ...
    def mul(self, a: Any, b: Any) -> Tensor | Bitsliced:
        """The product, with broadcasting. The operands are both tensors or both `Bitsliced`."""
        if isinstance(a, Bitsliced):
            self._check_bitsliced("a", a)
            self._check_bitsliced("b", b, a.planes.device)
            if a.shape != b.shape:
                return self.bitslice(self.mul(self.unbitslice(a), self.unbitslice(b)))
            return Bitsliced(mul_bitsliced_op(a.planes, b.planes, self._modulus), self, a.shape)
        self._check_packed("a", a)
        self._check_packed("b", b, a.device)
        if any(i != j and i != 1 and j != 1 for i, j in zip(a.shape[::-1], b.shape[::-1], strict=False)):
            raise ValueError(
                f"a and b must broadcast together, got shapes {tuple(a.shape)} and {tuple(b.shape)}"
            )
        return mul_op(*torch.broadcast_tensors(a, b), self._modulus)

    def _check_packed(self, name: str, a: Tensor, device: torch.device | None = None) -> None:
        check_tensor(name, a, [self.dtype], device=device)
        limbs = limb_shape(self._n)
        if limbs and a.shape[-1:] != limbs:
            raise ValueError(
                f"{name} must have a last dimension of {limbs[0]} limbs, got shape {tuple(a.shape)}"
            )

    def _check_bitsliced(self, name: str, a: Bitsliced, device: torch.device | None = None) -> None:
        check_type(name, a, Bitsliced)
        if a.field._modulus != self._modulus:
            raise ValueError(f"{name} must belong to {self}, got elements of {a.field}")
        check_tensor(f"{name}.planes", a.planes, [torch.int32], device=device)
        expected = planes_shape(math.prod(a.shape), self._n)
        if a.planes.shape != expected:
            raise ValueError(f"{name}.planes must have shape {expected}, got {tuple(a.planes.shape)}")


@torch.compiler.assume_constant_result
def _default_modulus(n: int) -> int:
    return reference.default_moduli()[n]
