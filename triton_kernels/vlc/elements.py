"""Writing a blob's tile: joining its symbols with its raw planes, a piece of a few elements per thread.

A `sink` is what that needs: pointers to the tile's elements and to its bytes in the blob, where its raw planes
start in those, its number of elements, some shared memory, and each thread's part of the checksum so far.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc import blob, planes
from bitwarp.triton_kernels.vlc.tile import GROUP, GROUP_SEGMENTS, LAP, RUN, THREADS, is_within, pad
from bitwarp.triton_kernels.vlc.unpack import BATCH

# The neighbouring symbols that a group's threads decode in one batch.
_STRETCH = tl.constexpr(GROUP_SEGMENTS * BATCH)


@triton.constexpr_function
def shared_size(width):
    """For the vector that the tensor ends in, and for a batch of symbols if pieces are smaller than runs."""
    return 16 + (THREADS.value * BATCH.value if width > 1 else 0)


@triton.constexpr_function
def _width(pointer_type):
    return pointer_type.element_ty.primitive_bitwidth // 8


@triton.constexpr_function
def _piece_size(pointer_type):
    """The elements in a piece: one vector's worth, but a whole word of each plane."""
    return max(16 // _width(pointer_type), 4)


@triton.jit
def _load_piece(mask, ptr, SIZE: tl.constexpr):
    if SIZE == 16:
        return ptx.load_vector_if(mask, ptr)
    elif SIZE == 8:
        return ptx.load_pair_if(mask, ptr)
    else:
        return (ptx.load_word_if(mask, ptr.to(tl.pointer_type(tl.int32))).to(tl.uint32),)


@triton.jit
def _load_raw(sink, at, OFFSET: tl.constexpr, live):
    """The piece at `at + OFFSET` of each plane that isn't coded."""
    out_ptr, tile_ptr, head_size, count, _, _ = sink
    words = ()
    for plane in tl.static_range(_width(out_ptr.dtype) - 1):
        plane_ptr = tile_ptr + (head_size + pad(count) * plane)
        words += _load_piece(live, plane_ptr + at + OFFSET, _piece_size(out_ptr.dtype))
    return words


@triton.jit
def _write_piece(sink, at, OFFSET: tl.constexpr, live, piece):
    """Add a piece's raw planes to the checksum, join all its planes, and write its elements.

    A vector that the tensor ends in is set aside.
    """
    out_ptr, _, head_size, count, memory, checksum = sink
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
        ptx.store_shared_vector(live & (room == OFFSET * WIDTH + 4 * i), memory, vector)
    return sink[:5] + (checksum,)


@triton.jit
def _first_piece(sink, offset, low, high):
    """Where a thread's first piece of a batch lies, and the range in which pieces are wanted.

    A group's threads take turns along their stretch, so the next piece is always 8 pieces on.
    """
    thread = tl.arange(0, THREADS)
    within = (thread & (GROUP_SEGMENTS - 1)) * _piece_size(sink[0].dtype)
    at = thread // GROUP_SEGMENTS * GROUP + offset * GROUP_SEGMENTS + within
    return at, within, tl.minimum(high, tl.maximum(pad(sink[3]), low))


@triton.jit
def fetch_raw(sink, offset, low, high):
    SIZE: tl.constexpr = _piece_size(sink[0].dtype)
    at, _, high = _first_piece(sink, offset, low, high)
    words = (at,)
    for step in tl.static_range(0, _STRETCH, GROUP_SEGMENTS * SIZE):
        words += _load_raw(sink, at, step, is_within(at, step, low, high))
    return words


@triton.jit
def _cut_into_pieces(memory, symbols, within, SIZE: tl.constexpr):
    """Pass the runs that a group's threads decoded through shared memory, and share them out as pieces."""
    thread = tl.arange(0, THREADS)
    group = thread // GROUP_SEGMENTS
    stretch, turn = (
        memory + group * _STRETCH,
        group * (GROUP_SEGMENTS * SIZE) & 127,
    )  # keeps groups' banks apart
    ptx.sync_warp()
    for i in tl.static_range(BATCH // RUN):
        address = stretch + ((thread & (GROUP_SEGMENTS - 1)) * RUN ^ turn) + i * LAP
        ptx.store_shared_vector(True, address, symbols[4 * i : 4 * i + 4])
    ptx.sync_warp()
    words = ()
    for step in tl.static_range(0, _STRETCH, GROUP_SEGMENTS * SIZE):
        bits = ptx.load_shared(stretch + ((within + step % 128) ^ turn) + step // 128 * 128, 8 * SIZE)
        words += (bits.to(tl.uint32),)
        if SIZE == 8:
            words += ((bits >> 32).to(tl.uint32),)
    return words


@triton.jit
def write_batch(sink, fetched, symbols, offset, low, high):
    SIZE: tl.constexpr = _piece_size(sink[0].dtype)
    RAW: tl.constexpr = (len(fetched) - 1) * SIZE // BATCH
    at, within, high = _first_piece(sink, offset, low, high)
    if SIZE < RUN:
        symbols = _cut_into_pieces(sink[4] + 16, symbols, within, SIZE)
    for i in tl.static_range(BATCH // SIZE):
        piece = fetched[1 + RAW * i : 1 + RAW * (i + 1)] + symbols[SIZE // 4 * i : SIZE // 4 * (i + 1)]
        live = is_within(at, i * GROUP_SEGMENTS * SIZE, low, high)
        sink = _write_piece(sink, at, i * GROUP_SEGMENTS * SIZE, live, piece)
    return sink


@triton.jit
def write_uncoded(sink):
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
def write_last_bytes(sink):
    """Write what `_write_piece` set aside."""
    out_ptr, _, _, count, memory, _ = sink
    size, byte = count * _width(out_ptr.dtype), tl.arange(0, THREADS)
    tl.debug_barrier()
    byte_ptr = out_ptr.to(tl.pointer_type(tl.uint8)) + (size & -16) + byte
    tl.store(byte_ptr, ptx.load_shared(memory + byte % 16, 8), mask=byte < (size & 15))
