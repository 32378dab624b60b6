"""Decoding symbols `start` to `stop` of one contiguous bitstream.

`encoded` is (stream, tile starts, segment ends). None of it is trusted.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.search import last_at_most
from bitwarp.triton_kernels.vlc import reader, unpack
from bitwarp.triton_kernels.vlc.encode import MAX_LENGTH, look_up
from bitwarp.triton_kernels.vlc.format import BYTE_VALUES, SEGMENT, TILE
from bitwarp.triton_kernels.vlc.reader import TABLE_BITS
from bitwarp.triton_kernels.vlc.tile import THREADS, is_within, symbols_in_tile

# Symbols leave through a row per thread. 16 bytes of padding put neighbouring rows in different banks.
_BATCH = tl.constexpr(64)
_ROW_PITCH = tl.constexpr(_BATCH + 16)
ROWS_SIZE = tl.constexpr(THREADS * _ROW_PITCH)


@kernel
def build_table(book, table_ptr, status_ptr, alphabet: tl.int32):
    """One program writes one part of the decoding table. Being first, it clears the status too."""
    symbol = tl.arange(0, BYTE_VALUES)
    codeword, length = look_up(book, alphabet, symbol, symbol >= 0, TABLE_BITS)
    codeword = codeword.to(tl.int32) & ((1 << length) - 1)  # stray bits would send lookups out of the table
    reader.build_table_part(table_ptr, tl.program_id(0), codeword, length)
    tl.store(status_ptr, 0)


@triton.jit
def _check_starts(status_ptr, source, tile, ends, next_start):
    """Each tile must start where the segments before it end: this one, and the next."""
    _, _, ends_ptr, origin = source
    low_bits = (origin - tl.load(ends_ptr - 1, mask=tile > 0, other=0)) & 0xFFFF
    misplaced = (tl.where(tile > 0, low_bits, origin) != 0) | (origin + ends != next_start)
    status.report(status_ptr, status.BAD_DATA, misplaced & (tl.arange(0, THREADS) == THREADS - 1))


@triton.jit
def _fetch_nothing(sink, offset, low, high):
    return offset


@triton.jit
def _write_batch(sink, fetched, symbols, offset, low, high):
    """Each warp writes its rows side by side: by vectors if `low` and `high` cut none, or else by bytes."""
    out_ptr, rows, whole_vectors = sink
    tl.static_assert(_BATCH == 4 * 16)  # four threads write a row
    thread = tl.arange(0, THREADS)
    ptx.assert_one_each(thread)
    first_row, lane = thread & -ptx.WARP, thread & (ptx.WARP - 1)
    ptx.sync_warp()
    for word in tl.static_range(0, len(symbols), 4):
        ptx.store_shared_vector(True, rows + thread * _ROW_PITCH + 4 * word, symbols[word : word + 4])
    ptx.sync_warp()
    if whole_vectors:
        row, within = first_row + (lane & -4), (lane & 3) * 16  # rows four apart lie in different banks
        at = row * SEGMENT + offset + within
        for i in tl.static_range(4):
            words = ptx.load_shared_vector(rows + row * _ROW_PITCH + within + i * _ROW_PITCH)
            ptx.store_vector(is_within(at, i * SEGMENT, low, high), out_ptr + at + i * SEGMENT, words)
    else:
        for i in range(ptx.WARP):
            for half in tl.static_range(0, _BATCH, ptx.WARP):
                at = (first_row + i) * SEGMENT + offset + lane + half
                symbol = ptx.load_shared(rows + (first_row + i) * _ROW_PITCH + lane + half, 8)
                tl.store(out_ptr + at, symbol, mask=is_within(at, 0, low, high))
    return sink


@kernel
def decode_bytes(
    encoded,
    table_ptr,
    out_ptr,
    status_ptr,
    stream_size: tl.int64,
    num_symbols: tl.int64,
    start: tl.int64,
    stop: tl.int64,
    CAPACITY: tl.constexpr,
):
    """One program decodes one tile of bytes in short codes."""
    stream_ptr, starts_ptr, ends_ptr = encoded
    tile = (stop.to(tl.int64) - 1) // TILE - tl.program_id(0)  # the last tile may be slower, so it goes first
    rows = ptx.shared_memory(ROWS_SIZE + unpack.shared_size(CAPACITY))
    origin, end = tl.load(starts_ptr + tile), tl.load(starts_ptr + tile + 1)
    source = stream_ptr, stream_size, ends_ptr + tile * THREADS, origin
    started = unpack.start_tile(rows + ROWS_SIZE, table_ptr, source, (end - origin >> 3) + 2, CAPACITY)
    low, high = tl.maximum(start - tile * TILE, 0).to(tl.int32), symbols_in_tile(stop, tile)
    out_ptr += tile * TILE - start
    sink = out_ptr, rows, ((out_ptr.to(tl.int64) | low | high) & 15) == 0
    count = symbols_in_tile(num_symbols, tile)
    lengths = tl.minimum(tl.maximum(count - tl.arange(0, THREADS) * SEGMENT, 0), SEGMENT), count
    segments = unpack.find_segments(source, count, reader.LONGEST_SEGMENT)
    _check_starts(status_ptr, source, tile, segments[1], end)
    sound, _ = unpack.unpack_tile(
        started, source, segments, lengths, low, high, sink, _fetch_nothing, _write_batch, _BATCH, CAPACITY
    )
    status.report(status_ptr, status.BAD_DATA, ~sound)


@triton.jit
def _next_bits(stream_ptr, stream_size, position, live):
    """32 bits from this position, as an int64. Zeros follow the end of the stream."""
    bits = tl.zeros(position.shape, tl.int64)
    for i in tl.static_range(5):
        at = (position >> 3) + i
        bits = bits << 8 | tl.load(stream_ptr + at, mask=live & (at < stream_size), other=0)
    return (bits >> (8 - (position & 7))) & 0xFFFFFFFF


@kernel
def decode_any(
    encoded,
    sorted_book,
    out_ptr,
    status_ptr,
    stream_size: tl.int64,
    num_symbols: tl.int64,
    start: tl.int64,
    stop: tl.int64,
    alphabet: tl.int32,
):
    """One program decodes one tile in any code, with a binary search per symbol.

    `sorted_book` is (codewords left-aligned in 32 bits and ascending, their symbols, each symbol's length).
    """
    aligned_ptr, symbols_ptr, lengths_ptr = sorted_book
    tile = start.to(tl.int64) // TILE + tl.program_id(0)
    origin = tl.load(encoded[1] + tile)
    source = encoded[0], stream_size, encoded[2] + tile * THREADS, origin
    begins, ends, possible = unpack.find_segments(
        source, symbols_in_tile(num_symbols, tile), SEGMENT * MAX_LENGTH
    )
    _check_starts(status_ptr, source, tile, ends, tl.load(encoded[1] + tile + 1))
    first = tile * TILE + tl.arange(0, THREADS) * SEGMENT
    active = possible & (first < stop) & (first + SEGMENT > start)
    position, agrees = origin + begins, active
    for i in range(SEGMENT):
        live = agrees & (first + i < num_symbols)
        bits = _next_bits(encoded[0], stream_size, position, live)
        found = last_at_most(aligned_ptr, tl.zeros([THREADS], tl.int32), alphabet, bits, alphabet)
        symbol = tl.load(symbols_ptr + found)
        length = tl.minimum(tl.load(lengths_ptr + symbol), MAX_LENGTH).to(tl.int64)
        agrees &= ~live | ((length > 0) & ((bits ^ tl.load(aligned_ptr + found)) >> (32 - length) == 0))
        tl.store(out_ptr + (first + i - start), symbol, mask=live & (first + i >= start) & (first + i < stop))
        position += tl.where(live, length, 0)
    wrong = active & ~(agrees & (position == origin + ends))
    status.report(status_ptr, status.BAD_DATA, ~possible | (tl.max(wrong.to(tl.int32)) > 0))
