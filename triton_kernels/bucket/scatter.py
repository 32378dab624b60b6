"""Move every row to its place, keeping the order of rows that share a digit.

A row's *slot* is its place in the sorted tile. A program first ranks its keys, which gives each row its slot.
Each thread then takes some slots, and learns their rows and their *places* in the output. One column after
another is copied to the *stage*, in shared memory, and read from there in the order of the slots. So a
digit's rows leave as one run.

A run that ends inside a sector of memory costs as much as 180 more bytes, so the longer the runs the better.
As the stage holds only one column, a tile can have 16,384 rows.

A column's rows may be a few numbers wide. Such a column is staged whole, in a smaller tile.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.bucket.assign import bucket_of
from bitwarp.triton_kernels.bucket.count import RADIX, counts_before, load_bounds, occurs, split_scratch
from bitwarp.triton_kernels.entry import kernel

# Shared memory has what to add to a slot of each digit, as int64s; three sums for each warp; and the stage.
_SUMS = tl.constexpr(8 * RADIX)
_STAGE = tl.constexpr(_SUMS + 3 * 4 * ptx.WARP)
_LOW_BITS = tl.constexpr(20)  # `RADIX` numbers of so many bits add up in an int32


@triton.constexpr_function
def shared_size(warps, rows, widest):
    """Before the columns, the stage holds the warps' counters, and then a word for each slot."""
    return _STAGE.value + warps * max(4 * RADIX.value, 32 * rows * max(4, widest))


@triton.jit
def peers_of(digit, BITS: tl.constexpr):
    """Which threads of this warp hold the same digit, as a bit mask."""
    peers = ptx.same_bit(digit, 0)
    for bit in tl.static_range(1, BITS):
        peers &= ptx.same_bit(digit, bit)
    return peers


@triton.jit
def _rank_in_warp(counter, digit, earlier_threads, BITS: tl.constexpr):
    """How many earlier rows of this warp have this digit. `counter` then includes this batch of 32."""
    peers = peers_of(digit, BITS)
    seen = ptx.load_shared(counter).to(tl.int32)
    rank = seen + ptx.popcount(peers & earlier_threads)
    ptx.sync_warp()
    ptx.store_shared_if(peers >> 1 <= earlier_threads, counter, rank + 1)  # the last of the peers
    ptx.sync_warp()
    return rank


@triton.jit
def _sums_before(sums, values, thread):
    """For each of some int32s, its sum over the earlier threads. Triton's scans need memory of their own."""
    warp, lane = thread // ptx.WARP, thread % ptx.WARP
    in_warp, results = (), ()
    for i in tl.static_range(len(values)):
        in_warp += (ptx.sum_through_lane(values[i]),)
        ptx.store_shared_if(lane == ptx.WARP - 1, sums + 4 * (i * ptx.WARP + warp), in_warp[i])
    tl.debug_barrier()
    for i in tl.static_range(len(values)):
        of_warps = ptx.load_shared_if(lane < warp, sums + 4 * (i * ptx.WARP + lane)).to(tl.int32)
        results += (ptx.last_lane(ptx.sum_through_lane(of_warps)) + in_warp[i] - values[i],)
    return results


@triton.jit
def _place_digits(memory, totals, before, thread, DIGITS: tl.constexpr):
    """Replace each warp's count of each digit by its first slot, and note where each digit's slots go.

    The first `DIGITS` threads own a digit each. Return where all the rows of that digit start in the output.
    """
    WARPS: tl.constexpr = thread.shape[0] // ptx.WARP
    owns, column = thread < DIGITS, memory + _STAGE + 4 * thread
    in_tile, warp_owns = tl.zeros_like(thread), ptx.warp_index() < DIGITS // ptx.WARP
    if warp_owns:
        for warp in tl.static_range(WARPS):
            in_tile += ptx.load_shared_if(owns, column + 4 * RADIX * warp).to(tl.int32)
    parts = in_tile, (totals & 2**_LOW_BITS - 1).to(tl.int32), (totals >> _LOW_BITS).to(tl.int32)
    slot, low, high = _sums_before(memory + _SUMS, parts, thread)
    starts = (high.to(tl.int64) << _LOW_BITS) + low
    shift = starts + before - slot
    ptx.store_shared_if(owns, memory + 8 * thread, shift.to(tl.int32))
    ptx.store_shared_if(owns, memory + 8 * thread + 4, (shift >> 32).to(tl.int32))
    if warp_owns:
        for warp in tl.static_range(WARPS):
            count = ptx.load_shared_if(owns, column + 4 * RADIX * warp).to(tl.int32)
            ptx.store_shared_if(owns, column + 4 * RADIX * warp, slot)
            slot += count
    return starts


