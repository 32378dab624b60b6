"""Where each tile's rows of each bucket go.

Rows are cut into tiles, and tiles into at most `MAX_GROUPS` equal groups. One pass sorts by one digit
of the bucket, `(bucket >> shift) % RADIX`; up to 512 buckets need a single pass.

A tile's rows of a digit follow those of all earlier groups. With many groups, `scan_groups` sums those once.
With few, a launch costs more than the sums do. So each group adds its counts to those of its band of `BAND`
groups, and each tile sums the earlier bands and the earlier groups of its own.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import prepare, ptx
from bitwarp.triton_kernels.bucket.assign import (
    MAX_RANGES,
    bucket_of,
    load_block,
    merge_ranges,
    settle,
    store_range,
    verdict_on_ids,
)
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.search import last_at_most

DIGIT_BITS = tl.constexpr(9)
RADIX = tl.constexpr(1 << DIGIT_BITS.value)
MAX_GROUPS = tl.constexpr(512)
BAND = tl.constexpr(16)  # groups. There are at most as many bands
SCAN_DIGITS = block_size(4)
SEARCH_BLOCK = block_size(128)
_PART = tl.constexpr(2048)  # rows that are counted at once
_PREFETCHES = tl.constexpr(256)  # for each part: one by each thread


# Where each part of the scratch starts, in int64s. The first two hold the range of the buckets.
_TOTALS = tl.constexpr(2)
_GROUPS = tl.constexpr(_TOTALS + RADIX)
_RANGES = tl.constexpr(_GROUPS + MAX_GROUPS * RADIX)
_BANDS = tl.constexpr(_RANGES + 2 * MAX_RANGES)  # int32s, for each of two passes
IN_GROUP = tl.constexpr(_BANDS + BAND * RADIX)  # `RADIX` int32s for each tile


@triton.jit
def split_scratch(scratch_ptr):
    """Three tables: each digit's total, each group's count of it, and each tile's within its group."""
    return (
        scratch_ptr + _TOTALS,
        scratch_ptr + _GROUPS,
        (scratch_ptr + IN_GROUP).to(tl.pointer_type(tl.int32)),
    )


@triton.jit
def occurs(digit, num_buckets, shift):
    """Whether any bucket has this digit. The tiles' table leaves the others out."""
    return digit <= tl.minimum(num_buckets - 1 >> shift, RADIX - 1)


@triton.jit
def _bands_of_pass(scratch_ptr, shift):
    """Each pass has its own, as `start_sort` clears them once."""
    return (scratch_ptr + _BANDS).to(tl.pointer_type(tl.int32)) + tl.where(shift > 0, BAND * RADIX, 0)


@triton.jit
def _ranges(scratch_ptr, keys_ptr):
    DTYPE: tl.constexpr = tl.float64 if keys_ptr.dtype.element_ty.is_floating() else tl.int64
    return (scratch_ptr + _RANGES).to(tl.pointer_type(DTYPE))


@triton.jit
def load_bounds(scratch_ptr, keys_ptr):
    DTYPE: tl.constexpr = _ranges(scratch_ptr, keys_ptr).dtype.element_ty
    return tl.load(scratch_ptr).to(DTYPE, bitcast=True), tl.load(scratch_ptr + 1).to(DTYPE, bitcast=True)


