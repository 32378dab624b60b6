"""From the bitmap of hits to each packet's fingerprints.

A packet's hits are a run of ranks, found from its two ends alone. `hits` is the bitmap, each segment's first
rank and each packet's. `out` is the values, their positions, and where each packet's share of them starts.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status, totals, unaligned
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.rabin import bitmap, packets, scan, tables
from bitwarp.triton_kernels.rabin.bitmap import SEGMENT
from bitwarp.triton_kernels.search import last_at_most, last_at_most_by_warp

BLOCK = block_size(128)
COUNTED = tl.constexpr(512)  # packets at a time, one for each thread


@triton.jit
def _append_word(lookup, value, word, next_word, shift, BYTES: tl.constexpr, R: tl.constexpr):
    """Append `BYTES` bytes, starting `shift` bits into `word`."""
    joined = unaligned.straddling(word, next_word, shift)
    for i in tl.static_range(BYTES):
        value = tables.append_byte(lookup, value, (joined >> (i // 4 * 32)).to(tl.uint32), i % 4, R)
    return value


@triton.jit
def fingerprint_at(lookup, data_ptr, size, start, R: tl.constexpr):
    """Read the window as aligned 8-byte words. The buffer's last, partial one is pieced together."""
    last_word = unaligned.last_word(data_ptr, size)
    index, shift = start >> 3, ((start & 7) * 8).to(tl.uint64)
    value = tl.zeros(start.shape, tl.uint64)
    word = unaligned.word_at(data_ptr, size, index, last_word)
    for i in tl.range(R.window // 8, loop_unroll_factor=4):
        next_word = unaligned.word_at(data_ptr, size, index + i + 1, last_word)
        value = _append_word(lookup, value, word, next_word, shift, 8, R)
        word = next_word
    next_word = unaligned.word_at(data_ptr, size, index + R.window // 8 + 1, last_word)
    return _append_word(lookup, value, word, next_word, shift, R.window % 8, R)


@triton.jit
def _rank_first(ranks_ptr, state_ptr, size, ticket, rankers):
    """The first tickets each rank `SUMMED` segments. The last of those, and all later ones, wait for that.

    Return the ticket's number among those that have waited. For the others it is negative.
    """
    done_ptr, is_alone = state_ptr + totals.MOST_PROGRAMS, tl.num_programs(0) == 1
    if ticket < rankers:
        entries = (size // scan.TILE + 1) * scan.THREADS + 1
        totals.accumulate(ranks_ptr, state_ptr, None, None, entries, totals.SUMMED, ticket, totals.SUMMED)
        tl.debug_barrier()
        if not is_alone:
            tl.atomic_add(done_ptr, 1, sem="release")
    done = tl.where(is_alone | (ticket < rankers - 1), rankers, 0)
    while done < rankers:
        done = tl.atomic_add(done_ptr, 0, sem="acquire").to(tl.int32)
    tl.debug_barrier()
    return ticket - tl.maximum(rankers - 1, 0)


@kernel(any_alignment=["shares_ptr", "total_ptr"])
def count_packets(
    offsets_ptr,
    hits,
    shares_ptr,
    ranking_ptr,
    state_ptr,
    total_ptr,
    status_ptr,
    size: tl.int64,
    num_packets: tl.int64,
    each: tl.int64,
    cap: tl.int64,
    window: tl.int32,
    rankers: tl.int32,
):
    """One program fills `each` entries of `shares`, first with counts and then with their running totals.

    Entry p + 1 checks packet p's offsets, and writes its first rank. `totals` describes the other pointers.
    With `rankers`, the segments still have counts in place of ranks, and `ranking` is their total's state.
    """
    bitmap_ptr, ranks_ptr, first_ranks_ptr = hits
    ticket = _rank_first(ranks_ptr, ranking_ptr, size, totals.take_ticket(state_ptr), rankers)
    if ticket >= 0:
        first, entries = ticket.to(tl.int64) * each, num_packets + 1
        last = tl.minimum(first + each - 1, num_packets)
        while first <= last:
            entry = first + tl.arange(0, COUNTED)
            start, end, valid = packets.before(offsets_ptr, entry, num_packets, size)
            rank = bitmap.rank(bitmap_ptr, ranks_ptr, tl.minimum(start + window - 1, end))
            count = tl.minimum(bitmap.rank(bitmap_ptr, ranks_ptr, end) - rank, cap)
            tl.store(first_ranks_ptr + entry - 1, rank, mask=(entry > 0) & (entry <= last))
            tl.store(shares_ptr + entry, tl.where(valid, count, totals.INVALID), mask=entry <= last)
            first += COUNTED
        tl.debug_barrier()
        totals.accumulate(shares_ptr, state_ptr, total_ptr, status_ptr, entries, each, ticket, COUNTED)


@triton.jit
def _packet_of(shares_ptr, num_packets, first, slot):
    """A program's slots start at `first`. Unless packets with no hit lie between, theirs are neighbours."""
    earliest = last_at_most_by_warp(shares_ptr, num_packets, first)
    near = tl.minimum(num_packets - earliest, 2 * BLOCK)
    count = tl.where(tl.load(shares_ptr + earliest + near) >= first + BLOCK, near, num_packets - earliest)
    return last_at_most(shares_ptr, earliest + tl.zeros_like(slot), count, slot, count)


@triton.jit
def _read_again(lookup, data_ptr, size, hits, segment, rank, R: tl.constexpr):
    """The position and the fingerprint of the hit that has this rank."""
    tables.build(lookup, tl.arange(0, BLOCK), R)
    position = bitmap.select(hits[0], segment, (rank - tl.load(hits[1] + segment)).to(tl.int32))
    tl.debug_barrier()
    return position, fingerprint_at(lookup, data_ptr, size, position - R.window + 1, R).to(tl.int64)


@kernel
def emit_fingerprints(
    data_ptr,
    offsets_ptr,
    hits,
    kept_ptr,
    out,
    status_ptr,
    size: tl.int64,
    num_packets: tl.int64,
    capacity: tl.int64,
    R: tl.constexpr,
):
    """One lane writes one fingerprint: it finds its packet, and then its hit.

    If the scan hasn't kept them all, a program reads its windows again. Either way, the work per lane is the
    same however the hits are spread over packets.
    """
    _, ranks_ptr, first_ranks_ptr = hits
    values_ptr, positions_ptr, shares_ptr = out
    first, lookup = tl.program_id(0).to(tl.int64) * BLOCK, ptx.shared_memory(tables.SIZE)
    total = tl.load(shares_ptr + num_packets)
    status.report(status_ptr, status.OVERFLOW, (first == 0) & (total > capacity))
    total = tl.minimum(total, capacity)
    if first < total:
        thread = tl.arange(0, BLOCK)
        slot = tl.minimum(first + thread, total - 1)
        packet = _packet_of(shares_ptr, num_packets, first, slot)
        rank = tl.load(first_ranks_ptr + packet) + slot - tl.load(shares_ptr + packet)
        start, end = tl.load(offsets_ptr + packet), tl.load(offsets_ptr + packet + 1)
        segments = (end - 1) // SEGMENT - start // SEGMENT + 1
        segment = last_at_most(ranks_ptr, start // SEGMENT, segments, rank, tl.max(segments))
        if kept_ptr is None:
            position, value = _read_again(lookup, data_ptr, size, hits, segment, rank, R)
        else:
            in_tile = rank - tl.load(ranks_ptr + (segment & -scan.THREADS))
            if tl.max(in_tile) < scan.KEPT:
                kept = tl.load(kept_ptr + segment // scan.THREADS * scan.KEPT + in_tile)
                position, value = segment * SEGMENT + (kept & (SEGMENT - 1)), kept & -SEGMENT
            else:
                position, value = _read_again(lookup, data_ptr, size, hits, segment, rank, R)
        tl.store(values_ptr + slot, value, mask=first + thread < total)
        tl.store(positions_ptr + slot, position - start, mask=first + thread < total)
