"""Encoding into one contiguous bitstream. A tile's place follows from the bits of all the tiles before it.

`pack_stream` counts its tile's bits, learns its place from the `posts`, and packs the tile. Meanwhile a tile
of bytes is *held* in shared memory, as the L2 cache has no room for those of all the programs that run.
For a caller who must know the size first, `count_bits` and `running_totals` give every place.

`book` is (codewords, lengths). With `BYTES`, symbols are uint8, codes are short, and the book is kept in
shared memory. Otherwise any integers and any code work, through loads from global memory.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import posts, ptx, status, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import writer
from bitwarp.triton_kernels.vlc.format import BYTE_VALUES, SEGMENT, TILE
from bitwarp.triton_kernels.vlc.tile import THREADS, load_vectors, symbols_in_tile
from bitwarp.triton_kernels.vlc.writer import SHORT_CODE

MAX_LENGTH = tl.constexpr(32)

_MISSING = tl.constexpr(128)  # in place of the length of a byte with no codeword
_MOST_BITS = tl.constexpr(2 * TILE * MAX_LENGTH)  # more than a tile has, and 1,024 of them fit in an int32
_SPREAD = tl.constexpr(0x9E3779B1)  # about 2^32 / golden ratio, so that a sample follows no period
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
def _hold(held, tile_ptr, size):
    """Start to copy a tile of bytes. What follows a short one is arbitrary."""
    thread, whole = tl.arange(0, THREADS), size & -16
    for first in tl.static_range(0, TILE, 16 * THREADS):
        at = 16 * thread + first
        ptx.copy_to_shared(at < whole, held + at, tile_ptr + at)
    if whole < size:
        ptx.copy_last_bytes(held + whole, tile_ptr + whole, size - whole, thread)


@triton.jit
def _load_bytes(tile_ptr, held, size, at, VECTORS: tl.constexpr, STRIDE: tl.constexpr):
    if held is None:
        words = load_vectors(tile_ptr, size, size == TILE, at, VECTORS, STRIDE)
    else:
        words = ()
        for i in tl.static_range(VECTORS):
            words += ptx.load_shared_vector(held + at + i * STRIDE)
    return words


@triton.jit
def _count_bytes(table, tile_ptr, held, book, alphabet):
    """For a whole tile. Lengths are kept as bytes, so that the lookups seldom meet in a bank."""
    value = tl.arange(0, BYTE_VALUES)
    length = look_up(book, alphabet, value, value >= 0, SHORT_CODE)[1]
    ptx.store_shared_byte_if(value >= 0, table + value, tl.where(length > 0, length, _MISSING))
    ptx.finish_copies()
    bits, flags = tl.zeros([THREADS], tl.uint32), tl.zeros([THREADS], tl.uint32)
    for first in range(0, TILE, 16 * THREADS * _VECTORS):
        words = _load_bytes(tile_ptr, held, TILE, first + 16 * tl.arange(0, THREADS), _VECTORS, 16 * THREADS)
        for i in tl.static_range(16 * _VECTORS):
            own = ptx.load_shared(ptx.index_by_byte(table, words[i // 4], i % 4, 1), 8)
            bits, flags = bits + own, flags | own
    return tl.where(flags & _MISSING == 0, bits.to(tl.int32), -_MOST_BITS)


@triton.jit
def _count_any(tile_ptr, size, book, alphabet, LONGEST: tl.constexpr):
    bits = tl.zeros([_BLOCK], tl.int32)
    first = 0
    while first < size:
        at = first + tl.arange(0, _BLOCK)
        length = _look_up_at(tile_ptr, at, at < size, book, alphabet, LONGEST)[1]
        bits = tl.where((at < size) & (length == 0), -_MOST_BITS, bits + length)
        first += _BLOCK
    return tl.sum(bits)


@triton.jit
def _count_tile(table, tile_ptr, held, size, book, alphabet, BYTES: tl.constexpr):
    """The tile's bits, or a negative number if a symbol has no codeword. `table` has room for 256 bytes."""
    if not BYTES:
        bits = _count_any(tile_ptr, size, book, alphabet, MAX_LENGTH)
    elif size == TILE:
        bits = tl.sum(_count_bytes(table, tile_ptr, held, book, alphabet))
    else:
        bits = _count_any(tile_ptr, size, book, alphabet, SHORT_CODE)
    return bits


