"""`torch.ops.bitwarp.bucket_combine`, and `bucket_spread`, which takes each token to its slots."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.bucket.tuning import COMBINED_AT_ONCE, LONGEST_COLUMN_STEP
from bitwarp.ops.gpu import can_start_early
from bitwarp.ops.launch import Launch
from bitwarp.ops.register import op
from bitwarp.ops.tensors import aligned, ceil_div, contiguous
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels.bucket import combine

_THREADS, _VALUES = combine.THREADS.value, combine.VALUES.value


@op("bucket_combine")
def combine_op(rows: Tensor, slots: Tensor, weights: Tensor | None, status: Tensor | None) -> Tensor:
    """With a status that isn't OK, as of the routing, every value is NaN."""
    factors = torch.ones_like(slots) if weights is None else weights
    sums = reference.combine(rows.tolist(), slots.tolist(), factors.tolist(), rows.shape[1])
    y = rows.new_tensor(sums).view(len(slots), rows.shape[1]).clone()
    return y.fill_(torch.nan) if status is not None and status else y


@combine_op.shortcut
def combine_in_torch(rows: Tensor, slots: Tensor, weights: Tensor | None, status: Tensor | None) -> Tensor:
    """It also serves forward-mode differentiation and `torch.func`, for which the op has no rules."""
    slots, precise = slots.long(), torch.promote_types(rows.dtype, torch.float32)
    is_row = (slots >= 0) & (slots < rows.shape[0])
    factors = (is_row if weights is None else weights.where(is_row, 0)).to(precise)
    total = rows.new_zeros((slots.shape[0], rows.shape[1]), dtype=precise)
    for i in range(slots.shape[1] if rows.shape[0] else 0):
        chosen = rows[slots[:, i] * is_row[:, i]].where(is_row[:, i, None], 0)
        total = total + chosen * factors[:, i, None]
    is_spoiled = (~is_row & (slots != -1)).any(1, keepdim=True) | (False if status is None else status != 0)
    return total.masked_fill(is_spoiled, torch.nan).to(rows.dtype)


@combine_op.fake
def _(rows: Tensor, slots: Tensor, weights: Tensor | None, status: Tensor | None) -> Tensor:
    return rows.new_empty((slots.shape[0], rows.shape[1]))


@op("bucket_spread")
def spread_op(x: Tensor, order: Tensor, slots: Tensor) -> Tensor:
    """`order` and `slots` are a routing of (tokens, k) ids with no padding. A failed one gives any rows."""
    rows = reference.spread(x.tolist(), order.clamp(0, slots.numel() - 1).tolist(), slots.shape[1])
    return x.new_tensor(rows).view(len(order), x.shape[1]).clone()


@spread_op.shortcut
def spread_in_torch(x: Tensor, order: Tensor, slots: Tensor) -> Tensor:
    return x[order.clamp(0, slots.numel() - 1) // max(slots.shape[1], 1)].contiguous()


@spread_op.fake
def _(x: Tensor, order: Tensor, slots: Tensor) -> Tensor:
    return x.new_empty((order.shape[0], x.shape[1]))


def _for_reading(rows: Tensor, width: int, are_reread: bool) -> tuple[Tensor, int, int, int]:
    """The rows or a copy, their strides, and the kernel's `MULTIPLE`.

    One pass over a view costs less than a copy, even value by value, if a row's values lie close together.
    """
    (row_step, column_step), vector = rows.stride(), 16 // rows.element_size()
    if column_step == 1 and not (width % vector or row_step % vector or rows.data_ptr() % 16):
        return rows, row_step, 1, vector
    if are_reread or column_step > LONGEST_COLUMN_STEP:
        return aligned(rows), width, 1, 1 if width % vector else vector
    return rows, row_step, column_step, 1


def _plan(rows: Tensor) -> Callable:
    early = can_start_early(rows)

    @functools.cache
    def launch(step: int, multiple: int, at_once: int) -> Launch:
        constants: dict[str, Any] = {"COLUMN_STEP": step, "MULTIPLE": multiple, "AT_ONCE": at_once}
        return Launch(combine.combine_rows, num_warps=_THREADS // 32, early=early, **constants)

    def run(rows: Tensor, slots: Tensor, weights: Any, status: Any, choices: int, copies: int = 1) -> Tensor:
        (num_rows, width), tokens = rows.shape, slots.shape[0]
        y = rows.new_empty(size=(tokens, width))
        rows, row_step, column_step, multiple = _for_reading(rows, width, tokens * choices > num_rows)
        chosen = launch(column_step, multiple, COMBINED_AT_ONCE if choices > 1 else 1)
        operands = rows, contiguous(slots), None if weights is None else contiguous(weights), status
        programs = ceil_div(tokens * ceil_div(width, _VALUES), _THREADS)
        chosen(programs, *operands, y, num_rows, width, row_step, tokens, choices, copies)
        return y

    return run


@combine_op.planner
def _(rows: Tensor, slots: Tensor, weights: Tensor | None, status: Tensor | None) -> Callable:
    run = _plan(rows)
    return lambda rows, slots, weights, status: run(rows, slots, weights, status, slots.shape[1])


@spread_op.planner
def _(x: Tensor, order: Tensor, slots: Tensor) -> Callable:
    run = _plan(x)
    return lambda x, order, slots: run(x, order, None, None, 1, max(slots.shape[1], 1))


def _remember_combined(ctx: Any, inputs: tuple, output: Tensor) -> None:
    rows, slots, weights, _ = inputs
    ctx.num_rows = rows.shape[0]
    ctx.save_for_backward(rows if weights is not None and weights.requires_grad else None, slots, weights)


def _backward_combined(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """A slot that names no row gets a spare one. Only slots that repeat are added in any order."""
    rows, slots, weights = ctx.saved_tensors
    slots, of_rows, of_weights = slots.long(), None, None
    is_row = (slots >= 0) & (slots < ctx.num_rows)
    for_each_slot = gradient[:, None].expand(-1, slots.shape[1], -1)
    if ctx.needs_input_grad[0]:
        parts = for_each_slot if weights is None else (for_each_slot * weights[..., None]).to(gradient.dtype)
        sums = gradient.new_zeros((ctx.num_rows + 1, gradient.shape[1]))
        of_rows = sums.index_add(0, slots.where(is_row, ctx.num_rows).flatten(), parts.flatten(0, 1))[:-1]
    if rows is not None:
        chosen = combine_op(rows, slots.where(is_row, -1).reshape(-1, 1), None, None)
        precise = torch.promote_types(gradient.dtype, torch.float32)
        products = chosen.view(for_each_slot.shape) * gradient[:, None].to(precise)
        of_weights = products.sum(2).where(is_row, 0).to(weights.dtype)
    return of_rows, None, of_weights, None


def _remember_spread(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[2])


combine_op.gradient(_backward_combined, _remember_combined)
spread_op.gradient(
    lambda ctx, gradient: (combine_op(gradient, ctx.saved_tensors[0], None, None), None, None),
    _remember_spread,
)
