"""Reed-Solomon: from the shards that are given, make those that are wanted.

This is `matmul` with the rows routed. One program, a single warp, owns a span of a group of four wanted
shards that must be computed. The first group also copies each given shard that is wanted, while it has it in
hand.

A `recipe` of int32s has one part for each group. The host sends one for all stripes, whose stride is then 0,
or `recipes` makes one for each.

    | for each given shard: its four weights, and the row to copy it to | the rows of the four results |

A row of -1 stands for none.

`verify_shards` computes the spare shards from the first k in the same way, and compares them with those that
are given in place of storing them. Its recipe has, for each group, the four weights of each of the k.
"""

import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import nibbles, spans
from bitwarp.triton_kernels.gf2.matmul import own_span


@kernel(any_alignment=["shards_ptr"])
def rebuild_shards(
    shards_ptr,
    out_ptr,
    recipe_ptr,
    recipe_stride: tl.int32,
    groups: tl.int32,
    given: tl.int32,
    wanted: tl.int32,
    size: tl.int64,
    shard_stride: tl.int64,
    stripe_stride: tl.int64,
    VECTORS: tl.constexpr,
    F: tl.constexpr,
):
    """Each stripe has `given` shards of `size` bytes, and gets `wanted` ones, end to end in `out`."""
    stripe, group, start = own_span(groups, size)
    left = spans.bytes_left(size, start)
    shards_ptr += stripe * stripe_stride + start
    out_ptr += stripe * wanted * size + start
    recipe_ptr += stripe * recipe_stride + group * (2 * given + F.lanes)

    totals = nibbles.no_totals(F)
    while given > 0:
        weights, row = tl.load(recipe_ptr).to(tl.uint32), tl.load(recipe_ptr + 1)
        words = spans.load(shards_ptr, left, VECTORS)
        spans.prefetch(shards_ptr, shard_stride, given, left)
        totals = nibbles.add_products(totals, weights, words, F)
        if row >= 0:
            spans.store(out_ptr + row * size, left, words, VECTORS)
        shards_ptr, recipe_ptr, given = shards_ptr + shard_stride, recipe_ptr + 2, given - 1

    for lane in tl.static_range(tl.constexpr(F.lanes)):
        result_row = tl.load(recipe_ptr + lane)
        if result_row >= 0:
            spans.store(out_ptr + result_row * size, left, nibbles.span_of(totals, lane, F), VECTORS)


@kernel(any_alignment=["shards_ptr"])
def verify_shards(
    shards_ptr,
    sound_ptr,
    recipe_ptr,
    recipe_stride: tl.int32,
    k: tl.int32,
    spares: tl.int32,
    groups: tl.int32,
    size: tl.int64,
    shard_stride: tl.int64,
    stripe_stride: tl.int64,
    VECTORS: tl.constexpr,
    F: tl.constexpr,
):
    """Each stripe has `k + spares` shards, and a byte of `sound`, which is cleared if they disagree."""
    stripe, group, start = own_span(groups, size)
    left = spans.bytes_left(size, start)
    shards_ptr += stripe * stripe_stride + start
    recipe_ptr += stripe * recipe_stride + group * k

    totals = nibbles.no_totals(F)
    while k > 0:
        weights = tl.load(recipe_ptr).to(tl.uint32)
        words = spans.load(shards_ptr, left, VECTORS)
        spans.prefetch(shards_ptr, shard_stride, k + spares, left)
        totals = nibbles.add_products(totals, weights, words, F)
        shards_ptr, recipe_ptr, k = shards_ptr + shard_stride, recipe_ptr + 1, k - 1

    wrong = tl.zeros([ptx.WARP], tl.uint32)
    for lane in tl.static_range(tl.constexpr(F.lanes)):
        spare = group * F.lanes + lane
        if spare < spares:
            spare_ptr = shards_ptr + shard_stride * spare
            stored = spans.load(spare_ptr, left, VECTORS)
            spans.prefetch(spare_ptr, shard_stride, spares - spare, left)
            wrong |= spans.differences(nibbles.span_of(totals, lane, F), stored, left, VECTORS)
    tl.store(sound_ptr + stripe + tl.zeros([ptx.WARP], tl.int32), 0, mask=wrong != 0)
