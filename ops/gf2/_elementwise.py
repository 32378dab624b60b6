"""`torch.ops.bitwarp.gf2_add`, `gf2_mul`, `gf2_square` and `gf2_clmul`, on packed operands of one shape."""

from collections.abc import Callable

from torch import Tensor

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import contiguous_like
from bitwarp.ops.gf2._arithmetic import Arithmetic, addition, field_arithmetic, unreduced_arithmetic
from bitwarp.ops.gf2._packed import batch_shape, degree_of, from_ints, new_packed, to_ints
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import elementwise


@op("gf2_add")
def add_op(a: Tensor, b: Tensor, n: int) -> Tensor:
    if not runs_kernels(a):
        return map_pairs(reference.add, a, b, n, n, n)
    return combine("add", a, b, addition(n))


@op("gf2_mul")
def mul_op(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    if not runs_kernels(a):
        return map_in_field(reference.mul, a, b, modulus)
    return combine("mul", a, b, field_arithmetic(modulus, a.device))


@op("gf2_square")
def square_op(a: Tensor, modulus: str) -> Tensor:
    if not runs_kernels(a):
        return map_in_field(reference.mul, a, a, modulus)
    return combine("square", a, a, field_arithmetic(modulus, a.device))


@fake(add_op, mul_op, square_op)
def like_first(a: Tensor, *rest: object) -> Tensor:
    return contiguous_like(a)


@op("gf2_clmul")
def clmul_op(a: Tensor, b: Tensor, n: int) -> Tensor:
    if not runs_kernels(a):
        return map_pairs(reference.clmul, a, b, n, n, 2 * n)
    return combine("clmul", a, b, unreduced_arithmetic(n, a.device))


@fake(clmul_op)
def _twice_as_wide(a: Tensor, b: Tensor, n: int) -> Tensor:
    return new_packed(a, batch_shape(a, n), 2 * n)


def combine(operation: str, a: Tensor, b: Tensor, arithmetic: Arithmetic) -> Tensor:
    out = _twice_as_wide(a, b, arithmetic.n) if operation == "clmul" else like_first(a)
    a, b, count, layout, steps = arithmetic.pair_up(a, b)
    side_by_side = layout is None or steps is not None
    arithmetic.launch_each(
        elementwise.combine, count, side_by_side, a, b, out, count, layout, OP=operation, STEPS=steps
    )
    return out


def map_pairs(function: Callable[..., int], a: Tensor, b: Tensor, last: int, n: int, out_n: int) -> Tensor:
    """Call a reference function on each pair of elements and `last`."""
    results = [function(x, y, last) for x, y in zip(to_ints(a, n), to_ints(b, n), strict=True)]
    return from_ints(results, out_n, batch_shape(a, n), a.device)


def map_in_field(function: Callable[..., int], a: Tensor, b: Tensor, modulus: str) -> Tensor:
    return map_pairs(function, a, b, int(modulus, 16), degree_of(modulus), degree_of(modulus))
