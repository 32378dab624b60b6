"""Move every row to its place, keeping the order of rows that share a digit."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.bucket.assign import bucket_of
from bitwarp.triton_kernels.bucket.count import DIGIT_BITS, RADIX, counts_before, load_bounds, split_scratch
from bitwarp.triton_kernels.entry import kernel


@triton.jit
def peers_of(digit, BITS: tl.constexpr):
    """Which threads of this warp hold the same digit, as a bit mask."""
    peers = ptx.same_bit(digit, 0)
    for bit in tl.static_range(1, BITS):
        peers &= ptx.same_bit(digit, bit)
    return peers


@triton.jit
def _rank_in_warp(counter, digit, earlier_threads):
    """How many earlier rows of this warp have this digit. `counter` then includes this batch of 32."""
    peers = peers_of(digit, DIGIT_BITS)
    seen = ptx.load_shared(counter).to(tl.int32)
    ptx.sync_warp()
    ptx.store_shared_if((peers & earlier_threads) == 0, counter, seen + ptx.popcount(peers))
    ptx.sync_warp()
    return seen + ptx.popcount(peers & earlier_threads)


@triton.jit
def _scan_counters(counters, WARPS: tl.constexpr):
    """Replace each warp's count of each digit by its first slot. Return each digit's first slot."""
    column = counters + 4 * tl.arange(0, RADIX)
    before = ()
    total = tl.zeros([RADIX], tl.int32)
    for warp in tl.static_range(WARPS):
        before += (total,)
        total += ptx.load_shared(column + 4 * RADIX * warp).to(tl.int32)
    first_slot = tl.cumsum(total, 0) - total
    for warp in tl.static_range(WARPS):
        ptx.store_shared(column + 4 * RADIX * warp, first_slot + before[warp])
    return first_slot


@triton.jit
def _reorder(stage, values, slots):
    """Send each value to its slot. Thread t gets back slots t, t + THREADS, and so on."""
    DTYPE: tl.constexpr = values[0].dtype
    ROWS: tl.constexpr = len(values)
    THREADS: tl.constexpr = values[0].shape[0]
    WIDE: tl.constexpr = DTYPE.primitive_bitwidth == 64
    SIZE: tl.constexpr = 8 if WIDE else 4
    tl.debug_barrier()
    for i in tl.static_range(ROWS):
        ptx.store_shared(stage + SIZE * slots[i], values[i] if WIDE else values[i].to(tl.int32))
    tl.debug_barrier()
    ordered = ()
    for i in tl.static_range(ROWS):
        ordered += (
            ptx.load_shared(stage + SIZE * (i * THREADS + tl.arange(0, THREADS)), 8 * SIZE).to(DTYPE),
        )
    return ordered


@triton.jit
def _load_rows(column_ptr, start, first_row, live_rows, ROWS: tl.constexpr):
    """A column of None stands for the rows' indices."""
    values = ()
    for i in tl.static_range(ROWS):
        if column_ptr is None:
            values += (start + first_row + i * ptx.WARP,)
        else:
            live = live_rows - first_row > i * ptx.WARP
            values += (tl.load(column_ptr + start + first_row + i * ptx.WARP, mask=live, other=0),)
    return values


@kernel
def scatter(
    keys_ptr,
    scratch_ptr,
    offsets_ptr,
    source_ptrs,
    target_ptrs,
    num_rows: tl.int64,
    num_buckets: tl.int32,
    shift: tl.int32,
    tiles_per_group: tl.int32,
    KIND: tl.constexpr,
    WIDEST: tl.constexpr,
    WARPS: tl.constexpr,
    ROWS: tl.constexpr,
    BANDED: tl.constexpr,
):
    """One program moves one tile of every column: integers of at most `WIDEST` bytes.

    Each warp ranks `ROWS` runs of 32 consecutive rows, which keeps the sort stable. A row's slot is
    its place in the sorted tile. Columns pass through shared memory in slot order, so that rows of
    one bucket are written side by side.
    """
    THREADS: tl.constexpr = WARPS * ptx.WARP
    TILE: tl.constexpr = THREADS * ROWS
    in_group_ptr = split_scratch(scratch_ptr)[2]
    tile = tl.program_id(0).to(tl.int64)
    thread = tl.arange(0, THREADS)
    warp, lane = thread // ptx.WARP, thread % ptx.WARP
    first_row = warp * (ptx.WARP * ROWS) + lane
    live_rows = tl.minimum(num_rows - tile * TILE, TILE).to(tl.int32)
    keys = _load_rows(keys_ptr, tile * TILE, first_row, live_rows, ROWS)
    for column in tl.static_range(len(target_ptrs)):
        if source_ptrs[column] is not None:
            ptx.prefetch(source_ptrs[column] + tile * TILE + tl.minimum(thread * ROWS, live_rows - 1))

    # The warps' counters are done with before the first column is staged over them.
    slot_to_row = ptx.shared_memory(8 * RADIX + max(4 * RADIX * WARPS, TILE * (8 if WIDEST == 8 else 4)))
    stage = slot_to_row + 8 * RADIX
    counters = stage + 4 * RADIX * warp
    for i in tl.static_range(RADIX // ptx.WARP):
        ptx.store_shared(counters + 4 * (i * ptx.WARP + lane), tl.zeros([THREADS], tl.int32))
    ptx.sync_warp()

    # Where this tile's rows of each digit start in the output.
    every_digit = tl.arange(0, RADIX)
    totals, before = counts_before(scratch_ptr, tl.program_id(0) // tiles_per_group, shift, BANDED)
    starts = tl.cumsum(totals, 0) - totals
    if tile == 0:
        tl.store(offsets_ptr + every_digit, starts, mask=every_digit < num_buckets)
        tl.store(offsets_ptr + num_buckets, num_rows)
    starts += before + tl.load(in_group_ptr + tile * RADIX + every_digit)

    # Rank the rows. Those past the end take the last digit, and so the last slots.
    lo, hi = load_bounds(scratch_ptr, keys_ptr)
    earlier_threads = ((1 << lane) - 1).to(tl.uint32)
    digits, ranks = (), ()
    for i in tl.static_range(ROWS):
        digit = (bucket_of(keys[i], lo, hi, num_buckets, KIND) >> shift) & (RADIX - 1)
        digit = tl.where(first_row + i * ptx.WARP < live_rows, digit, RADIX - 1)
        digits += (digit,)
        ranks += (_rank_in_warp(counters + 4 * digit, digit, earlier_threads),)
    tl.debug_barrier()
    ptx.store_shared(slot_to_row + 8 * every_digit, starts - _scan_counters(stage, WARPS))
    tl.debug_barrier()
    slots = ()
    for i in tl.static_range(ROWS):
        slots += (ranks[i] + ptx.load_shared(counters + 4 * digits[i]).to(tl.int32),)

    # Move the columns.
    digits = _reorder(stage, digits, slots)
    for column in tl.static_range(len(target_ptrs)):
        values = _reorder(
            stage, _load_rows(source_ptrs[column], tile * TILE, first_row, live_rows, ROWS), slots
        )
        for i in tl.static_range(ROWS):
            slot = i * THREADS + thread
            row = ptx.load_shared(slot_to_row + 8 * digits[i], 64).to(tl.int64) + slot
            tl.store(target_ptrs[column] + row, values[i], mask=slot < live_rows)
