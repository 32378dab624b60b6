"""Sums, dot products and polynomial values, along one dimension of packed elements.

That dimension is dealt out in turn to a power of two of `ways`, and each gives a partial result. One program
owns `BLOCK` of those, of any mix of outputs and ways. The host then folds the partial results likewise.
`strided` says how `layout` and `STEPS` place each output's operands.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import elements
from bitwarp.triton_kernels.tuples import add


@triton.jit
def _along_row(hidden, OPERAND: tl.constexpr, STEPS: tl.constexpr, F: tl.constexpr):
    """A distance along an operand's row. If that is read by vectors, it is a whole number of them."""
    if STEPS is None:
        return strided.reveal(hidden)
    else:
        return strided.reveal(hidden, F.run if STEPS[OPERAND] == 1 else 1)


@kernel(any_alignment=["a_ptr", "b_ptr"])
def fold_rows(
    a_ptr,
    b_ptr,
    out_ptr,
    sizes,
    layout,
    starts,
    strides,
    doublings: tl.int32,
    OP: tl.constexpr,
    STEPS: tl.constexpr,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`OP` is "sum" of a, "dot" of a and b, or "horner" for the polynomial a, highest power first, at b.

    There are 2^`doublings` ways. `sizes` is the number of partial results, the terms in each, and how many
    ways start with a zero, because the row's length isn't a multiple of theirs. The layout's third operand
    is a result's way. In a and in b, `starts` leads from where the layout points to the first term, and
    `strides` from one term to the next.
    """
    stage = elements.staging(BLOCK, F.limbs)
    count, terms = strided.reveal(sizes[0]), strided.reveal(sizes[1])
    late = strided.reveal(sizes[2]).to(tl.int32)
    first, runs = tl.program_id(0).to(tl.int64) * BLOCK, strided.run_starts(BLOCK, STEPS, F.run)
    live = strided.repeat(runs, STEPS, F.run) < tl.minimum(count - first, BLOCK).to(tl.int32)
    at = strided.locate(first + runs, layout)
    a_ptr, a_at = strided.place(a_ptr, at[0], 0, STEPS, F.run)
    b_ptr, b_at = strided.place(b_ptr, at[1], 1, STEPS, F.run)
    way = strided.repeat(at[2].to(tl.int32), STEPS, F.run)
    if OP == "horner":
        point = elements.load(b_ptr, b_at, live, stage, F)
        while doublings > 0:
            point = elements.square(point, F)
            doublings -= 1

    total = elements.zeros(BLOCK, F.limbs, F)
    a_term, b_term = _along_row(starts[0], 0, STEPS, F), _along_row(starts[1], 1, STEPS, F)
    while terms > 0:
        present = live & (way >= late)
        term = elements.load(a_ptr + a_term * F.limbs, a_at, present, stage, F)
        if OP == "dot":
            term = elements.multiply(
                term, elements.load(b_ptr + b_term * F.limbs, b_at, present, stage, F), F
            )
        elif OP == "horner":
            total = elements.multiply(point, total, F)
        total, late, terms = add(total, term, len(total)), tl.zeros_like(late), terms - 1
        a_term += _along_row(strides[0], 0, STEPS, F)
        b_term += _along_row(strides[1], 1, STEPS, F)
    elements.store(out_ptr, first + tl.arange(0, BLOCK), live, stage, total, F)
