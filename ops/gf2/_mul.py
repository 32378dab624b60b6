"""`torch.ops.bitwarp.gf2_mul` and `gf2_mul_bitsliced`.

The modulus travels as a hex string, because an op's ints must fit in 63 bits.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div, upload
from bitwarp.ops.gf2._bitslice import TILE, elements_of, planes_of, slice_elements, unslice_elements
from bitwarp.ops.gf2._packed import batch_shape, element_size, from_ints, limb_shape, to_ints
from bitwarp.reference import polynomial
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import blocked, unrolled

# A packed multiply holds up to four sliced copies of what it works on. Taking half at a time keeps that
# within the operands' own size. Below this many bytes, the extra launches would cost more than they save.
_HALVE_ABOVE = 16 << 20


class _Barrett(NamedTuple):
    """The exponents below n of the modulus, and of x^2n div the modulus."""

    n: int
    taps: tuple[int, ...]
    inverse_taps: tuple[int, ...]


@functools.lru_cache(maxsize=256)
def _barrett(modulus: str) -> _Barrett:
    poly = int(modulus, 16)
    n = polynomial.degree(poly)
    inverse = polynomial.divide(1 << (2 * n), poly)[0]
    # The product's high half has degree n - 2 at most, so x^0 and x^1 can't reach the quotient.
    inverse_taps = [tap for tap in polynomial.exponents(inverse)[:-1] if tap > 1]
    return _Barrett(n, tuple(polynomial.exponents(poly)[:-1]), tuple(inverse_taps))


@op("gf2_mul")
def mul_op(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    """Multiply packed operands of one shape."""
    barrett = _barrett(modulus)
    n = barrett.n
    if not runs_kernels(a):
        return from_ints(
            _run_reference(to_ints(a, n), to_ints(b, n), modulus), n, batch_shape(a, n), a.device
        )

    out = a.new_empty(a.shape)
    count = batch_shape(a, n).numel()
    step = TILE * (count // (TILE * (2 if count * element_size(n) > _HALVE_ABOVE else 1)) + 1)
    parts = [tensor.reshape(count, *limb_shape(n)).split(step) for tensor in (a, b, out)]
    for a_part, b_part, out_part in zip(*parts, strict=True):
        unslice_elements(
            _mul_planes(slice_elements(a_part, n), slice_elements(b_part, n), barrett), out_part, n
        )
    return out


@op("gf2_mul_bitsliced")
def mul_bitsliced_op(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    barrett = _barrett(modulus)
    if not runs_kernels(a):
        return planes_of(
            _run_reference(elements_of(a, barrett.n), elements_of(b, barrett.n), modulus), barrett.n
        )
    return _mul_planes(a.contiguous(), b.contiguous(), barrett)


def _like_first(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    return a.new_empty(a.shape)


fake(mul_op)(_like_first)
fake(mul_bitsliced_op)(_like_first)


def _run_reference(a: list[int], b: list[int], modulus: str) -> list[int]:
    poly = int(modulus, 16)
    return [reference.mul(x, y, poly) for x, y in zip(a, b, strict=True)]


def _mul_planes(a: Tensor, b: Tensor, barrett: _Barrett) -> Tensor:
    out, tiles = a.new_empty(a.shape), len(a)
    n, taps, inverse_taps = barrett
    if n <= unrolled.MAX_DEGREE.value:
        launch(unrolled.mul, tiles, a, b, out, N=n, TAPS=taps, INVERSE_TAPS=inverse_taps, num_warps=1)
        return out

    shifts = upload([-tap for tap in taps] + [n - tap for tap in inverse_taps], torch.int32, a)
    quotient, blocks = a.new_empty(a.shape), tiles * ceil_div(n, blocked.BLOCK.value)
    launch(blocked.high_half, blocks, a, b, quotient, N=n, num_warps=1)
    if inverse_taps:
        constants = {"NUM_SHIFTS": len(inverse_taps), "REACH": inverse_taps[-1] - 1, "N": n}
        launch(blocked.to_quotient, tiles, quotient, shifts[len(taps) :], num_warps=1, **constants)
    launch(blocked.low_half, blocks, a, b, quotient, out, shifts, NUM_SHIFTS=len(taps), N=n, num_warps=1)
    return out
