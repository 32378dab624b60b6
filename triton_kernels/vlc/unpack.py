"""Decoding one tile in short codes, with its input and its output both passing through shared memory.

Nothing in the stream or its index is trusted. A segment that lies outside the stream, or that doesn't end
where the index says, is reported.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc import reader
from bitwarp.triton_kernels.vlc.reader import ROW, TABLE_SIZE
from bitwarp.triton_kernels.vlc.tile import SEGMENT, THREADS


# Copies to shared memory go fastest between addresses that are both multiples of this.
_LINE = tl.constexpr(128)
_STAGE_OFFSET = tl.constexpr(TABLE_SIZE + reader.ROWS_SIZE)


@triton.constexpr_function
def shared_size(capacity):
    """For the table, the rows, and `capacity` bytes of the stream."""
    return _STAGE_OFFSET.value + capacity + reader.REACH.value


@triton.jit
def find_segments(ends_ptr, origin, stream_size, count, LONGEST: tl.constexpr):
    """Where each thread's segment begins and ends, in bits after `origin`, and whether all can be so."""
    thread = tl.arange(0, THREADS)
    live = thread * SEGMENT < count
    end = tl.load(ends_ptr + thread, mask=live, other=0).to(tl.int32)
    begin = tl.load(ends_ptr + thread - 1, mask=live & (thread > 0), other=0).to(tl.int32)
    bits = tl.where(live, (end - tl.where(thread > 0, begin, origin.to(tl.int32))) & 0xFFFF, 0)
    end = tl.cumsum(bits, 0)
    possible = (bits <= LONGEST) & (origin >= 0) & (origin <= 8 * stream_size.to(tl.int64) - end)
    return end - bits, end, tl.min(possible.to(tl.int32)) > 0


@triton.jit
def _stage(memory, source, first_bit, size, CAPACITY: tl.constexpr):
    """Start to copy up to `size` bytes of the stream, from the cache line that holds this bit.

    Returns where in the copy the tile's first bit would lie, and how many bits are copied.
    """
    stream_ptr, stream_size, _, origin = source
    wanted = tl.minimum(tl.maximum(first_bit >> 3, 0), stream_size).to(tl.int64)
    lead = ((stream_ptr + wanted).to(tl.int64) & (_LINE - 1)).to(tl.int32)
    end = tl.minimum(lead + tl.minimum(size.to(tl.int64), stream_size - wanted), CAPACITY).to(tl.int32)
    reader.copy_in(memory + _STAGE_OFFSET, stream_ptr + (wanted - lead), lead & -16, end)
    return (origin - 8 * (wanted - lead)).to(tl.int32), 8 * end


@triton.jit
def start_tile(memory, table_ptr, source, size, CAPACITY: tl.constexpr):
    """Start to copy the table, and the `size` bytes that the tile probably has. `unpack_tile` takes the result.

    `source` is (the stream, its size, the tile's segment ends, the tile's first bit).
    """
    staged = _stage(memory, source, source[3], tl.maximum(size, 0), CAPACITY)
    reader.copy_in(memory, table_ptr.to(tl.pointer_type(tl.uint8)), 0, TABLE_SIZE)
    return (memory, tl.load(table_ptr + reader.TABLE_ENTRIES).to(tl.uint32)), staged


@triton.jit
def unpack_tile(
    started, source, count, low, high, sink, FETCH: tl.constexpr, WRITE: tl.constexpr, CAPACITY: tl.constexpr
):
    """Decode symbols `low` to `high` of a tile of `count`. Return whether they made sense, and `sink`.

    `fetched = FETCH(sink, column, low, high)` runs before the rows are filled with their segments' next
    symbols, and `sink = WRITE(sink, fetched, rows, column, low, high)` after.

    A round takes as many segments as fit in `CAPACITY` bytes. The caller picks it so that most tiles need
    one round; the smaller it is, the more programs run at once.
    """
    table, staged = started
    skew, staged_bits = staged
    rows, stage, thread = table[0] + TABLE_SIZE, table[0] + _STAGE_OFFSET, tl.arange(0, THREADS)
    _, stream_size, ends_ptr, origin = source
    begins, ends, sound = find_segments(ends_ptr, origin, stream_size, count, reader.LONGEST_SEGMENT)

    while sound & (low < high):
        active = (thread >= low // SEGMENT) & (thread * SEGMENT < high) & (ends + skew <= staged_bits)
        reached = tl.minimum(tl.max(tl.where(active, (thread + 1) * SEGMENT, low)), high)
        ptx.finish_copies()

        position = tl.where(active, begins + skew, 0)
        state = reader.start_at(stage, position)
        for column in range(0, SEGMENT, ROW):
            fetched = FETCH(sink, column, low, reached)
            state = reader.fill_rows(table, state, rows)
            sink = WRITE(sink, fetched, rows, column, low, reached)
        agrees = reader.ends_at(state, ends + skew)
        if count % SEGMENT != 0:  # the last segment is short, and was decoded past its end
            state = reader.skip(table, reader.start_at(stage, position), count % SEGMENT)
            agrees = tl.where(thread == count // SEGMENT, reader.ends_at(state, ends + skew), agrees)
        sound, low = tl.max((active & ~agrees).to(tl.int32)) == 0, reached

        if low < high:
            first_bit = origin + tl.sum(tl.where(thread == low // SEGMENT, begins, 0))
            tl.debug_barrier()
            skew, staged_bits = _stage(table[0], source, first_bit, tl.full((), CAPACITY, tl.int32), CAPACITY)
    ptx.finish_copies()
    return sound, sink
