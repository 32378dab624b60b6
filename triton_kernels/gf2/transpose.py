"""Between packed elements and bit planes.

A tile is 1,024 elements, stored as n planes of 32 words. Bit j of word w belongs to element 32 * j + w, so
a warp reads whole rows on both sides and each thread transposes its own 32 x 32 bits in registers.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel

WORDS = tl.constexpr(32)
TILE = tl.constexpr(32 * WORDS)


@triton.jit
def _swap_blocks(rows, SIZE: tl.constexpr):
    """Swap the off-diagonal blocks of every square of 2 x 2 blocks, each of `SIZE` x `SIZE` bits."""
    LOW: tl.constexpr = 0xFFFFFFFF // ((1 << SIZE) + 1)
    swapped = ()
    for i in tl.static_range(32):
        if SIZE == 16:
            row = ptx.pick_bytes(rows[i], rows[i ^ SIZE], 0x3276 if i & SIZE else 0x5410)
        elif SIZE == 8:
            row = ptx.pick_bytes(rows[i], rows[i ^ SIZE], 0x3715 if i & SIZE else 0x6240)
        elif i & SIZE:
            row = ptx.pick_bits(rows[i], rows[i ^ SIZE] >> SIZE, LOW)
        else:
            row = ptx.pick_bits(rows[i ^ SIZE] << SIZE, rows[i], LOW)
        swapped += (row,)
    return swapped


@triton.jit
def transpose(rows):
    """Bit j of word i becomes bit i of word j."""
    for step in tl.static_range(5):
        rows = _swap_blocks(rows, 16 >> step)
    return rows


@triton.jit
def _place(N: tl.constexpr, GROUP: tl.constexpr):
    """This program's tile, and each thread's word and limb."""
    GROUPS: tl.constexpr = (N + 64 * GROUP - 1) // (64 * GROUP)
    thread = tl.arange(0, WORDS * GROUP)
    tile = (tl.program_id(0) // GROUPS).to(tl.int64)
    return tile, thread // GROUP, tl.program_id(0) % GROUPS * GROUP + thread % GROUP


@triton.jit
def _place_in_order(N: tl.constexpr, GROUP: tl.constexpr):
    """As `_place`, but the threads take a tile's limbs as they lie. Those past its end get limb `LIMBS`."""
    LIMBS: tl.constexpr = (N + 63) // 64
    GROUPS: tl.constexpr = (LIMBS + GROUP - 1) // GROUP
    at = tl.program_id(0) % GROUPS * (WORDS * GROUP) + tl.arange(0, WORDS * GROUP)
    tile = (tl.program_id(0) // GROUPS).to(tl.int64)
    return tile, at // LIMBS, tl.where(at < WORDS * LIMBS, at % LIMBS, LIMBS)


@kernel
def bitslice(packed_ptr, planes_ptr, count: tl.int64, N: tl.constexpr, GROUP: tl.constexpr):
    """One program slices `GROUP` neighbouring limbs of one tile, enough to use whole memory sectors."""
    LIMBS: tl.constexpr = (N + 63) // 64
    tile, word, limb = _place(N, GROUP)
    live = tl.where(limb < LIMBS, tl.minimum(count - tile * TILE, TILE).to(tl.int32) - word, 0)
    source = packed_ptr + tile * (TILE * LIMBS) + word * LIMBS + limb
    low, high = (), ()
    for j in tl.static_range(32):
        bits = tl.load(source + WORDS * LIMBS * j, mask=WORDS * j < live, other=0).to(tl.uint64)
        low += (bits.to(tl.uint32),)
        high += ((bits >> 32).to(tl.uint32),)

    planes = transpose(low)
    if N > 32:
        planes += transpose(high)
    target = planes_ptr + (tile * N + 64 * limb) * WORDS + word
    for i in tl.static_range(min(N, 64)):
        tl.store(target + WORDS * i, planes[i], mask=64 * limb < N - i)


@kernel
def unbitslice(planes_ptr, packed_ptr, count: tl.int64, N: tl.constexpr, GROUP: tl.constexpr):
    """The inverse of `bitslice`. Bits from `N` up are written as zeros."""
    LIMBS: tl.constexpr = (N + 63) // 64
    if LIMBS > GROUP and LIMBS % GROUP != 0:  # programs that write parts of one sector are slow
        tile, word, limb = _place_in_order(N, GROUP)
    else:
        tile, word, limb = _place(N, GROUP)
    source = planes_ptr + (tile * N + 64 * limb) * WORDS + word
    planes = ()
    for i in tl.static_range(min(N, 64)):
        planes += (tl.load(source + WORDS * i, mask=64 * limb < N - i, other=0).to(tl.uint32),)
    planes += (tl.zeros(word.shape, tl.uint32),) * (64 - len(planes))

    low = transpose(planes[:32])
    if N > 32:
        high = transpose(planes[32:])
    live = tl.where(limb < LIMBS, tl.minimum(count - tile * TILE, TILE).to(tl.int32) - word, 0)
    target = packed_ptr + tile * (TILE * LIMBS) + word * LIMBS + limb
    for j in tl.static_range(32):
        bits = low[j]
        if N > 32:
            bits = (high[j].to(tl.uint64) << 32) | bits
        tl.store(target + WORDS * LIMBS * j, bits, mask=WORDS * j < live)
