"""`torch.ops.bitwarp.nn_linear` and `nn_linear_transposed`: x times a packed weight, either way round.

Each gives the other's gradient for x.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bitwarp.ops.gpu import all_multiprocessors, has_warpgroups
from bitwarp.ops.nn.links import held_by
from bitwarp.ops.nn.packing import plan_unpack, refuse_storing, unpack_op
from bitwarp.ops.nn.products import BatchedProduct, TiledProduct
from bitwarp.ops.nn.tuning import choose_cut, choose_tiling
from bitwarp.ops.register import op
from bitwarp.reference import nn as reference


@op("nn_linear")
def linear_op(x: Tensor, packed: Tensor, bias: Tensor | None, rows: int) -> Tensor:
    weight = unpack_op(packed, rows, x.shape[-1])
    values: Any = [None if each is None else each.float().numpy(force=True) for each in (x, weight, bias)]
    return x.new_empty((*x.shape[:-1], rows)).copy_(torch.from_numpy(reference.linear(*values)))


@linear_op.fake
def _(x: Tensor, packed: Tensor, bias: Tensor | None, rows: int) -> Tensor:
    if torch.compiler.is_exporting():  # asked here, as torch 2.11 says yes in all code that it compiles
        refuse_storing()
    return x.new_empty((*x.shape[:-1], rows))


@op("nn_linear_transposed")
def transposed_op(x: Tensor, packed: Tensor, columns: int) -> Tensor:
    weight = unpack_op(packed, x.shape[-1], columns)
    product = reference.linear(x.float().numpy(force=True), weight.float().numpy(force=True).T, None)
    return x.new_empty((*x.shape[:-1], columns)).copy_(torch.from_numpy(product))


@transposed_op.fake
def _(x: Tensor, packed: Tensor, columns: int) -> Tensor:
    return x.new_empty((*x.shape[:-1], columns))


def _remember(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.depth = inputs[0].shape[-1]
    if type(inputs[1]) is Tensor:  # a hook on saved tensors may keep a copy, which wouldn't hold the lists
        ctx.lists = held_by(inputs[1])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, (for_x, _, for_bias) = gradient.shape[-1], (*ctx.needs_input_grad, False)[:3]
    of_x = transposed_op(gradient, ctx.saved_tensors[0], ctx.depth) if for_x else None
    return of_x, None, gradient.reshape(-1, rows).sum(0) if for_bias else None, None


def _backward_transposed(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return linear_op(gradient, ctx.saved_tensors[0], None, ctx.depth), None, None


linear_op.gradient(_backward, _remember)
transposed_op.gradient(_backward_transposed, _remember)


@linear_op.planner
def _(x: Tensor, packed: Tensor, bias: Tensor | None) -> Callable:
    unpack, few, many = plan_unpack(packed), TiledProduct(x), BatchedProduct(x)
    multiprocessors, is_batched = all_multiprocessors(x), has_warpgroups(x)

    def run(x: Tensor, packed: Tensor, bias: Tensor | None, rows: int) -> Tensor:
        tokens = x.numel() // (columns := x.shape[-1])
        if is_batched and (cut := choose_cut(tokens, rows, columns, False, multiprocessors)):
            return many(cut, x, packed, bias, rows)
        if tiling := choose_tiling(tokens, rows, multiprocessors):
            return few(tiling, x, packed, bias, rows)
        return functional.linear(x.contiguous(), unpack(packed, rows, columns), bias)

    return run


@transposed_op.planner
def _(x: Tensor, packed: Tensor) -> Callable:
    unpack, many = plan_unpack(packed), BatchedProduct(x)
    multiprocessors, is_batched = all_multiprocessors(x), has_warpgroups(x)

    def run(x: Tensor, packed: Tensor, columns: int) -> Tensor:
        tokens = x.numel() // (rows := x.shape[-1])
        if is_batched and (cut := choose_cut(tokens, columns, rows, True, multiprocessors)):
            return many(cut, x, packed, None, columns)
        with torch.autocast(x.device.type, enabled=False):
            return x.contiguous() @ unpack(packed, rows, columns)

    return run