@kernel
def count_bits(
    symbols_ptr,
    book,
    starts_ptr,
    state_ptr,
    num_symbols: tl.int64,
    alphabet: tl.int32,
    stride: tl.int32,
    BYTES: tl.constexpr,
):
    """Program p counts one of the p-th `stride` tiles into `starts[p + 1]`, ready for `running_totals`."""
    table, program = ptx.shared_memory(BYTE_VALUES), tl.program_id(0)
    tile = program.to(tl.int64) * stride + ((program.to(tl.uint32) * _SPREAD).to(tl.int64) * stride >> 32)
    size = symbols_in_tile(num_symbols, tile)
    bits = _count_tile(table, symbols_ptr + tile * TILE, None, size, book, alphabet, BYTES)
    totals.clear_state(state_ptr)
    tl.store(starts_ptr + program + 1, tl.where(bits < 0, totals.INVALID, bits))
    tl.store(starts_ptr, 0, mask=program == 0)


@triton.jit
def _find_place(posts_ptr, starts_ptr, status_ptr, tile, bits):
    """The bits at which the tile starts and ends. One with a symbol that has no codeword gets no room."""
    status.report(status_ptr, status.BAD_DATA, bits < 0)
    bits, start = tl.maximum(bits, 0), tl.zeros_like(tile)
    if tile > 0:
        start = posts.find_start(posts_ptr + tile, tile.to(tl.int32), bits, THREADS)
    posts.post_end(posts_ptr + tile, start + bits)
    tl.store(starts_ptr + tile + 1, start + bits)
    tl.store(starts_ptr, 0, mask=tile == 0)
    return start, start + bits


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
    posts_ptr,
    status_ptr,
    num_symbols: tl.int64,
    alphabet: tl.int32,
    capacity: tl.int64,
    BYTES: tl.constexpr,
):
    """One program packs one tile. It writes the words that end inside the tile, so none is written twice.

    In each step a thread has `SHARE` symbols in a row. Shared memory holds the code's 256 entries, then the
    stage in which `writer` joins the threads' bits, and then any tile that is held.

    `out` is the stream, tile starts and segment ends. The posts, the ticket that follows them and the status
    start as zeros. If those two pointers are None, the tile starts are given, and the stream fits.
    """
    stream_ptr, starts_ptr, ends_ptr = out
    LONGEST: tl.constexpr = SHORT_CODE if BYTES else MAX_LENGTH
    SHARE: tl.constexpr = 32 if BYTES else 8
    HOLDS: tl.constexpr = BYTES and posts_ptr is not None
    HELD_AT: tl.constexpr = writer.TABLE_SIZE + writer.stage_size(SHARE * LONGEST)
    table = ptx.shared_memory(HELD_AT + (TILE if HOLDS else 0))
    held = table + HELD_AT if HOLDS else None
    last = tl.num_programs(0).to(tl.int64) - 1
    if posts_ptr is None:
        tile = last - tl.program_id(0)  # the last tiles counted are still cached
    else:
        tile = posts.take_ticket(posts_ptr + last + 1).to(tl.int64)
    tile_ptr, size = symbols_ptr + tile * TILE, symbols_in_tile(num_symbols, tile)
    place = writer.place_in_step(SHARE, 1)
    if HOLDS:
        _hold(held, tile_ptr, size)
    elif BYTES:
        words = _load_bytes(tile_ptr, None, size, place, 2, 16)
    if BYTES:
        value = tl.arange(0, BYTE_VALUES)
        codeword, length = look_up(book, alphabet, value, value >= 0, LONGEST)
        ptx.store_shared(table + 4 * value, writer.make_entry(codeword, length))
    recent = _bits_before(tile_ptr, tile, book, alphabet, LONGEST)
    if posts_ptr is None:
        start, end = tl.load(starts_ptr + tile), tl.load(starts_ptr + tile + 1)
    else:
        bits = _count_tile(table + writer.TABLE_SIZE, tile_ptr, held, size, book, alphabet, BYTES)
        start, end = _find_place(posts_ptr, starts_ptr, status_ptr, tile, bits)
        status.report(status_ptr, status.OVERFLOW, (tile == last) & (end > 8 * capacity))

    fits, origin = end <= 8 * capacity, start & -32
    words_ptr = stream_ptr.to(tl.pointer_type(tl.uint32)) + (origin >> 5)
    position, limit = (start - origin).to(tl.int32), (end - origin).to(tl.int32)
    ptx.finish_copies()
    if HOLDS:
        words = _load_bytes(tile_ptr, held, size, place, 2, 16)
    first = 0
    while fits & (first < size):
        if BYTES:
            entries = writer.look_up_bytes(table, words)
            upcoming = tl.minimum(first + THREADS * SHARE, TILE - THREADS * SHARE)
            words = _load_bytes(tile_ptr, held, size, upcoming + place, 2, 16)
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
    if fits & (tile == last):
        writer.write_last_bytes(words_ptr, position, recent)
