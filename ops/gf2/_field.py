"""`Field`."""

import operator
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._checks import as_int, check_int, check_polynomial
from bitwarp.ops.gf2._elementwise import mul_op, square_op
from bitwarp.ops.gf2._fold import dot_op, evaluate_op
from bitwarp.ops.gf2._matmul import matmul_op
from bitwarp.ops.gf2._packed import limb_shape
from bitwarp.ops.gf2._polynomials import MAX_DEGREE, Bitsliced, Polynomials, Values, common_shape
from bitwarp.ops.gf2._power import div_op, pow_op
from bitwarp.ops.gf2._sliced_product import mul_bitsliced_op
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
        n = operator.index(check_int("n", n, 1, MAX_DEGREE))  # a constant, under torch.compile too
        super().__init__(n)
        modulus = _default_modulus(n) if modulus is None else check_polynomial("modulus", modulus, n, n)
        self._modulus = f"{modulus:#x}"
        self._name = f"Field({n}, modulus={self._modulus})"

    @property
    def modulus(self) -> int:
        """With its x^n bit."""
        return int(self._modulus, 16)

    def __getstate__(self) -> dict[str, Any]:
        return {"n": self._n, "modulus": self._modulus}  # in hex, as `torch.load` refuses very long ints

    def __setstate__(self, state: dict[str, Any]) -> None:
        Field.__init__(self, state["n"], int(state["modulus"], 16))

    def mul(self, a: Values, b: Values) -> Values:
        """The product."""
        modulus = self._modulus
        return self._pairwise(
            a, b, lambda x, y: mul_op(x, y, modulus), lambda x, y: mul_bitsliced_op(x, y, modulus)
        )

    def square(self, a: Values) -> Values:
        """a times a."""
        if isinstance(a, Bitsliced):
            return self.mul(a, a)
        return self._each(a, lambda x: square_op(x, self._modulus))

    def pow(self, a: Values, exponent: int) -> Values:
        """a to the power of an int of any size and sign. 0^0 is 1, and every other power of 0 is 0."""
        power = f"{operator.index(as_int('exponent', exponent)):#x}"
        return self._each(a, lambda x: pow_op(x, power, self._modulus))

    def inv(self, a: Values) -> Values:
        """1 / a. The inverse of 0 is 0, as in AES."""
        return self.pow(a, -1)

    def div(self, a: Values, b: Values) -> Values:
        """a times the inverse of b, so 0 where b is 0."""
        return self._pairwise(a, b, lambda x, y: div_op(x, y, self._modulus))

    def dot(self, a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
        """The sum of a times b along one dimension, after broadcasting."""
        a, b = self._broadcast(a, b)
        return dot_op(self._move_last(a, dim), self._move_last(b, dim), self._modulus)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """The matrix product. As in `torch.matmul`, either may be a vector, and batches broadcast.

        Example:
            >>> field = Field(4)
            >>> field.tolist(field.matmul(field.tensor([[1, 2], [0, 8]]), field.tensor([4, 2])))
            [0, 3]
        """
        a_shape, b_shape = self._check_packed("a", a), self._check_packed("b", b, a.device)
        if not a_shape or not b_shape or a_shape[-1] != b_shape[-2:][0]:
            raise ValueError(f"a must have as many columns as b has rows, got shapes {a_shape} and {b_shape}")
        batch = common_shape("the batches of a and b", a_shape[:-2], b_shape[:-2])
        left = a.unsqueeze(0) if len(a_shape) == 1 else a
        right = b.unsqueeze(1) if len(b_shape) == 1 else b
        matrix = (-1, -1, *limb_shape(self._n))
        product = matmul_op(left.expand(*batch, *matrix), right.expand(*batch, *matrix), self._modulus)
        product = product.squeeze(len(batch) + 1) if len(b_shape) == 1 else product
        return product.squeeze(len(batch)) if len(a_shape) == 1 else product

    def evaluate(self, coefficients: Tensor, x: Tensor) -> Tensor:
        """Polynomials over the field, at the points x.

        The last dimension of `coefficients` runs from the highest power down, as in `numpy.polyval`. Its
        other dimensions broadcast with x.

        Example:
            >>> field = Field(8)
            >>> field.tolist(field.evaluate(field.tensor([1, 0, 3]), field.tensor([0, 2])))  # x^2 + 3
            [3, 7]
        """
        rows = self._check_packed("coefficients", coefficients)
        points = self._check_packed("x", x, coefficients.device)
        if not rows:
            raise ValueError("coefficients must have at least one dimension, got a single element")
        shape = common_shape("the rows of coefficients, and x,", rows[:-1], points)
        limbs = limb_shape(self._n)
        return evaluate_op(coefficients.expand(*shape, -1, *limbs), x.expand((*shape, *limbs)), self._modulus)


@torch.compiler.assume_constant_result
def _default_modulus(n: int) -> int:
    return reference.default_moduli()[n]
