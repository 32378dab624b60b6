"""The shapes of matrix products and of linear systems. A vector becomes a matrix for the op."""

from torch import Tensor

from bitwarp._checks import check_buffer
from bitwarp.gf2.operands import as_signed, check_packed, common_shape, element_shape, plan_packed, spread
from bitwarp.ops.gf2.linear import rank_op, solve_op
from bitwarp.ops.gf2.matmul import matmul_op
from bitwarp.ops.gf2.packed import limb_shape


def matmul(a: Tensor, b: Tensor, n: int, modulus: str) -> Tensor:
    run = plan_packed(matmul_op, n, modulus, a, b)
    a_shape, b_shape = element_shape("a", a, n), element_shape("b", b, n)
    if not a_shape or not b_shape or a_shape[-1] != b_shape[-2:][0]:
        raise ValueError(f"a must have as many columns as b has rows, got shapes {a_shape} and {b_shape}")
    if len(a_shape) == len(b_shape) == 2:
        return run(a, b)
    batch = common_shape("the batches of a and b", a_shape[:-2], b_shape[:-2])
    left = a.unsqueeze(0) if len(a_shape) == 1 else a
    right = b.unsqueeze(1) if len(b_shape) == 1 else b
    if batch:
        matrix = (-1, -1, *limb_shape(n))
        left, right = left.expand(*batch, *matrix), right.expand(*batch, *matrix)
    product = run(left, right)
    product = product.squeeze(len(batch) + 1) if len(b_shape) == 1 else product
    return product.squeeze(len(batch)) if len(a_shape) == 1 else product


def rank(a: Tensor, n: int, modulus: str) -> Tensor:
    if len(shape := check_packed("a", a, n)) < 2:
        raise ValueError(f"a must be a matrix or a batch of them, got shape {shape}")
    return rank_op(as_signed(a), modulus=modulus)


def solve(a: Tensor, b: Tensor, n: int, modulus: str) -> Tensor:
    run, (b, added_dim) = plan_packed(solve_op, n, modulus, a, b), _right_side(a, b, n)
    return run(a, b) if added_dim is None else run(a, b).squeeze(added_dim)


def solve_into(out: Tensor, a: Tensor, b: Tensor, n: int, modulus: str) -> Tensor:
    out, a, b = as_signed(out), as_signed(a), as_signed(b)
    run, (b, added_dim) = plan_packed(solve_op.into, n, modulus, out, a, b), _right_side(a, b, n)
    check_buffer("out", out, out.dtype, a.device, [size for d, size in enumerate(b.shape) if d != added_dim])
    return run(out if added_dim is None else out.unsqueeze(added_dim), a, b)


def _right_side(a: Tensor, b: Tensor, n: int) -> tuple[Tensor, int | None]:
    """b as the ops take it, and where it has been given its one column if it was a vector."""
    a_shape, b_shape = element_shape("a", a, n), element_shape("b", b, n)
    if len(a_shape) < 2 or a_shape[-1] != a_shape[-2]:
        raise ValueError(f"a must be a square matrix or a batch of them, got shape {a_shape}")
    if not b_shape or b_shape[-2:][0] != a_shape[-1]:
        raise ValueError(
            f"b must be one vector, or matrices, with as many rows as a, got shapes {a_shape} and {b_shape}"
        )
    is_vector = len(b_shape) == 1
    if is_vector:
        b, b_shape = b.unsqueeze(1), (*b_shape, 1)
    if len(a_shape) > 2:
        batch = common_shape("the batches of a and b", a_shape[:-2], b_shape[:-2])
        b = spread(b, b_shape, batch + b_shape[-2:], n)
    return b, len(a_shape) - 1 if is_vector else None
