"""Decompressing blobs into tensors of `WIDTH`-byte elements.

The host has checked that each blob has room for its header and records. Nothing else in it is trusted.
`status_ptr` has a status for each job.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.vlc import blob, elements, reader, unpack
from bitwarp.triton_kernels.vlc.reader import TABLE_BITS, TABLE_ENTRIES
from bitwarp.triton_kernels.vlc.tile import (
    BYTE_VALUES,
    GROUP,
    LAP,
    RUN,
    SEGMENT,
    THREADS,
    TILE,
    dealt_place,
    index_size,
    pad,
)


@triton.jit
def _header_is_sound(row_ptr, exact):
    """Whether the header is the one expected, checksum included, and the records end where it says."""
    words_ptr = blob.address(row_ptr, blob.BLOB).to(tl.pointer_type(tl.uint32))
    inside = blob.lengths_index(row_ptr) < blob.LENGTHS_SIZE // 4
    words = tl.load(words_ptr + tl.arange(0, blob.HEADER_WORDS), mask=inside, other=0)
    size = tl.load((words_ptr + blob.SIZE_WORD).to(tl.pointer_type(tl.int64)))
    room = tl.load(row_ptr + blob.ROOM)
    tiles = tl.cdiv(tl.load(row_ptr + blob.COUNT), TILE)
    last_end = tl.load(blob.record_ptr(row_ptr, tiles - 1), mask=tiles > 0, other=blob.tiles_offset(row_ptr))
    same = tl.min((words == blob.complete_header(row_ptr, words, size)).to(tl.int32)) > 0
    return same & (last_end == size) & (size <= room) & ((size == room) | (exact == 0))


@triton.jit
def _canonical_codewords(length):
    """Each byte's codeword, and whether the lengths leave room for them all."""
    each_length = tl.arange(0, 16)[:, None]
    matches = (length[None, :] == each_length) & (each_length > 0)
    share = tl.where(matches, (1 << TABLE_BITS.value) >> each_length, 0)
    by_length = tl.sum(share, 1)
    before = tl.cumsum(share, 1) - share + (tl.cumsum(by_length, 0) - by_length)[:, None]
    possible = (tl.sum(by_length) <= TABLE_ENTRIES) & (tl.max(length) <= TABLE_BITS)
    return tl.sum(tl.where(matches, before, 0), 0) << length >> TABLE_BITS, possible


@triton.jit(do_not_specialize=["num_jobs", "stride", "exact"])
def open_headers(jobs_ptr, num_jobs, stride, tables_ptr, status_ptr, exact):
    """Program (job, part) builds a part of that blob's decoding table. Part 0 checks the header too."""
    job, symbol = tl.program_id(0), tl.arange(0, BYTE_VALUES)
    row_ptr = blob.job_row((jobs_ptr, num_jobs, stride), job)
    lengths_ptr = blob.address(row_ptr, blob.BLOB) + tl.load(row_ptr + blob.HEADER_SIZE) - blob.LENGTHS_SIZE
    length = (tl.load(lengths_ptr + symbol // 2).to(tl.int32) >> symbol % 2 * 4) & 15
    codeword, possible = _canonical_codewords(length)
    table_ptr = tables_ptr + job.to(tl.int64) * reader.TABLE_PITCH
    reader.build_table_part(table_ptr, tl.program_id(1), codeword, tl.where(possible, length, 0))
    if tl.program_id(1) == 0:
        status.report(status_ptr + job, status.BAD_DATA, ~(possible & _header_is_sound(row_ptr, exact)))


@triton.jit
def _find_tile(row_ptr, index, count, WIDTH: tl.constexpr):
    """Where the tile starts and ends, the size of its head, and whether the record can be right."""
    record_ptr, least = blob.record_ptr(row_ptr, index), blob.tiles_offset(row_ptr)
    start, end = tl.load(record_ptr - 2, mask=index > 0, other=least), tl.load(record_ptr)
    inside = (least <= start) & (start < end) & (end <= tl.load(row_ptr + blob.ROOM))
    head_size = end - start - (WIDTH - 1) * pad(count)
    coded = (head_size > index_size(count)) & (head_size < pad(count))
    has_form = ((start | end) & 15 == 0) & (coded | (head_size == 16) | (head_size == pad(count)))
    return start, end, head_size.to(tl.int32), inside & has_form


@triton.jit
def _segment_lengths(count):
    """How many of a tile's symbols are dealt to each segment."""
    left = tl.maximum(count - dealt_place(tl.arange(0, THREADS), 0), 0)
    return tl.minimum(left // LAP * RUN + tl.minimum(left % LAP, RUN), SEGMENT)


@triton.jit(do_not_specialize=["num_jobs", "stride"])
def unpack_tiles(
    jobs_ptr, num_jobs, stride, tables_ptr, status_ptr, WIDTH: tl.constexpr, CAPACITY: tl.constexpr
):
    """One program writes one tile, and sums its checksum along the way. A thread owns one segment.

    Shared memory holds the table and `CAPACITY` bytes of the tile's bits, as `unpack` lays them out, then
    what `elements` needs to join decoded symbols with the raw planes.
    """
    memory = ptx.shared_memory(unpack.shared_size(CAPACITY) + elements.shared_size(WIDTH))
    tile = tl.num_programs(0) - 1 - tl.program_id(0).to(tl.int64)  # a last tile is slower, so goes first
    job, row_ptr, index, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    start, end, head_size, sound = _find_tile(row_ptr, index, count, WIDTH)
    if sound:
        tile_ptr, zero = blob.address(row_ptr, blob.BLOB) + start, tl.zeros_like(count)
        coded = (head_size > 16) & (head_size < pad(count))
        stream_size = tl.where(coded, head_size - index_size(count), 0)
        source = tile_ptr + index_size(count), stream_size, tile_ptr.to(tl.pointer_type(tl.int16)), zero
        started = unpack.start_tile(
            memory, tables_ptr + job * reader.TABLE_PITCH, source, stream_size, CAPACITY
        )

        out_ptr = blob.address(row_ptr, blob.DATA).to(
            tl.pointer_type(tl.core.get_int_dtype(8 * WIDTH, False))
        )
        checksum = blob.add_head(tl.zeros([THREADS], tl.uint64), tile_ptr, head_size)
        sink_memory = memory + unpack.shared_size(CAPACITY)
        sink = out_ptr + index * TILE, tile_ptr, head_size, count, sink_memory, checksum
        if coded:
            high = (count + GROUP - 1) & -GROUP
            lengths = _segment_lengths(count), count
            sound, sink = unpack.unpack_tile(
                started,
                source,
                unpack.find_segments(source, high, reader.LONGEST_SEGMENT),
                lengths,
                zero,
                high,
                sink,
                elements.fetch_raw,
                elements.write_lap,
                RUN,
                CAPACITY,
            )
        else:
            sink = elements.write_uncoded(sink)
            ptx.finish_copies()
        elements.write_last_bytes(sink)
        _, _, _, _, _, checksum = sink
        sound &= blob.tile_checksum(checksum, end, row_ptr) == tl.load(blob.record_ptr(row_ptr, index) + 1)
    status.report(status_ptr + job, status.BAD_DATA, ~sound)
