"""Sums, dot products and polynomial values, along one dimension of packed elements.

That dimension is dealt out in turn to a power of two of `ways`, and each gives a partial result. One program
owns `BLOCK` of those, of any mix of outputs and ways. The host then folds the partial results likewise.
`sizes` and `strides` place each output's operands, as `elements.locate` describes.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.gf2 import elements
from bitwarp.triton_kernels.tuples import add


@triton.jit(do_not_specialize=["doublings"])
def fold(
    a_ptr,
    b_ptr,
    out_ptr,
    count,
    sizes,
    strides,
    steps,
    first,
    length,
    ways,
    doublings,
    OP: tl.constexpr,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`OP` is "sum" of a, "dot" of a and b, or "horner" for the polynomial a, highest power first, at b.

    `strides` locate a partial result's row of a, its row of b, and its way. `steps` are a's and b's strides
    along the row. It runs from `first`, with zeros before 0, to `length`. `ways` is 2^`doublings`.
    """
    stage = elements.staging(BLOCK, F.limbs)
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, way = index < count, elements.locate(index, sizes, strides[2])
    a_at, b_at = elements.locate(index, sizes, strides[0]), elements.locate(index, sizes, strides[1])
    if OP == "horner":
        point = elements.load(b_ptr, b_at, live, stage, F)
        while doublings > 0:
            point = elements.square(point, F)
            doublings -= 1

    total = elements.zeros(BLOCK, F.limbs, F)
    first = tl.cast(first, tl.int64)
    while first < length:
        k = first + way
        term = elements.load(a_ptr, a_at + k * steps[0], live & (k >= 0), stage, F)
        if OP == "dot":
            term = elements.multiply(
                term, elements.load(b_ptr, b_at + k * steps[1], live & (k >= 0), stage, F), F
            )
        elif OP == "horner":
            total = elements.multiply(point, total, F)
        total = add(total, term, len(total))
        first += ways
    elements.store(out_ptr, index, live, stage, total, F)


# Only narrow elements move faster when sizes are known multiples of 16. Wide ones are spared the variants.
fold_wide = triton.jit(fold.fn, do_not_specialize=["count", "first", "length", "ways", "doublings"])
