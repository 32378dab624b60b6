"""Building the index of a bitstream that came without one.

The stream is cut into chunks of one size. Where a chunk's first codeword starts depends on all the chunks
before it, but it is one of the first `longest` bits. So each chunk gets a *map*, which has a *path* for each
of those bits: how many codewords then start in the chunk, and at which bit of the next chunk they lead on.

    a path   | the number of codewords | stuck: 1 bit | the bit at which it leads on: 5 bits |

Maps compose, `FAN` at a time, up a tree. Going down that tree from the stream's first bit gives each chunk
its true first bit and symbol, and then one walk through it finds where its segments end. Nothing relies on
wrong paths joining the true one, which in a code of one length they never do.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import cursor, lookup
from bitwarp.triton_kernels.vlc.cursor import BURST, RING_PITCH
from bitwarp.triton_kernels.vlc.encode import MAX_LENGTH
from bitwarp.triton_kernels.vlc.format import SEGMENT, TILE

CHUNKS = tl.constexpr(128)  # of one program, which has a thread for each
FAN_BITS = tl.constexpr(5)
FAN = tl.constexpr(1 << FAN_BITS.value)

_STUCK = tl.constexpr(MAX_LENGTH.value)  # it met bits that start no codeword
_ONE_CODEWORD = tl.constexpr(2 * _STUCK)
_SLOT_PITCH = tl.constexpr(4 * CHUNKS)
_SLOTS_SIZE = tl.constexpr(MAX_LENGTH * _SLOT_PITCH)
_LOOKED_UP = tl.constexpr(16)  # tuning: the lookups that are under way at once


@triton.jit
def _step_back(code, slots, word, later, LEVELS: tl.constexpr):
    """Find the paths from each bit of a word, last first. `later` is the word after it."""
    column = 4 * tl.arange(0, CHUNKS)
    for top in tl.static_range(31, -1, -_LOOKED_UP):
        entries = ()
        for i in tl.static_range(_LOOKED_UP):
            window = ptx.funnel_left(word, later, tl.full((), top - i, tl.int32))
            entries += (lookup.entry_of(code, window, LEVELS).to(tl.int32),)
        for i in tl.static_range(_LOOKED_UP):
            own = column + (top - i) * _SLOT_PITCH
            # Wrapping around also drops the entry's symbol.
            rest = ptx.load_shared(slots + ((entries[i] * _SLOT_PITCH + own) & (_SLOTS_SIZE - 1)))
            ptx.store_shared(slots + own, tl.where(entries[i] == 0, _STUCK, rest + _ONE_CODEWORD))


@kernel
def map_chunks(
    stream_ptr,
    maps_ptr,
    tables_ptr,
    ranges_ptr,
    alphabet: tl.int32,
    longest: tl.int32,
    stream_size: tl.int64,
    chunk_size: tl.int32,
    LEVELS: tl.constexpr,
):
    """One program maps `CHUNKS` chunks. Each thread goes through one of them backwards, bit by bit.

    The path from a bit is one codeword, and then the path from the bit after that codeword. So a thread keeps
    only the last 32 paths, that of bit b in slot b % 32 of its own column of shared memory.

        bits     0 1 1 0 1 0 0 1 | the next chunk
                 ^-----^---^-------^     3 codewords, leading on at bit 0
    """
    slots, thread = ptx.shared_memory(_SLOTS_SIZE + lookup.NARROW_SIZE), tl.arange(0, CHUNKS)
    code = lookup.load_code(slots + _SLOTS_SIZE, tables_ptr, ranges_ptr, alphabet, longest, thread)
    chunk = tl.program_id(0).to(tl.int64) * CHUNKS + thread
    live = chunk * chunk_size <= stream_size
    span = cursor.span_at(stream_ptr, stream_size, chunk * chunk_size, chunk_size)
    for bit in tl.static_range(MAX_LENGTH):
        ptx.store_shared(slots + bit * _SLOT_PITCH + 4 * thread, tl.full([CHUNKS], bit, tl.int32))

    at = chunk_size
    later = ptx.swap_bytes(cursor.vector_at(span, at, live)[0])
    while at > 0:
        at -= 16
        words = cursor.vector_at(span, at, live)
        for _ in range(4):
            word = ptx.swap_bytes(words[3])
            _step_back(code, slots, word, later, LEVELS)
            words, later = words[:1] + words[:3], word

    slot = 0
    while slot < longest:
        path = ptx.load_shared(slots + slot * _SLOT_PITCH + 4 * thread)
        tl.store(maps_ptr + chunk * longest + slot, path, mask=live)
        slot += 1


@triton.jit
def _next_bit(path):
    return (path & (_STUCK - 1)).to(tl.int32)


@triton.jit
def _extend(path, onward):
    """Join a path and the one that starts where it leads."""
    return tl.where((path & _STUCK) != 0, path, (path & -_ONE_CODEWORD) + onward)


@kernel
def compose_maps(
    maps_ptr, tree_ptr, first: tl.int64, count: tl.int64, first_parent: tl.int64, longest: tl.int32
):
    """One warp owns `FAN` of the `count` maps from `first`, and each thread one path through them.

    It replaces each map by the composition of those before it, and writes that of all to their parent.
    """
    parent, bit = tl.program_id(0).to(tl.int64), tl.arange(0, MAX_LENGTH)
    paths_ptr = maps_ptr + (first + parent * FAN) * longest + bit
    owned = tl.where(bit < longest, tl.minimum(count - parent * FAN, FAN).to(tl.int32), 0)
    path, maps = bit.to(maps_ptr.dtype.element_ty), ()
    for i in tl.static_range(FAN):
        maps += (tl.load(paths_ptr + longest * i, mask=owned > i, other=path),)
    for i in tl.static_range(FAN):
        tl.store(paths_ptr + longest * i, path, mask=owned > i)
        path = _extend(path, tl.gather(maps[i], _next_bit(path), 0))
    tl.store(tree_ptr + (first_parent + parent) * longest + bit, path, mask=bit < longest)


@triton.jit
def _path_to(chunk, last_chunk, maps_ptr, tree_ptr, height, longest):
    """The path from the stream's first bit to this chunk. The tree has `height` levels below its root."""
    path, first, shift = tl.zeros(chunk.shape, tl.int64), tl.full((), 1, tl.int64), height * FAN_BITS
    while shift > 0:
        path = _extend(path, tl.load(tree_ptr + (first + (chunk >> shift)) * longest + _next_bit(path)))
        first += (last_chunk >> shift) + 1
        shift -= FAN_BITS
    return _extend(path, tl.load(maps_ptr + chunk * longest + _next_bit(path)))


