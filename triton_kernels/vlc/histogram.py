"""Count each byte value."""

import os

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc import planes
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, THREADS, TILE, load_vectors, symbols_in_tile

_VECTORS = tl.constexpr(int(os.environ.get("HV", 8)))
_PRIVATE = tl.constexpr(int(os.environ.get("HP", 0)))


@triton.jit
def count_tile(tile_ptr, count, WIDTH: tl.constexpr):
    """The counts of the coded plane of `count` elements of `WIDTH` bytes."""
    thread, value = tl.arange(0, THREADS), tl.arange(0, BYTE_VALUES)
    STRIDE: tl.constexpr = 128 if _PRIVATE and WIDTH == 1 else 4
    counters = ptx.shared_memory(STRIDE * BYTE_VALUES)
    zero = tl.zeros([THREADS], tl.uint32)
    for i in tl.static_range((STRIDE + 7) // 8):
        at = 16 * (thread + i * THREADS)
        ptx.store_shared_vector(at < STRIDE * BYTE_VALUES, counters + at, (zero, zero, zero, zero))
    tl.debug_barrier()
    mine = counters + 4 * thread % STRIDE
    first = 0
    while first < count * WIDTH:
        words = load_vectors(
            tile_ptr, count * WIDTH, count == TILE, first + 16 * thread, _VECTORS, 16 * THREADS
        )
        symbols = planes.split(words, WIDTH)[len(words) - len(words) // WIDTH :]
        for i in tl.static_range(4 * len(symbols)):
            ptx.increment_shared(ptx.index_by_byte(mine, symbols[i // 4], i % 4, STRIDE))
        first += 16 * _VECTORS * THREADS
    tl.debug_barrier()
    if STRIDE == 4:
        counts = ptx.load_shared(counters + 4 * value)
    else:
        counts = tl.zeros([BYTE_VALUES], tl.uint32)
        for i in tl.static_range(8):
            a, b, c, d = ptx.load_shared_vector(counters + value * STRIDE + 16 * ((value + i) & 7))
            counts += a + b + c + d
    return counts.to(tl.int32) - tl.where(value == 0, first // WIDTH - count, 0)  # the padding read as zeros


@triton.jit
def add_counts(counts_ptr, copies, counts):
    """Add to one of several copies of a histogram. With one, thousands of programs would queue for it."""
    at = tl.program_id(0) % copies * BYTE_VALUES + tl.arange(0, BYTE_VALUES)
    tl.atomic_add(counts_ptr + at, counts.to(tl.int64), mask=counts > 0, sem="relaxed")


@triton.jit(do_not_specialize=["num_symbols", "copies"])
def count_bytes(symbols_ptr, counts_ptr, num_symbols, copies):
    """One program counts one tile in shared memory, and adds that to `counts`."""
    tile = tl.program_id(0).to(tl.int64)
    add_counts(
        counts_ptr, copies, count_tile(symbols_ptr + tile * TILE, symbols_in_tile(num_symbols, tile), 1)
    )
