"""Decompressing blobs into tensors of `WIDTH`-byte elements.

A job's blob has room for its header and records. Nothing else in it is trusted.
`status_ptr` has a status for each job.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import prepare, ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import blob, elements, reader, unpack
from bitwarp.triton_kernels.vlc.format import (
    BLOB_CODE_BITS,
    BYTE_VALUES,
    CHECKSUM_WORD,
    DATA_SIZE_WORD,
    FIXED_SIZE,
    LENGTHS_SIZE,
    MAX_DIMENSIONS,
    RECORD_SIZE,
    RUN,
    SEGMENT,
    SIZE_WORD,
    TILE,
    WIDTH_BYTE,
)
from bitwarp.triton_kernels.vlc.reader import TABLE_BITS, TABLE_ENTRIES
from bitwarp.triton_kernels.vlc.tile import GROUP, LAP, THREADS, dealt_place, index_size, load_vectors, pad


@triton.jit
def _header_is_sound(row_ptr, exact):
    """Whether the header is the one expected, checksum included, and the records end where it says."""
    words_ptr = blob.address(row_ptr, blob.BLOB).to(tl.pointer_type(tl.uint32))
    inside = blob.lengths_index(row_ptr) < LENGTHS_SIZE // 4
    words = tl.load(words_ptr + tl.arange(0, blob.HEADER_WORDS), mask=inside, other=0)
    size = tl.load((words_ptr + SIZE_WORD).to(tl.pointer_type(tl.int64)))
    room = tl.load(row_ptr + blob.ROOM)
    tiles = tl.cdiv(tl.load(row_ptr + blob.COUNT), TILE)
    last_end = tl.load(blob.record_ptr(row_ptr, tiles - 1), mask=tiles > 0, other=blob.tiles_offset(row_ptr))
    same = tl.min((words == blob.complete_header(row_ptr, words, size)).to(tl.int32)) > 0
    return same & (last_end == size) & (size <= room) & ((size == room) | (exact == 0))


@triton.jit
def _canonical_codewords(length):
    """Each byte's codeword, and whether the lengths leave room for them all."""
    tl.static_assert(TABLE_BITS >= BLOB_CODE_BITS)
    each_length = tl.arange(0, 16)[:, None]
    matches = (length[None, :] == each_length) & (each_length > 0)
    share = tl.where(matches, (1 << TABLE_BITS.value) >> each_length, 0)
    by_length = tl.sum(share, 1)
    before = tl.cumsum(share, 1) - share + (tl.cumsum(by_length, 0) - by_length)[:, None]
    possible = (tl.sum(by_length) <= TABLE_ENTRIES) & (tl.max(length) <= BLOB_CODE_BITS)
    return tl.sum(tl.where(matches, before, 0), 0) << length >> TABLE_BITS, possible