@triton.jit
def _skip(code, place, quota, chunk_end, stream_end, LEVELS: tl.constexpr):
    """Move past up to `quota` codewords that start in the chunk and end in the stream, and count them."""
    count = tl.zeros_like(quota)
    for i in tl.static_range(BURST):
        length = (lookup.entry_of(code, cursor.window(place), LEVELS) & 255).to(tl.int32)
        end = place.position + length
        counts = (quota > i) & (place.position < chunk_end) & (length > 0) & (end <= stream_end)
        place = cursor.move_to(place, tl.where(counts, end, place.position))
        count = tl.where(counts, i + 1, count)
    return place, count


@kernel
def index_chunks(
    encoded,
    maps_ptr,
    tree_ptr,
    status_ptr,
    fault_ptr,
    tables_ptr,
    ranges_ptr,
    alphabet: tl.int32,
    longest: tl.int32,
    stream_size: tl.int64,
    chunk_size: tl.int32,
    height: tl.int32,
    num_symbols: tl.int64,
    LEVELS: tl.constexpr,
):
    """One program owns `CHUNKS` chunks. Each thread walks the true path through one, and indexes what ends.

    A burst stops at a multiple of `BURST` symbols, so segments end only between bursts. If the path breaks
    off too soon, the one thread that sees it writes the symbol's number and bit to `fault_ptr`, if given.
    """
    stream_ptr, starts_ptr, ends_ptr = encoded
    rings, thread = ptx.shared_memory(CHUNKS * RING_PITCH + lookup.NARROW_SIZE), tl.arange(0, CHUNKS)
    code = lookup.load_code(rings + CHUNKS * RING_PITCH, tables_ptr, ranges_ptr, alphabet, longest, thread)
    chunk, last_chunk = tl.program_id(0).to(tl.int64) * CHUNKS + thread, stream_size // chunk_size
    path = _path_to(tl.minimum(chunk, last_chunk), last_chunk, maps_ptr, tree_ptr, height, longest)

    origin, symbol, chunk_end = chunk * chunk_size * 8, path // _ONE_CODEWORD, chunk_size * 8
    stream_end = tl.minimum(stream_size * 8 - origin, chunk_end + MAX_LENGTH).to(tl.int32)
    walking = ((path & _STUCK) == 0) & (symbol < num_symbols) & (_next_bit(path) <= stream_end)
    span = cursor.span_at(stream_ptr, stream_size, chunk * chunk_size, tl.where(walking, chunk_size + 4, 0))
    place = cursor.start(span, rings + thread * RING_PITCH, _next_bit(path))
    broken = tl.zeros_like(walking)
    while tl.max(walking.to(tl.int32)) > 0:
        quota = tl.minimum((symbol | (BURST - 1)) + 1, num_symbols) - symbol
        quota = tl.where(walking, quota.to(tl.int32), 0)
        place, count = _skip(code, cursor.refill(span, place), quota, chunk_end, stream_end, LEVELS)
        symbol += count
        bit, is_last = origin + place.position, symbol == num_symbols
        ends_segment = (count > 0) & (is_last | ((symbol & (SEGMENT - 1)) == 0))
        ends_tile = (count > 0) & (is_last | ((symbol & (TILE - 1)) == 0))
        tl.store(ends_ptr + (symbol - 1) // SEGMENT, bit, mask=ends_segment)
        tl.store(starts_ptr + (symbol - 1) // TILE + 1, bit, mask=ends_tile)
        walking &= (place.position < chunk_end) & ~is_last
        broken |= walking & (count < quota)
        walking &= ~broken

    tl.store(starts_ptr, 0, mask=tl.program_id(0) == 0)
    status.report(status_ptr, status.BAD_DATA, broken)
    if fault_ptr is not None:
        tl.store(fault_ptr + tl.zeros_like(thread), symbol, mask=broken)
        tl.store(fault_ptr + tl.zeros_like(thread) + 1, origin + place.position, mask=broken)
