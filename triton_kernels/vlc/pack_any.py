"""Packing a tile of any scheme. A thread owns a segment, and takes it a run at a time.

A head may be far larger than shared memory. So the tile is first measured, and then, with its place known,
read again from the cache and written.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.tuples import repeat
from bitwarp.triton_kernels.vlc import blob, checksum, difference, planes, runs, staging, writer
from bitwarp.triton_kernels.vlc.format import MASK_PLANE, RUN, TILE
from bitwarp.triton_kernels.vlc.sample import MISSED
from bitwarp.triton_kernels.vlc.tile import LAP, THREADS, dealt_place, in_warps, longest_segment, pad
from bitwarp.triton_kernels.vlc.writer import TABLE_SIZE


@triton.constexpr_function
def tables_end(width):
    return staging.TABLES.value + (width + 1) * TABLE_SIZE.value


@triton.constexpr_function
def _margin(width):
    """The bytes of the longest segment, and then some."""
    return (blob.most_segment_bits(width) // 8 + 31) // 16 * 16


@triton.jit
def _load_planes(memory, source, at, WIDTH: tl.constexpr, BASED: tl.constexpr):
    """A run's planes, and the base's own words."""
    words = staging.load_run(memory, source, at, source.count == TILE, WIDTH)
    old, ahead = words, tl.minimum(at + LAP, source.count - 1) * WIDTH
    ptx.prefetch(source.data_ptr + ahead)
    if BASED:
        ptx.prefetch(source.base_ptr + ahead)
        old = staging.load_run(memory, source, at, source.count == TILE, WIDTH, True)
        words = difference.subtract(words, old, source.floats, WIDTH)
    return planes.split(words, WIDTH), old


@triton.jit
def _write_planes(total, split, which, target_ptr, at, count, wanted, origin):
    """Store the run at `at` of some planes, which lie one after another with `count` symbols each."""
    for plane in tl.static_range(len(split) // 4):
        if blob.has(which, plane):
            place, words = blob.rank_in(which, plane) * pad(count) + at, split[4 * plane : 4 * plane + 4]
            ptx.store_vector(wanted, target_ptr + place, words)
            total = tl.where(wanted, checksum.add_words(total, words, origin + place), total)
    return total


@triton.jit
def _open_run(tables, scheme, split, live):
    """The set of the elements that have codewords, and the two entries of the mask."""
    present, entries = live, repeat(tl.zeros_like(live), 2)
    if blob.has(scheme.streamed, MASK_PLANE):
        present, entries = runs.nonzero(split) & live, ()
        for byte in tl.static_range(2):
            address = ptx.index_by_byte(tables + len(split) // 4 * TABLE_SIZE, present, byte, 4)
            entries += (ptx.load_shared_if(live != 0, address),)
    return present, entries


@triton.jit
def _add_entries(sums, table, words):
    entries, added = writer.look_up_bytes(table, words), ()
    for i in tl.static_range(RUN):
        added += (sums[i] + entries[i],)
    return added


@triton.jit
def _differing(split, first, raw):
    """The set of the elements that differ from the tile's first in a plane that isn't raw."""
    changes = ()
    for i in tl.static_range(len(split)):
        same = ptx.pick_bytes(first[i // 4 * 4], first[i // 4 * 4], 0)
        changes += ((split[i] ^ same) & (raw >> i // 4 & 1).to(tl.uint32) - 1,)
    return runs.nonzero(changes)


@triton.jit
def measure(memory, source, scheme, WIDTH: tl.constexpr, BASED: tl.constexpr):
    """Write the raw planes, and note the missed elements and the segments' ends."""
    thread, tables = tl.arange(0, THREADS), memory + staging.TABLES
    for slot in tl.static_range(WIDTH + 1):
        staging.copy_table(tables + slot * TABLE_SIZE, source, slot)
    opening, _ = _load_planes(memory, source, tl.zeros_like(thread), WIDTH, BASED)
    tl.debug_barrier()

    total, base_total, varies = checksum.nothing(), checksum.nothing(), tl.zeros([THREADS], tl.uint32)
    bits, patches = tl.zeros_like(thread), tl.zeros_like(thread)
    offset = 0
    while offset < longest_segment(source.count):
        at = dealt_place(thread, offset)
        offset += RUN
        split, old = _load_planes(memory, source, at, WIDTH, BASED)
        if BASED:
            base_total = checksum.add_words(base_total, old, at * WIDTH)
        if source.raw_fits:
            total = _write_planes(
                total, split, scheme.raw, source.raw_ptr, at, source.count, at < source.count, 0
            )
        live, sums = runs.before(at, source.count), repeat(tl.zeros_like(varies), RUN)
        varies |= _differing(split, opening, scheme.raw) & live
        for plane in tl.static_range(WIDTH):
            if ~blob.has(scheme.raw, plane):
                sums = _add_entries(sums, tables + plane * TABLE_SIZE, split[4 * plane : 4 * plane + 4])

        present, mask_entries = _open_run(tables, scheme, split, live)
        own, missed = mask_entries[0] + mask_entries[1], tl.zeros_like(live)
        for i in tl.static_range(RUN):
            own = tl.where((present & 1 << i) != 0, own + sums[i], own)
            missed = ptx.add_if_clear(missed, sums[i], 15 * MISSED, 1 << i)
        bits += (own & MISSED - 1).to(tl.int32)
        missed = (missed ^ 0xFFFF) & present
        staging.note_missed(memory, at, missed)
        patches += ptx.popcount(missed)
    ends, all_bits = writer.scan(memory + staging.TOTALS, bits, 1)
    ptx.store_shared(memory + staging.ENDS + 4 * thread, ends)
    summed = tl.sum(patches | (varies != 0).to(tl.int32) << 16)
    tl.debug_barrier()
    return staging.Tally(
        all_bits < 0, summed >> 16 == 0, all_bits, summed & 0xFFFF, total, tl.sum(base_total)
    )


