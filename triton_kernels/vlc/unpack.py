"""Decoding one tile in short codes, from a copy of its bits in shared memory.

Nothing in the stream or its index is trusted. A segment that lies outside the stream, or that doesn't end
where the index says, is reported.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc import reader
from bitwarp.triton_kernels.vlc.format import SEGMENT, TILE
from bitwarp.triton_kernels.vlc.reader import TABLE_SIZE
from bitwarp.triton_kernels.vlc.tile import GROUP, THREADS

# Copies to shared memory go fastest between addresses that are both multiples of this.
_LINE = tl.constexpr(128)


@triton.constexpr_function
def shared_size(capacity):
    """For the table and `capacity` bytes of the stream."""
    return TABLE_SIZE.value + capacity + reader.REACH.value


@triton.jit
def find_segments(source, indexed, LONGEST: tl.constexpr):
    """Where each thread's segment begins and ends, in bits after the tile's first, and whether all can be so.

    `source` is (the stream, its size, the tile's segment ends, the tile's first bit). The index covers the
    tile's first `indexed` symbols.
    """
    _, stream_size, ends_ptr, origin = source
    thread = tl.arange(0, THREADS)
    live = thread * SEGMENT < indexed
    end = tl.load(ends_ptr + thread, mask=live, other=0).to(tl.int32)
    begin = tl.load(ends_ptr + thread - 1, mask=live & (thread > 0), other=0).to(tl.int32)
    bits = tl.where(live, (end - tl.where(thread > 0, begin, origin.to(tl.int32))) & 0xFFFF, 0)
    end = tl.cumsum(bits, 0)
    possible = (bits <= LONGEST) & (origin >= 0) & (origin <= 8 * stream_size.to(tl.int64) - end)
    return end - bits, end, tl.min(possible.to(tl.int32)) > 0


@triton.jit
def _copy_in(address, byte_ptr, start, end):
    """Start to copy bytes `start` to `end`, both multiples of 16, to the same offsets in shared memory."""
    first = 0
    while first < end:
        at = first + 16 * tl.arange(0, THREADS)
        ptx.copy_to_shared((at >= start) & (at < end), address + at, byte_ptr + at)
        first += 16 * THREADS


@triton.jit
def _stage(memory, source, first_bit, size, CAPACITY: tl.constexpr):
    """Start to copy about `size` bytes of the stream, from the cache line that holds this bit.

    Returns where in the copy the tile's first bit would lie, and how many bits are copied.
    """
    stream_ptr, stream_size, _, origin = source
    wanted = tl.minimum(tl.maximum(first_bit >> 3, 0), stream_size).to(tl.int64)
    lead = ((stream_ptr + wanted).to(tl.int64) & (_LINE - 1)).to(tl.int32)
    end = tl.minimum((lead + size.to(tl.int64) + 15) & -16, lead + (stream_size - wanted))
    end, line_ptr = tl.minimum(end, CAPACITY).to(tl.int32), stream_ptr + (wanted - lead)
    whole = end & -16
    _copy_in(memory + TABLE_SIZE, line_ptr, lead & -16, whole)
    if whole < end:  # only where the stream ends
        ptx.copy_last_bytes(memory + TABLE_SIZE + whole, line_ptr + whole, end - whole, tl.arange(0, THREADS))
    return (origin - 8 * (wanted - lead)).to(tl.int32), 8 * end


@triton.jit
def start_tile(memory, table_ptr, source, size, CAPACITY: tl.constexpr):
    """Start to copy the table, and the `size` bytes that the tile probably has, for `unpack_tile`."""
    staged = _stage(memory, source, source[3], tl.maximum(size, 0), CAPACITY)
    _copy_in(memory, table_ptr.to(tl.pointer_type(tl.uint8)), 0, TABLE_SIZE)
    return (memory, tl.load(table_ptr + reader.TABLE_ENTRIES).to(tl.uint32)), staged


@triton.jit
def unpack_tile(
    started,
    source,
    segments,
    lengths,
    low,
    high,
    sink,
    FETCH: tl.constexpr,
    WRITE: tl.constexpr,
    BATCH: tl.constexpr,
    CAPACITY: tl.constexpr,
):
    """Decode the segments that hold symbols `low` to `high`. Return whether they made sense, and `sink`.

    `segments` is what `find_segments` gave, and `lengths` is (each segment's number of symbols, the tile's).
    For each `BATCH` symbols of every segment, `FETCH(sink, offset, low, high)` runs first, and then
    `sink = WRITE(sink, what that fetched, the symbols, offset, low, high)`.

    A round takes as many groups of segments as fit in `CAPACITY` bytes. The caller picks it so that most
    tiles need one round; the smaller it is, the more programs run at once.
    """
    table, staged = started
    skew, staged_bits = staged
    origin = source[3]
    begins, ends, sound = segments
    counts, count = lengths
    stage, thread = table[0] + TABLE_SIZE, tl.arange(0, THREADS)

    while sound & (low < high):
        fitting = tl.max(tl.where(ends + skew <= staged_bits, (thread + 1) * SEGMENT, 0))
        reached = tl.minimum(tl.maximum(fitting & -GROUP, low), high)
        active = (thread >= low // SEGMENT) & (thread * SEGMENT < reached) & (low < reached)
        ptx.finish_copies()

        position = tl.where(active, begins + skew, 0)
        state = reader.start_at(stage, position)
        for offset in range(0, SEGMENT, BATCH):
            fetched = FETCH(sink, offset, low, reached)
            state, symbols = reader.read(table, state, BATCH)
            sink = WRITE(sink, fetched, symbols, offset, low, reached)
        agrees = reader.ends_at(state, ends + skew)
        if count < TILE:  # short segments were decoded past their ends
            state = reader.skip(
                table, reader.start_at(stage, position), tl.where(active, counts % SEGMENT, 0)
            )
            agrees = tl.where(counts < SEGMENT, reader.ends_at(state, ends + skew), agrees)
        sound, low = tl.max((active & ~agrees).to(tl.int32)) == 0, reached

        if low < high:
            first_bit = origin + tl.sum(tl.where(thread == low // SEGMENT, begins, 0))
            tl.debug_barrier()
            skew, staged_bits = _stage(table[0], source, first_bit, tl.full((), CAPACITY, tl.int32), CAPACITY)
    ptx.finish_copies()
    return sound, sink
