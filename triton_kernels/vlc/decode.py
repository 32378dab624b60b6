"""Decoding symbols `start` to `stop` of one contiguous bitstream.

`encoded` is (stream, tile starts, segment ends). None of it is trusted: a segment that lies outside the
stream, or that doesn't end where the index says, is reported.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.search import last_at_most
from bitwarp.triton_kernels.vlc import reader
from bitwarp.triton_kernels.vlc.encode import MAX_LENGTH, look_up
from bitwarp.triton_kernels.vlc.reader import ROW, ROW_PITCH, TABLE_BITS, TABLE_SIZE
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, SEGMENT, THREADS, TILE, symbols_in_tile

TABLE_BLOCK = block_size(32)


@triton.jit(do_not_specialize=["alphabet"])
def build_table(book, table_ptr, alphabet):
    """One program matches `TABLE_BLOCK` entries against every byte's codeword."""
    bits = tl.program_id(0) * TABLE_BLOCK + tl.arange(0, TABLE_BLOCK)
    symbol = tl.arange(0, BYTE_VALUES)
    codeword, length = look_up(book, alphabet, symbol, symbol >= 0, TABLE_BITS)
    tl.store(table_ptr + bits, reader.table_entries(bits, codeword.to(tl.int32), length, symbol))


@triton.jit
def _find_segments(encoded, stream_size, tile, size, LONGEST: tl.constexpr):
    """The tile's first bit, each thread's segment's start and end from there, and whether they can be so."""
    _, starts_ptr, ends_ptr = encoded
    thread = tl.arange(0, THREADS)
    live = thread * SEGMENT < size
    origin = tl.load(starts_ptr + tile)
    end = tl.load(ends_ptr + tile * THREADS + thread, mask=live, other=0).to(tl.int32)
    start = tl.load(
        ends_ptr + tile * THREADS + thread - 1, mask=live & (thread > 0), other=origin.to(tl.int16)
    )
    bits = tl.where(live, (end - start) & 0xFFFF, 0)
    end = tl.cumsum(bits, 0)
    possible = (bits <= LONGEST) & (origin >= 0) & (origin <= 8 * stream_size.to(tl.int64) - end)
    return origin, end - bits, end, tl.min(possible.to(tl.int32)) > 0


@triton.jit
def _copy_out(rows, out_ptr, column, low, high, whole):
    """Write the rows, which hold each segment's symbols from `column`, as far as they lie in [low, high)."""
    if whole:
        for i in tl.static_range(ROW // 16):
            row, within = reader.piece_of_rows(i, 16)
            at = row * SEGMENT + column + within
            words = ptx.load_shared_vector(rows + row * ROW_PITCH + within)
            ptx.store_vector((at >= low) & (at < high), out_ptr + at, words)
    else:
        for i in range(ROW // 2):
            row, within = reader.piece_of_rows(i, 2)
            for byte in tl.static_range(2):
                at = row * SEGMENT + column + within + byte
                symbol = ptx.load_shared(rows + row * ROW_PITCH + within + byte, 8)
                tl.store(out_ptr + at, symbol, mask=(at >= low) & (at < high))


@triton.jit(do_not_specialize=["stream_size", "num_symbols", "start", "stop"])
def decode_bytes(
    encoded, table_ptr, out_ptr, status_ptr, stream_size, num_symbols, start, stop, CAPACITY: tl.constexpr
):
    """One program decodes one tile of bytes in short codes, with input and output through shared memory.

    A round takes as many segments as fit in `CAPACITY` bytes. The caller picks it so that most tiles need
    one round; the smaller it is, the more programs run at once.
    """
    tile = (stop.to(tl.int64) - 1) // TILE - tl.program_id(0)  # the last tile may be slower, so it goes first
    size = symbols_in_tile(num_symbols, tile)
    thread = tl.arange(0, THREADS)
    table = ptx.shared_memory(TABLE_SIZE + reader.ROWS_SIZE + CAPACITY + reader.REACH)
    rows = table + TABLE_SIZE
    stage = rows + reader.ROWS_SIZE
    reader.copy_in(table, table_ptr.to(tl.pointer_type(tl.uint8)), TABLE_SIZE)
    origin, begins, ends, possible = _find_segments(encoded, stream_size, tile, size, reader.LONGEST_SEGMENT)
    status.report(status_ptr, status.BAD_DATA, ~possible)

    out_ptr += tile * TILE - start
    low, high = tl.maximum(start - tile * TILE, 0).to(tl.int32), symbols_in_tile(stop, tile)
    whole = ((out_ptr.to(tl.int64) | low | high) & 15) == 0
    while possible & (low < high):
        # Stage the stream from the 16-byte boundary before the first segment wanted.
        first_bit = (origin + tl.sum(tl.where(thread == low // SEGMENT, begins, 0))) & -128
        skew = (origin - first_bit).to(tl.int32)
        active = (thread >= low // SEGMENT) & (thread * SEGMENT < high) & (ends + skew <= 8 * CAPACITY)
        reader.copy_in(
            stage, encoded[0] + first_bit // 8, (tl.max(tl.where(active, ends + skew, 0)) + 7) // 8
        )
        reached = tl.minimum(tl.max(tl.where(active, thread + 1, 0)) * SEGMENT, high)
        ptx.finish_copies()

        position = tl.where(active, begins + skew, 0)
        state = reader.start_at(stage, position)
        for column in range(0, SEGMENT, ROW):
            state = reader.fill_rows(table, state, rows)
            _copy_out(rows, out_ptr, column, low, reached, whole)
        agrees = reader.ends_at(stage, state, ends + skew)
        if size % SEGMENT != 0:  # the last segment is short, and was decoded past its end
            state = reader.skip(table, reader.start_at(stage, position), size % SEGMENT)
            agrees = tl.where(thread == size // SEGMENT, reader.ends_at(stage, state, ends + skew), agrees)
        status.report(status_ptr, status.BAD_DATA, active & ~agrees)
        low = reached
        tl.debug_barrier()
    ptx.finish_copies()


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
    origin, begins, ends, possible = _find_segments(encoded, stream_size, tile, size, SEGMENT * MAX_LENGTH)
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