@triton.jit
def write_uncoded(
    total, memory, source, held, head_ptr, count, origin, WIDTH: tl.constexpr, BASED: tl.constexpr
):
    """Store the `held` planes of the first `count` elements. A constant head is those of one run."""
    first = 0
    while first < count:
        at = first + RUN * tl.arange(0, THREADS)
        split, _ = _load_planes(memory, source, at, WIDTH, BASED)
        total = _write_planes(total, split, held, head_ptr, at, count, at < count, origin)
        first += RUN * THREADS
    return total


@triton.jit
def _pack_segment(
    memory, source, scheme, active, address, position, WIDTH: tl.constexpr, BASED: tl.constexpr
):
    """Store the words that the segment fills. Return the address and the bits of its last, partial one."""
    tables, recent = memory + staging.TABLES, tl.zeros_like(position)
    offset = 0
    while offset < longest_segment(source.count):
        at = dealt_place(tl.arange(0, THREADS), offset)
        offset += RUN
        split, _ = _load_planes(memory, source, at, WIDTH, BASED)
        present, entries = _open_run(
            tables, scheme, split, tl.where(active, runs.before(at, source.count), 0)
        )
        address, position, recent = writer.append(entries, writer.pair_up(entries), address, position, recent)
        for plane in tl.static_range(WIDTH):
            if blob.has(scheme.streamed, plane):
                found, kept = writer.look_up_bytes(tables + plane * TABLE_SIZE, split[4 * plane :][:4]), ()
                for i in tl.static_range(RUN):
                    kept += (tl.where((present & 1 << i) != 0, found[i], 0),)
                address, position, recent = writer.append(
                    kept, writer.pair_up(kept), address, position, recent
                )
    return address, writer.partial_word(position, recent)


@triton.jit
def write_bits(
    total,
    memory,
    source,
    scheme,
    bits_ptr,
    bits,
    origin,
    MEMORY: tl.constexpr,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
):
    """Each round writes a window of the bits. A segment that crosses its edge runs on into a margin.

    | margin | window | margin |
    """
    MARGIN: tl.constexpr = _margin(WIDTH)
    WINDOW: tl.constexpr = (MEMORY - tables_end(WIDTH) - 2 * MARGIN) // 16 * 16
    thread, window = tl.arange(0, THREADS), memory + tables_end(WIDTH) + MARGIN
    end = ptx.load_shared(memory + staging.ENDS + 4 * thread).to(tl.int32)
    begin = ptx.load_shared_if(thread > 0, memory + staging.ENDS + 4 * thread - 4).to(tl.int32)
    first, size = tl.zeros_like(bits), pad(tl.cdiv(bits, 8))
    while first < size:
        active = (end > 8 * first) & (begin < 8 * (first + WINDOW))
        start = tl.where(active, begin - 8 * first, 0)
        address, partial = window + (start >> 5) * 4, tl.zeros([THREADS], tl.uint32)
        tl.debug_barrier()
        staging.end_with_zeros(window, bits - 8 * first, WINDOW)
        if in_warps(active):
            address, partial = _pack_segment(
                memory, source, scheme, active, address, start.to(tl.uint32), WIDTH, BASED
            )
        tl.debug_barrier()
        ptx.or_shared(address, partial)
        tl.debug_barrier()
        total = staging.write_bits(
            total, window, bits_ptr + first, tl.minimum(size - first, WINDOW), origin + first
        )
        first += WINDOW
    return total
