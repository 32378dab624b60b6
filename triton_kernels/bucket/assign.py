"""From keys to buckets. Bounds are int64 for integer keys and float64 for float keys.

`KIND` says how little work will do: "ids" if the keys are the buckets, "int32" if they and the bounds all fit
that type, and "any" otherwise.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status

MAX_RANGES = tl.constexpr(512)
BLOCK = tl.constexpr(4096)
COUNTERS = tl.constexpr(8192)

_INF = tl.constexpr(float("inf"))
_FLOAT_LIMIT = tl.constexpr(2.0**1000)
_FLOAT_SHRINK = tl.constexpr(2.0**-20)


@triton.jit
def _load_block(keys_ptr, first, num_rows):
    """Rows past the end repeat the last one."""
    if first + BLOCK <= num_rows:
        keys = tl.load(keys_ptr + first + tl.arange(0, BLOCK))
    else:
        keys = tl.load(
            keys_ptr + first + tl.minimum(tl.arange(0, BLOCK), (num_rows - 1 - first).to(tl.int32))
        )
    return keys


@triton.jit(do_not_specialize=["num_rows"])
def find_ranges(keys_ptr, ranges_ptr, num_rows):
    """Program p writes the least and greatest finite key of its share of the blocks to `ranges[p]`."""
    FLOAT: tl.constexpr = keys_ptr.dtype.element_ty.is_floating()
    if FLOAT:
        lo, hi = tl.full([BLOCK], _INF, tl.float64), tl.full([BLOCK], -_INF, tl.float64)
    else:
        lo = tl.broadcast_to(tl.load(keys_ptr), [BLOCK])
        hi = lo
    first = tl.program_id(0).to(tl.int64) * BLOCK
    while first < num_rows:
        key = _load_block(keys_ptr, first, num_rows).to(lo.dtype)
        finite = tl.abs(key) < _INF if FLOAT else True
        lo = tl.where(finite & (key < lo), key, lo)
        hi = tl.where(finite & (key > hi), key, hi)
        first += tl.num_programs(0) * BLOCK
    tl.store(ranges_ptr + 2 * tl.program_id(0), tl.min(lo))
    tl.store(ranges_ptr + 2 * tl.program_id(0) + 1, tl.max(hi))


@triton.jit
def merge_ranges(ranges_ptr, num_ranges):
    at = 2 * tl.minimum(tl.arange(0, MAX_RANGES), num_ranges - 1)
    lo = tl.min(tl.load(ranges_ptr + at))
    hi = tl.max(tl.load(ranges_ptr + at + 1))
    return tl.where(lo <= hi, lo, 0), tl.where(lo <= hi, hi, 0)  # with no finite key, both are zero


@triton.jit
def _float_quotient(key, lo, hi, last):
    scale = tl.where(hi * 0.5 - lo * 0.5 > tl.full((), _FLOAT_LIMIT, tl.float64), _FLOAT_SHRINK, 1.0)
    inside = tl.where((key > lo) & (key < hi), key, lo)
    span = tl.where(hi > lo, hi * scale - lo * scale, 1.0)
    return ((inside * scale - lo * scale) * last / span).to(tl.int32)


@triton.jit
def _integer_quotient(key, lo, hi, last, UNSIGNED: tl.constexpr):
    """Round a float32 estimate to the nearest integer, then step down if it overshot.

    The quotient is below 2^16, so the estimate is within 0.02 of it. The test is exact: it compares
    products of twice the width of `UNSIGNED`.
    """
    span = tl.maximum(hi.to(UNSIGNED) - lo.to(UNSIGNED), 1)
    distance = tl.minimum(tl.maximum(key, lo), hi).to(UNSIGNED) - lo.to(UNSIGNED)
    guess = (distance.to(tl.float32) * (last / span.to(tl.float32)) + 0.5).to(UNSIGNED)
    guess_high = tl.umulhi(guess, span)
    true_high = tl.umulhi(distance, last.to(UNSIGNED))
    low_over = guess * span > distance * last.to(UNSIGNED)
    overshot = (guess_high > true_high) | ((guess_high == true_high) & low_over)
    return guess.to(tl.int32) - overshot.to(tl.int32)


@triton.jit
def bucket_of(key, lo, hi, num_buckets, KIND: tl.constexpr):
    last = num_buckets - 1
    if KIND == "ids":
        return tl.minimum(key.to(tl.uint32), last.to(tl.uint32)).to(tl.int32)
    elif KIND == "int32":
        key, lo, hi = key.to(tl.int32), lo.to(tl.int32), hi.to(tl.int32)
        return tl.where(key > hi, last, _integer_quotient(key, lo, hi, last, tl.uint32))
    elif key.dtype.is_floating():
        key = key.to(tl.float64)
        return tl.where(key <= lo, 0, tl.where(key < hi, _float_quotient(key, lo, hi, last), last))
    else:
        key = key.to(tl.int64)
        return tl.where(key > hi, last, _integer_quotient(key, lo, hi, last, tl.uint64))


@triton.jit(do_not_specialize=["num_ranges", "num_buckets"])
def check_ids(ranges_ptr, status_ptr, num_ranges, num_buckets):
    """One program reports ids that name no bucket."""
    lo, hi = merge_ranges(ranges_ptr, num_ranges)
    tl.store(status_ptr, tl.where((lo < 0) | (hi >= num_buckets), status.BAD_DATA, 0))


@triton.jit(do_not_specialize=["num_ranges", "num_rows", "num_buckets"])
def assign_ids(
    keys_ptr, ranges_ptr, ids_ptr, counts_ptr, num_ranges, num_rows, num_buckets, KIND: tl.constexpr
):
    """Program (s, p) counts share p of the blocks into slice s of the buckets. Slice 0 writes the ids.

    Counting in shared memory takes the same time however skewed the keys are.
    """
    counters = ptx.shared_memory(4 * (COUNTERS + 1))  # the spare one takes the other slices' rows
    bucket = tl.arange(0, COUNTERS)
    ptx.store_shared(counters + 4 * bucket, tl.zeros([COUNTERS], tl.int32))
    lo, hi = merge_ranges(ranges_ptr, num_ranges)
    tl.debug_barrier()
    lowest, first = tl.program_id(0) * COUNTERS, tl.program_id(1).to(tl.int64) * BLOCK
    while first < num_rows:
        row = tl.arange(0, BLOCK)
        live = row < tl.minimum(num_rows - first, BLOCK).to(tl.int32)
        ids = bucket_of(_load_block(keys_ptr, first, num_rows), lo, hi, num_buckets, KIND)
        tl.store(ids_ptr + first + row, ids, mask=live & (lowest == 0))
        counted = live & (ids >= lowest) & (ids < lowest + COUNTERS)
        ptx.increment_shared(counters + 4 * tl.where(counted, ids - lowest, COUNTERS))
        first += tl.num_programs(1) * BLOCK
    tl.debug_barrier()
    counts = ptx.load_shared(counters + 4 * bucket).to(tl.int64)
    tl.atomic_add(counts_ptr + lowest + bucket, counts, mask=counts > 0, sem="relaxed")
