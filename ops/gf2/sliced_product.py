"""`torch.ops.bitwarp.gf2_mul_bitsliced` and `gf2_clmul_bitsliced`, on planes of one shape."""

import functools

from torch import Tensor

from bitwarp.ops.clmad.verdicts import assembler
from bitwarp.ops.gf2.elementwise import Binary, clmul_op, like_first, mul_op
from bitwarp.ops.gf2.packed import degree_of
from bitwarp.ops.gf2.planes import plan_product, plan_square, reduces_quickly
from bitwarp.ops.gf2.transpose import bitslice_op, elements_of, planes_of, unbitslice_op
from bitwarp.ops.gf2.tuning import PACKED_FROM
from bitwarp.ops.register import op
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import transpose, unrolled

_TILE = transpose.TILE.value


@op("gf2_mul_bitsliced")
def mul_bitsliced_op(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    n, poly = degree_of(modulus), int(modulus, 16)
    pairs = zip(elements_of(a, n), elements_of(b, n), strict=True)
    return planes_of([reference.mul(x, y, poly) for x, y in pairs], n)


mul_bitsliced_op.fake(like_first)


@mul_bitsliced_op.planner
def _(a: Tensor, b: Tensor, *, modulus: str) -> Binary:
    n = degree_of(modulus)
    multiply = _plan_either(n, modulus, a, functools.partial(mul_op, modulus=modulus))
    # A small field's product runs at the speed of memory, and a dense modulus leaves a square little to save.
    if n <= unrolled.MAX_DEGREE.value or not reduces_quickly(n, modulus):
        return multiply
    square = plan_square(n, modulus)
    return lambda a, b: square(a) if a.is_set_to(b) else multiply(a, b)


@op("gf2_clmul_bitsliced")
def clmul_bitsliced_op(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    pairs = zip(elements_of(a, n), elements_of(b, n), strict=True)
    return planes_of([reference.clmul(x, y, n) for x, y in pairs], 2 * n)


@clmul_bitsliced_op.fake
def _(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    return a.new_empty(a.shape[0], 2 * a.shape[1], a.shape[2])


@clmul_bitsliced_op.planner
def _(a: Tensor, b: Tensor, *, n: int) -> Binary:
    return _plan_either(n, None, a, functools.partial(clmul_op, n=n))


def _plan_either(n: int, modulus: str | None, like: Tensor, packed: Binary) -> Binary:
    """The product of the planes as they are, or by way of packed elements where `clmad` makes that faster."""
    on_planes, device = plan_product(n, modulus, like), like.device
    if on_planes and n < PACKED_FROM and reduces_quickly(n, modulus):
        return on_planes

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        if on_planes and assembler(device) is None:
            return on_planes(a, b)
        return bitslice_op(packed(_unpacked(a, n), _unpacked(b, n)), n=n if modulus else 2 * n)

    return multiply


def _unpacked(planes: Tensor, n: int) -> Tensor:
    """A row for each tile. A tile that repeats is converted once."""
    distinct = planes[:1] if planes.stride(0) == 0 else planes
    return unbitslice_op(distinct, (len(distinct), _TILE), n=n).expand(len(planes), -1, -1)
