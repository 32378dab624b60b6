"""Mark every window of the buffer whose fingerprint is a hit, whatever packet it lies in.

Rolling works out little more than the bits that the mask looks at. A caller who wants the hits' whole
fingerprints gets each tile's first `KEPT` too: reading their windows again takes half a scan with `clmad`.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin import barrett, tables
from bitwarp.triton_kernels.rabin.bitmap import SEGMENT, WORDS_PER_SEGMENT, select_among
from bitwarp.triton_kernels.search import last_at_most
from bitwarp.triton_kernels.tuples import repeat

THREADS = tl.constexpr(128)
TILE = tl.constexpr(THREADS * SEGMENT)
KEPT = tl.constexpr(2 * THREADS)  # twice the hits in a tile of random bytes, with a mask of 8 bits

# 16 bytes of padding per segment put neighbouring threads' vectors in different banks.
_PITCH = tl.constexpr(SEGMENT + 16)
STAGE_SIZE = tl.constexpr((THREADS + 1) * _PITCH)
_NOTES_SIZE = tl.constexpr(4 * THREADS * (WORDS_PER_SEGMENT + 1) + 4)


@triton.jit
def _padded(position):
    return position + (position >> 8) * 16


@triton.jit
def stage_tile(memory, data_ptr, size, tile, thread):
    """Start to copy the tile, and the segment before it, to shared memory. Return each thread's segment."""
    stage, tile_ptr = memory + _PITCH, data_ptr + tile * TILE
    available = tl.minimum(size - tile * TILE, TILE).to(tl.int32)
    whole = available & -16
    for i in tl.static_range(SEGMENT // 16):
        at = 16 * (i * THREADS + thread)
        ptx.copy_to_shared(at < whole, stage + _padded(at), tile_ptr + at)
    at = 16 * thread - SEGMENT
    ptx.copy_to_shared((at < 0) & (tile > 0), stage + _padded(at), tile_ptr + at)
    if whole < available:
        ptx.copy_last_bytes(stage + _padded(whole), tile_ptr + whole, available - whole, thread)
    return stage + thread * _PITCH


@triton.jit
def _append(lookup, value, words, SKIP: tl.constexpr, R: tl.constexpr, CLMAD: tl.constexpr):
    """Append a vector's bytes but the first `SKIP`. If there are any such, `value` is zero."""
    if CLMAD:
        value = barrett.append_vector(value, words, SKIP, R)
    else:
        for i in tl.static_range(SKIP, 16):
            value = tables.append_byte(lookup, value, words[i // 4], i % 4, R)
    return value


@triton.jit
def _aligned_vector(segment, position):
    return ptx.load_shared_vector(segment + _padded(position))


@triton.jit
def _any_vector(segment, position):
    """It reads the word that follows too."""
    words, vector = (), ()
    for i in tl.static_range(5):
        words += (ptx.load_shared(segment + _padded((position & -4) + 4 * i)),)
    for i in tl.static_range(4):
        vector += (ptx.funnel_right(words[i + 1], words[i], 8 * position),)
    return vector


@triton.jit
def _window_before(lookup, segment, end, LOAD: tl.constexpr, R: tl.constexpr, CLMAD: tl.constexpr):
    """The fingerprint of the window that ends just before byte `end`, counted from a segment's start."""
    FIRST: tl.constexpr = -R.window - R.skew
    value = _append(lookup, tl.zeros([THREADS], tl.uint64), LOAD(segment, end + FIRST), R.skew, R, CLMAD)
    for at in range(FIRST + 16, 0, 16):
        value = _append(lookup, value, LOAD(segment, end + at), 0, R, CLMAD)
    return value


@triton.jit
def load_words(segment, position, VECTORS: tl.constexpr):
    words = ()
    for i in tl.static_range(VECTORS):
        words += _aligned_vector(segment, position + 16 * i)
    return words


@triton.jit
def store_hits(bitmap_ptr, counts_ptr, states, tile, bitmap):
    """Each thread has the words of its segment. Return its count of hits.

    Bit p of the bitmap says whether the window that ends at byte p is a hit, and `counts[s + 1]` how many
    hits segment s has. Windows that stick out of the buffer get arbitrary bits, which no packet covers.
    It clears `states`, those of the call's running totals.
    """
    index, count = tile * THREADS + tl.arange(0, THREADS), tl.zeros([THREADS], tl.int32)
    for i in tl.static_range(WORDS_PER_SEGMENT):
        count += ptx.popcount(bitmap[i])
    ptx.store_vector(index >= 0, bitmap_ptr + index * WORDS_PER_SEGMENT, bitmap[:4])
    ptx.store_vector(index >= 0, bitmap_ptr + index * WORDS_PER_SEGMENT + 4, bitmap[4:])
    tl.store(counts_ptr + index + 1, count)
    tl.store(counts_ptr, 0, mask=tile == 0)
    for i in tl.static_range(len(states)):
        totals.clear_state(states[i])
    return count


@triton.jit
def _rank_of(ranks, segment, how):
    return ptx.load_shared(ranks + 4 * segment).to(tl.int32)


@triton.jit
def _keep_fingerprints(kept_ptr, lookup, bitmap, count, R: tl.constexpr, CLMAD: tl.constexpr):
    """Deal the tile's hits out, one to a thread, by way of the words and ranks that follow the stage.

    A fingerprint's lowest byte is zero, given a mask of 8 bits or more. It gets the place in the segment.
    """
    thread, stage = tl.arange(0, THREADS), lookup + tables.SIZE + _PITCH
    words = lookup + tables.SIZE + STAGE_SIZE
    ranks = words + 32 * THREADS
    ptx.store_shared_vector(thread >= 0, words + 16 * thread, bitmap[:4])
    ptx.store_shared_vector(thread >= 0, words + 16 * (THREADS + thread), bitmap[4:])
    ptx.store_shared(ranks + 4 + 4 * thread, tl.cumsum(count, 0))
    ptx.store_shared_if(thread == 0, ranks, tl.zeros_like(thread))
    tl.debug_barrier()
    total, segments = tl.minimum(_rank_of(ranks, THREADS, None), KEPT), tl.full((), THREADS, tl.int32)
    for first in tl.static_range(0, KEPT, THREADS):
        if first + ptx.WARP * ptx.warp_index() < total:
            hit = tl.minimum(first + thread, total - 1)
            segment = last_at_most(ranks, tl.zeros_like(thread), segments, hit, segments, _rank_of)
            own = words + 16 * segment
            bits = ptx.load_shared_vector(own) + ptx.load_shared_vector(own + 16 * THREADS)
            place = select_among(bits, hit - _rank_of(ranks, segment, None))
            value = _window_before(lookup, stage, segment * SEGMENT + place + 1, _any_vector, R, CLMAD)
            tl.store(kept_ptr + first + thread, value.to(tl.int64) | place, mask=first + thread < total)


@kernel
def mark_hits(
    data_ptr,
    bitmap_ptr,
    counts_ptr,
    states,
    size: tl.int64,
    kept_ptr,
    R: tl.constexpr,
    MASK: tl.constexpr,
    CLMAD: tl.constexpr,
):
    """One program scans one tile, and each thread rolls through one segment of it. `kept_ptr` may be None."""
    tile = tl.program_id(0).to(tl.int64)
    thread = tl.arange(0, THREADS)
    ptx.assert_one_each(thread)
    lookup = ptx.shared_memory(tables.SIZE + STAGE_SIZE + (0 if kept_ptr is None else _NOTES_SIZE))
    segment = stage_tile(lookup + tables.SIZE, data_ptr, size, tile, thread)
    if not CLMAD:
        tables.build(lookup, thread, R)
    ptx.finish_copies()

    value = _window_before(lookup, segment, 0, _aligned_vector, R, CLMAD)
    bitmap = repeat(tl.zeros([THREADS], tl.uint32), WORDS_PER_SEGMENT)
    for position in range(0, SEGMENT, 32):
        new = load_words(segment, position, 2)
        old = load_words(segment, position - R.window - R.skew, 3 if R.skew else 2)
        if CLMAD:
            value, hits = barrett.roll(value, new, old, R, MASK)
        else:
            value, hits = tables.roll(lookup, value, new, old, R, MASK)
        bitmap = bitmap[1:] + (hits,)
    count = store_hits(bitmap_ptr, counts_ptr, states, tile, bitmap)
    if kept_ptr is not None:
        _keep_fingerprints(kept_ptr + tile * KEPT, lookup, bitmap, count, R, CLMAD)
