"""Mark every window of the buffer whose fingerprint is a hit, whatever packet it lies in."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.rabin.tables import TABLES_SIZE, append_byte, build_tables, leaving_term

THREADS = tl.constexpr(128)
SEGMENT = tl.constexpr(256)
WORDS_PER_SEGMENT = tl.constexpr(SEGMENT // 32)
TILE = tl.constexpr(THREADS * SEGMENT)

# 16 bytes of padding per segment put neighbouring threads' vectors in different banks.
_PITCH = tl.constexpr(SEGMENT + 16)


@triton.jit
def _padded(position):
    return position + (position >> 8) * 16


@triton.jit
def _stage_tile(stage, data_ptr, size, tile, thread):
    """Copy the tile, and before it the last segment of the tile before, to shared memory."""
    tile_ptr = data_ptr + tile * TILE
    available = tl.minimum(size - tile * TILE, TILE).to(tl.int32)
    for i in tl.static_range(SEGMENT // 16):
        at = 16 * (i * THREADS + thread)
        ptx.copy_to_shared(at < available, stage + _padded(at), tile_ptr + at, available - at)
    at = 16 * thread - SEGMENT
    ptx.copy_to_shared((at < 0) & (tile > 0), stage + _padded(at), tile_ptr + at, available - at)


@triton.jit
def _warm_up(tables, segment, DEGREE: tl.constexpr, WINDOW: tl.constexpr):
    """The fingerprint of the window that ends just before the segment."""
    value = tl.zeros(segment.shape, tl.uint64)
    if WINDOW % 16 != 0:
        words = ptx.load_shared_vector(segment - 32 - WINDOW // 16 * 16)
        for i in tl.static_range(16 - WINDOW % 16, 16):
            value = append_byte(tables, value, words[i // 4], i % 4, DEGREE)
    for at in range(-(WINDOW // 16 * 16), 0, 16):
        words = ptx.load_shared_vector(segment - 16 + at)
        for i in tl.static_range(16):
            value = append_byte(tables, value, words[i // 4], i % 4, DEGREE)
    return value


@triton.jit
def _load_words(segment, position, VECTORS: tl.constexpr):
    words = ()
    for i in tl.static_range(VECTORS):
        words += ptx.load_shared_vector(segment + _padded(position + 16 * i))
    return words


@triton.jit(do_not_specialize=["size"])
def mark_hits(
    data_ptr,
    bitmap_ptr,
    counts_ptr,
    size,
    IMAGES: tl.constexpr,
    DEGREE: tl.constexpr,
    WINDOW: tl.constexpr,
    MASK: tl.constexpr,
):
    """One program scans one tile, and each thread rolls through one segment of it.

    Bit p of the bitmap says whether the window that ends at byte p is a hit, and `counts[s + 1]` how many
    hits segment s has. Windows that stick out of the buffer get arbitrary bits, which no packet covers.
    """
    tile = tl.program_id(0).to(tl.int64)
    thread = tl.arange(0, THREADS)
    tables = ptx.shared_memory(TABLES_SIZE + (THREADS + 1) * _PITCH)
    stage = tables + TABLES_SIZE + _PITCH
    _stage_tile(stage, data_ptr, size, tile, thread)
    build_tables(tables, thread, IMAGES)
    ptx.finish_copies()

    segment = stage + thread * _PITCH
    value = _warm_up(tables, segment, DEGREE, WINDOW)
    SKEW: tl.constexpr = -WINDOW % 16  # where the leaving bytes start within their first vector
    count = tl.zeros([THREADS], tl.int32)
    bitmap = (tl.zeros([THREADS], tl.uint32),) * WORDS_PER_SEGMENT
    for position in range(0, SEGMENT, 32):
        new = _load_words(segment, position, 2)
        old = _load_words(segment, position - WINDOW - SKEW, 3 if SKEW else 2)
        hits = tl.zeros([THREADS], tl.uint32)
        for i in tl.static_range(32):
            value = append_byte(tables, value, new[i // 4], i % 4, DEGREE)
            value ^= leaving_term(tables, old[(i + SKEW) // 4], (i + SKEW) % 4)
            hits = tl.where((value & MASK) == 0, hits | (1 << i), hits)
        count += ptx.popcount(hits)
        bitmap = bitmap[1:] + (hits,)

    index = tile * THREADS + thread
    ptx.store_vector(thread >= 0, bitmap_ptr + index * WORDS_PER_SEGMENT, bitmap[:4])
    ptx.store_vector(thread >= 0, bitmap_ptr + index * WORDS_PER_SEGMENT + 4, bitmap[4:])
    tl.store(counts_ptr + index + 1, count)
    tl.store(counts_ptr, 0, mask=tile == 0)
