"""Multiplication in large fields, a block of 32 planes of the result at a time.

Three launches follow Barrett's method. `high_half` writes the product's planes from N up, `to_quotient`
turns them into the quotient by the modulus, and `low_half` adds the quotient times the modulus to the
planes below N. Blocks don't depend on each other, so a tile's blocks run side by side and share the cache.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.gf2.transpose import WORDS
from bitwarp.triton_kernels.gf2.unrolled import add

BLOCK = tl.constexpr(32)
_HALF = tl.constexpr(BLOCK // 2)


@triton.jit
def _load(tile_ptr, first, COUNT: tl.constexpr, N: tl.constexpr):
    """`COUNT` planes from `first`. Those outside 0 to `N` are zero."""
    tile_ptr += first * WORDS
    planes = ()
    for i in tl.static_range(COUNT):
        planes += (ptx.load_word_if((first + i).to(tl.uint32) < N, tile_ptr + i * WORDS),)
    return planes


@triton.jit
def _store(tile_ptr, first, planes, N: tl.constexpr):
    for i in tl.static_range(BLOCK):
        tl.store(tile_ptr + first * WORDS + i * WORDS, planes[i], mask=first + i < N)


@triton.jit
def _accumulate(total, diagonals, vector):
    """total + T * vector, for the 16 x 16 Toeplitz matrix with these 31 diagonals."""
    result = ()
    for row in tl.static_range(_HALF):
        plane = total[row]
        for column in tl.static_range(_HALF):
            plane = ptx.xor_and(plane, diagonals[_HALF - 1 + row - column], vector[column])
        result += (plane,)
    return result


@triton.jit
def _product_block(a_ptr, b_ptr, first, N: tl.constexpr):
    """Planes `first` to `first + 32` of a * b.

    Each block of b meets a Toeplitz matrix of a's planes. In halves that is [[T1, T0], [T2, T1]] times
    [b0, b1], which takes three products: T1 (b0 + b1) for both rows, (T0 + T1) b1 and (T2 + T1) b0.
    """
    both = (tl.zeros([WORDS], tl.int32),) * _HALF
    upper, lower = both, both
    j = tl.maximum(first - N + 1, 0) // BLOCK * BLOCK
    while j < tl.minimum(first + BLOCK, N):
        a = _load(a_ptr, first - j - (BLOCK - 1), 2 * BLOCK - 1, N)
        b = _load(b_ptr, j, BLOCK, N)
        t1 = a[_HALF : _HALF + BLOCK - 1]
        both = _accumulate(both, t1, add(b[:_HALF], b[_HALF:], _HALF))
        upper = _accumulate(upper, add(t1, a, BLOCK - 1), b[_HALF:])
        lower = _accumulate(lower, add(t1, a[BLOCK:], BLOCK - 1), b[:_HALF])
        j += BLOCK
    return add(upper + lower, both + both, BLOCK)


@triton.jit
def _add_shifted(total, tile_ptr, first, shifts_ptr, NUM_SHIFTS: tl.constexpr, N: tl.constexpr):
    """Add the block that starts at `first + shift`, for each shift."""
    for i in range(NUM_SHIFTS):
        total = add(total, _load(tile_ptr, first + tl.load(shifts_ptr + i), BLOCK, N), BLOCK)
    return total


@triton.jit
def _place(N: tl.constexpr):
    """Each thread's offset in this program's tile, and the first plane of its block."""
    BLOCKS: tl.constexpr = (N + BLOCK - 1) // BLOCK
    tile = (tl.program_id(0) // BLOCKS).to(tl.int64)
    return tile * (N * WORDS) + tl.arange(0, WORDS), tl.program_id(0) % BLOCKS * BLOCK


@triton.jit
def high_half(a_ptr, b_ptr, high_ptr, N: tl.constexpr):
    """One warp writes one block of one tile."""
    at, first = _place(N)
    _store(high_ptr + at, first, _product_block(a_ptr + at, b_ptr + at, N + first, N), N)


@triton.jit
def to_quotient(high_ptr, shifts_ptr, NUM_SHIFTS: tl.constexpr, REACH: tl.constexpr, N: tl.constexpr):
    """One warp updates the first `REACH` planes of one tile in place. Each needs only planes above it."""
    high_ptr += tl.program_id(0).to(tl.int64) * (N * WORDS) + tl.arange(0, WORDS)
    for block in range((REACH + BLOCK - 1) // BLOCK):
        first = tl.cast(block * BLOCK, tl.int32)
        planes = _add_shifted(_load(high_ptr, first, BLOCK, N), high_ptr, first, shifts_ptr, NUM_SHIFTS, N)
        _store(high_ptr, first, planes, N)


@triton.jit
def low_half(a_ptr, b_ptr, quotient_ptr, out_ptr, shifts_ptr, NUM_SHIFTS: tl.constexpr, N: tl.constexpr):
    """One warp writes one block of one tile."""
    at, first = _place(N)
    planes = _product_block(a_ptr + at, b_ptr + at, first, N)
    _store(out_ptr + at, first, _add_shifted(planes, quotient_ptr + at, first, shifts_ptr, NUM_SHIFTS, N), N)
