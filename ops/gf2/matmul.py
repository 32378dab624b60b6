"""`torch.ops.bitwarp.gf2_matmul`, on matrices with the same batch dimensions."""

import math
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.gf2.arithmetic import Arithmetic, field_arithmetic
from bitwarp.ops.gf2.elementwise import Binary
from bitwarp.ops.gf2.fold import plan_fold
from bitwarp.ops.gf2.packed import batch_shape, degree_of, from_ints, new_packed, to_rows
from bitwarp.ops.gf2.strides import layout_of, merge
from bitwarp.ops.gf2.tuning import COPY_USES, LEAST_BITS, WIDE_COLUMNS, WIDE_GAIN, WIDE_PROGRAMS
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, seen_as
from bitwarp.ops.register import op
from bitwarp.ops.tensors import ceil_div, distinct
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import matmul as kernels
from bitwarp.triton_kernels.gf2 import parity, spans
from bitwarp.triton_kernels.gf2.spec import Spec
from bitwarp.triton_kernels.strided import hide

SPAN = spans.SPAN.value

_NO_BATCH = layout_of(merge((), (), ()))


@op("gf2_matmul")
def matmul_op(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    n, poly = degree_of(modulus), int(modulus, 16)
    *batch, rows, _ = batch_shape(a, n)
    columns, rank = batch_shape(b, n)[-1], len(batch)
    lefts, rights = to_rows(a, n), to_rows(b.transpose(rank, rank + 1), n)
    products = [
        reference.dot(row, rights[i // rows * columns + j], poly)
        for i, row in enumerate(lefts)
        for j in range(columns)
    ]
    return from_ints(products, n, (*batch, rows, columns), a.device)


@matmul_op.fake
def _(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    n = degree_of(modulus)
    return new_packed(a, (*batch_shape(a, n)[:-1], batch_shape(b, n)[-1]), n)


@matmul_op.planner
def _(a: Tensor, b: Tensor, *, modulus: str) -> Binary:
    arithmetic = field_arithmetic(modulus, a.device)
    n, multiply_wide, fold = arithmetic.n, _plan_wide(arithmetic), plan_fold("dot", arithmetic)
    multiply_bits, lanes = _plan_bits(), arithmetic.lanes

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        *batch, rows, inner = batch_shape(a, n)
        columns, rank = batch_shape(b, n)[-1], len(batch)
        # Only a fold shares out the inner dimension, so for any other way the result must make the job large.
        if 0 < inner <= rows * columns and 0 not in batch:
            if n == 1 and min(rows, inner, columns) >= LEAST_BITS:
                return multiply_bits(a, b)
            if lanes > 1 and min(inner, columns) >= COPY_USES:
                gains = [_wide_gain(batch, *sides, lanes) for sides in ((rows, columns), (columns, rows))]
                if gains[1] > 2 * max(gains[0], 1):
                    return multiply_wide(b.mT, _by_rows(a.mT, rank)).mT.contiguous()
            b = _by_rows(b, rank) if min(rows, columns) >= COPY_USES else b
            fits = lanes > 1 and b.stride(-1) == 1
            if fits and (columns >= WIDE_COLUMNS or _wide_gain(batch, rows, columns, lanes) > 1):
                return multiply_wide(a, b)
        shape = *batch, rows, columns, *a.shape[rank + 1 :]
        left, right = a.unsqueeze(rank + 1), b.transpose(rank, rank + 1).unsqueeze(rank)
        return fold(left.expand(shape), right.expand(shape))

    return multiply


def _by_rows(matrices: Tensor, rank: int) -> Tensor:
    """With each row's elements side by side. A matrix that the batch repeats is copied once."""
    if matrices.stride(rank + 1) == math.prod(matrices.shape[rank + 2 :]):
        return matrices
    own = distinct(matrices).expand(*[-1] * rank, *matrices.shape[rank:])
    return own.contiguous().expand_as(matrices)


def _wide_gain(batch: list[int], rows: int, columns: int, lanes: int) -> float:
    """The wide kernel's speed over a fold's. It falls as its spans are short, or its programs few."""
    matrices, in_span = math.prod(batch), SPAN * lanes // 4
    programs = max(matrices * ceil_div(rows, lanes) * ceil_div(columns, in_span), WIDE_PROGRAMS)
    return WIDE_GAIN * matrices * rows * columns / (programs * lanes * in_span)


def _plan_bits() -> Binary:
    launch, tile = Launch(parity.multiply_bits, num_warps=8), parity.TILE.value

    def padded(matrices: Tensor, steps: int) -> Pointer:
        *outer, inner = matrices.shape
        bits = (matrices.new_zeros if inner % tile else matrices.new_empty)((*outer, steps * tile))
        torch.bitwise_and(matrices, 1, out=bits[..., :inner])
        return seen_as(bits, torch.int8)

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        (*batch, rows, inner), columns = a.shape, b.shape[-1]
        out, steps = new_packed(a, (*batch, rows, columns), 1), ceil_div(inner, tile)
        programs = math.prod(batch) * ceil_div(rows, tile) * ceil_div(columns, tile)
        launch(programs, padded(a, steps), padded(b.mT, steps), out, rows, columns, steps)
        return out

    return multiply


def _plan_wide(arithmetic: Arithmetic) -> Binary:
    launch = arithmetic.launches(kernels.wide_matmul, span_options)

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        *batch, rows, inner = a.shape
        columns, a_strides, b_strides = b.shape[-1], a.stride(), b.stride()
        out = new_packed(a, (*batch, rows, columns), arithmetic.n)
        layout = layout_of(merge(batch, a_strides[:-2], b_strides[:-2])) if batch else _NO_BATCH
        programs = math.prod(batch) * ceil_div(rows, arithmetic.lanes) * ceil_div(columns * b.itemsize, SPAN)
        arguments = hide(rows, inner, columns), layout, hide(*a_strides[-2:], b_strides[-2])
        launch(has_whole_vectors(b)).variant(len(layout))(programs, a, b, out, *arguments)
        return out

    return multiply


def span_options(spec: Spec, by_vectors: bool) -> dict[str, Any]:
    """With more registers few warps fit, and with fewer they spill."""
    return {"num_warps": 1, "maxnreg": 96, "VECTORS": by_vectors}


def has_whole_vectors(rows: Tensor) -> bool:
    """Whether each row, whose elements lie side by side, starts and ends on a 16-byte boundary."""
    used = [stride for size, stride in zip(rows.shape, rows.stride()[:-1], strict=False) if size > 1]
    return (rows.data_ptr() | math.gcd(rows.shape[-1], *used) * rows.itemsize) & 15 == 0
