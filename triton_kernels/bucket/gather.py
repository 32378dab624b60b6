"""Gathering rows that are too wide for the scatter. torch gives each a whole program, however narrow."""

import triton.language as tl

from bitwarp.triton_kernels.entry import kernel

WORDS = tl.constexpr(1024)  # for one program


@kernel(any_alignment=["source_ptr", "order_ptr", "target_ptr"])
def gather_narrow_rows(
    source_ptr, order_ptr, target_ptr, num_rows: tl.int64, width: tl.int32, COLUMNS: tl.constexpr
):
    """Row i of the target is row `order[i]` of the source. Rows have `width` words, at most `COLUMNS`."""
    row = tl.program_id(0).to(tl.int64) * (WORDS // COLUMNS) + tl.arange(0, WORDS // COLUMNS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    live = (row < num_rows) & (column < width)
    source = tl.load(order_ptr + row, mask=row < num_rows, other=0)
    tl.store(target_ptr + row * width + column, tl.load(source_ptr + source * width + column, live), live)
