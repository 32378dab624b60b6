"""Packing codewords into a bitstream, a step at a time. In a step each thread has a run of symbols.

An entry is a piece of code of up to 16 bits, left-aligned, with its length in the low bits. Funnel shifts
read only the low five bits of their count, so an entry is both the bits to shift in and how far to shift.

Positions count bits from `words_ptr`. A tile's last step may have entries past its last symbol. Its `limit`,
the position at which the tile is known to end, cuts them off.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.format import BYTE_VALUES, SEGMENT
from bitwarp.triton_kernels.vlc.tile import THREADS

TABLE_SIZE = tl.constexpr(4 * BYTE_VALUES)
# Two entries up to this long never fill more than one word, so they share one test for a full word.
SHORT_CODE = tl.constexpr(15)

_WARPS = tl.constexpr(THREADS // ptx.WARP)
_COPY_WORDS = tl.constexpr(3 * THREADS)


@triton.constexpr_function
def stage_size(bits_per_thread):
    """Bytes of shared memory for a step: each warp's total, then the words, rounded up for the copy out."""
    return 16 + 4 * _COPY_WORDS.value * (THREADS.value * bits_per_thread // 32 // _COPY_WORDS.value + 1)


@triton.jit
def make_entry(codeword, length):
    return (tl.where(length > 0, codeword.to(tl.uint32) << (-length & 31), 0) | length).to(tl.uint32)


@triton.jit
def look_up_bytes(table, words):
    entries = ()
    for i in tl.static_range(4 * len(words)):
        entries += (ptx.load_shared(ptx.index_by_byte(table, words[i // 4], i % 4, 4)),)
    return entries


@triton.jit
def place_in_step(SHARE: tl.constexpr, ABREAST: tl.constexpr):
    """Where in a step each thread's `SHARE` symbols start.

    A warp's symbols are `ABREAST` equal parts, and neighbouring threads are at the same point of each.
    """
    thread = tl.arange(0, THREADS)
    lane = thread & (ptx.WARP - 1)
    return (thread - lane + lane % ABREAST * (ptx.WARP // ABREAST) + lane // ABREAST) * SHARE


@triton.jit
def scan(totals, bits, ABREAST: tl.constexpr):
    """The running total of the threads' bits, in the order of their symbols, and the total. A barrier."""
    thread = tl.arange(0, THREADS)
    ptx.assert_one_each(thread)
    parts = tl.reshape(bits, (_WARPS, ptx.WARP // ABREAST, ABREAST))
    running = tl.cumsum(parts, 1)
    if ABREAST > 1:
        by_part = tl.sum(parts, 1, keep_dims=True)
        running += tl.cumsum(by_part, 2) - by_part
    running = tl.reshape(running, (THREADS,))
    ptx.store_shared_if(thread % ptx.WARP == ptx.WARP - 1, totals + 4 * (thread // ptx.WARP), running)
    tl.debug_barrier()
    tl.static_assert(_WARPS == 4)
    by_warp = ptx.load_shared_vector(totals)
    for warp in tl.static_range(_WARPS - 1):
        running += tl.where(thread // ptx.WARP > warp, by_warp[warp].to(tl.int32), 0)
    return running, (by_warp[0] + by_warp[1] + by_warp[2] + by_warp[3]).to(tl.int32)


@triton.jit
def pair_up(entries):
    """The sums of neighbouring entries of up to `SHORT_CODE` bits. Their low bits are sums of lengths."""
    sums = ()
    for i in tl.static_range(0, len(entries), 2):
        sums += (entries[i] + entries[i + 1],)
    return sums


@triton.jit
def low_sum(entries, BITS: tl.constexpr):
    """The sum of the low `BITS` bits, which no codeword may reach into."""
    total = entries[0]
    for i in tl.static_range(1, len(entries)):
        total += entries[i]
    return (total & 2**BITS - 1).to(tl.int32)


@triton.jit
def append(entries, sums, address, position, recent):
    """Shift the entries into `recent`, and store each word that fills. Return the last three arguments."""
    GROUP: tl.constexpr = len(entries) // len(sums)
    for i in tl.static_range(len(sums)):
        pushed_out = ptx.funnel_left(tl.zeros_like(recent), recent, sums[i])
        for j in tl.static_range(GROUP * i, GROUP * i + GROUP):
            recent = ptx.funnel_left(recent, entries[j], entries[j])
        full = ptx.crosses_word(position, position + sums[i])
        position += sums[i]
        ptx.store_shared_if(full, address, ptx.funnel_right(pushed_out, recent, position))
        address = tl.where(full, address + 4, address)
    return address, position, recent


@triton.jit
def partial_word(position, recent):
    """The bits since the last full word, left-aligned."""
    return ptx.funnel_right(recent, tl.zeros_like(recent), position)


@triton.jit
def _copy_out(words, target_ptr, count, MOST: tl.constexpr):
    thread = tl.arange(0, THREADS)
    for first in tl.static_range(0, MOST, _COPY_WORDS):
        if count > first:
            for i in tl.static_range(first, first + _COPY_WORDS, THREADS):
                word = ptx.swap_bytes(ptx.load_shared(words + 4 * thread + 4 * i))
                tl.store(target_ptr + thread + i, word, mask=count - thread > i)


@triton.jit
def write_step(stage, entries, words_ptr, position, recent, limit, LONGEST: tl.constexpr):
    """Append entries of up to `LONGEST` bits at `position`. `recent` ends in the bits just before it.

    Each thread stores the words it fills, with zeros where earlier threads' bits belong, and after a
    barrier ORs in its partial last word. The full words then go out side by side.

    Returns the new `position` and `recent`, and the position at which each thread's entries end.
    """
    thread, words = tl.arange(0, THREADS), stage + 16
    sums = pair_up(entries) if LONGEST <= SHORT_CODE else entries
    bits = low_sum(sums, 16)
    running, total = scan(stage, bits, 1)

    start = (position & 31) + running - bits
    address, stop, own = append(
        entries, sums, words + (start >> 5) * 4, start.to(tl.uint32), tl.where(thread == 0, recent, 0)
    )
    partial = partial_word(stop, own)
    ptx.store_shared_if(thread == THREADS - 1, address, tl.zeros_like(partial))
    tl.debug_barrier()
    ptx.or_shared(address, partial)
    tl.debug_barrier()

    end = tl.minimum(position + total, limit)
    full_words = (end >> 5) - (position >> 5)
    recent = ptx.funnel_left(tl.zeros_like(recent), ptx.load_shared(words + 4 * full_words), end)
    _copy_out(words, words_ptr + (position >> 5), full_words, THREADS * len(entries) * LONGEST // 32)
    return end, recent, tl.minimum(position + running, limit)


@triton.jit
def store_segment_ends(ends_ptr, num_segments, after, end):
    """Add a step to the index, given the symbol and the bit at which each thread's share ends."""
    segment = (after >> 8) - 1
    tl.static_assert(SEGMENT == 1 << 8)
    tl.store(
        ends_ptr + segment, end.to(tl.int16), mask=((after & (SEGMENT - 1)) == 0) & (segment < num_segments)
    )


@triton.jit
def write_last_bytes(words_ptr, position, recent):
    """Write what follows the last full word, padded with zeros to a whole byte."""
    byte = tl.arange(0, 4)
    at, value = (position >> 5) * 4 + byte, partial_word(position, recent) >> (24 - 8 * byte)
    tl.store(words_ptr.to(tl.pointer_type(tl.uint8)) + at, value, mask=8 * at < position)