@triton.jit
def _open(row_ptr, table_ptr, status_ptr, exact):
    """Build one part of the decoding table. Part 0 checks the header, and sets the status."""
    symbol = tl.arange(0, BYTE_VALUES)
    lengths_ptr = blob.address(row_ptr, blob.BLOB) + tl.load(row_ptr + blob.HEADER_SIZE) - LENGTHS_SIZE
    length = (tl.load(lengths_ptr + symbol // 2).to(tl.int32) >> symbol % 2 * 4) & 15
    codeword, possible = _canonical_codewords(length)
    reader.build_table_part(table_ptr, tl.program_id(1), codeword, tl.where(possible, length, 0))
    if tl.program_id(1) == 0:
        tl.store(status_ptr, tl.where(possible & _header_is_sound(row_ptr, exact), 0, status.BAD_DATA))


@kernel(any_alignment=["status_ptr"])
def open_headers(
    jobs_ptr, num_jobs: tl.int32, stride: tl.int32, words, tables_ptr, status_ptr, exact: tl.int32
):
    """Program (job, part) opens a blob whose contents the host knows.

    A lone job's table may come as `words`. Each program then writes it, as it can't wait for another to.
    """
    if words is not None:
        prepare.lodge(jobs_ptr, words)
        tl.debug_barrier()
    job = tl.program_id(0).to(tl.int64)
    row_ptr = blob.job_row((jobs_ptr, num_jobs, stride), job)
    _open(row_ptr, tables_ptr + job * reader.TABLE_PITCH, status_ptr + job, exact)


@kernel
def open_unknown(blob_ptr, copy_ptr, jobs_ptr, table_ptr, status_ptr, room: tl.int64):
    """Program (0, part) opens a lone blob of `room` bytes. It makes the job from the header, but for `DATA`.

    Part 0 copies the blob's start for the host, which checks the header's claims before anything is decoded.
    """
    at, row_ptr = 16 * tl.arange(0, THREADS), jobs_ptr + 2
    size = tl.minimum(room, 4 * blob.HEADER_WORDS).to(tl.int32)
    start = load_vectors(blob_ptr, size, size < 0, at, 1, 0)
    ptx.store_vector(
        (at < size) & (tl.program_id(1) == 0), copy_ptr.to(tl.pointer_type(tl.uint8)) + at, start
    )

    readable = room >= FIXED_SIZE
    width, dimensions = (
        tl.load(blob_ptr + WIDTH_BYTE, readable, 1),
        tl.load(blob_ptr + WIDTH_BYTE + 1, readable, 0),
    )
    data_size = tl.load((blob_ptr + 4 * DATA_SIZE_WORD).to(tl.pointer_type(tl.uint64)), readable, 0)
    count = tl.minimum(data_size // tl.maximum(width, 1).to(tl.uint64), 1 << 60).to(tl.int64)
    header_size, tiles = pad(8 * dimensions.to(tl.int64)) + FIXED_SIZE + LENGTHS_SIZE, tl.cdiv(count, TILE)
    if (dimensions <= MAX_DIMENSIONS) & (header_size + tiles * RECORD_SIZE <= room):
        tl.store(jobs_ptr, 0)
        tl.store(jobs_ptr + 1, tiles)
        tl.store(row_ptr + blob.COUNT, count)
        tl.store(row_ptr + blob.BLOB, blob_ptr.to(tl.int64))
        tl.store(row_ptr + blob.ROOM, room)
        tl.store(row_ptr + blob.HEADER_SIZE, header_size)
        word, words_ptr = tl.arange(0, blob.HEADER_WORDS), blob_ptr.to(tl.pointer_type(tl.uint32))
        header = tl.load(
            words_ptr + word, mask=(4 * word < header_size) & (word & -2 != CHECKSUM_WORD), other=0
        )
        tl.store((row_ptr + blob.HEADER).to(words_ptr.dtype) + word, header, mask=4 * word < header_size)
        tl.debug_barrier()
        _open(row_ptr, table_ptr, status_ptr, tl.full((), 1, tl.int32))
    else:
        tl.store(status_ptr, status.BAD_DATA)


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


@kernel(any_alignment=["status_ptr"])
def unpack_tiles(
    jobs_ptr,
    num_jobs: tl.int32,
    stride: tl.int32,
    tables_ptr,
    status_ptr,
    address: tl.int64,
    WIDTH: tl.constexpr,
    CAPACITY: tl.constexpr,
):
    """One program writes one tile, and sums its checksum along the way. A thread owns one segment.

    Shared memory holds the table and `CAPACITY` bytes of the tile's bits, as `unpack` lays them out, then
    what `elements` needs to join decoded symbols with the raw planes. `address`, unless it is 0, stands for
    a lone job's `DATA`.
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

        data = tl.load(row_ptr + blob.DATA, mask=address == 0, other=address)
        out_ptr = data.to(tl.pointer_type(tl.core.get_int_dtype(8 * WIDTH, False)))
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
