"""`torch.ops.bitwarp.gf2_mul_bitsliced` and `gf2_clmul_bitsliced`, on planes of one shape."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._gpu import multiprocessor, multiprocessors
from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div, upload
from bitwarp.ops.gf2._elementwise import like_first
from bitwarp.ops.gf2._transpose import elements_of, planes_of
from bitwarp.reference import polynomial
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import blocked, unrolled
from bitwarp.triton_kernels.interpreter import INTERPRETED

_REGISTERS_PER_WARP = 32 * 256  # `blocked` needs all that a thread can have


class _Barrett(NamedTuple):
    """The exponents below n of the modulus, and of x^2n div the modulus."""

    taps: tuple[int, ...]
    inverse_taps: tuple[int, ...]


@functools.lru_cache(maxsize=256)
def _barrett(modulus: str) -> _Barrett:
    poly = int(modulus, 16)
    inverse = polynomial.divide(1 << (2 * polynomial.degree(poly)), poly)[0]
    # The product's high half has degree n - 2 at most, so x^0 and x^1 can't reach the quotient.
    inverse_taps = [tap for tap in polynomial.exponents(inverse)[:-1] if tap > 1]
    return _Barrett(tuple(polynomial.exponents(poly)[:-1]), tuple(inverse_taps))


@op("gf2_mul_bitsliced")
def mul_bitsliced_op(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    tiles, n, words = a.shape
    if not runs_kernels(a):
        pairs, poly = zip(elements_of(a, n), elements_of(b, n), strict=True), int(modulus, 16)
        return planes_of([reference.mul(x, y, poly) for x, y in pairs], n)

    a, b, out = a.contiguous(), b.contiguous(), like_first(a)
    taps, inverse_taps = _barrett(modulus)
    if n <= unrolled.MAX_DEGREE.value:
        launch(unrolled.mul, tiles, a, b, out, N=n, TAPS=taps, INVERSE_TAPS=inverse_taps, num_warps=1)
        return out

    warps = _count_warps(n, a)
    programs = min(tiles, multiprocessors(a) * (_resident_warps(a) // warps))
    shifts = upload([-tap for tap in taps] + [n - tap for tap in inverse_taps], torch.int32, a)
    launch(
        blocked.mul,
        programs,
        *(a, b, out, a.new_empty(programs, 2 * n, words), shifts, tiles),
        N=n,
        TAPS=len(taps),
        INVERSE_TAPS=len(inverse_taps),
        REACH=max(inverse_taps, default=1) - 1,
        WARPS=warps,
        num_warps=warps,
    )
    return out


fake(mul_bitsliced_op)(like_first)


@op("gf2_clmul_bitsliced")
def clmul_bitsliced_op(a: Tensor, b: Tensor) -> Tensor:
    tiles, n, _ = a.shape
    if not runs_kernels(a):
        pairs = zip(elements_of(a, n), elements_of(b, n), strict=True)
        return planes_of([reference.clmul(x, y, n) for x, y in pairs], 2 * n)

    a, b, out = a.contiguous(), b.contiguous(), _twice_the_planes(a, b)
    if n <= unrolled.MAX_DEGREE.value:
        launch(unrolled.mul, tiles, a, b, out, N=n, TAPS=None, INVERSE_TAPS=None, num_warps=1)
    else:
        warps = _count_warps(n, a)
        launch(blocked.clmul, tiles, a, b, out, N=n, WARPS=warps, num_warps=warps)
    return out


@fake(clmul_bitsliced_op)
def _twice_the_planes(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty(a.shape[0], 2 * a.shape[1], a.shape[2])


def _resident_warps(like: Tensor) -> int:
    return multiprocessor(like).registers // _REGISTERS_PER_WARP


def _count_warps(n: int, like: Tensor) -> int:
    """As many as there are pairs of diagonals to keep busy."""
    pairs = ceil_div(n, 2 * blocked.BLOCK.value)
    return 1 if INTERPRETED.value else min(_resident_warps(like), 1 << pairs.bit_length() - 1)
