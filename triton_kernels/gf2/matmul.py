"""Products with a wide matrix in fields of up to 16 bits.

One program, a single warp, owns a span of as many rows of the result as a word has lanes. Programs that read
the same span of b are neighbours, so all but the first find it in the L2 cache.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import nibbles, spans


@triton.jit
def _load_column(column_ptr, stride, rows, F: tl.constexpr):
    """The first `rows` entries of a column of a, as the lanes of one scalar word."""
    word = tl.full((), 0, tl.uint32)
    for lane in tl.static_range(tl.constexpr(F.lanes)):
        entry = tl.load(column_ptr + stride * lane, mask=rows > lane, other=0)
        word |= (entry.to(tl.uint32) & ((1 << F.n) - 1)) << (F.bits * lane)
    return word


@triton.jit
def own_span(groups, row_size):
    """This program's matrix of the batch, its group of rows, and where in a row its span starts."""
    in_row, rest = tl.cdiv(row_size, spans.SPAN).to(tl.int32), tl.program_id(0) // groups
    return (rest // in_row).to(tl.int64), tl.program_id(0) % groups, (rest % in_row).to(tl.int64) * spans.SPAN


@kernel(any_alignment=["a_ptr", "b_ptr"])
def wide_matmul(a_ptr, b_ptr, out_ptr, shape, layout, steps, VECTORS: tl.constexpr, F: tl.constexpr):
    """`shape` is (rows, inner, columns), and `layout` locates a batch's a and b, as `strided` describes.

    `steps` is the strides of a's rows, of its columns and of b's rows; b's columns lie side by side.
    """
    rows, inner = strided.reveal(shape[0]), strided.reveal(shape[1])
    row_size = strided.reveal(shape[2]) * (F.bits // 8)
    batch, group, start = own_span(tl.cdiv(rows, F.lanes).to(tl.int32), row_size)
    first_row, left = group.to(tl.int64) * F.lanes, spans.bytes_left(row_size, start)
    at, down_a = strided.locate(batch, layout), strided.reveal(steps[0])
    a_ptr += at[0] + first_row * down_a
    b_ptr = (b_ptr + at[1]).to(tl.pointer_type(tl.uint8)) + start
    down_b = strided.reveal(steps[2]) * (F.bits // 8)

    totals = nibbles.no_totals(F)
    while inner > 0:
        words = spans.load(b_ptr, left, VECTORS)
        spans.prefetch(b_ptr, down_b, inner, left)
        totals = nibbles.add_products(totals, _load_column(a_ptr, down_a, rows - first_row, F), words, F)
        a_ptr, b_ptr, inner = a_ptr + strided.reveal(steps[1]), b_ptr + down_b, inner - 1

    span_ptr = out_ptr.to(tl.pointer_type(tl.uint8)) + (batch * rows + first_row) * row_size + start
    for lane in tl.static_range(tl.constexpr(F.lanes)):
        if first_row + lane < rows:
            spans.store(span_ptr + row_size * lane, left, nibbles.span_of(totals, lane, F), VECTORS)
