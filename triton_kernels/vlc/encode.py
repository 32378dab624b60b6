"""Encoding into one contiguous bitstream: count each tile's bits, scan the counts, then pack.

`book` is (codewords, lengths). With `BYTES`, symbols are uint8, codes are short, and the book is kept in
shared memory. Otherwise any integers and any code work, through loads from global memory.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import writer
from bitwarp.triton_kernels.vlc.format import BYTE_VALUES, SEGMENT, TILE
from bitwarp.triton_kernels.vlc.tile import THREADS, load_vectors, symbols_in_tile
from bitwarp.triton_kernels.vlc.writer import SHORT_CODE

MAX_LENGTH = tl.constexpr(32)

# Added to a thread's bit count for each symbol with no codeword. A real count never gets this high.
_MISSING = tl.constexpr(1 << 16)
_VECTORS = tl.constexpr(4)
_BLOCK = tl.constexpr(1024)


@triton.jit
def look_up(book, alphabet, symbol, live, LONGEST: tl.constexpr):
    """Each symbol's codeword and length. The length is 0 where there is none, or no live symbol."""
    known = live & (symbol.to(tl.int64).to(tl.uint64) < alphabet.to(tl.uint64))
    codeword = tl.load(book[0] + symbol.to(tl.int32), mask=known, other=0).to(tl.uint32)
    length = tl.load(book[1] + symbol.to(tl.int32), mask=known, other=0).to(tl.int32)
    return codeword, tl.where(length <= LONGEST, length, 0)


@triton.jit
def _look_up_at(tile_ptr, at, live, book, alphabet, LONGEST: tl.constexpr):
    return look_up(book, alphabet, tl.load(tile_ptr + at, mask=live, other=0), live, LONGEST)


