"""Decompressing blobs into tensors of `WIDTH`-byte elements.

The host has checked that each blob has room for its header and records. Nothing else in it is trusted.

A `sink` is what writing a tile needs: pointers to its elements and to its bytes in the blob, where its raw
planes start in those, its number of elements, 16 bytes of shared memory, and the checksum so far.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.vlc import blob, planes, reader, unpack
from bitwarp.triton_kernels.vlc.reader import ROW, ROW_PITCH, TABLE_BITS, TABLE_ENTRIES
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, SEGMENT, THREADS, TILE, pad


@triton.jit
def _header_is_sound(row_ptr, EXACT: tl.constexpr):
    """Whether the header is the one expected, checksum included, and the records end where it says."""
    words_ptr = blob.address(row_ptr, blob.BLOB).to(tl.pointer_type(tl.uint32))
    inside = blob.lengths_index(row_ptr) < blob.LENGTHS_SIZE // 4
    words = tl.load(words_ptr + tl.arange(0, blob.HEADER_WORDS), mask=inside, other=0)
    size, room = (
        tl.load((words_ptr + blob.SIZE_WORD).to(tl.pointer_type(tl.int64))),
        tl.load(row_ptr + blob.ROOM),
    )
    tiles = tl.cdiv(tl.load(row_ptr + blob.COUNT), TILE)
    last_end = tl.load(blob.record_ptr(row_ptr, tiles - 1), mask=tiles > 0, other=blob.tiles_offset(row_ptr))
    same = tl.min((words == blob.complete_header(row_ptr, words, size)).to(tl.int32)) > 0
    return same & (last_end == size) & (size == room if EXACT else size <= room)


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


@triton.jit(do_not_specialize=["num_jobs", "stride"])
def open_headers(jobs_ptr, num_jobs, stride, tables_ptr, status_ptr, EXACT: tl.constexpr):
    """Program (job, part) builds a part of that blob's decoding table. Part 0 checks the header too."""
    job, symbol = tl.program_id(0), tl.arange(0, BYTE_VALUES)
    row_ptr = blob.job_row((jobs_ptr, num_jobs, stride), job)
    lengths_ptr = blob.address(row_ptr, blob.BLOB) + tl.load(row_ptr + blob.HEADER_SIZE) - blob.LENGTHS_SIZE
    length = (tl.load(lengths_ptr + symbol // 2).to(tl.int32) >> symbol % 2 * 4) & 15
    codeword, possible = _canonical_codewords(length)
    table_ptr = tables_ptr + job.to(tl.int64) * reader.TABLE_PITCH
    reader.build_table_part(table_ptr, tl.program_id(1), codeword, tl.where(possible, length, 0))
    if tl.program_id(1) == 0:
        status.report(status_ptr, status.BAD_DATA, ~(possible & _header_is_sound(row_ptr, EXACT)))


@triton.constexpr_function
def _width(pointer_type):
    return pointer_type.element_ty.primitive_bitwidth // 8


@triton.constexpr_function
def _piece_size(pointer_type):
    """How many elements a thread writes at a time: one vector's worth, but a whole word of each plane."""
    return max(16 // _width(pointer_type), 4)


@triton.jit
def _as_words(pair):
    return pair.to(tl.uint32), (pair >> 32).to(tl.uint32)


@triton.jit
def _load_piece(mask, ptr, SIZE: tl.constexpr):
    if SIZE == 16:
        return ptx.load_vector_if(mask, ptr)
    elif SIZE == 8:
        return ptx.load_pair_if(mask, ptr)
    else:
        return (ptx.load_word_if(mask, ptr.to(tl.pointer_type(tl.int32))).to(tl.uint32),)


@triton.jit
def _load_shared_piece(address, SIZE: tl.constexpr):
    if SIZE == 16:
        return ptx.load_shared_vector(address)
    elif SIZE == 8:
        return _as_words(ptx.load_shared(address, 64))
    else:
        return (ptx.load_shared(address),)


@triton.jit
def _load_raw(sink, at, OFFSET: tl.constexpr, live):
    """The piece at `at + OFFSET` of each plane that isn't coded."""
    out_ptr, tile_ptr, head_size, count, _, _ = sink
    words = ()
    for plane in tl.static_range(_width(out_ptr.dtype) - 1):
        words += _load_piece(
            live, tile_ptr + (head_size + pad(count) * plane + at) + OFFSET, _piece_size(out_ptr.dtype)
        )
    return words


@triton.jit
def _write_piece(sink, at, OFFSET: tl.constexpr, live, piece):
    """Add a piece's raw planes to the checksum, join all its planes, and write its elements.

    A vector that the tensor ends in is set aside.
    """
    out_ptr, _, head_size, count, last_vector, checksum = sink
    WIDTH: tl.constexpr = _width(out_ptr.dtype)
    WORDS: tl.constexpr = len(piece) // WIDTH
    for plane in tl.static_range(WIDTH - 1):
        raw = piece[WORDS * plane : WORDS * (plane + 1)]
        checksum = blob.add_terms(checksum, raw, head_size + pad(count) * plane + at, OFFSET)
    words, room = planes.join(piece, WIDTH), ((count * WIDTH) & -16) - at * WIDTH
    for i in tl.static_range(0, len(words), 4):
        vector = words[i : i + 4]
        ptx.store_vector(
            live & (room > OFFSET * WIDTH + 4 * i), out_ptr + at + (OFFSET + 4 * i // WIDTH), vector
        )
        ptx.store_shared_vector(live & (room == OFFSET * WIDTH + 4 * i), last_vector, vector)
    return sink[:5] + (checksum,)


@triton.jit
def _fetch_raw(sink, column, low, high):
    SIZE: tl.constexpr = _piece_size(sink[0].dtype)
    row, within = reader.first_piece(SIZE)
    at, words = row * SEGMENT + column + within, ()
    for i in tl.static_range(ROW // SIZE):
        live = reader.is_within(at, reader.row_of_piece(i, SIZE) * SEGMENT, low, pad(high))
        words += _load_raw(sink, at, reader.row_of_piece(i, SIZE) * SEGMENT, live)
    return words + (at,)


@triton.jit
def _write_rows(sink, fetched, rows, column, low, high):
    SIZE: tl.constexpr = _piece_size(sink[0].dtype)
    RAW: tl.constexpr = (len(fetched) - 1) * SIZE // ROW
    row, within = reader.first_piece(SIZE)
    at, address = fetched[len(fetched) - 1], rows + row * ROW_PITCH + within
    for i in tl.static_range(ROW // SIZE):
        live = reader.is_within(at, reader.row_of_piece(i, SIZE) * SEGMENT, low, pad(high))
        symbols = _load_shared_piece(address + reader.row_of_piece(i, SIZE) * ROW_PITCH, SIZE)
        piece = fetched[RAW * i : RAW * (i + 1)] + symbols
        sink = _write_piece(sink, at, reader.row_of_piece(i, SIZE) * SEGMENT, live, piece)
    return sink


@triton.jit
def _write_uncoded(sink):
    """Write a tile whose last plane is stored as it is, or as one vector that stands for all."""
    out_ptr, tile_ptr, head_size, count, _, _ = sink
    SIZE: tl.constexpr = _piece_size(out_ptr.dtype)
    first = 0
    while first < count:
        at = first + tl.arange(0, THREADS) * SIZE
        live = at < pad(count)
        symbols = _load_piece(live, tile_ptr + tl.where(head_size == 16, at & 15, at), SIZE)
        sink = _write_piece(sink, at, 0, live, _load_raw(sink, at, 0, live) + symbols)
        first += THREADS * SIZE
    return sink


@triton.jit
def _write_last_bytes(sink):
    """Write what `_write_piece` set aside."""
    out_ptr, _, _, count, last_vector, _ = sink
    size, byte = count * _width(out_ptr.dtype), tl.arange(0, THREADS)
    tl.debug_barrier()
    byte_ptr = out_ptr.to(tl.pointer_type(tl.uint8)) + (size & -16) + byte
    tl.store(byte_ptr, ptx.load_shared(last_vector + byte % 16, 8), mask=byte < (size & 15))


@triton.jit
def _find_tile(row_ptr, index, count, WIDTH: tl.constexpr):
    """Where the tile starts and ends, the size of its head, and whether the record can be right."""
    record_ptr, least = blob.record_ptr(row_ptr, index), blob.tiles_offset(row_ptr)
    start, end = tl.load(record_ptr - 2, mask=index > 0, other=least), tl.load(record_ptr)
    inside = (
        (least <= start) & (start < end) & (end <= tl.load(row_ptr + blob.ROOM)) & ((start | end) & 15 == 0)
    )
    head_size = end - start - (WIDTH - 1) * pad(count)
    coded = (head_size > pad(2 * tl.cdiv(count, SEGMENT))) & (head_size < pad(count))
    return (
        start,
        end,
        head_size.to(tl.int32),
        inside & (coded | (head_size == 16) | (head_size == pad(count))),
    )


@triton.jit(do_not_specialize=["num_jobs", "stride"])
def unpack_tiles(
    jobs_ptr, num_jobs, stride, tables_ptr, status_ptr, WIDTH: tl.constexpr, CAPACITY: tl.constexpr
):
    """One program writes one tile, and sums its checksum along the way."""
    memory = ptx.shared_memory(unpack.shared_size(CAPACITY) + 16)
    tile = (
        tl.num_programs(0) - 1 - tl.program_id(0).to(tl.int64)
    )  # a last tile may be slower, so it goes first
    job, row_ptr, index, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    start, end, head_size, sound = _find_tile(row_ptr, index, count, WIDTH)
    if sound:
        tile_ptr, index_size = blob.address(row_ptr, blob.BLOB) + start, pad(2 * tl.cdiv(count, SEGMENT))
        out_ptr = blob.address(row_ptr, blob.DATA).to(
            tl.pointer_type(tl.core.get_int_dtype(8 * WIDTH, False))
        )
        coded, zero = (head_size > 16) & (head_size < pad(count)), tl.zeros_like(count)
        stream_size = tl.where(coded, head_size - index_size, 0)
        source = tile_ptr + index_size, stream_size, tile_ptr.to(tl.pointer_type(tl.int16)), zero
        started = unpack.start_tile(
            memory, tables_ptr + job * reader.TABLE_PITCH, source, stream_size, CAPACITY
        )
        checksum = blob.add_head(tl.zeros([THREADS], tl.uint64), tile_ptr, head_size)
        sink = (
            out_ptr + index * TILE,
            tile_ptr,
            head_size,
            count,
            memory + unpack.shared_size(CAPACITY),
            checksum,
        )
        if coded:
            sound, sink = unpack.unpack_tile(
                started, source, count, zero, count, sink, _fetch_raw, _write_rows, CAPACITY
            )
        else:
            sink = _write_uncoded(sink)
            ptx.finish_copies()
        _write_last_bytes(sink)
        sound &= blob.tile_checksum(sink[5], end) == tl.load(blob.record_ptr(row_ptr, index) + 1)
    status.report(status_ptr, status.BAD_DATA, ~sound)
