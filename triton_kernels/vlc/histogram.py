"""Count each byte value."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, THREADS, TILE, load_vectors, symbols_in_tile

_VECTORS = tl.constexpr(4)
_STEP = tl.constexpr(THREADS * 16 * _VECTORS)


@triton.jit(do_not_specialize=["num_symbols"])
def count_bytes(symbols_ptr, counts_ptr, num_symbols):
    """One program counts one tile in shared memory, and adds that to `counts`."""
    tile = tl.program_id(0).to(tl.int64)
    size = symbols_in_tile(num_symbols, tile)
    value = tl.arange(0, BYTE_VALUES)
    counters = ptx.shared_memory(4 * BYTE_VALUES)
    ptx.store_shared(counters + 4 * value, tl.zeros([BYTE_VALUES], tl.int32))
    tl.debug_barrier()
    first = 0
    while first < size:
        at = first + 16 * tl.arange(0, THREADS)
        words = load_vectors(symbols_ptr + tile * TILE, size, size == TILE, at, _VECTORS, 16 * THREADS)
        for i in tl.static_range(16 * _VECTORS):
            ptx.increment_shared(ptx.index_by_byte(counters, words[i // 4], i % 4, 4))
        first += _STEP
    tl.debug_barrier()
    counts = ptx.load_shared(counters + 4 * value).to(tl.int32) - tl.where(value == 0, first - size, 0)
    tl.atomic_add(counts_ptr + value, counts.to(tl.int64), mask=counts > 0, sem="relaxed")
