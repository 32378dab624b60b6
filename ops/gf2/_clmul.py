"""`clmul`, the product of polynomials."""

import torch

from bitwarp.ops._checks import as_int, check_int, check_tensor, check_type
from bitwarp.ops._tensors import INT_OF_SIZE
from bitwarp.ops.gf2._elementwise import clmul_op
from bitwarp.ops.gf2._polynomials import MAX_DEGREE, Bitsliced, Polynomials, Values
from bitwarp.ops.gf2._sliced_product import clmul_bitsliced_op


def clmul(a: Values, b: Values, n: int | None = None) -> Values:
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
        bits = check_int("n", operands.n, 1, MAX_DEGREE)
    else:
        check_tensor("a", a, list(INT_OF_SIZE.values()))
        bits = torch.iinfo(a.dtype).bits if n is None else check_int("n", n, 1, MAX_DEGREE)
        operands = Polynomials(bits)
    return operands._pairwise(
        a, b, lambda x, y: clmul_op(x, y, bits), clmul_bitsliced_op, Polynomials(2 * bits)
    )
