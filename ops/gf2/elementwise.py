"""`torch.ops.bitwarp.gf2_add`, `gf2_mul`, `gf2_square` and `gf2_clmul`, on packed operands of one shape."""

from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp.ops.clmad.verdicts import assembler
from bitwarp.ops.gf2.arithmetic import Arithmetic, addition, field_arithmetic, unreduced_arithmetic
from bitwarp.ops.gf2.on_cpu import by_table
from bitwarp.ops.gf2.packed import batch_shape, degree_of, from_ints, new_packed, to_ints
from bitwarp.ops.gf2.planes import plan_product, reduces_quickly
from bitwarp.ops.gf2.strides import pair_up
from bitwarp.ops.gf2.transpose import bitslice_op, unbitslice_op
from bitwarp.ops.gf2.tuning import SLICED_FROM
from bitwarp.ops.register import op
from bitwarp.ops.tensors import ceil_div, contiguous_like
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import elementwise, transpose

Binary = Callable[[Tensor, Tensor], Tensor]


@op("gf2_add")
def add_op(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    return map_pairs(reference.add, a, b, n, n, n)


@op("gf2_mul")
def mul_op(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    return map_in_field(reference.mul, a, b, modulus)


@op("gf2_square")
def square_op(a: Tensor, *, modulus: str) -> Tensor:
    return map_in_field(reference.mul, a, a, modulus)


@op("gf2_clmul")
def clmul_op(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    return map_pairs(reference.clmul, a, b, n, n, 2 * n)


@add_op.shortcut
def _(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    every_bit = from_ints([(1 << n) - 1], n, (), a.device)
    return torch.bitwise_xor(a, b, out=contiguous_like(a)).bitwise_and_(every_bit)


@mul_op.shortcut
def _(a: Tensor, b: Tensor, *, modulus: str) -> Tensor | None:
    return by_table(reference.mul, a, b, modulus)


@square_op.shortcut
def _(a: Tensor, *, modulus: str) -> Tensor | None:
    return by_table(reference.mul, a, a, modulus)


@add_op.fake
@mul_op.fake
@square_op.fake
def like_first(a: Tensor, *rest: object, **options: object) -> Tensor:
    return contiguous_like(a)


@clmul_op.fake
def _twice_as_wide(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    return new_packed(a, batch_shape(a, n), 2 * n)


@add_op.planner
def _(a: Tensor, b: Tensor, *, n: int) -> Binary:
    return plan_combine("add", addition(n))


@mul_op.planner
def _(a: Tensor, b: Tensor, *, modulus: str) -> Binary:
    return _or_bitsliced(
        plan_combine("mul", field_arithmetic(modulus, a.device)), degree_of(modulus), modulus, a
    )


@square_op.planner
def _(a: Tensor, *, modulus: str) -> Callable[[Tensor], Tensor]:
    square = plan_combine("square", field_arithmetic(modulus, a.device))
    return lambda a: square(a, a)


@clmul_op.planner
def _(a: Tensor, b: Tensor, *, n: int) -> Binary:
    return _or_bitsliced(plan_combine("clmul", unreduced_arithmetic(n, a.device)), n, None, a)


def _or_bitsliced(packed: Binary, n: int, modulus: str | None, like: Tensor) -> Binary:
    """Without `clmad`, a tile or more of long elements are multiplied faster by way of their planes.

    An outer product isn't, as its planes would take far more memory than its operands.
    """
    pays, device = n >= SLICED_FROM and reduces_quickly(n, modulus), like.device
    on_planes = plan_product(n, modulus, like) if pays else None
    if on_planes is None:
        return packed

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        if (
            assembler(device) is not None
            or (shape := batch_shape(a, n)).numel() < transpose.TILE.value
            or (_repeats(a) and _repeats(b))
        ):
            return packed(a, b)
        product = on_planes(bitslice_op(a, n=n), bitslice_op(b, n=n))
        return unbitslice_op(product, shape, n=n if modulus else 2 * n)

    return multiply


def _repeats(operand: Tensor) -> bool:
    return any(size > 1 and not step for size, step in zip(operand.shape, operand.stride(), strict=True))


def plan_combine(operation: str, arithmetic: Arithmetic) -> Binary:
    n, run, blocks = arithmetic.n, arithmetic.run, arithmetic.blocks
    variant = arithmetic.variants(elementwise.combine, "STEPS", OP=operation)

    def combine(a: Tensor, b: Tensor) -> Tensor:
        out = _twice_as_wide(a, b, n=n) if operation == "clmul" else contiguous_like(a)
        a, b, count, layout, steps = pair_up(a, b, n, run)
        block = blocks[layout is None or steps is not None]
        variant(block, layout, steps)(ceil_div(count, block), a, b, out, count, layout)
        return out

    return combine


def map_pairs(function: Callable[..., int], a: Tensor, b: Tensor, last: int, n: int, out_n: int) -> Tensor:
    """Call a reference function on each pair of elements and `last`."""
    results = [function(x, y, last) for x, y in zip(to_ints(a, n), to_ints(b, n), strict=True)]
    return from_ints(results, out_n, batch_shape(a, n), a.device)


def map_in_field(function: Callable[..., int], a: Tensor, b: Tensor, modulus: str) -> Tensor:
    return map_pairs(function, a, b, int(modulus, 16), degree_of(modulus), degree_of(modulus))
