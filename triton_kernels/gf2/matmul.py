"""Products with a wide matrix in fields of up to 16 bits, as in erasure coding.

One program owns `BLOCK` columns of as many rows as a word has lanes. Multiplying by c is linear: bit i of an
element of b adds c * x^i. So b's bits become lane masks once, and then cost one instruction for each row.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import elements, lanes


@triton.jit
def _load_column(column_ptr, stride, rows, F: tl.constexpr):
    """The first `rows` entries of a column of a, as the lanes of one scalar word."""
    word = tl.full((), 0, tl.uint32)
    for lane in tl.static_range(tl.constexpr(F.lanes)):
        entry = tl.load(column_ptr + stride * lane, mask=rows > lane, other=0)
        word |= (entry.to(tl.uint32) & ((1 << F.n) - 1)) << (F.bits * lane)
    return word


@triton.jit
def _add_outer_product(totals, column, row, F: tl.constexpr):
    multiples = column << F.slack
    for bit in tl.static_range(tl.constexpr(F.n)):
        mask, updated = lanes.where_bit(row, bit, F), ()
        for lane in tl.static_range(tl.constexpr(F.lanes)):
            everywhere = ptx.pick_bytes(
                multiples, multiples, 0x1111 * lane if F.bits == 8 else 0x1010 + 0x2222 * lane
            )
            updated += (ptx.xor_and(totals[lane], mask, everywhere),)
        totals, multiples = updated, lanes.times_x(multiples, F)
    return totals


@kernel(any_alignment=["a_ptr", "b_ptr"])
def wide_matmul(
    a_ptr, b_ptr, out_ptr, shape, layout, steps, RUN: tl.constexpr, F: tl.constexpr, BLOCK: tl.constexpr
):
    """`shape` is (rows, inner, columns), and `layout` locates a batch's a and b, as `strided` describes.

    `steps` is the strides of a's rows, of its columns and of b's rows; b's columns lie side by side. With a
    `RUN` above 1, each row of b is whole vectors of that many elements.
    """
    rows, inner, columns = strided.reveal(shape[0]), strided.reveal(shape[1]), strided.reveal(shape[2], RUN)
    a_steps, b_step = (strided.reveal(steps[0]), strided.reveal(steps[1])), strided.reveal(steps[2], RUN)
    row_groups, column_groups = tl.cdiv(rows, F.lanes), tl.cdiv(columns, BLOCK)
    program = tl.program_id(0).to(tl.int64)
    first_row = program % row_groups * F.lanes
    first_column, column = program // row_groups % column_groups * BLOCK, tl.arange(0, BLOCK)
    batch = program // row_groups // column_groups
    live = column < tl.minimum(columns - first_column, BLOCK).to(tl.int32)
    at = strided.locate(batch, layout)
    a_ptr += at[0] + first_row * a_steps[0]
    b_ptr += at[1] + first_column
    if RUN > 1:
        b_ptr = strided.aligned(b_ptr)

    totals, k = elements.zeros(BLOCK, F.lanes, F), 0
    row = elements.load(b_ptr, column, live, None, F, RUN == 1)[0]
    while k < inner:
        k += 1
        b_ptr += b_step
        next_row = elements.load(b_ptr, column, live & (k < inner), None, F, RUN == 1)[0]
        totals = _add_outer_product(totals, _load_column(a_ptr, a_steps[0], rows - first_row, F), row, F)
        a_ptr, row = a_ptr + a_steps[1], next_row

    out_ptr += (batch * rows + first_row) * columns + first_column
    for lane in tl.static_range(tl.constexpr(F.lanes)):
        total = (totals[lane] >> F.slack,)
        elements.store(out_ptr, column, live & (first_row + lane < rows), None, total, F, RUN == 1)
        out_ptr += columns
