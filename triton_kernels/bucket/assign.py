"""From keys to buckets. Bounds are int64 for integer keys and float64 for float keys."""

import triton
import triton.language as tl

MAX_RANGES = tl.constexpr(512)

_INF = tl.constexpr(float("inf"))
_INT64_MAX = tl.constexpr((1 << 63) - 1)
_FLOAT_LIMIT = tl.constexpr(2.0**1000)
_FLOAT_SHRINK = tl.constexpr(2.0**-20)


@triton.jit(do_not_specialize=["num_rows"])
def find_ranges(keys_ptr, ranges_ptr, num_rows, BLOCK: tl.constexpr):
    """Program p writes the least and greatest finite key of its share of the blocks to `ranges[p]`."""
    FLOAT: tl.constexpr = keys_ptr.dtype.element_ty.is_floating()
    TOP: tl.constexpr = _INF if FLOAT else _INT64_MAX
    BOTTOM: tl.constexpr = -_INF if FLOAT else -_INT64_MAX - 1
    lo = tl.full([BLOCK], TOP, ranges_ptr.dtype.element_ty)
    hi = tl.full([BLOCK], BOTTOM, ranges_ptr.dtype.element_ty)
    first = tl.program_id(0).to(tl.int64) * BLOCK
    while first < num_rows:
        # Rows past the end repeat the last one.
        key = tl.load(keys_ptr + tl.minimum(first + tl.arange(0, BLOCK), num_rows - 1)).to(lo.dtype)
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
    span = tl.maximum((hi - lo).to(UNSIGNED), 1)
    distance = tl.minimum(key.to(UNSIGNED) - lo.to(UNSIGNED), span)
    guess = (distance.to(tl.float32) * (last / span.to(tl.float32)) + 0.5).to(UNSIGNED)
    guess_high = tl.umulhi(guess, span)
    true_high = tl.umulhi(distance, last.to(UNSIGNED))
    low_over = guess * span > distance * last.to(UNSIGNED)
    overshot = (guess_high > true_high) | ((guess_high == true_high) & low_over)
    return guess.to(tl.int32) - overshot.to(tl.int32)


@triton.jit
def bucket_of(key, lo, hi, num_buckets, NARROW: tl.constexpr):
    """Each key's bucket. `NARROW` promises that integer bounds are less than 2^32 apart."""
    last = num_buckets - 1
    key = key.to(lo.dtype)
    if key.dtype.is_floating():
        quotient = _float_quotient(key, lo, hi, last)
    else:
        quotient = _integer_quotient(key, lo, hi, last, tl.uint32 if NARROW else tl.uint64)
    return tl.where(key <= lo, 0, tl.where(key < hi, quotient, last))
