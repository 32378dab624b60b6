"""From keys to buckets. Bounds are int64 for integer keys and float64 for float keys.

`KIND` says how little work will do: "ids" if the keys are the buckets, "int32" if they and the bounds all fit
that type, and "any" otherwise.

The caller's `bounds` are `lo`, `hi` and `given`: the bits of each bound, and which of them it gave. For ids
they are the least and the greatest that are allowed.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import prepare, ptx, status
from bitwarp.triton_kernels.entry import kernel

MAX_RANGES = tl.constexpr(512)
BLOCK = tl.constexpr(4096)
COUNTERS = tl.constexpr(8192)
LO_GIVEN, HI_GIVEN = tl.constexpr(1), tl.constexpr(2)

_INF = tl.constexpr(float("inf"))
_FLOAT_LIMIT = tl.constexpr(2.0**1000)
_FLOAT_SHRINK = tl.constexpr(2.0**-20)


@triton.jit
def load_block(keys_ptr, first, num_rows, SIZE: tl.constexpr):
    """Rows past the end repeat the last one."""
    if first + SIZE <= num_rows:
        keys = tl.load(keys_ptr + first + tl.arange(0, SIZE))
    else:
        keys = tl.load(keys_ptr + first + tl.minimum(tl.arange(0, SIZE), (num_rows - 1 - first).to(tl.int32)))
    return keys


@triton.jit
def range_of(keys_ptr, first, step, num_rows, SIZE: tl.constexpr):
    """The least and greatest finite key in the blocks that start every `step` rows from `first`."""
    FLOAT: tl.constexpr = keys_ptr.dtype.element_ty.is_floating()
    if FLOAT:
        lo, hi = tl.full([SIZE], _INF, tl.float64), tl.full([SIZE], -_INF, tl.float64)
    else:
        lo = tl.broadcast_to(tl.load(keys_ptr), [SIZE])
        hi = lo
    while first < num_rows:
        key = load_block(keys_ptr, first, num_rows, SIZE).to(lo.dtype)
        finite = tl.abs(key) < _INF if FLOAT else True
        lo = tl.where(finite & (key < lo), key, lo)
        hi = tl.where(finite & (key > hi), key, hi)
        first += step
    BOUND: tl.constexpr = tl.float64 if FLOAT else tl.int64
    return tl.min(lo).to(BOUND), tl.max(hi).to(BOUND)


@triton.jit
def store_range(keys_ptr, ranges_ptr, num_rows):
    """Program p writes the range of its share of the blocks to `ranges[p]`."""
    first = tl.program_id(0).to(tl.int64) * BLOCK
    lo, hi = range_of(keys_ptr, first, tl.num_programs(0) * BLOCK, num_rows, BLOCK)
    tl.store(ranges_ptr + 2 * tl.program_id(0), lo)
    tl.store(ranges_ptr + 2 * tl.program_id(0) + 1, hi)


@kernel
def find_ranges(keys_ptr, ranges_ptr, counts_ptr, num_rows: tl.int64, num_counts: tl.int32):
    """A program finds the range of its share of the keys. All help to clear `counts`."""
    store_range(keys_ptr, ranges_ptr, num_rows)
    prepare.fill(counts_ptr, 0, num_counts, 0)


@triton.jit
def merge_ranges(ranges_ptr, num_ranges):
    at = 2 * tl.minimum(tl.arange(0, MAX_RANGES), num_ranges - 1)
    return tl.min(tl.load(ranges_ptr + at)), tl.max(tl.load(ranges_ptr + at + 1))


@triton.jit
def settle(found, bounds):
    """The range of the buckets: the bounds that were given, or else what was `found` in the keys."""
    least, greatest = found
    lo, hi = bounds[0].to(least.dtype, bitcast=True), bounds[1].to(least.dtype, bitcast=True)
    has_lo, has_hi = (bounds[2] & LO_GIVEN) != 0, (bounds[2] & HI_GIVEN) != 0
    least = tl.where(has_lo, lo, tl.where(has_hi & (hi < least), hi, least))
    greatest = tl.where(has_hi, hi, tl.where(has_lo & (lo > greatest), lo, greatest))
    has_range = least <= greatest  # with no finite key and no bound, both are zero
    return tl.where(has_range, least, 0), tl.where(has_range, greatest, 0)


@triton.jit
def verdict_on_ids(found, bounds):
    return tl.where((found[0] < bounds[0]) | (found[1] > bounds[1]), status.BAD_DATA, 0)


@triton.jit
def _float_quotient(key, lo, hi, last):
    scale = tl.where(hi * 0.5 - lo * 0.5 > tl.full((), _FLOAT_LIMIT, tl.float64), _FLOAT_SHRINK, 1.0)
    inside = tl.where((key > lo) & (key < hi), key, hi)  # not `lo`: a GPU takes far longer to divide zero
    span = tl.where(hi > lo, hi * scale - lo * scale, 1.0)
    return ((inside * scale - lo * scale) * last / span).to(tl.int32)


@triton.jit
def _narrow_quotient(key, lo, hi, last):
    """For int32s: multiply by last / span, rounded up at the 64th bit of its fraction.

    The distance is below 2^32, so the product is under 2^-32 too large. No quotient is that near a whole one.
    """
    span = tl.maximum(hi.to(tl.uint32) - lo.to(tl.uint32), 1).to(tl.uint64)
    distance = tl.minimum(tl.maximum(key, lo), hi).to(tl.uint32) - lo.to(tl.uint32)
    upper = (last.to(tl.uint64) << 32) // span
    lower = ((last.to(tl.uint64) << 32) - upper * span << 32) // span + 1  # below 2^32, as span is
    fraction = distance.to(tl.uint64) * upper.to(tl.uint32) + tl.umulhi(distance, lower.to(tl.uint32))
    return (distance * (upper >> 32).to(tl.uint32) + (fraction >> 32).to(tl.uint32)).to(tl.int32)


@triton.jit
def _estimated_quotient(key, lo, hi, last, UNSIGNED: tl.constexpr):
    """Round a float32 estimate to the nearest integer, then step down if it overshot.

    The quotient is below 2^16, so the estimate is within 0.02 of it. The test compares whole products.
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
def bucket_of(key, lo, hi, num_buckets, KIND: tl.constexpr, FEW: tl.constexpr = False):
    """For `FEW` keys, the two long divisions of `_narrow_quotient` would cost more than they save."""
    last = num_buckets - 1
    if KIND == "ids":  # -1 goes last, and no id goes outside
        return tl.minimum(key.to(tl.uint32), last.to(tl.uint32)).to(tl.int32)
    elif KIND == "int32":
        key, lo, hi = key.to(tl.int32), lo.to(tl.int32), hi.to(tl.int32)
        if FEW:
            quotient = _estimated_quotient(key, lo, hi, last, tl.uint32)
        else:
            quotient = _narrow_quotient(key, lo, hi, last)
        return tl.where(key > hi, last, quotient)
    elif key.dtype.is_floating():
        key = key.to(tl.float64)
        return tl.where(key <= lo, 0, tl.where(key < hi, _float_quotient(key, lo, hi, last), last))
    else:
        key = key.to(tl.int64)
        return tl.where(key > hi, last, _estimated_quotient(key, lo, hi, last, tl.uint64))


