"""Decoding symbols `start` to `stop` of one contiguous bitstream.

`encoded` is (stream, tile starts, segment ends). None of it is trusted.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.search import last_at_most
from bitwarp.triton_kernels.vlc import reader, unpack
from bitwarp.triton_kernels.vlc.encode import MAX_LENGTH, look_up
from bitwarp.triton_kernels.vlc.reader import ROW, ROW_PITCH, TABLE_BITS
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, SEGMENT, THREADS, TILE, symbols_in_tile


@triton.jit(do_not_specialize=["alphabet"])
def build_table(book, table_ptr, status_ptr, alphabet):
    """One program writes one part of the decoding table. Being first, it clears the status too."""
    symbol = tl.arange(0, BYTE_VALUES)
    codeword, length = look_up(book, alphabet, symbol, symbol >= 0, TABLE_BITS)
    reader.build_table_part(table_ptr, tl.program_id(0), codeword.to(tl.int32), length)
    tl.store(status_ptr, 0)


@triton.jit
def _fetch_nothing(sink, column, low, high):
    return column


@triton.jit
def _write_rows(sink, fetched, rows, column, low, high):
    """Write what the rows hold of symbols `low` to `high`: by vectors if all are whole, or else by bytes."""
    out_ptr, whole_vectors = sink
    if whole_vectors:
        row, within = reader.first_piece(16)
        at = row * SEGMENT + column + within
        for i in tl.static_range(ROW // 16):
            words = ptx.load_shared_vector(
                rows + row * ROW_PITCH + within + reader.row_of_piece(i, 16) * ROW_PITCH
            )
            live = reader.is_within(at, reader.row_of_piece(i, 16) * SEGMENT, low, high)
            ptx.store_vector(live, out_ptr + at + reader.row_of_piece(i, 16) * SEGMENT, words)
    else:
        thread = tl.arange(0, THREADS)
        for i in range(ptx.WARP):
            for half in tl.static_range(0, ROW, ptx.WARP):
                row, within = (thread & -ptx.WARP) + i, thread % ptx.WARP + half
                at = row * SEGMENT + column + within
                symbol = ptx.load_shared(rows + row * ROW_PITCH + within, 8)
                tl.store(out_ptr + at, symbol, mask=reader.is_within(at, 0, low, high))
    return sink


@triton.jit(do_not_specialize=["stream_size", "num_symbols", "start", "stop"])
def decode_bytes(
    encoded, table_ptr, out_ptr, status_ptr, stream_size, num_symbols, start, stop, CAPACITY: tl.constexpr
):
    """One program decodes one tile of bytes in short codes."""
    stream_ptr, starts_ptr, ends_ptr = encoded
    tile = (stop.to(tl.int64) - 1) // TILE - tl.program_id(0)  # the last tile may be slower, so it goes first
    origin, memory = tl.load(starts_ptr + tile), ptx.shared_memory(unpack.shared_size(CAPACITY))
    source, size = (
        (stream_ptr, stream_size, ends_ptr + tile * THREADS, origin),
        tl.load(starts_ptr + tile + 1) - origin,
    )
    started = unpack.start_tile(memory, table_ptr, source, (size >> 3) + 2, CAPACITY)
    low, high = tl.maximum(start - tile * TILE, 0).to(tl.int32), symbols_in_tile(stop, tile)
    out_ptr += tile * TILE - start
    sink = out_ptr, ((out_ptr.to(tl.int64) | low | high) & 15) == 0
    count = symbols_in_tile(num_symbols, tile)
    sound, _ = unpack.unpack_tile(
        started, source, count, low, high, sink, _fetch_nothing, _write_rows, CAPACITY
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


@triton.jit(do_not_specialize=["stream_size", "num_symbols", "start", "stop", "alphabet"])
def decode_any(encoded, sorted_book, out_ptr, status_ptr, stream_size, num_symbols, start, stop, alphabet):
    """One program decodes one tile in any code, with a binary search per symbol.

    `sorted_book` is (codewords left-aligned in 32 bits and ascending, their symbols, each symbol's length).
    """
    aligned_ptr, symbols_ptr, lengths_ptr = sorted_book
    tile = start.to(tl.int64) // TILE + tl.program_id(0)
    size = symbols_in_tile(num_symbols, tile)
    origin, ends_ptr = tl.load(encoded[1] + tile), encoded[2] + tile * THREADS
    begins, ends, possible = unpack.find_segments(ends_ptr, origin, stream_size, size, SEGMENT * MAX_LENGTH)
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
    status.report(status_ptr, status.BAD_DATA, ~possible | (active & ~(agrees & (position == origin + ends))))
