"""Count symbols, in shared memory."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc.format import BYTE_VALUES, TILE
from bitwarp.triton_kernels.vlc.tile import THREADS, load_vectors, symbols_in_tile

MAX_COPIES = tl.constexpr(32)

_VECTORS = tl.constexpr(8)
_COUNTERS = tl.constexpr(4096)
_BLOCK = tl.constexpr(2048)  # Triton passes this many addresses through shared memory, beside the counters


@triton.jit
def count_words(counters, words):
    for i in tl.static_range(4 * len(words)):
        ptx.increment_shared(ptx.index_by_byte(counters, words[i // 4], i % 4, 4))


@triton.jit
def _count_tile(tile_ptr, count):
    value = tl.arange(0, BYTE_VALUES)
    counters = ptx.shared_memory(4 * BYTE_VALUES)
    ptx.store_shared(counters + 4 * value, tl.zeros([BYTE_VALUES], tl.int32))
    tl.debug_barrier()
    first = 0
    while first < count:
        at = first + 16 * tl.arange(0, THREADS)
        count_words(counters, load_vectors(tile_ptr, count, count == TILE, at, _VECTORS, 16 * THREADS))
        first += 16 * _VECTORS * THREADS
    tl.debug_barrier()
    padding = first - count  # it was read as zeros
    return ptx.load_shared(counters + 4 * value).to(tl.int32) - tl.where(value == 0, padding, 0)


@triton.jit
def _add_counts(counts_ptr, copies, counts):
    """Add to one of several copies of a histogram. With one, thousands of programs would queue for it."""
    at = tl.program_id(0) % copies * BYTE_VALUES + tl.arange(0, BYTE_VALUES)
    tl.atomic_add(counts_ptr + at, counts.to(tl.int64), mask=counts > 0, sem="relaxed")


@triton.jit
def total_counts(counts_ptr, copies, size):
    """The sum of the copies of a histogram of `size` values, up to 256."""
    value, total = tl.arange(0, BYTE_VALUES), tl.zeros([BYTE_VALUES], tl.int64)
    for copy in tl.static_range(MAX_COPIES):
        total += tl.load(
            counts_ptr + copy * BYTE_VALUES + value, mask=value < tl.where(copies > copy, size, 0), other=0
        )
    return total


@kernel
def sum_copies(counts_ptr, out_ptr, copies: tl.int32):
    """One program adds up the copies that `count_bytes` filled."""
    tl.store(out_ptr + tl.arange(0, BYTE_VALUES), total_counts(counts_ptr, copies, BYTE_VALUES))


@kernel
def count_bytes(symbols_ptr, counts_ptr, num_symbols: tl.int64, copies: tl.int32):
    """One program counts one tile in shared memory, and adds that to `counts`."""
    tile = tl.program_id(0).to(tl.int64)
    _add_counts(
        counts_ptr, copies, _count_tile(symbols_ptr + tile * TILE, symbols_in_tile(num_symbols, tile))
    )


@kernel
def count_any(symbols_ptr, counts_ptr, status_ptr, num_symbols: tl.int64, alphabet: tl.int32):
    """One program counts one tile of any integers. Those from `_COUNTERS` up go straight to global memory."""
    tile, low = tl.program_id(0).to(tl.int64), tl.arange(0, _COUNTERS)
    counters = ptx.shared_memory(4 * (_COUNTERS + 1))  # the spare one takes what isn't counted here
    ptx.store_shared(counters + 4 * low, tl.zeros([_COUNTERS], tl.int32))
    tl.debug_barrier()
    size, first, unknown = symbols_in_tile(num_symbols, tile), 0, tl.zeros([_BLOCK], tl.int1)
    while first < size:
        at = first + tl.arange(0, _BLOCK)
        symbol = tl.load(symbols_ptr + tile * TILE + at, mask=at < size, other=0).to(tl.int64)
        known = (at < size) & (symbol >= 0) & (symbol < alphabet)
        unknown |= (at < size) & ~known
        counter = tl.where(known & (symbol < _COUNTERS), symbol, _COUNTERS).to(tl.int32)
        ptx.increment_shared(counters + 4 * counter)
        tl.atomic_add(counts_ptr + symbol, 1, mask=known & (symbol >= _COUNTERS), sem="relaxed")
        first += _BLOCK
    status.report(status_ptr, status.BAD_DATA, tl.max(unknown.to(tl.int32)) > 0)
    tl.debug_barrier()
    counts = ptx.load_shared(counters + 4 * low).to(tl.int64)
    tl.atomic_add(counts_ptr + low, counts, mask=counts > 0, sem="relaxed")
