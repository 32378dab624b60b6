"""Bitsliced multiplication in large fields, in blocks of 32 planes.

One program owns one tile at a time. Its warps share out the blocks of the result, so they read the same
operands through the L1 cache. The unreduced product passes through scratch that stays in the L2.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2.transpose import WORDS
from bitwarp.triton_kernels.gf2.unrolled import join_halves
from bitwarp.triton_kernels.tuples import add, repeat

BLOCK = tl.constexpr(32)
_PREFETCHED = tl.constexpr(256)
# Two levels of Karatsuba's method make nine products of 8 x 8 planes. A third would overflow the registers.
_LEAF = tl.constexpr(8)
_SUMS = tl.constexpr(9 * (2 * _LEAF.value - 1))


@triton.jit
def _load(tile_ptr, first, N: tl.constexpr, WHOLE: tl.constexpr = False):
    """The block of planes from `first`. Those outside 0 to `N` are zero. `WHOLE` says none is."""
    tile_ptr += first * WORDS
    planes = ()
    for i in tl.static_range(BLOCK):
        if WHOLE:
            planes += (ptx.load_word(tile_ptr + i * WORDS),)
        else:
            planes += (ptx.load_word_if((first + i).to(tl.uint32) < N, tile_ptr + i * WORDS),)
    return planes


@triton.jit
def _load_anywhere(tile_ptr, first, N: tl.constexpr):
    """`_load`, with masks only at the ends."""
    if (first >= 0) & (first <= N - BLOCK):
        planes = _load(tile_ptr, first, N, True)
    else:
        planes = _load(tile_ptr, first, N)
    return planes


@triton.jit
def _store(tile_ptr, first, planes, N: tl.constexpr, FINAL: tl.constexpr = False):
    tile_ptr += first * WORDS
    for i in tl.static_range(BLOCK):
        if N % BLOCK.value == 0:
            ptx.store_word_if(first < N, tile_ptr + i * WORDS, planes[i], FINAL)
        else:
            ptx.store_word_if(first < N - i, tile_ptr + i * WORDS, planes[i], FINAL)


@triton.jit
def _accumulate(sums, a, b, SIZE: tl.constexpr):
    """Add a * b to sums that are kept as Karatsuba's partial products: low, high and middle, end to end."""
    if SIZE == _LEAF:
        result = ()
        for k in tl.static_range(2 * SIZE - 1):
            plane = sums[k]
            for i in tl.static_range(max(0, k - SIZE + 1), min(k + 1, SIZE)):
                plane = ptx.xor_and(plane, a[i], b[k - i])
            result += (plane,)
        return result
    else:
        HALF: tl.constexpr = SIZE // 2
        THIRD: tl.constexpr = len(sums) // 3
        low = _accumulate(sums[:THIRD], a[:HALF], b[:HALF], HALF)
        high = _accumulate(sums[THIRD : 2 * THIRD], a[HALF:], b[HALF:], HALF)
        a_sum, b_sum = add(a[:HALF], a[HALF:], HALF), add(b[:HALF], b[HALF:], HALF)
        return low + high + _accumulate(sums[2 * THIRD :], a_sum, b_sum, HALF)


