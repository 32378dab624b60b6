"""Packing codewords into a bitstream, a step of `STEP` symbols at a time.

An entry is a piece of code of up to 16 bits, left-aligned, with its length in the low bits. Funnel shifts
read only the low five bits of their count, so an entry is both the bits to shift in and how far to shift.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.tile import SEGMENT, THREADS

PER_THREAD = tl.constexpr(32)
STEP = tl.constexpr(THREADS * PER_THREAD)
# Two entries up to this long never fill more than one word, so they share one test for a full word.
SHORT_CODE = tl.constexpr(15)


@triton.constexpr_function
def stage_size(max_length):
    """Bytes of shared memory for one step: its end position, its words, and a partial word at each end."""
    return 16 + STEP.value * max_length // 8


@triton.jit
def make_entry(codeword, length):
    return (tl.where(length > 0, codeword.to(tl.uint32) << (-length & 31), 0) | length).to(tl.uint32)


@triton.jit
def look_up_bytes(table, words, live):
    """The entries of each thread's 32 bytes. `live` symbols of the step exist; the others take no bits."""
    entries = ()
    for i in tl.static_range(PER_THREAD):
        entries += (ptx.load_shared(ptx.index_by_byte(table, words[i // 4], i % 4, 4)),)
    if live < STEP:
        kept = ()
        for i in tl.static_range(PER_THREAD):
            kept += (tl.where(tl.arange(0, THREADS) * PER_THREAD + i < live, entries[i], 0),)
        entries = kept
    return entries


@triton.jit
def _append(entries, sums, address, position, recent):
    """Shift the entries into `recent`, and store each word that fills. Return the last, partial word."""
    GROUP: tl.constexpr = len(entries) // len(sums)
    position = position.to(tl.uint32)
    for i in tl.static_range(len(sums)):
        pushed_out = ptx.funnel_left(tl.zeros_like(recent), recent, sums[i])
        for j in tl.static_range(GROUP * i, GROUP * i + GROUP):
            recent = ptx.funnel_left(recent, entries[j], entries[j])
        full = ((position ^ (position + sums[i])) & 32) != 0
        position += sums[i]
        ptx.store_shared_if(full, address, ptx.funnel_right(pushed_out, recent, position))
        address = tl.where(full, address + 4, address)
    return address, ptx.funnel_right(recent, tl.zeros_like(recent), position)


@triton.jit
def write_step(stage, entries, words_ptr, position, recent, SHORT: tl.constexpr):
    """Append one step's entries at bit `position` of `words`. `recent` ends in the bits just before it.

    Each thread stores the words it fills, with zeros where earlier threads' bits belong, and after a
    barrier ORs in its partial last word. The full words then go out side by side.

    Returns the new `position` and `recent`, and the bit at which each thread's entries end.
    """
    thread = tl.arange(0, THREADS)
    sums = entries
    if SHORT:
        sums = ()
        for i in tl.static_range(0, len(entries), 2):
            sums += (entries[i] + entries[i + 1],)
    bits = sums[0]
    for i in tl.static_range(1, len(sums)):
        bits += sums[i]
    bits = (bits & 0xFFFF).to(tl.int32)
    end = (position & 31) + tl.cumsum(bits, 0)

    tl.debug_barrier()
    start, words = end - bits, stage + 4
    address, partial = _append(
        entries, sums, words + (start >> 5) * 4, start, tl.where(thread == 0, recent, 0)
    )
    ptx.store_shared_if(thread == THREADS - 1, address, tl.zeros_like(partial))
    ptx.store_shared_if(thread == THREADS - 1, stage, end)
    tl.debug_barrier()
    ptx.or_shared(address, partial)
    step_end = ptx.load_shared(stage).to(tl.int32)
    tl.debug_barrier()

    first = 0
    while first < step_end >> 5:
        live = first + thread < step_end >> 5
        word = ptx.load_shared_if(live, words + 4 * (first + thread), tl.zeros_like(partial))
        tl.store(words_ptr + (position >> 5) + first + thread, ptx.swap_bytes(word), mask=live)
        first += THREADS
    recent = ptx.funnel_left(tl.zeros_like(recent), ptx.load_shared(words + (step_end >> 5) * 4), step_end)
    return (position & -32) + step_end, recent, (position & -32) + end


@triton.jit
def store_segment_ends(ends_ptr, end, live):
    """Write the index of a step of `live` symbols, given the bit at which each thread's entries end."""
    first_symbol = tl.arange(0, THREADS) * PER_THREAD
    closes_segment = ((first_symbol + PER_THREAD) % SEGMENT == 0) & (first_symbol // SEGMENT * SEGMENT < live)
    tl.store(ends_ptr + first_symbol // SEGMENT, end.to(tl.int16), mask=closes_segment)


@triton.jit
def write_last_bytes(words_ptr, position, recent):
    """Write what is left of the stream after its last full word."""
    byte = tl.arange(0, 4)
    word = ptx.funnel_right(recent, tl.zeros_like(recent), position)
    byte_ptr = (words_ptr + (position >> 5)).to(tl.pointer_type(tl.uint8))
    tl.store(byte_ptr + byte, word >> (24 - 8 * byte), mask=8 * byte < (position & 31))
