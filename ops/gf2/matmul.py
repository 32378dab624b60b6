"""`torch.ops.bitwarp.gf2_matmul`, on matrices with the same batch dimensions."""

import math
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.gf2.arithmetic import Arithmetic, addition, field_arithmetic
from bitwarp.ops.gf2.elementwise import Binary
from bitwarp.ops.gf2.fold import plan_fold
from bitwarp.ops.gf2.packed import batch_shape, degree_of, from_ints, new_packed, to_rows
from bitwarp.ops.gf2.strides import layout_of, merge
from bitwarp.ops.gf2.tuning import (
    BLOCKS,
    BLOCKS_GAIN,
    BLOCKS_PROGRAMS,
    BLOCKS_REGISTERS,
    COPY_USES,
    EMULATION_COST,
    LEAST_BITS,
    LEAST_BITS_IF_EMULATED,
    LEAST_SQUARES,
    SQUARE_ROWS,
    WIDE_COLUMNS,
    WIDE_GAIN,
    WIDE_PROGRAMS,
)
from bitwarp.ops.gpu import has_bit_products
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, seen_as
from bitwarp.ops.register import op
from bitwarp.ops.tensors import aligned, ceil_div, contiguous, distinct
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import fragments, parity, spans
from bitwarp.triton_kernels.gf2 import matmul as kernels
from bitwarp.triton_kernels.gf2.spec import Spec
from bitwarp.triton_kernels.strided import hide

SPAN = spans.SPAN.value
_BLOCK_ROWS, _ROW_WORDS = fragments.BLOCK_ROWS.value, fragments.ROW_WORDS.value
_PAIR = 8  # bytes that a thread moves at a time, of a block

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
    multiply_bits, multiply_blocks, lanes = _plan_bits(), _plan_blocks(arithmetic), arithmetic.lanes
    slowdown, least_bits = (
        (1, LEAST_BITS) if has_bit_products(a) else (EMULATION_COST, LEAST_BITS_IF_EMULATED)
    )

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        *batch, rows, inner = batch_shape(a, n)
        columns, rank, matrices = batch_shape(b, n)[-1], len(batch), math.prod(batch)
        if matrices * rows * inner * columns > 0:
            # The other ways don't share out the inner dimension, so the result must make their job large.
            is_shallow, wide_gain = inner <= rows * columns, _wide_gain(matrices, rows, columns, lanes)
            if is_shallow and n == 1 and min(rows, inner, columns) >= least_bits:
                return multiply_bits(a, b)
            blocks_gain = _blocks_gain(matrices, rows, inner, columns, lanes) / slowdown if lanes > 1 else 0
            if blocks_gain > max(wide_gain, 1):
                return multiply_blocks(a, b)
            if is_shallow:
                b = _by_rows(b, rank) if min(rows, columns) >= COPY_USES else b
                if lanes > 1 and b.stride(-1) == 1 and (columns >= WIDE_COLUMNS or wide_gain > 1):
                    return multiply_wide(a, b)
        shape = *batch, rows, columns, *a.shape[rank + 1 :]
        left, right = a.unsqueeze(rank + 1), b.transpose(rank, rank + 1).unsqueeze(rank)
        return fold(left.expand(shape), right.expand(shape))

    return multiply


def _by_rows(matrices: Tensor, rank: int) -> Tensor:
    """With each row's elements side by side."""
    if matrices.stride(rank + 1) == math.prod(matrices.shape[rank + 2 :]):
        return matrices
    return contiguous(_each_once(matrices, rank)).expand_as(matrices)


