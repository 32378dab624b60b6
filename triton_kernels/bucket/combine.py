"""The way back from routing: y[t] is the sum over k of weights[t, k] * rows[slots[t, k]], in the order of k.

With one slot a token and no weights it gathers rows, which is the way there.
"""

import triton.language as tl

from bitwarp.triton_kernels import ptx, strided
from bitwarp.triton_kernels.entry import kernel

VALUES = tl.constexpr(1024)  # of y, for one program


@kernel(any_alignment=["rows_ptr", "slots_ptr", "weights_ptr", "status_ptr"])
def combine_rows(
    rows_ptr,
    slots_ptr,
    weights_ptr,
    status_ptr,
    y_ptr,
    num_rows: tl.int64,
    width: tl.int64,
    row_step: tl.int64,
    tokens: tl.int64,
    choices: tl.int32,
    copies: tl.int64,
    COLUMNS: tl.constexpr,
    COLUMN_STEP: tl.constexpr,
    MULTIPLE: tl.constexpr,
    AT_ONCE: tl.constexpr,
):
    """One program owns `COLUMNS` columns of a few tokens, and loads `AT_ONCE` rows for each.

    Lone slots are divided by `copies`. A slot of -1 adds nothing, and any other that names no row gives NaN.
    So do all if there is a status, and it isn't zero.

    The steps are the strides of `rows`. A `MULTIPLE` over 1 promises that they are whole vectors: it divides
    the width and the step between rows, and each row is contiguous from a 16-byte boundary.
    """
    SUM: tl.constexpr = tl.float64 if y_ptr.dtype.element_ty == tl.float64 else tl.float32
    if MULTIPLE > 1:
        rows_ptr = strided.aligned(rows_ptr)
        width, row_step = width // MULTIPLE * MULTIPLE, row_step // MULTIPLE * MULTIPLE
    across, program = tl.cdiv(width, COLUMNS), tl.program_id(0).to(tl.int64)
    token = program // across * (VALUES // COLUMNS) + tl.arange(0, VALUES // COLUMNS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total, first = tl.zeros([VALUES // COLUMNS, COLUMNS], SUM), 0
    ptx.wait_for_kernel_ahead()
    while first < choices:
        for i in tl.static_range(AT_ONCE):
            at, is_chosen = token * choices + first + i, (token < tokens) & (first + i < choices)
            slot = tl.where(is_chosen, tl.load(slots_ptr + at, is_chosen, 0).to(tl.int64), -1)
            is_row = (slot >= 0) & (slot < num_rows * copies)
            row = slot if AT_ONCE > 1 else slot // copies
            values_ptr = rows_ptr + row * row_step + column * COLUMN_STEP
            values = tl.load(values_ptr, is_row & (column < width), 0.0).to(SUM)
            weight = 1.0 if weights_ptr is None else tl.load(weights_ptr + at, is_chosen, 0.0).to(SUM)
            total += values * tl.where(is_row, weight, tl.where(slot == -1, 0.0, float("nan")))
        first += AT_ONCE
    if status_ptr is not None:
        total = tl.where(tl.load(status_ptr) == 0, total, float("nan"))
    if y_ptr.dtype.element_ty == tl.bfloat16:
        total = ptx.round_to_bfloat16(total)
    tl.store(y_ptr + token * width + column, total, (token < tokens) & (column < width))
