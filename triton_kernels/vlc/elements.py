"""Writing a blob's tile: joining its symbols with its raw planes, a piece of a few elements per thread.

A `sink` is what that needs: pointers to the tile's elements and to its bytes in the blob, its head's size,
its number of elements, some shared memory, and each thread's part of the checksum so far.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc import blob, planes
from bitwarp.triton_kernels.vlc.format import GROUP_SEGMENTS, RUN
from bitwarp.triton_kernels.vlc.tile import LAP, THREADS, dealt_place, is_within, pad


@triton.constexpr_function
def shared_size(width):
    """For the vector that the tensor ends in, and for each thread's run if pieces are smaller than runs."""
    return 16 + (THREADS.value * RUN.value if width > 1 else 0)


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
    """Where in the tile and in its lap a thread's first piece lies, and where the pieces wanted end.

    A group's threads have decoded one lap, a run each. They take turns along it, a piece each.
    """
    out_ptr, _, _, count, _, _ = sink
    thread = tl.arange(0, THREADS)
    within = (thread & (GROUP_SEGMENTS - 1)) * _piece_size(out_ptr.dtype)
    at = dealt_place(thread & -GROUP_SEGMENTS, offset) + within
    return at, within, tl.minimum(high, tl.maximum(pad(count), low))


@triton.jit
def fetch_raw(sink, offset, low, high):
    """The raw planes of each thread's pieces of a lap. They follow `at`, as a tuple may not be empty."""
    at, _, high = _first_piece(sink, offset, low, high)
    words = (at,)
    for step in tl.static_range(0, LAP, GROUP_SEGMENTS * _piece_size(sink[0].dtype)):
        words += _load_raw(sink, at, step, is_within(at, step, low, high))
    ptx.sync_warp()  # keeps the loads here, where the decoding that follows hides them
    return words


@triton.jit
def _cut_into_pieces(memory, run, within, SIZE: tl.constexpr):
    """Pass each group's lap through shared memory, to share it out as pieces smaller than runs."""
    thread = tl.arange(0, THREADS)
    ptx.assert_one_each(thread)
    group = thread // GROUP_SEGMENTS
    lap, turn = memory + group * LAP, group * (GROUP_SEGMENTS * SIZE) & (LAP - 1)  # turning keeps banks apart
    ptx.store_shared_vector(True, lap + ((thread & (GROUP_SEGMENTS - 1)) * RUN ^ turn), run)
    ptx.sync_warp()
    words = ()
    for step in tl.static_range(0, LAP, GROUP_SEGMENTS * SIZE):
        bits = ptx.load_shared(lap + ((within + step) ^ turn), 8 * SIZE)
        words += (bits.to(tl.uint32),)
        if SIZE == 8:
            words += ((bits >> 32).to(tl.uint32),)
    return words


@triton.jit
def write_lap(sink, fetched, symbols, offset, low, high):
    """Write the lap that was just decoded, with the raw planes that `fetch_raw` loaded for it."""
    out_ptr, _, _, _, memory, _ = sink
    SIZE: tl.constexpr = _piece_size(out_ptr.dtype)
    raw = fetched[1:]
    RAW: tl.constexpr = len(raw) * SIZE // RUN  # words per piece
    at, within, high = _first_piece(sink, offset, low, high)
    if SIZE < RUN:
        symbols = _cut_into_pieces(memory + 16, symbols, within, SIZE)
        # Left free, the checksum is scheduled first, and waits for the raw planes before any decoding.
        at = ptx.not_before(at, symbols[0])
    for i in tl.static_range(RUN // SIZE):
        piece = raw[RAW * i : RAW * (i + 1)] + symbols[SIZE // 4 * i : SIZE // 4 * (i + 1)]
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
