"""Move every row to its place, keeping the order of rows that share a digit."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.bucket.assign import bucket_of
from bitwarp.triton_kernels.bucket.count import (
    DIGIT_BITS,
    RADIX,
    ROWS_PER_THREAD,
    THREADS,
    TILE,
    load_bounds,
    split_scratch,
)

_WARPS = tl.constexpr(THREADS // ptx.WARP)


@triton.jit
def _peers(digit):
    """Which threads of this warp hold the same digit, as a bit mask."""
    different = tl.zeros(digit.shape, tl.uint32)
    for bit in tl.static_range(DIGIT_BITS):
        is_set = (digit & (1 << bit)) != 0
        different |= ptx.ballot(is_set) ^ tl.where(is_set, -1, 0).to(tl.uint32)
    return different ^ 0xFFFFFFFF


@triton.jit
def _rank_in_warp(counter, digit, earlier_threads):
    """How many earlier rows of this warp have this digit. `counter` then includes this batch of 32."""
    peers = _peers(digit)
    seen = ptx.load_shared(counter).to(tl.int32)
    ptx.sync_warp()
    ptx.store_shared_if((peers & earlier_threads) == 0, counter, seen + ptx.popcount(peers))
    ptx.sync_warp()
    return seen + ptx.popcount(peers & earlier_threads)


@triton.jit
def _scan_counters(counters):
    """Replace each warp's count of each digit by its first slot. Return each digit's first slot."""
    column = counters + 4 * tl.arange(0, RADIX)
    before = ()
    total = tl.zeros([RADIX], tl.int32)
    for warp in tl.static_range(_WARPS):
        before += (total,)
        total += ptx.load_shared(column + 4 * RADIX * warp).to(tl.int32)
    first_slot = tl.cumsum(total, 0) - total
    for warp in tl.static_range(_WARPS):
        ptx.store_shared(column + 4 * RADIX * warp, first_slot + before[warp])
    return first_slot


@triton.jit
def _reorder(stage, values, slots):
    """Send each value to its slot. Thread t gets back slots t, t + THREADS, and so on."""
    DTYPE: tl.constexpr = values[0].dtype
    WIDE: tl.constexpr = DTYPE.primitive_bitwidth == 64
    SIZE: tl.constexpr = 8 if WIDE else 4
    tl.debug_barrier()
    for i in tl.static_range(ROWS_PER_THREAD):
        ptx.store_shared(stage + SIZE * slots[i], values[i] if WIDE else values[i].to(tl.int32))
    tl.debug_barrier()
    ordered = ()
    for i in tl.static_range(ROWS_PER_THREAD):
        ordered += (
            ptx.load_shared(stage + SIZE * (i * THREADS + tl.arange(0, THREADS)), 8 * SIZE).to(DTYPE),
        )
    return ordered


@triton.jit
def _load_rows(tile_ptr, first_row, live_rows):
    values = ()
    for i in tl.static_range(ROWS_PER_THREAD):
        row = first_row + i * ptx.WARP
        values += (tl.load(tile_ptr + row, mask=row < live_rows, other=0),)
    return values


@triton.jit(do_not_specialize=["num_rows", "num_buckets", "shift", "tiles_per_group"])
def scatter(
    keys_ptr,
    scratch_ptr,
    offsets_ptr,
    source_ptrs,
    target_ptrs,
    num_rows,
    num_buckets,
    shift,
    tiles_per_group,
    NARROW: tl.constexpr,
    WIDEST: tl.constexpr,
):
    """One program moves one tile of every column: integers of at most `WIDEST` bytes.

    Each warp ranks 512 consecutive rows, 32 at a time, which keeps the sort stable. A row's slot is
    its place in the sorted tile. Columns pass through shared memory in slot order, so that rows of
    one bucket are written side by side.
    """
    totals_ptr, groups_ptr, in_group_ptr = split_scratch(scratch_ptr)
    tile = tl.program_id(0).to(tl.int64)
    thread = tl.arange(0, THREADS)
    warp, lane = thread // ptx.WARP, thread % ptx.WARP
    first_row = warp * (ptx.WARP * ROWS_PER_THREAD) + lane
    live_rows = tl.minimum(num_rows - tile * TILE, TILE).to(tl.int32)
    keys = _load_rows(keys_ptr + tile * TILE, first_row, live_rows)

    # The warps' counters are done with before the first column is staged over them.
    tl.static_assert(_WARPS * RADIX <= TILE)
    slot_to_row = ptx.shared_memory(8 * RADIX + TILE * (8 if WIDEST == 8 else 4))
    stage = slot_to_row + 8 * RADIX
    counters = stage + 4 * RADIX * warp
    for i in tl.static_range(RADIX // ptx.WARP):
        ptx.store_shared(counters + 4 * (i * ptx.WARP + lane), tl.zeros([THREADS], tl.int32))
    ptx.sync_warp()

    # Where this tile's rows of each digit start in the output.
    every_digit = tl.arange(0, RADIX)
    totals = tl.load(totals_ptr + every_digit)
    starts = tl.cumsum(totals, 0) - totals
    if tile == 0:
        tl.store(offsets_ptr + every_digit, starts, mask=every_digit < num_buckets)
        tl.store(offsets_ptr + num_buckets, num_rows)
    starts += tl.load(groups_ptr + (tl.program_id(0) // tiles_per_group) * RADIX + every_digit)
    starts += tl.load(in_group_ptr + tile * RADIX + every_digit)

    # Rank the rows. Those past the end take the last digit, and so the last slots.
    lo, hi = load_bounds(scratch_ptr, keys_ptr)
    earlier_threads = ((1 << lane) - 1).to(tl.uint32)
    digits, ranks = (), ()
    for i in tl.static_range(ROWS_PER_THREAD):
        digit = (bucket_of(keys[i], lo, hi, num_buckets, NARROW) >> shift) & (RADIX - 1)
        digit = tl.where(first_row + i * ptx.WARP < live_rows, digit, RADIX - 1)
        digits += (digit,)
        ranks += (_rank_in_warp(counters + 4 * digit, digit, earlier_threads),)
    tl.debug_barrier()
    ptx.store_shared(slot_to_row + 8 * every_digit, starts - _scan_counters(stage))
    tl.debug_barrier()
    slots = ()
    for i in tl.static_range(ROWS_PER_THREAD):
        slots += (ranks[i] + ptx.load_shared(counters + 4 * digits[i]).to(tl.int32),)

    # Move the columns.
    digits = _reorder(stage, digits, slots)
    for column in tl.static_range(len(source_ptrs)):
        values = _reorder(stage, _load_rows(source_ptrs[column] + tile * TILE, first_row, live_rows), slots)
        for i in tl.static_range(ROWS_PER_THREAD):
            slot = i * THREADS + thread
            row = ptx.load_shared(slot_to_row + 8 * digits[i], 64).to(tl.int64) + slot
            tl.store(target_ptrs[column] + row, values[i], mask=slot < live_rows)