@triton.jit
def _stage_column(stage, tile_ptr, live_rows, thread, ROWS: tl.constexpr):
    """Copy a tile's rows of one column. It is a barrier, before and after."""
    SIZE: tl.constexpr = tile_ptr.dtype.element_ty.primitive_bitwidth // 8
    THREADS: tl.constexpr = thread.shape[0]
    byte_ptr = tile_ptr.to(tl.pointer_type(tl.uint8))
    in_vectors = tl.where(byte_ptr.to(tl.int64) & 15 == 0, live_rows * SIZE & -16, 0)
    tl.debug_barrier()
    for i in tl.static_range((ROWS * SIZE + 15) // 16):
        at = 16 * (i * THREADS + thread)
        ptx.copy_to_shared(at < in_vectors, stage + at, byte_ptr + at)
    first = in_vectors // SIZE
    while first < live_rows:
        row = first + thread
        value = tl.load(tile_ptr + row, mask=row < live_rows, other=0).to(tl.int64)
        for i in tl.static_range(0, SIZE, 4 if SIZE >= 4 else 1):
            if SIZE >= 4:
                ptx.store_shared_if(row < live_rows, stage + SIZE * row + i, (value >> 8 * i).to(tl.int32))
            else:
                ptx.store_shared_byte_if(
                    row < live_rows, stage + SIZE * row + i, (value >> 8 * i).to(tl.int32)
                )
        first += THREADS
    ptx.finish_copies()


@triton.jit
def _write_column(stage, source_ptr, target_ptr, rows, places, start, live_rows):
    DTYPE: tl.constexpr = target_ptr.dtype.element_ty
    BITS: tl.constexpr = DTYPE.primitive_bitwidth
    for i in tl.static_range(len(rows)):
        row = rows[i]
        value = start + row if source_ptr is None else ptx.load_shared(stage + row * (BITS // 8), BITS)
        tl.store(target_ptr + places[i].to(tl.int64), value.to(DTYPE), mask=row < live_rows)


@triton.jit
def _write_wide_column(stage, target_ptr, rows, places, live_rows, lane, WIDTH: tl.constexpr):
    """A warp shares out the numbers of its 32 slots, so that neighbouring threads write neighbouring ones."""
    DTYPE: tl.constexpr = target_ptr.dtype.element_ty
    BITS: tl.constexpr = DTYPE.primitive_bitwidth
    for i in tl.static_range(len(rows)):
        for lap in tl.static_range(WIDTH):
            owner, part = (lane + lap * ptx.WARP) // WIDTH, (lane + lap * ptx.WARP) % WIDTH
            row = ptx.from_lane(rows[i], owner).to(tl.int32)
            place = ptx.from_lane(places[i].to(tl.uint32), owner).to(tl.int64)
            if places[i].dtype.primitive_bitwidth == 64:
                place |= ptx.from_lane((places[i] >> 32).to(tl.uint32), owner).to(tl.int64) << 32
            value = ptx.load_shared(stage + (row * WIDTH + part) * (BITS // 8), BITS)
            tl.store(target_ptr + (place * WIDTH + part), value.to(DTYPE), mask=row < live_rows)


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
    BITS: tl.constexpr,
    WIDEST: tl.constexpr,
    WARPS: tl.constexpr,
    ROWS: tl.constexpr,
    BANDED: tl.constexpr,
    PLACE_BITS: tl.constexpr,
    WIDTHS: tl.constexpr,
):
    """One program moves one tile of every column: rows of `WIDTHS` integers, or None for indices.

    Digits have at most `BITS` bits. Each warp ranks `ROWS` runs of 32 consecutive rows, which keeps the sort
    stable. A thread keeps one word for each of its rows, with 8 times the digit in its lower half. A row's
    place in the output fits in `PLACE_BITS`, 32 or 64. No row has over `WIDEST` bytes.
    """
    THREADS: tl.constexpr = WARPS * ptx.WARP
    tl.static_assert(THREADS >= RADIX)
    memory = ptx.shared_of_any_size(shared_size(WARPS, ROWS, WIDEST))
    tile, thread = tl.program_id(0).to(tl.int64), tl.arange(0, THREADS)
    start, warp, lane = tile * (THREADS * ROWS), thread // ptx.WARP, thread % ptx.WARP
    first_row = warp * (ptx.WARP * ROWS) + lane
    live_rows = tl.minimum(num_rows - start, THREADS * ROWS).to(tl.int32)
    keys = ()
    for i in tl.static_range(ROWS):
        live = live_rows - first_row > i * ptx.WARP
        keys += (tl.load(keys_ptr + start + first_row + i * ptx.WARP, mask=live, other=0),)

    stage = memory + _STAGE
    counters = stage + 4 * RADIX * warp
    zero = tl.zeros_like(thread)
    for i in tl.static_range(0, 2**BITS, 4 * ptx.WARP):
        ptx.store_shared_vector(thread >= 0, counters + 4 * (i + 4 * lane), (zero, zero, zero, zero))
    ptx.sync_warp()
    group = tl.program_id(0) // tiles_per_group
    totals, before = counts_before(scratch_ptr, group, thread % RADIX, shift, BANDED)
    in_group_ptr = split_scratch(scratch_ptr)[2] + tile * RADIX
    before += tl.load(in_group_ptr + thread, mask=occurs(thread, num_buckets, shift), other=0)

    # Rank the rows. Those past the end take the last digit, and so the last slots.
    lo, hi = load_bounds(scratch_ptr, keys_ptr)
    earlier_threads = ((1 << lane) - 1).to(tl.uint32)
    ranks = ()
    for i in tl.static_range(ROWS):
        digit = bucket_of(keys[i], lo, hi, num_buckets, KIND, BANDED) >> shift
        digit = tl.where(live_rows - first_row > i * ptx.WARP, digit, -1) & (2**BITS - 1)
        rank = _rank_in_warp(counters + 4 * digit, digit, earlier_threads, BITS)
        ranks += (ptx.pick_bytes(8 * digit, rank, 0x5410),)
    tl.debug_barrier()
    starts = _place_digits(memory, totals, before, thread, 2**BITS)
    if tile == 0:
        tl.store(offsets_ptr + thread, starts, mask=thread < tl.minimum(num_buckets, RADIX))
        tl.store(offsets_ptr + num_buckets, num_rows)
    tl.debug_barrier()
    slots = ()
    for i in tl.static_range(ROWS):
        first_slot = ptx.load_shared(counters + tl.cast((ranks[i] & 0xFFFF) >> 1, tl.int32))
        slots += (ranks[i] + (first_slot << 16),)

    # Send each row's number to its slot. Thread t takes slots t, t + THREADS, and so on.
    tl.debug_barrier()
    for i in tl.static_range(ROWS):
        word = ptx.pick_bytes(slots[i], first_row + i * ptx.WARP, 0x5410)
        ptx.store_shared(stage + 4 * tl.cast(slots[i] >> 16, tl.int32), word)
    tl.debug_barrier()
    rows, places = (), ()
    for i in tl.static_range(ROWS):
        slot = thread + i * THREADS
        word = ptx.load_shared(stage + 4 * slot)
        to_add = ptx.load_shared(memory + (word & 0xFFFF).to(tl.int32), PLACE_BITS)
        rows, places = rows + ((word >> 16).to(tl.int32),), places + (to_add + slot.to(to_add.dtype),)

    for column in tl.static_range(len(target_ptrs)):
        if source_ptrs[column] is not None:
            tile_ptr = source_ptrs[column] + start * WIDTHS[column]
            _stage_column(stage, tile_ptr, live_rows * WIDTHS[column], thread, ROWS * WIDTHS[column])
        if WARPS > 16 and column + 1 < len(target_ptrs):  # no other program shares the multiprocessor
            if source_ptrs[column + 1] is not None:
                ahead = tl.minimum(start + thread * ROWS, num_rows - 1)
                ptx.prefetch(source_ptrs[column + 1] + ahead * WIDTHS[column + 1])
        if WIDTHS[column] == 1:
            _write_column(stage, source_ptrs[column], target_ptrs[column], rows, places, start, live_rows)
        else:
            _write_wide_column(stage, target_ptrs[column], rows, places, live_rows, lane, WIDTHS[column])