@triton.jit
def _recombine(sums, SIZE: tl.constexpr):
    """The 2 * `SIZE` - 1 planes that `_accumulate`'s sums stand for."""
    if SIZE == _LEAF:
        return sums
    else:
        THIRD: tl.constexpr = len(sums) // 3
        low, high = _recombine(sums[:THIRD], SIZE // 2), _recombine(sums[THIRD : 2 * THIRD], SIZE // 2)
        return join_halves(low, _recombine(sums[2 * THIRD :], SIZE // 2), high, SIZE // 2)


@triton.jit
def _diagonal(a_ptr, b_ptr, d, N: tl.constexpr):
    """The sum of block i of a times block d - i of b, as 64 planes."""
    zero = tl.zeros([WORDS], tl.int32)
    sums = repeat(zero, _SUMS)
    i, last = tl.maximum(d - (N - 1) // BLOCK, 0), tl.minimum(d, (N - 1) // BLOCK)
    while i <= last:
        if N % BLOCK.value == 0:
            a, b = _load(a_ptr, (d - i) * BLOCK, N, True), _load(b_ptr, i * BLOCK, N, True)
        else:
            a, b = _load_anywhere(a_ptr, (d - i) * BLOCK, N), _load_anywhere(b_ptr, i * BLOCK, N)
        sums = _accumulate(sums, a, b, BLOCK)
        i += 1
    return _recombine(sums, BLOCK) + (zero,)


@triton.jit
def _add_diagonal(planes, product_ptr, d, N: tl.constexpr):
    """Diagonal d covers blocks d and d + 1. The even ones come first, and tile the product between them."""
    low, high = planes[:BLOCK], planes[BLOCK:]
    if d % 2 == 1:
        low = add(low, _load_anywhere(product_ptr, d * BLOCK, 2 * N), BLOCK)
        high = add(high, _load_anywhere(product_ptr, (d + 1) * BLOCK, 2 * N), BLOCK)
    _store(product_ptr, d * BLOCK, low, 2 * N)
    _store(product_ptr, (d + 1) * BLOCK, high, 2 * N)


@triton.jit
def _multiply(a_ptr, b_ptr, product_ptr, warp, N: tl.constexpr, WARPS: tl.constexpr):
    """Write the 2N planes of a * b.

    Block i of a times block j of b belongs to *diagonal* i + j. With four blocks in each operand:

        diagonal             0  1  2  3  4  5  6
        products in it       1  2  3  4  3  2  1
        its `pair`           0  0  1  1  0  0  1
        its `parity`         0  1  0  1  0  1  0

    Neighbouring diagonals overlap in the result, so all the even ones go first, and then the odd ones. A warp
    takes a diagonal from the rising half with its like from the falling half: each pair is as much work.
    """
    BLOCKS: tl.constexpr = (N + BLOCK - 1) // BLOCK
    PAIRS: tl.constexpr = (BLOCKS + 1) // 2
    for parity in range(2):
        pair = warp
        while pair < PAIRS:
            diagonal = 2 * pair + parity
            while diagonal < 2 * BLOCKS - 1:  # twice at most. As a loop, its long body is compiled once
                _add_diagonal(_diagonal(a_ptr, b_ptr, diagonal, N), product_ptr, diagonal, N)
                diagonal += 2 * PAIRS
            pair += WARPS
        tl.debug_barrier()


@triton.jit
def _add_shifted(total, tile_ptr, first, shifts_ptr, NUM_SHIFTS: tl.constexpr, N: tl.constexpr):
    """Add the block that starts at `first + shift`, for each shift."""
    for i in range(NUM_SHIFTS):
        total = add(total, _load_anywhere(tile_ptr, first + tl.load(shifts_ptr + i), N), BLOCK)
    return total


@triton.jit
def _prefetch(tile_ptr, warp, N: tl.constexpr, WARPS: tl.constexpr):
    """Ask for a tile's first planes, one for each thread at a time."""
    for turn in tl.static_range((min(N, _PREFETCHED) + WARPS * ptx.WARP - 1) // (WARPS * ptx.WARP)):
        plane = (warp + turn * WARPS) * ptx.WARP + tl.arange(0, ptx.WARP)
        ptx.prefetch(tile_ptr + tl.minimum(plane, N - 1) * WORDS)


@kernel
def clmul_blocked(a_ptr, b_ptr, out_ptr, N: tl.constexpr, WARPS: tl.constexpr):
    """One program writes the 2 N planes of one tile's unreduced products."""
    start, word = tl.program_id(0).to(tl.int64) * (N * WORDS), tl.arange(0, WORDS)
    _multiply(
        a_ptr + start + word, b_ptr + start + word, out_ptr + 2 * start + word, ptx.warp_index(), N, WARPS
    )


@kernel
def mul_blocked(
    a_ptr,
    b_ptr,
    out_ptr,
    scratch_ptr,
    shifts_ptr,
    tiles: tl.int32,
    N: tl.constexpr,
    TAPS: tl.constexpr,
    INVERSE_TAPS: tl.constexpr,
    REACH: tl.constexpr,
    WARPS: tl.constexpr,
):
    """Multiply, then reduce by Barrett's method.

    `shifts_ptr` has the `TAPS` shifts that multiply by the modulus, and then the `INVERSE_TAPS` that turn
    the product's high half into the quotient. Those change only its first `REACH` planes.
    """
    tile, warp, word = tl.program_id(0).to(tl.int64), ptx.warp_index(), tl.arange(0, WORDS)
    low_ptr = scratch_ptr + tile * (2 * N * WORDS) + word
    high_ptr = low_ptr + N * WORDS
    while tile < tiles:
        at = tile * (N * WORDS) + word
        _multiply(a_ptr + at, b_ptr + at, low_ptr, warp, N, WARPS)
        tile += tl.num_programs(0)
        if tile < tiles:
            _prefetch(a_ptr + tile * (N * WORDS), warp, N, WARPS)
            _prefetch(b_ptr + tile * (N * WORDS), warp, N, WARPS)

        for turn in range((REACH + WARPS * BLOCK - 1) // (WARPS * BLOCK)):
            first = (warp + turn * WARPS) * BLOCK
            planes = _load_anywhere(high_ptr, first, N)
            if first < REACH:
                planes = _add_shifted(planes, high_ptr, first, shifts_ptr + TAPS, INVERSE_TAPS, N)
            tl.debug_barrier()  # it is safe in place, as a plane needs only those above it
            _store(high_ptr, first, planes, N)
        tl.debug_barrier()

        start = warp * BLOCK
        while start < N:
            low = _load(low_ptr, start, N, True)
            _store(out_ptr + at, start, _add_shifted(low, high_ptr, start, shifts_ptr, TAPS, N), N, True)
            start += WARPS * BLOCK
        tl.debug_barrier()
