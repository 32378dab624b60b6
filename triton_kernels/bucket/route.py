"""Routing: a sort of ids in which -1 has a last bucket of its own, and the other buckets may be padded.

    order:  | bucket 0 .. pad | bucket 1 .. pad | ... | dropped | pad, to the end of the buffer |
              ^ offsets[0]      ^ offsets[1]            ^ offsets[num_buckets]

Padding is the number of ids. `out` is the order, the offsets and the slots. `length_ptr`, unless it is None,
gets the place at which the dropped ids end.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import prepare, ptx
from bitwarp.triton_kernels.bucket import small
from bitwarp.triton_kernels.bucket.assign import bucket_of
from bitwarp.triton_kernels.bucket.small import MAX_BUCKETS, THREADS
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size

SPREAD = block_size(512)


@triton.jit
def _padded(sizes, bucket, num_buckets, block):
    return tl.where(bucket < num_buckets, (sizes + block - 1) // block * block, sizes)


@kernel
def route_small(
    ids_ptr,
    out,
    status_ptr,
    length_ptr,
    num_ids: tl.int32,
    num_buckets: tl.int32,
    lowest: tl.int64,
    block: tl.int32,
    capacity: tl.int64,
):
    """All of it in one launch, as `small` describes. Programs past the last id help with the padding."""
    order_ptr, offsets_ptr, slots_ptr = out
    counters = ptx.shared_memory(small.COUNTERS_SIZE)
    index, every_bucket = tl.program_id(0) * THREADS + tl.arange(0, THREADS), tl.arange(0, MAX_BUCKETS)
    bucket = bucket_of(tl.load(ids_ptr + index, mask=index < num_ids, other=0), 0, 0, num_buckets + 1, "ids")
    before, sizes, outside = small.count_all(
        counters, ids_ptr, num_ids, lowest, num_buckets - 1, num_buckets + 1, "ids"
    )
    padded = _padded(sizes, every_bucket, num_buckets, block)
    starts, length = tl.cumsum(padded, 0) - padded, tl.sum(padded)
    place = small.take_places(counters, starts + before, bucket)
    tl.store(order_ptr + place, index, mask=index < num_ids)
    tl.store(slots_ptr + index, tl.where(bucket < num_buckets, place, -1), mask=index < num_ids)

    pad = tl.program_id(0)
    while pad < block - 1:
        tl.store(order_ptr + starts + sizes + pad, num_ids, mask=sizes + pad < padded)
        pad += tl.num_programs(0)
    prepare.fill(order_ptr, length, capacity, num_ids)
    if tl.program_id(0) == 0:
        tl.store(offsets_ptr + every_bucket, starts, mask=every_bucket <= num_buckets)
        tl.store(status_ptr, tl.max(outside))
        if length_ptr is not None:
            tl.store(length_ptr, length)


@kernel
def pad_buckets(
    packed_ptr, out, length_ptr, num_ids: tl.int64, num_buckets: tl.int32, block: tl.int32, capacity: tl.int64
):
    """After a sort, with its offsets in `packed`. Program 0 pads those. All fill the order with padding."""
    order_ptr, offsets_ptr, _ = out
    if capacity > num_ids:
        prepare.fill(order_ptr, 0, capacity, num_ids)
    if tl.program_id(0) == 0:
        first, length = 0, tl.full((), 0, tl.int64)
        while first <= num_buckets:
            bucket = first + tl.arange(0, MAX_BUCKETS)
            live = bucket <= num_buckets
            sizes = tl.load(packed_ptr + bucket + 1, live, 0) - tl.load(packed_ptr + bucket, live, 0)
            padded = _padded(sizes, bucket, num_buckets, block)
            tl.store(offsets_ptr + bucket, length + tl.cumsum(padded, 0) - padded, mask=live)
            first, length = first + MAX_BUCKETS, length + tl.sum(padded)
        if length_ptr is not None:
            tl.store(length_ptr, length)


@kernel
def spread_ids(ids_ptr, sorted_ptr, packed_ptr, out, num_ids: tl.int64, num_buckets: tl.int32):
    """One lane moves one index from its place in `sorted` to that in the order, and writes its slot."""
    order_ptr, offsets_ptr, slots_ptr = out
    at = tl.program_id(0).to(tl.int64) * SPREAD + tl.arange(0, SPREAD)
    index = tl.load(sorted_ptr + at, mask=at < num_ids, other=0)
    bucket = bucket_of(tl.load(ids_ptr + index), 0, 0, num_buckets + 1, "ids")
    place = at - tl.load(packed_ptr + bucket) + tl.load(offsets_ptr + bucket)
    tl.store(order_ptr + place, index, mask=at < num_ids)
    tl.store(slots_ptr + index, tl.where(bucket < num_buckets, place, -1), mask=at < num_ids)
