"""The way back from routing: y[t] is the sum over k of weights[t, k] * rows[slots[t, k]], in the order of k.

With one slot a token and no weights it gathers rows, which is the way there.
"""

import triton.language as tl

from bitwarp.triton_kernels import ptx, strided, tuples
from bitwarp.triton_kernels.entry import kernel

THREADS, VALUES = tl.constexpr(128), tl.constexpr(8)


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
    COLUMN_STEP: tl.constexpr,
    MULTIPLE: tl.constexpr,
    AT_ONCE: tl.constexpr,
):
    """A thread owns `VALUES` values of a token, in pieces of `MULTIPLE`, and loads `AT_ONCE` rows at a time.

    A token's threads take its pieces in turn, so that neighbours read side by side, whatever the width.

    Lone slots are divided by `copies`. A slot of -1 adds nothing, and any other that names no row gives NaN.
    So do all if there is a status, and it isn't zero.

    The steps are the strides of `rows`. A `MULTIPLE` over 1 promises that pieces are whole vectors: it
    divides the width and the step between rows, and each row is contiguous from a 16-byte boundary.
    """
    SUM: tl.constexpr = tl.float64 if y_ptr.dtype.element_ty == tl.float64 else tl.float32
    PIECES: tl.constexpr = VALUES // MULTIPLE
    if MULTIPLE > 1:
        rows_ptr = strided.aligned(rows_ptr)
        width, row_step = width // MULTIPLE * MULTIPLE, row_step // MULTIPLE * MULTIPLE
    across = tl.cdiv(width, VALUES)  # the threads of a token
    thread = tl.program_id(0).to(tl.int64) * THREADS + tl.arange(0, THREADS)[:, None]
    token = thread // across
    column, skip = (thread - token * across) * MULTIPLE + tl.arange(0, MULTIPLE)[None, :], across * MULTIPLE
    totals, first = tuples.repeat(tl.zeros([THREADS, MULTIPLE], SUM), PIECES), 0
    ptx.wait_for_kernel_ahead()
    while first < choices:
        for i in tl.static_range(AT_ONCE):
            at, is_chosen = token * choices + first + i, (token < tokens) & (first + i < choices)
            slot = tl.where(is_chosen, tl.load(slots_ptr + at, is_chosen, 0).to(tl.int64), -1)
            is_row = (slot >= 0) & (slot < num_rows * copies)
            row = slot if AT_ONCE > 1 else slot // copies
            weight = 1.0 if weights_ptr is None else tl.load(weights_ptr + at, is_chosen, 0.0).to(SUM)
            weight = tl.where(is_row, weight, tl.where(slot == -1, 0.0, float("nan")))
            for piece in tl.static_range(PIECES):
                own = column + piece * skip
                values = tl.load(rows_ptr + row * row_step + own * COLUMN_STEP, is_row & (own < width), 0.0)
                totals = totals[1:] + (totals[0] + values.to(SUM) * weight,)
        first += AT_ONCE
    is_spoiled = False if status_ptr is None else tl.load(status_ptr) != 0
    for piece in tl.static_range(PIECES):
        own, total = column + piece * skip, tl.where(is_spoiled, float("nan"), totals[piece])
        if y_ptr.dtype.element_ty == tl.bfloat16:
            total = ptx.round_to_bfloat16(total)
        tl.store(y_ptr + token * width + own, total, (token < tokens) & (own < width))
