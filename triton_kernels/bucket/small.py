"""Sorting tens of thousands of rows in one launch. A program owns `THREADS` rows, one for each thread.

No program waits for another. Each counts all the keys for itself, which is quick while they are few and in
the L2 cache, and so learns where its own rows go:

    counters:  | each bucket's rows before this program's | its other rows | one for rows past the end |
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.bucket.assign import HI_GIVEN, LO_GIVEN, bucket_of, load_block, range_of, settle
from bitwarp.triton_kernels.bucket.scatter import peers_of
from bitwarp.triton_kernels.entry import kernel

THREADS = tl.constexpr(512)
_BUCKET_BITS = tl.constexpr(11)
_KEYS_AT_ONCE = tl.constexpr(16 * THREADS.value)

MAX_BUCKETS = tl.constexpr(1 << _BUCKET_BITS.value)
COUNTERS_SIZE = tl.constexpr(4 * (2 * MAX_BUCKETS.value + 1))


@triton.jit
def count_all(counters, keys_ptr, num_rows, lo, hi, num_buckets, KIND: tl.constexpr):
    """Each bucket's rows before this program's, and all its rows. For ids, also flags for invalid ones."""
    ptx.store_shared(counters + 4 * tl.arange(0, 2 * MAX_BUCKETS), tl.zeros([2 * MAX_BUCKETS], tl.int32))
    tl.debug_barrier()
    outside = tl.zeros([_KEYS_AT_ONCE], tl.int32)
    first = tl.full((), 0, tl.int32)
    while first < num_rows:
        row, key = first + tl.arange(0, _KEYS_AT_ONCE), load_block(keys_ptr, first, num_rows, _KEYS_AT_ONCE)
        if KIND == "ids":
            outside = tl.where((key.to(tl.int64) < lo) | (key.to(tl.int64) > hi), status.BAD_DATA, outside)
        counter = bucket_of(key, lo, hi, num_buckets, KIND, True)
        counter += tl.where(row < tl.program_id(0) * THREADS, 0, MAX_BUCKETS)
        ptx.increment_shared(counters + 4 * tl.where(row < num_rows, counter, 2 * MAX_BUCKETS))
        first += _KEYS_AT_ONCE
    tl.debug_barrier()
    column = counters + 4 * tl.arange(0, MAX_BUCKETS)
    before = ptx.load_shared(column).to(tl.int32)
    return before, before + ptx.load_shared(column + 4 * MAX_BUCKETS).to(tl.int32), outside


@triton.jit
def take_places(counters, starts, bucket):
    """Each row's place, given where this program's first row of each bucket goes.

    The warps take their places in turn, which keeps the sort stable. Rows past the end come last, and so may
    have any bucket.
    """
    thread = tl.arange(0, THREADS)
    peers = peers_of(bucket, _BUCKET_BITS)
    earlier = ptx.popcount(peers & ((1 << thread % ptx.WARP) - 1).to(tl.uint32))
    counter, place = counters + 4 * bucket, earlier
    tl.debug_barrier()
    ptx.store_shared(counters + 4 * tl.arange(0, MAX_BUCKETS), starts)
    for warp in range(THREADS // ptx.WARP):
        tl.debug_barrier()
        turn = thread // ptx.WARP == warp
        taken = ptx.load_shared_if(turn, counter).to(tl.int32)
        ptx.sync_warp()
        ptx.store_shared_if(turn & (earlier == 0), counter, taken + ptx.popcount(peers))
        place += taken
    return place


@kernel
def sort_small(
    keys_ptr,
    offsets_ptr,
    status_ptr,
    source_ptrs,
    target_ptrs,
    num_rows: tl.int32,
    num_buckets: tl.int32,
    given_lo: tl.int64,
    given_hi: tl.int64,
    given: tl.int32,
    KIND: tl.constexpr,
):
    """A source of None stands for the rows' indices. Only ids have a status."""
    counters = ptx.shared_memory(COUNTERS_SIZE)
    row = tl.program_id(0) * THREADS + tl.arange(0, THREADS)
    key = tl.load(keys_ptr + row, mask=row < num_rows, other=0)
    values = ()
    for column in tl.static_range(len(target_ptrs)):
        if source_ptrs[column] is None:
            values += (row,)
        else:
            values += (tl.load(source_ptrs[column] + row, mask=row < num_rows),)

    if KIND == "ids":
        lo, hi = given_lo, given_hi
    else:
        searched = tl.where(given == (LO_GIVEN | HI_GIVEN), 0, num_rows)
        found = range_of(keys_ptr, tl.full((), 0, tl.int32), _KEYS_AT_ONCE, searched, _KEYS_AT_ONCE)
        lo, hi = settle(found, (given_lo, given_hi, given))
    before, totals, outside = count_all(counters, keys_ptr, num_rows, lo, hi, num_buckets, KIND)
    starts = tl.cumsum(totals, 0) - totals
    place = take_places(counters, starts + before, bucket_of(key, lo, hi, num_buckets, KIND, True))
    for column in tl.static_range(len(target_ptrs)):
        tl.store(target_ptrs[column] + place, values[column], mask=row < num_rows)

    if tl.program_id(0) == 0:
        every_bucket = tl.arange(0, MAX_BUCKETS)
        tl.store(offsets_ptr + every_bucket, starts, mask=every_bucket < num_buckets)
        tl.store(offsets_ptr + num_buckets, num_rows)
        if KIND == "ids":
            tl.store(status_ptr, tl.max(outside))
