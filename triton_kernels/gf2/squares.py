"""Bitsliced squares. Plane 2i of an unreduced square is plane i of its root, and the odd planes are zero.

So only the reduction is left. It is Barrett's, with the `shifts` that `leaves.multiply_leaves` describes.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2.transpose import WORDS

BLOCK = tl.constexpr(64)  # planes at a time


@triton.jit
def _unreduced(a_ptr, plane, live, N: tl.constexpr):
    return tl.load(a_ptr + (plane >> 1) * WORDS, mask=live & (plane & 1 == 0) & (plane < 2 * N), other=0)


@kernel
def square_planes(
    a_ptr,
    out_ptr,
    quotient_ptr,
    shifts_ptr,
    N: tl.constexpr,
    TAPS: tl.constexpr,
    INVERSE_TAPS: tl.constexpr,
    REACH: tl.constexpr,
):
    """One program squares one tile. It keeps its quotient's first `REACH` planes in `quotient`."""
    tile, word = tl.program_id(0).to(tl.int64), tl.arange(0, WORDS)[None, :]
    a_ptr, out_ptr = a_ptr + tile * (N * WORDS) + word, out_ptr + tile * (N * WORDS) + word
    quotient_ptr += tile * (REACH * WORDS) + word
    for first in range(0, REACH, BLOCK):
        plane = first + tl.arange(0, BLOCK)[:, None]
        total = _unreduced(a_ptr, N + plane, plane < REACH, N)
        for i in tl.range(INVERSE_TAPS, loop_unroll_factor=4):
            total ^= _unreduced(a_ptr, N + plane + tl.load(shifts_ptr + TAPS + i), plane < REACH, N)
        tl.store(quotient_ptr + plane * WORDS, total, mask=plane < REACH)
    tl.debug_barrier()
    for first in range(0, N, BLOCK):
        plane = first + tl.arange(0, BLOCK)[:, None]
        total = _unreduced(a_ptr, plane, plane < N, N)
        for i in tl.range(TAPS, loop_unroll_factor=4):
            source = plane + tl.load(shifts_ptr + i)
            total ^= _unreduced(a_ptr, N + source, source >= REACH, N)
            total ^= tl.load(quotient_ptr + source * WORDS, mask=(source >= 0) & (source < REACH), other=0)
        tl.store(out_ptr + plane * WORDS, total, mask=plane < N)
