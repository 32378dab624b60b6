"""Arithmetic on packed elements, one result from each. One program owns `BLOCK` results in a row.

Operands may broadcast. `strided` says how `layout` and `STEPS` describe them.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import elements, limbs
from bitwarp.triton_kernels.tuples import add, where

# What a step of `power` multiplies by, after its squarings.
BY_NOTHING, BY_BASE, BY_EARLIER, BY_FACTOR, CHOICES = (tl.constexpr(i) for i in range(5))
_MOST_IN_TAIL = tl.constexpr(256)  # elements at a time, or their addresses would cost every program registers


@triton.jit
def _combine(operands, first, live, stage, OP: tl.constexpr, STEPS: tl.constexpr, F: tl.constexpr):
    a_ptr, b_ptr, out_ptr, layout = operands
    at = strided.locate(first + strided.run_starts(live.shape[0], STEPS, F.run), layout)
    a_ptr, a_at = strided.place(a_ptr, at[0], 0, STEPS, F.run)
    b_ptr, b_at = strided.place(b_ptr, at[1], 1, STEPS, F.run)
    a = elements.load(a_ptr, a_at, live, stage, F)
    if OP == "square":
        result = elements.square(a, F)
    elif OP == "add":
        result = add(a, elements.load(b_ptr, b_at, live, stage, F), len(a))
    elif OP == "mul":
        result = elements.multiply(a, elements.load(b_ptr, b_at, live, stage, F), F)
    else:
        product = limbs.multiply_unreduced(a, elements.load(b_ptr, b_at, live, stage, F), F)
        result = product[: (F.n + 31) // 32]
    elements.store(out_ptr, first + tl.arange(0, live.shape[0]), live, stage, result, F)


@kernel(any_alignment=["a_ptr", "b_ptr"])
def combine(
    a_ptr,
    b_ptr,
    out_ptr,
    count: tl.int64,
    layout,
    OP: tl.constexpr,
    STEPS: tl.constexpr,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`OP` is "square", "add", "mul" or "clmul"."""
    stage = elements.staging(BLOCK, (F.n + 31) // 32 if OP == "clmul" else F.limbs)
    first, operands = tl.program_id(0).to(tl.int64) * BLOCK, (a_ptr, b_ptr, out_ptr, layout)
    if F.limbs > 1:
        _combine(operands, first, first + tl.arange(0, BLOCK) < count, stage, OP, STEPS, F)
    elif first + BLOCK <= count:  # with no mask, neighbouring elements move as one vector
        _combine(operands, first, tl.full((BLOCK,), True, tl.int1), stage, OP, STEPS, F)
    else:
        PART: tl.constexpr = min(BLOCK, _MOST_IN_TAIL)
        while first < count:
            _combine(operands, first, first + tl.arange(0, PART) < count, stage, OP, None, F)
            first += PART


@kernel(any_alignment=["base_ptr", "factor_ptr"])
def power(
    base_ptr,
    factor_ptr,
    out_ptr,
    count: tl.int64,
    layout,
    steps_ptr,
    num_steps: tl.int32,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Follow an addition chain from the base. A step is its squarings * `CHOICES` + what it multiplies by.

    `BY_EARLIER` is the result as it was before those squarings.
    """
    stage = elements.staging(BLOCK, F.limbs)
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, base_at = index < count, strided.locate(index, layout)[0]
    result = elements.load(base_ptr, base_at, live, stage, F)
    i = 0
    while i < num_steps:
        step = tl.load(steps_ptr + i)
        other, by = result, step % CHOICES
        result = elements.square_often(result, step // CHOICES, F)
        if by == BY_BASE:  # loading it again leaves its registers free meanwhile
            other = elements.load(base_ptr, base_at, live, stage, F)
        if by == BY_FACTOR:
            other = elements.load(factor_ptr, strided.locate(index, layout)[1], live, stage, F)
        if by != BY_NOTHING:
            result = elements.multiply(result, other, F)
        i += 1
    elements.store(out_ptr, index, live, stage, result, F)


@kernel(any_alignment=["base_ptr", "exponents_ptr"])
def power_each(
    base_ptr, exponents_ptr, out_ptr, count: tl.int64, layout, F: tl.constexpr, BLOCK: tl.constexpr
):
    """Square and multiply, with an exponent for each element.

    Nonzero elements have a^(2^n - 1) = 1. So -k may become 2^n - 1 - k, which is k with its n bits flipped.
    An exponent that isn't zero must never become zero, as zero's powers differ there.
    """
    stage = elements.staging(BLOCK, F.limbs)
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, at = index < count, strided.locate(index, layout)
    base = elements.load(base_ptr, at[0], live, stage, F)
    exponent = tl.load(exponents_ptr + at[1], mask=live, other=0)
    is_negative = exponent < 0
    size = tl.where(is_negative, -exponent.to(tl.int64), exponent.to(tl.int64)).to(tl.uint64)
    if F.n < 64:
        ORDER: tl.constexpr = 2**F.n - 1
        rest = size % ORDER
        size = tl.where(size == 0, 0, tl.where(is_negative | (rest != 0), rest, ORDER)).to(tl.uint64)

    bit, larger = 0, tl.max(size)
    while larger != 0:
        bit, larger = bit + 1, larger >> 1
    bit = tl.where(tl.max(is_negative.to(tl.int32)) == 1, F.n, bit)
    result = elements.ones(BLOCK, F)
    while bit > 0:
        bit -= 1
        result = elements.square(result, F)
        is_set = (bit < 64) & ((size >> (bit & 63).to(tl.uint64) & 1) == 1)
        result = where(is_set != is_negative, elements.multiply(result, base, F), result)
    elements.store(out_ptr, index, live, stage, result, F)
