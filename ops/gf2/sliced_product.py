"""`torch.ops.bitwarp.gf2_mul_bitsliced` and `gf2_clmul_bitsliced`, on planes of one shape."""

from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.gf2.elementwise import Binary, like_first
from bitwarp.ops.gf2.packed import degree_of
from bitwarp.ops.gf2.transpose import elements_of, new_planes, planes_of
from bitwarp.ops.gpu import multiprocessor, multiprocessors
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import new_vector
from bitwarp.ops.register import op
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import ceil_div, contiguous_like
from bitwarp.reference import polynomial
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import blocked, unrolled
from bitwarp.triton_kernels.interpreter import INTERPRETED

_REGISTERS_PER_WARP = 32 * 256  # `blocked` needs all that a thread can have


class _Barrett(NamedTuple):
    """The exponents below n of the modulus, and of x^2n div the modulus."""

    taps: tuple[int, ...]
    inverse_taps: tuple[int, ...]


def _barrett(modulus: str) -> _Barrett:
    poly = int(modulus, 16)
    inverse = polynomial.divide(1 << (2 * polynomial.degree(poly)), poly)[0]
    # The product's high half has degree n - 2 at most, so x^0 and x^1 can't reach the quotient.
    inverse_taps = [tap for tap in polynomial.exponents(inverse)[:-1] if tap > 1]
    return _Barrett(tuple(polynomial.exponents(poly)[:-1]), tuple(inverse_taps))


@op("gf2_mul_bitsliced")
def mul_bitsliced_op(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    n, poly = degree_of(modulus), int(modulus, 16)
    pairs = zip(elements_of(a, n), elements_of(b, n), strict=True)
    return planes_of([reference.mul(x, y, poly) for x, y in pairs], n)


mul_bitsliced_op.fake(like_first)


@mul_bitsliced_op.planner
def _(a: Tensor, b: Tensor, *, modulus: str) -> Binary:
    n, (taps, inverse_taps) = degree_of(modulus), _barrett(modulus)
    if n <= unrolled.MAX_DEGREE.value:
        return _by_tile(
            Launch(unrolled.mul_unrolled, num_warps=1, N=n, TAPS=taps, INVERSE_TAPS=inverse_taps), n
        )

    warps, send = _count_warps(n, a), Prepare().send
    resident = _resident_warps(a) // warps
    shifts = *(-tap for tap in taps), *(n - tap for tap in inverse_taps)
    launch = Launch(
        blocked.mul_blocked,
        num_warps=warps,
        N=n,
        TAPS=len(taps),
        INVERSE_TAPS=len(inverse_taps),
        REACH=max(inverse_taps, default=1) - 1,
        WARPS=warps,
    )

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        (tiles, _, words), out = a.shape, contiguous_like(a)
        programs = tiles if tiles <= resident else min(tiles, multiprocessors(a) * resident)
        products = new_vector(a, programs * 2 * n * words, torch.int32)
        launch(programs, a.contiguous(), b.contiguous(), out, products, send(shifts, a), tiles)
        return out

    return multiply


@op("gf2_clmul_bitsliced")
def clmul_bitsliced_op(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    pairs = zip(elements_of(a, n), elements_of(b, n), strict=True)
    return planes_of([reference.clmul(x, y, n) for x, y in pairs], 2 * n)


@clmul_bitsliced_op.fake
def _(a: Tensor, b: Tensor, *, n: int) -> Tensor:
    return a.new_empty(a.shape[0], 2 * a.shape[1], a.shape[2])


@clmul_bitsliced_op.planner
def _(a: Tensor, b: Tensor, *, n: int) -> Binary:
    if n <= unrolled.MAX_DEGREE.value:
        return _by_tile(Launch(unrolled.mul_unrolled, num_warps=1, N=n, TAPS=None, INVERSE_TAPS=None), 2 * n)
    warps = _count_warps(n, a)
    return _by_tile(Launch(blocked.clmul_blocked, num_warps=warps, N=n, WARPS=warps), 2 * n)


def _by_tile(launch: Launch, planes: int) -> Binary:
    """For a kernel in which one program writes one tile, of this many planes."""

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        out = new_planes(a, tiles := a.shape[0], planes)
        launch(tiles, a.contiguous(), b.contiguous(), out)
        return out

    return multiply


def _resident_warps(like: Tensor) -> int:
    return multiprocessor(like).registers // _REGISTERS_PER_WARP


def _count_warps(n: int, like: Tensor) -> int:
    """As many as there are pairs of diagonals to keep busy."""
    pairs = ceil_div(n, 2 * blocked.BLOCK.value)
    return 1 if INTERPRETED.value else min(_resident_warps(like), 1 << pairs.bit_length() - 1)