def _in_pairs(matrices: Tensor) -> Tensor:
    """With rows that are whole, aligned pairs of words. They may have grown, by arbitrary elements."""
    if matrices.stride(-1) == 1 and has_whole_vectors(matrices, _PAIR):
        return matrices
    own, columns = _each_once(matrices, matrices.ndim - 2), matrices.shape[-1]
    if missing := -columns % (_PAIR // own.itemsize):
        padded = own.new_empty((*own.shape[:-1], columns + missing))
        padded[..., :columns] = own
    else:
        padded = aligned(own)
    return padded.expand(*matrices.shape[:-1], -1)


def _each_once(matrices: Tensor, rank: int) -> Tensor:
    """Without the batch's repeats, which need no copies of their own."""
    return distinct(matrices).expand(*[-1] * rank, *matrices.shape[rank:])


def _cut_inner(matrices: int, rows: int, inner: int, columns: int, lanes: int) -> tuple[int, int]:
    """The programs of a product in blocks, and the terms that each sums: all, unless too few would run."""
    side = _ROW_WORDS * lanes
    programs = matrices * ceil_div(rows, BLOCKS * _BLOCK_ROWS) * ceil_div(columns, side)
    parts = max(1, min(BLOCKS_PROGRAMS // programs, inner // (side * LEAST_SQUARES)))
    part = ceil_div(inner, parts * side) * side
    return programs * ceil_div(inner, part), part


def _blocks_gain(matrices: int, rows: int, inner: int, columns: int, lanes: int) -> float:
    """The tensor cores' speed over a fold's. It falls as blocks are few or partly empty, or programs few."""
    programs, part = _cut_inner(matrices, rows, inner, columns, lanes)
    height = SQUARE_ROWS + min(rows + -rows % _BLOCK_ROWS, BLOCKS * _BLOCK_ROWS)
    paid = max(programs, BLOCKS_PROGRAMS) * height * part * _ROW_WORDS * lanes
    return BLOCKS_GAIN * matrices * rows * inner * columns / paid


def _wide_gain(matrices: int, rows: int, columns: int, lanes: int) -> float:
    """The wide kernel's speed over a fold's. It falls as its spans are short, or its programs few."""
    in_span = SPAN * lanes // 4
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


def _plan_blocks(arithmetic: Arithmetic) -> Binary:
    options = {"num_warps": 1, "maxnreg": BLOCKS_REGISTERS, "BLOCKS": BLOCKS}
    launch = arithmetic.launches(fragments.multiply_blocks, lambda spec: options)
    add_up = plan_fold("sum", addition(arithmetic.n))

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        (*batch, rows, inner), columns = a.shape, b.shape[-1]
        a, b = _in_pairs(a), _in_pairs(b)
        width, layout = b.shape[-1], _batch_layout(a, b)
        programs, part = _cut_inner(math.prod(batch), rows, inner, width, arithmetic.lanes)
        parts = [ceil_div(inner, part)] if part < inner else []
        out = new_packed(a, (*batch, *parts, rows, width), arithmetic.n)
        arguments = hide(rows, inner, width, part), layout, hide(a.stride(-2), b.stride(-2))
        launch().variant(len(layout))(programs, a, b, out, *arguments)
        if parts:
            terms = out[..., :columns].movedim(-3, -1)
            return add_up(terms, terms)
        return out if width == columns else out[..., :columns].clone(memory_format=torch.contiguous_format)

    return multiply


def _batch_layout(a: Tensor, b: Tensor) -> tuple:
    return layout_of(merge(a.shape[:-2], a.stride()[:-2], b.stride()[:-2])) if a.ndim > 2 else _NO_BATCH


def _plan_wide(arithmetic: Arithmetic) -> Binary:
    launch = arithmetic.launches(kernels.wide_matmul, span_options)

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        *batch, rows, inner = a.shape
        columns, layout = b.shape[-1], _batch_layout(a, b)
        out = new_packed(a, (*batch, rows, columns), arithmetic.n)
        programs = math.prod(batch) * ceil_div(rows, arithmetic.lanes) * ceil_div(columns * b.itemsize, SPAN)
        arguments = hide(rows, inner, columns), layout, hide(*a.stride()[-2:], b.stride(-2))
        launch(has_whole_vectors(b)).variant(len(layout))(programs, a, b, out, *arguments)
        return out

    return multiply


def span_options(spec: Spec, by_vectors: bool) -> dict[str, Any]:
    """With more registers few warps fit, and with fewer they spill."""
    return {"num_warps": 1, "maxnreg": 96, "VECTORS": by_vectors}


def has_whole_vectors(rows: Tensor, vector: int = 16) -> bool:
    """Whether each row, whose elements lie side by side, starts and ends on a boundary of `vector` bytes."""
    used = [stride for size, stride in zip(rows.shape, rows.stride()[:-1], strict=False) if size > 1]
    return (rows.data_ptr() | math.gcd(rows.shape[-1], *used) * rows.itemsize) % vector == 0