@kernel
def assign_ids(
    keys_ptr,
    ranges_ptr,
    ids_ptr,
    counts_ptr,
    num_ranges: tl.int32,
    num_rows: tl.int64,
    num_buckets: tl.int32,
    lo: tl.int64,
    hi: tl.int64,
    given: tl.int32,
    KIND: tl.constexpr,
):
    """A program writes the ids of its share of the blocks, and counts those of the first slice."""
    least, greatest = settle(merge_ranges(ranges_ptr, num_ranges), (lo, hi, given))
    _count_slice(keys_ptr, ids_ptr, counts_ptr, 0, num_rows, (least, greatest, num_buckets), KIND)


@kernel
def count_slices(ids_ptr, counts_ptr, num_rows: tl.int64, num_buckets: tl.int32):
    """Program (s, p) counts share p of the blocks into slice s + 1. Ids cost less to read than to find."""
    _count_slice(ids_ptr, None, counts_ptr, tl.program_id(0) + 1, num_rows, (0, 0, num_buckets), "ids")


@triton.jit
def _count_slice(keys_ptr, ids_ptr, counts_ptr, number, num_rows, buckets, KIND: tl.constexpr):
    """A *slice* is `COUNTERS` buckets. In shared memory, counting takes no longer if the keys are skewed."""
    least, greatest, num_buckets = buckets
    counters = ptx.shared_memory(4 * (COUNTERS + 1))  # the spare one takes the other slices' rows
    bucket = tl.arange(0, COUNTERS)
    ptx.store_shared(counters + 4 * bucket, tl.zeros([COUNTERS], tl.int32))
    tl.debug_barrier()
    lowest, first = number * COUNTERS, tl.program_id(1).to(tl.int64) * BLOCK
    while first < num_rows:
        row = tl.arange(0, BLOCK)
        live = row < tl.minimum(num_rows - first, BLOCK).to(tl.int32)
        ids = bucket_of(load_block(keys_ptr, first, num_rows, BLOCK), least, greatest, num_buckets, KIND)
        if ids_ptr is not None:
            tl.store(ids_ptr + first + row, ids, mask=live)
        counted = live & (ids >= lowest) & (ids < lowest + COUNTERS)
        ptx.increment_shared(counters + 4 * tl.where(counted, ids - lowest, COUNTERS))
        first += tl.num_programs(1) * BLOCK
    tl.debug_barrier()
    counts = ptx.load_shared(counters + 4 * bucket).to(tl.int64)
    tl.atomic_add(counts_ptr + lowest + bucket, counts, mask=counts > 0, sem="relaxed")
