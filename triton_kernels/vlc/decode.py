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
from bitwarp.triton_kernels.vlc.tile import GROUP, THREADS, is_within, symbols_in_tile

# Symbols leave through a row per thread. 16 bytes of padding put neighbouring rows in different banks.
BATCH = tl.constexpr(64)
_ROW_PITCH = tl.constexpr(BATCH + 16)
ROWS_SIZE = tl.constexpr(THREADS * _ROW_PITCH)
SHARED_SIZE = tl.constexpr(ROWS_SIZE + reader.TABLE_SIZE + reader.REACH)


@kernel
def build_table(book, table_ptr, status_ptr, alphabet: tl.int32):
    """One program writes one part of the decoding table. Being first, it clears the status too."""
    symbol = tl.arange(0, BYTE_VALUES)
    codeword, length = look_up(book, alphabet, symbol, symbol >= 0, TABLE_BITS)
    codeword = codeword.to(tl.int32) & ((1 << length) - 1)  # stray bits would send lookups out of the table
    reader.build_table_part(table_ptr, tl.program_id(0), codeword, length)
    tl.store(status_ptr, 0)


@triton.jit
def check_starts(status_ptr, bits, tile, ends, next_start):
    """Each tile must start where the segments before it end: this one, and the next."""
    low_bits = (bits.origin - tl.load(bits.ends_ptr - 1, mask=tile > 0, other=0)) & 0xFFFF
    misplaced = (tl.where(tile > 0, low_bits, bits.origin) != 0) | (bits.origin + ends != next_start)
    status.report(status_ptr, status.BAD_DATA, misplaced & (tl.arange(0, THREADS) == THREADS - 1))


@triton.jit
def _stage(stage, bits, first_bit, size, CAPACITY: tl.constexpr):
    """Start to copy about `size` bytes of the stream, from the cache line that holds this bit.

    Returns where in the copy the tile's first bit would lie, and how many bits are copied.
    """
    wanted = tl.minimum(tl.maximum(first_bit >> 3, 0), bits.size).to(tl.int64)
    lead = ((bits.ptr + wanted).to(tl.int64) & (unpack.LINE - 1)).to(tl.int32)
    end = tl.minimum((lead + size.to(tl.int64) + 15) & -16, lead + (bits.size - wanted))
    end, line_ptr = tl.minimum(end, CAPACITY).to(tl.int32), bits.ptr + (wanted - lead)
    whole = end & -16
    unpack.copy_in(stage, line_ptr, lead & -16, whole)
    if whole < end:  # only where the stream ends
        ptx.copy_last_bytes(stage + whole, line_ptr + whole, end - whole, tl.arange(0, THREADS))
    return (bits.origin - 8 * (wanted - lead)).to(tl.int32), 8 * end


@triton.jit
def write_batch(out_ptr, rows, symbols, offset, low, high, whole_vectors):
    """Each warp writes its rows side by side: by vectors if `low` and `high` cut none, or else by bytes."""
    tl.static_assert(BATCH == 4 * 16)  # four threads write a row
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
            for half in tl.static_range(0, BATCH, ptx.WARP):
                at = (first_row + i) * SEGMENT + offset + lane + half
                symbol = ptx.load_shared(rows + (first_row + i) * _ROW_PITCH + lane + half, 8)
                tl.store(out_ptr + at, symbol, mask=is_within(at, 0, low, high))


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
    """One program decodes one tile of bytes in short codes, from a copy of its bits in shared memory:

        | a row for each thread | table | `CAPACITY` bytes of the stream | what a reader may run on into |

    A round takes as many groups of segments as fit. The host picks the capacity so that most tiles need one
    round; the smaller it is, the more programs run at once.
    """
    stream_ptr, starts_ptr, ends_ptr = encoded
    tile = (stop.to(tl.int64) - 1) // TILE - tl.program_id(0)  # the last tile may be slower, so it goes first
    rows, thread = ptx.shared_memory(SHARED_SIZE + CAPACITY), tl.arange(0, THREADS)
    origin, end = tl.load(starts_ptr + tile), tl.load(starts_ptr + tile + 1)
    bits = unpack.Bits(stream_ptr, stream_size, ends_ptr + tile * THREADS, origin)
    stage = rows + ROWS_SIZE + reader.TABLE_SIZE
    skew, staged_bits = _stage(stage, bits, origin, tl.maximum((end - origin >> 3) + 2, 0), CAPACITY)
    unpack.copy_in(rows + ROWS_SIZE, table_ptr.to(tl.pointer_type(tl.uint8)), 0, reader.TABLE_SIZE)
    table = rows + ROWS_SIZE, tl.load(table_ptr + reader.TABLE_ENTRIES).to(tl.uint32)
    low, high = tl.maximum(start - tile * TILE, 0).to(tl.int32), symbols_in_tile(stop, tile)
    out_ptr += tile * TILE - start
    whole_vectors, count = ((out_ptr.to(tl.int64) | low | high) & 15) == 0, symbols_in_tile(num_symbols, tile)
    counts = tl.minimum(tl.maximum(count - thread * SEGMENT, 0), SEGMENT)
    begins, ends, sound = unpack.find_segments(bits, count, reader.LONGEST_SEGMENT)
    check_starts(status_ptr, bits, tile, ends, end)

    while sound & (low < high):
        fitting = tl.max(tl.where(ends + skew <= staged_bits, (thread + 1) * SEGMENT, 0))
        reached = tl.minimum(tl.maximum(fitting & -GROUP, low), high)
        active = (thread >= low // SEGMENT) & (thread * SEGMENT < reached) & (low < reached)
        ptx.finish_copies()

        position = tl.where(active, begins + skew, 0)
        state = reader.start_at(stage, position)
        for offset in range(0, SEGMENT, BATCH):
            state, symbols = reader.read(table, state, BATCH)
            write_batch(out_ptr, rows, symbols, offset, low, reached, whole_vectors)
        agrees = reader.ends_at(state, stage, ends + skew)
        if count < TILE:  # a short segment was decoded past its end
            state = reader.skip(
                table, reader.start_at(stage, position), tl.where(active, counts % SEGMENT, 0)
            )
            agrees = tl.where(counts < SEGMENT, reader.ends_at(state, stage, ends + skew), agrees)
        sound, low = tl.max((active & ~agrees).to(tl.int32)) == 0, reached

        if low < high:
            first_bit = origin + tl.sum(tl.where(thread == low // SEGMENT, begins, 0))
            tl.debug_barrier()
            skew, staged_bits = _stage(stage, bits, first_bit, tl.full((), CAPACITY, tl.int32), CAPACITY)
    ptx.finish_copies()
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
    source = unpack.Bits(encoded[0], stream_size, encoded[2] + tile * THREADS, origin)
    begins, ends, possible = unpack.find_segments(
        source, symbols_in_tile(num_symbols, tile), SEGMENT * MAX_LENGTH
    )
    check_starts(status_ptr, source, tile, ends, tl.load(encoded[1] + tile + 1))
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
