"""`torch.ops.bitwarp.nn_linear`: x times a packed weight of `rows` rows, and the gradients of x and the bias."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bitwarp.ops._gpu import multiprocessors
from bitwarp.ops._launch import Launch
from bitwarp.ops._register import op
from bitwarp.ops._tensors import aligned, ceil_div
from bitwarp.ops.nn._packing import COLUMNS, ROWS, plan_unpack, unpack_op
from bitwarp.reference import nn as reference
from bitwarp.triton_kernels.nn import product

GROUP = product.GROUP.value
TILINGS = [product.Tiling(1, 1, 1, 4, True, 0), product.Tiling(4, 2, 2, 2, False, 0)]


def choose_tiling(tokens, rows, columns, processors):
    return None if tokens > 300 else TILINGS[0]


@op("nn_linear")
def linear_op(x: Tensor, packed: Tensor, bias: Tensor | None, rows: int) -> Tensor:
    weight = unpack_op(packed, rows, x.shape[-1])
    values = [None if each is None else each.float().numpy(force=True) for each in (x, weight, bias)]
    return _new_result(x, packed, bias, rows).copy_(torch.from_numpy(reference.linear(*values)))


@linear_op.fake
def _new_result(x: Tensor, packed: Tensor, bias: Tensor | None, rows: int) -> Tensor:
    return x.new_empty((*x.shape[:-1], rows))


def _remember(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.columns = inputs[0].shape[-1]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, (for_x, _, for_bias) = gradient.shape[-1], (*ctx.needs_input_grad, False)[:3]
    of_x = gradient @ unpack_op(ctx.saved_tensors[0], rows, ctx.columns) if for_x else None
    return of_x, None, gradient.reshape(-1, rows).sum(0) if for_bias else None, None


linear_op.gradient(_backward, _remember)


@linear_op.planner
def _(x: Tensor, packed: Tensor, bias: Tensor | None) -> Callable:
    unpack, processors, early = plan_unpack(packed), multiprocessors(x), False
    launches = functools.cache(lambda t: Launch(product.multiply_packed, num_warps=t.down * t.across, early=early, T=t))

    def run(x: Tensor, packed: Tensor, bias: Tensor | None, rows: int) -> Tensor:
        *leading, columns = x.shape
        tokens = x.numel() // columns
        tiling = choose_tiling(tokens, rows, columns, processors)
        if tiling is None:
            return functional.linear(x, unpack(packed, rows, columns), bias)
        y = x.new_empty((*leading, rows))
        x = aligned(functional.pad(x, (0, -columns % COLUMNS)) if columns % COLUMNS else x)
        programs = ceil_div(tokens, GROUP * tiling.groups) * ceil_div(rows, ROWS * tiling.stack * tiling.down)
        bias = None if bias is None else bias.contiguous()
        launches(tiling)(programs, x, aligned(packed), bias, y, packed.numel(), tokens, rows, columns)
        return y

    return run