@kernel
def start_sort(keys_ptr, scratch_ptr, num_rows: tl.int64, passes: tl.int32):
    """A program finds the range of its share of the keys. All help to clear the bands."""
    store_range(keys_ptr, _ranges(scratch_ptr, keys_ptr), num_rows)
    prepare.fill(scratch_ptr + _BANDS, 0, passes * (BAND * RADIX // 2), 0)


@kernel
def count_digits(
    keys_ptr,
    scratch_ptr,
    status_ptr,
    num_ranges: tl.int32,
    num_rows: tl.int64,
    num_buckets: tl.int32,
    shift: tl.int32,
    tiles_per_group: tl.int32,
    given_lo: tl.int64,
    given_hi: tl.int64,
    given: tl.int32,
    KIND: tl.constexpr,
    TILE: tl.constexpr,
    BANDED: tl.constexpr,
):
    """One program counts one group's digits in shared memory, a tile at a time.

    `in_group[tile, digit]` gets the count before that tile and `groups[group, digit]` the group's
    total. The merged range is kept for the kernels that follow. Ids get their status here.
    """
    _, groups_ptr, in_group_ptr = split_scratch(scratch_ptr)
    group = tl.program_id(0)
    found, bounds = merge_ranges(_ranges(scratch_ptr, keys_ptr), num_ranges), (given_lo, given_hi, given)
    lo, hi = settle(found, bounds)
    if KIND == "ids":
        tl.store(status_ptr, verdict_on_ids(found, bounds), mask=group == 0)
    tl.store(scratch_ptr, lo.to(tl.int64, bitcast=True), mask=group == 0)
    tl.store(scratch_ptr + 1, hi.to(tl.int64, bitcast=True), mask=group == 0)

    PART: tl.constexpr = min(TILE, _PART)
    counters = ptx.shared_memory(4 * (RADIX + 1))  # the spare one counts rows past the end
    digits = tl.arange(0, RADIX)
    counts = tl.zeros([RADIX], tl.int32)
    ptx.store_shared(counters + 4 * digits, counts)

    tile = group.to(tl.int64) * tiles_per_group
    end = tl.minimum(tile + tiles_per_group, tl.cdiv(num_rows, TILE))
    while tile < end:
        tl.store(in_group_ptr + tile * RADIX + digits, counts, mask=occurs(digits, num_buckets, shift))
        tl.debug_barrier()
        first, last = tile * TILE, tl.minimum((tile + 1) * TILE, num_rows)
        while first < last:
            ahead = first + 2 * PART + tl.arange(0, _PREFETCHES) * (PART // _PREFETCHES)
            ptx.prefetch(keys_ptr + tl.minimum(ahead, num_rows - 1))
            key = load_block(keys_ptr, first, num_rows, PART)
            digit = bucket_of(key, lo, hi, num_buckets, KIND, BANDED) >> shift
            live = tl.arange(0, PART) < (last - first).to(tl.int32)
            ptx.increment_shared(counters + 4 * tl.where(live, digit & (RADIX - 1), RADIX))
            first += PART
        tl.debug_barrier()
        counts = ptx.load_shared(counters + 4 * digits).to(tl.int32)
        tile += 1
    tl.store(groups_ptr + group * RADIX + digits, counts)
    if BANDED:
        band_ptr = _bands_of_pass(scratch_ptr, shift) + group // BAND * RADIX
        tl.atomic_add(band_ptr + digits, counts, mask=counts > 0, sem="relaxed")


@triton.jit
def counts_before(scratch_ptr, group, digit, shift, BANDED: tl.constexpr):
    """Each digit's total, and its count in the groups before this one."""
    totals_ptr, groups_ptr, _ = split_scratch(scratch_ptr)
    if not BANDED:
        return tl.load(totals_ptr + digit), tl.load(groups_ptr + group * RADIX + digit)
    else:
        totals, before = tl.zeros_like(digit), tl.zeros_like(digit)
        low_words_ptr = (groups_ptr + (group & -BAND) * RADIX).to(tl.pointer_type(tl.int32))
        for i in tl.static_range(BAND):
            band = tl.load(_bands_of_pass(scratch_ptr, shift) + i * RADIX + digit)
            own = tl.load(
                low_words_ptr + 2 * (i * RADIX + digit), mask=(digit >= 0) & (group % BAND > i), other=0
            )
            totals, before = totals + band, before + own + tl.where(group // BAND > i, band, 0)
        return totals.to(tl.int64), before.to(tl.int64)


@kernel
def scan_groups(scratch_ptr, num_groups: tl.int32):
    """One program turns `SCAN_DIGITS` columns of `groups` into exclusive sums, and writes their totals."""
    totals_ptr, groups_ptr, _ = split_scratch(scratch_ptr)
    digit = tl.program_id(0) * SCAN_DIGITS + tl.arange(0, SCAN_DIGITS)
    group = tl.arange(0, MAX_GROUPS)[:, None]
    at = groups_ptr + group * RADIX + digit[None, :]
    counts = tl.load(at, mask=group < num_groups, other=0)
    tl.store(at, tl.cumsum(counts, 0) - counts, mask=group < num_groups)
    tl.store(totals_ptr + digit, tl.sum(counts, 0))


@triton.jit
def _bucket_before(keys_ptr, place, how):
    return bucket_of(tl.load(keys_ptr + place - 1), *how)


@kernel
def find_offsets(
    keys_ptr, scratch_ptr, offsets_ptr, num_rows: tl.int64, num_buckets: tl.int32, KIND: tl.constexpr
):
    """After a sort of several passes, one lane finds where one bucket starts among the sorted keys."""
    bucket = tl.program_id(0) * SEARCH_BLOCK + tl.arange(0, SEARCH_BLOCK)
    lo, hi = load_bounds(scratch_ptr, keys_ptr)
    first, places = tl.zeros([SEARCH_BLOCK], tl.int64), num_rows + 1
    start = last_at_most(
        keys_ptr, first, places, bucket - 1, places, _bucket_before, (lo, hi, num_buckets, KIND)
    )
    tl.store(offsets_ptr + bucket, start, mask=bucket <= num_buckets)
