"""`torch.ops.bitwarp.nn_experts`: each run of x's rows times its expert's packed weight, either way round.

Expert e has rows `offsets[e]` to `offsets[e + 1]`, which rise from 0. Any rows after the last give zeros.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.gpu import all_multiprocessors, has_warpgroups
from bitwarp.ops.nn.form import Form
from bitwarp.ops.nn.linear import remember_weight
from bitwarp.ops.nn.packing import refuse_storing
from bitwarp.ops.nn.products import BatchedProduct, TiledProduct
from bitwarp.ops.nn.tuning import Cut, choose_for_experts
from bitwarp.ops.register import op
from bitwarp.reference import nn as reference


def _one_by_one(
    multiply: Callable, x: Tensor, packed: Tensor, bias: Any, offsets: Tensor, outputs: int, transposed: bool
) -> Tensor:
    """On plain weights. It syncs."""
    matrix = (x.shape[1], outputs) if transposed else (outputs, x.shape[1])
    weights, y = Form((len(offsets) - 1, *matrix)).unpack(packed), x.new_zeros((len(x), outputs))
    for i, (start, end) in enumerate(itertools.pairwise(offsets.tolist())):
        if start < end:
            weight = weights[i].T if transposed else weights[i]
            y[start:end] = multiply(x[start:end], weight, None if bias is None else bias[i])
    return y


def _by_reference(*operands: Any) -> Tensor:
    values: Any = [None if each is None else each.float().numpy(force=True) for each in operands]
    return torch.from_numpy(reference.linear(*values))


@op("nn_experts")
def experts_op(
    x: Tensor, packed: Tensor, bias: Tensor | None, offsets: Tensor, outputs: int, transposed: bool
) -> Tensor:
    return _one_by_one(_by_reference, x, packed, bias, offsets, outputs, transposed)


@experts_op.fake
def _(x: Tensor, packed: Tensor, bias: Any, offsets: Tensor, outputs: int, transposed: bool) -> Tensor:
    if torch.compiler.is_exporting():
        refuse_storing()
    return x.new_empty((x.shape[0], outputs))


@experts_op.planner
def _(x: Tensor, packed: Tensor, bias: Tensor | None, offsets: Tensor) -> Callable:
    few, many = TiledProduct(x), BatchedProduct(x)
    multiprocessors, is_batched = all_multiprocessors(x), has_warpgroups(x)

    def run(x: Tensor, packed: Tensor, bias: Any, offsets: Tensor, outputs: int, transposed: bool) -> Tensor:
        (tokens, depth), experts = x.shape, offsets.shape[0] - 1
        if not tokens:
            return x.new_empty((0, outputs))
        if transposed and not is_batched:
            with torch.autocast(x.device.type, enabled=False):
                return _one_by_one(torch.nn.functional.linear, x, packed, bias, offsets, outputs, True)
        way = choose_for_experts(tokens, experts, outputs, depth, transposed, is_batched, multiprocessors)
        if isinstance(way, Cut):
            return many(way, x, packed, bias, outputs, offsets)
        return few(way, x, packed, bias, outputs, offsets)

    return run


def _remember(ctx: Any, inputs: tuple, output: Tensor) -> None:
    remember_weight(ctx, inputs, output, inputs[3])
    ctx.transposed = inputs[5]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    packed, offsets = ctx.saved_tensors
    for_x, _, for_bias, *_ = ctx.needs_input_grad
    of_x = of_bias = None
    if for_x:
        of_x = experts_op(gradient, packed, None, offsets, ctx.depth, not ctx.transposed)
    if for_bias:  # as a product, it adds in a fixed order
        row = torch.arange(gradient.shape[0], device=gradient.device)
        of_bias = ((offsets[:-1, None] <= row) & (row < offsets[1:, None])).to(gradient.dtype) @ gradient
    return of_x, None, of_bias, None, None, None


experts_op.gradient(_backward, _remember)
