"""Reed-Solomon: from the shards that are given, make those that are wanted.

This is `matmul` with the rows routed. One program, a single warp, owns a span of a group of four wanted
shards that must be computed. The first group also copies each given shard that is wanted, while it has it in
hand.

The host sends a `recipe` of int32s, with one part for each group:

    | for each given shard: its four weights, and the row to copy it to | the rows of the four results |

A row of -1 stands for none.
"""

import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import nibbles, spans
from bitwarp.triton_kernels.gf2.matmul import own_span


@kernel(any_alignment=["shards_ptr"])
def rebuild_shards(
    shards_ptr,
    out_ptr,
    recipe_ptr,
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
    recipe_ptr += group * (2 * given + F.lanes)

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