@triton.jit
def _count_bytes(tile_ptr, size, book, alphabet):
    value = tl.arange(0, BYTE_VALUES)
    table = ptx.shared_memory(4 * BYTE_VALUES)
    length = look_up(book, alphabet, value, value >= 0, SHORT_CODE)[1]
    ptx.store_shared(table + 4 * value, tl.where(length > 0, length, _MISSING))
    tl.debug_barrier()
    bits = tl.zeros([THREADS], tl.int32)
    first = 0
    while first < size:
        at = first + 16 * tl.arange(0, THREADS)
        words = load_vectors(tile_ptr, size, size == TILE, at, _VECTORS, 16 * THREADS)
        for i in tl.static_range(16 * _VECTORS):
            bits += ptx.load_shared(ptx.index_by_byte(table, words[i // 4], i % 4, 4)).to(tl.int32)
        first += 16 * THREADS * _VECTORS
    zero, padding = ptx.load_shared(table).to(tl.int32), first - size  # bytes past the end were read as zeros
    total = tl.sum(bits % _MISSING) - padding * (zero % _MISSING)
    return total, tl.sum(bits // _MISSING) - padding * (zero // _MISSING)


@triton.jit
def _count_any(tile_ptr, size, book, alphabet):
    bits, missing = tl.zeros([_BLOCK], tl.int32), tl.zeros([_BLOCK], tl.int32)
    first = 0
    while first < size:
        at = first + tl.arange(0, _BLOCK)
        length = _look_up_at(tile_ptr, at, at < size, book, alphabet, MAX_LENGTH)[1]
        bits += length
        missing += (at < size) & (length == 0)
        first += _BLOCK
    return tl.sum(bits), tl.sum(missing)


@kernel
def count_bits(
    symbols_ptr, book, starts_ptr, state_ptr, num_symbols: tl.int64, alphabet: tl.int32, BYTES: tl.constexpr
):
    """One program writes one tile's number of bits to `starts[tile + 1]`, ready for `running_totals`."""
    tile = tl.program_id(0).to(tl.int64)
    size = symbols_in_tile(num_symbols, tile)
    if BYTES:
        bits, missing = _count_bytes(symbols_ptr + tile * TILE, size, book, alphabet)
    else:
        bits, missing = _count_any(symbols_ptr + tile * TILE, size, book, alphabet)
    totals.clear_state(state_ptr)
    tl.store(starts_ptr + tile + 1, tl.where(missing > 0, totals.INVALID, bits))
    tl.store(starts_ptr, 0, mask=tile == 0)


@triton.jit
def _bits_before(tile_ptr, tile, book, alphabet, LONGEST: tl.constexpr):
    """The last 32 bits before this tile. They come from the 32 symbols before it, at most."""
    back = tl.arange(0, 32)
    codeword, length = _look_up_at(tile_ptr, -1 - back, (back >= 0) & (tile > 0), book, alphabet, LONGEST)
    shift = tl.cumsum(length, 0) - length
    return tl.sum(tl.where((shift < 32) & (length > 0), codeword << (shift & 31), 0))


@triton.jit
def _entries_of_any(tile_ptr, at, size, book, alphabet, SHARE: tl.constexpr):
    """Two entries per symbol: the codeword's bits from 16 up, then the rest."""
    entries = ()
    for i in tl.static_range(SHARE):
        codeword, length = _look_up_at(tile_ptr, at + i, at + i < size, book, alphabet, MAX_LENGTH)
        low = tl.minimum(length, 16)
        entries += (writer.make_entry(codeword >> 16, length - low), writer.make_entry(codeword, low))
    return entries


@kernel
def pack_stream(
    symbols_ptr,
    book,
    out,
    status_ptr,
    num_symbols: tl.int64,
    alphabet: tl.int32,
    capacity: tl.int64,
    BYTES: tl.constexpr,
):
    """One program packs one tile. It writes the words that end inside the tile, so none is written twice.

    In each step a thread has `SHARE` symbols in a row. Shared memory holds the code's 256 entries, then the
    stage in which `writer` joins the threads' bits. `out` is the stream, tile starts and segment ends.
    """
    stream_ptr, starts_ptr, ends_ptr = out
    LONGEST: tl.constexpr = SHORT_CODE if BYTES else MAX_LENGTH
    SHARE: tl.constexpr = 32 if BYTES else 8
    tile = tl.num_programs(0) - 1 - tl.program_id(0).to(tl.int64)  # the last tiles counted are still cached
    tile_ptr, size = symbols_ptr + tile * TILE, symbols_in_tile(num_symbols, tile)
    place = writer.place_in_step(SHARE, 1)
    table = ptx.shared_memory(writer.TABLE_SIZE + writer.stage_size(SHARE * LONGEST))
    if BYTES:
        words = load_vectors(tile_ptr, size, size == TILE, place, 2, 16)
        value = tl.arange(0, BYTE_VALUES)
        codeword, length = look_up(book, alphabet, value, value >= 0, LONGEST)
        ptx.store_shared(table + 4 * value, writer.make_entry(codeword, length))
    fits = (tl.load(starts_ptr + tl.num_programs(0)) + 7) // 8 <= capacity
    status.report(status_ptr, status.OVERFLOW, ~fits)

    origin = tl.load(starts_ptr + tile) & -32
    words_ptr = stream_ptr.to(tl.pointer_type(tl.uint32)) + (origin >> 5)
    position = (tl.load(starts_ptr + tile) - origin).to(tl.int32)
    limit = (tl.load(starts_ptr + tile + 1) - origin).to(tl.int32)
    recent = _bits_before(tile_ptr, tile, book, alphabet, LONGEST)
    tl.debug_barrier()
    first = 0
    while fits & (first < size):
        if BYTES:
            entries = writer.look_up_bytes(table, words)
            upcoming = tl.minimum(first + THREADS * SHARE, TILE - THREADS * SHARE)
            words = load_vectors(tile_ptr, size, size == TILE, upcoming + place, 2, 16)
        else:
            entries = _entries_of_any(tile_ptr, first + place, size, book, alphabet, SHARE)
        position, recent, ends = writer.write_step(
            table + writer.TABLE_SIZE,
            entries,
            words_ptr,
            position,
            recent,
            limit,
            SHORT_CODE if BYTES else 16,
        )
        ends += origin.to(tl.int32)
        writer.store_segment_ends(
            ends_ptr + tile * THREADS, tl.cdiv(size, SEGMENT), first + place + SHARE, ends
        )
        first += THREADS * SHARE
    if fits & (tl.program_id(0) == 0):
        writer.write_last_bytes(words_ptr, position, recent)
