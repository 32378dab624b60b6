"""`Field`: the polynomials modulo an irreducible one."""

import operator
from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import INTEGERS, as_int, check_int, check_polynomial, check_tensor
from bitwarp._devices import Device, as_device
from bitwarp.gf2 import matrices
from bitwarp.gf2.conversion import pack
from bitwarp.gf2.operands import (
    apply_to_pair,
    as_signed,
    broadcast,
    check_packed,
    check_points,
    common_shape,
    element_shape,
    like_operands,
    move_last,
    plan_packed,
    spread,
)
from bitwarp.gf2.polynomials import _MAX_DEGREE, Bitsliced, Polynomials, _Values
from bitwarp.ops.gf2.additive import extend_op, fft_op, ifft_op
from bitwarp.ops.gf2.elementwise import mul_op, square_op
from bitwarp.ops.gf2.fold import dot_op, evaluate_op
from bitwarp.ops.gf2.power import div_op, pow_each_op, pow_op
from bitwarp.ops.gf2.sliced_product import mul_bitsliced_op
from bitwarp.ops.private import constant_when_compiled
from bitwarp.reference.gf2 import field as reference


class Field(Polynomials):
    """GF(2^n): polynomials over GF(2), modulo an irreducible one of degree n.

    Elements are stored as `Polynomials` describes. Operands broadcast. Those of `add`, `mul`, `square`,
    `pow`, `inv` and `div` may also be `Bitsliced`, all of them or none, and the result is then so too.

    Args:
        n: 1 to 2048.
        modulus: Irreducible, with its x^n bit. The default has the fewest terms, and is the smallest such.

    Example:
        >>> aes = Field(8)
        >>> aes.tolist(aes.mul(aes.tensor([0x80, 0x57]), aes.tensor([0x02, 0x83]))) == [0x1B, 0xC1]
        True
    """

    def __init__(self, n: int, modulus: int | None = None) -> None:
        n = operator.index(check_int("n", n, 1, _MAX_DEGREE))  # a constant, under torch.compile too
        super().__init__(n)
        modulus = _default_modulus(n) if modulus is None else check_polynomial("modulus", modulus, n, n)
        self._modulus = f"{modulus:#x}"
        self._name = f"Field({n}, modulus={self._modulus})"

    @property
    def modulus(self) -> int:
        """The field's polynomial as an int, with its x^n bit."""
        return int(self._modulus, 16)

    def __getstate__(self) -> dict[str, Any]:
        return {"n": self._n, "modulus": self._modulus}  # in hex, as `torch.load` refuses very long ints

    def __setstate__(self, state: dict[str, Any]) -> None:
        Field.__init__(self, state["n"], int(state["modulus"], 16))

    def tensor(self, values: Any, device: Device = None) -> Tensor:
        """Packed elements, as from `Polynomials.tensor`. A galois array of another field is refused."""
        return pack(values, self._n, as_device(device), self.modulus)

    def mul(self, a: _Values, b: _Values) -> _Values:
        """a times b, in the field."""
        modulus = self._modulus
        if isinstance(a, Bitsliced):
            return self._on_bitsliced(
                a, b, mul_op, modulus, lambda x, y: mul_bitsliced_op(x, y, modulus=modulus)
            )
        return apply_to_pair(mul_op, self._n, modulus, a, b)

    def square(self, a: _Values) -> _Values:
        """a times a."""
        if isinstance(a, Bitsliced):
            return self.mul(a, a)
        run = plan_packed(square_op, self._n, self._modulus, a)
        element_shape("a", a, self._n)
        return run(a)

    def pow(self, a: _Values, exponent: int | Tensor) -> _Values:
        """a to the power of an int of any size and sign, or of a tensor of integers that broadcasts.

        0^0 is 1, and every other power of 0 is 0.
        """
        if isinstance(a, Bitsliced):
            return self.bitslice(self.pow(self.unbitslice(a), exponent))
        if isinstance(exponent, Tensor):
            own = check_packed("a", a, self._n)
            check_tensor("exponent", exponent, [*INTEGERS, torch.uint64], device=a.device)
            shape = common_shape("a and exponent", own, tuple(exponent.shape))
            bases = spread(as_signed(a), own, shape, self._n)
            return like_operands(pow_each_op(bases, exponent.expand(shape), modulus=self._modulus), a)
        power = f"{operator.index(as_int('exponent', exponent)):#x}"
        run = plan_packed(pow_op, self._n, self._modulus, a)
        element_shape("a", a, self._n)
        return run(a, power)

    def inv(self, a: _Values) -> _Values:
        """1 / a. The inverse of 0 is 0, as in AES."""
        return self.pow(a, -1)

    def div(self, a: _Values, b: _Values) -> _Values:
        """a times the inverse of b, so 0 where b is 0."""
        if isinstance(a, Bitsliced):
            return self._on_bitsliced(a, b, div_op, self._modulus)
        return apply_to_pair(div_op, self._n, self._modulus, a, b)

    def dot(self, a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
        """The sum of a times b along one dimension, after broadcasting."""
        n = self._n
        run, (a, b) = plan_packed(dot_op, n, self._modulus, a, b), broadcast(a, b, n)
        return run(move_last(a, dim, n), move_last(b, dim, n))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """The matrix product. As in `torch.matmul`, either may be a vector, and batches broadcast.

        Example:
            >>> field = Field(4)
            >>> field.tolist(field.matmul(field.tensor([[1, 2], [0, 8]]), field.tensor([4, 2])))
            [0, 3]
        """
        return matrices.matmul(a, b, self._n, self._modulus)

    def solve(self, a: Tensor, b: Tensor) -> Tensor:
        """The x for which `matmul(a, x)` is b. It syncs, and raises ValueError if a is singular.

        a is a square matrix, and b a vector or a matrix. As in `matmul`, batches broadcast, and b is a vector
        only if it has one dimension.

        Example:
            >>> field = Field(4)
            >>> field.tolist(field.solve(field.tensor([[1, 2], [0, 8]]), field.tensor([0, 3])))
            [4, 2]
        """
        return matrices.solve(a, b, self._n, self._modulus)

    def solve_into(self, out: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """`solve` into a buffer, with no sync. Its status is `BAD_DATA` if any matrix is singular."""
        return matrices.solve_into(out, a, b, self._n, self._modulus)

    def rank(self, a: Tensor) -> Tensor:
        """The rank of a matrix, or of each of a batch, as int64."""
        return matrices.rank(a, self._n, self._modulus)

    def evaluate(self, coefficients: Tensor, x: Tensor) -> Tensor:
        """Polynomials over the field, at the points x.

        The last dimension of `coefficients` runs from the highest power down, as in `numpy.polyval`. Its
        other dimensions broadcast with x.

        Example:
            >>> field = Field(8)
            >>> field.tolist(field.evaluate(field.tensor([1, 0, 3]), field.tensor([0, 2])))  # x^2 + 3
            [3, 7]
        """
        n = self._n
        run = plan_packed(evaluate_op, n, self._modulus, coefficients, x)
        rows, points = element_shape("coefficients", coefficients, n), element_shape("x", x, n)
        if not rows:
            raise ValueError("coefficients must have at least one dimension, got a single element")
        shape = common_shape("the rows of coefficients, and x,", rows[:-1], points)
        return run(spread(coefficients, rows, shape + rows[-1:], n), spread(x, points, shape, n))

    def fft(self, coefficients: Tensor, dim: int = -1) -> Tensor:
        """The additive FFT: from 2^m coefficients, a polynomial's values at the elements 0 to 2^m - 1.

        The basis is Lin, Chung and Han's. With W_b(x) the product of x + i over the elements i < 2^b,
        coefficient j multiplies the product of W_b(x) / W_b(2^b) over the bits b set in j.

        Example:
            >>> field = Field(8)
            >>> field.tolist(field.fft(field.tensor([4, 1, 0, 0])))  # 4 + x
            [4, 5, 6, 7]
        """
        dim = check_points("coefficients", coefficients, dim, self._n)
        return like_operands(fft_op(as_signed(coefficients), modulus=self._modulus, dim=dim), coefficients)

    def ifft(self, values: Tensor, dim: int = -1) -> Tensor:
        """The coefficients whose `fft` is these values."""
        dim = check_points("values", values, dim, self._n)
        return like_operands(ifft_op(as_signed(values), modulus=self._modulus, dim=dim), values)

    def extend(self, values: Tensor, factor: int, dim: int = -1) -> Tensor:
        """From a polynomial's values at the first 2^m elements, those at the first `factor` * 2^m.

        Example:
            >>> field = Field(8)
            >>> field.tolist(field.extend(field.tensor([4, 5]), 3))
            [4, 5, 6, 7, 0, 1]
        """
        factor = check_int("factor", factor, 1, 1 << 30)
        dim = check_points("values", values, dim, self._n, factor)
        return like_operands(extend_op(as_signed(values), factor, modulus=self._modulus, dim=dim), values)


@constant_when_compiled
def _default_modulus(n: int) -> int:
    return reference.default_moduli()[n]
