"""Arithmetic on packed elements, one result from each. One program owns `BLOCK` results in a row.

Operands may broadcast. They share `sizes`, and each has its own in `strides`, as `elements.locate` describes.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.gf2 import elements, limbs
from bitwarp.triton_kernels.tuples import add

# What a step of `power` multiplies by, after its squarings.
BY_NOTHING, BY_BASE, BY_EARLIER, BY_FACTOR, CHOICES = (tl.constexpr(i) for i in range(5))


@triton.jit
def _combine(a_ptr, b_ptr, out_ptr, at, live, stage, OP: tl.constexpr, F: tl.constexpr):
    a = elements.load(a_ptr, at[0], live, stage, F)
    if OP == "square":
        result = elements.square(a, F)
    elif OP == "add":
        result = add(a, elements.load(b_ptr, at[1], live, stage, F), len(a))
    elif OP == "mul":
        result = elements.multiply(a, elements.load(b_ptr, at[1], live, stage, F), F)
    else:
        product = limbs.multiply_unreduced(a, elements.load(b_ptr, at[1], live, stage, F), F)
        result = product[: (F.n + 31) // 32]
    elements.store(out_ptr, at[2], live, stage, result, F)


@triton.jit(do_not_specialize=["count"])
def combine(
    a_ptr, b_ptr, out_ptr, count, sizes, strides, OP: tl.constexpr, F: tl.constexpr, BLOCK: tl.constexpr
):
    """`OP` is "square", "add", "mul" or "clmul"."""
    stage = elements.staging(BLOCK, (F.n + 31) // 32 if OP == "clmul" else F.limbs)
    first = tl.program_id(0).to(tl.int64) * BLOCK
    index = first + tl.arange(0, BLOCK)
    at = elements.locate(index, sizes, strides[0]), elements.locate(index, sizes, strides[1]), index
    if F.limbs > 1:
        _combine(a_ptr, b_ptr, out_ptr, at, index < count, stage, OP, F)
    elif first + BLOCK <= count:  # with no mask, neighbouring elements move as one vector
        _combine(a_ptr, b_ptr, out_ptr, at, tl.full((BLOCK,), True, tl.int1), stage, OP, F)
    else:
        _combine(a_ptr, b_ptr, out_ptr, at, index < count, stage, OP, F)


@triton.jit(do_not_specialize=["count", "num_steps"])
def power(
    base_ptr,
    factor_ptr,
    out_ptr,
    count,
    sizes,
    strides,
    steps_ptr,
    num_steps,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Follow an addition chain from the base. A step is its squarings * `CHOICES` + what it multiplies by.

    `BY_EARLIER` is the result as it was before those squarings.
    """
    stage = elements.staging(BLOCK, F.limbs)
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, base_at = index < count, elements.locate(index, sizes, strides[0])
    result = elements.load(base_ptr, base_at, live, stage, F)
    i = 0
    while i < num_steps:
        step = tl.load(steps_ptr + i)
        other, by, squarings = result, step % CHOICES, step // CHOICES
        while squarings > 0:
            result = elements.square(result, F)
            squarings -= 1
        if by == BY_BASE:  # loading it again leaves its registers free meanwhile
            other = elements.load(base_ptr, base_at, live, stage, F)
        if by == BY_FACTOR:
            other = elements.load(factor_ptr, elements.locate(index, sizes, strides[1]), live, stage, F)
        if by != BY_NOTHING:
            result = elements.multiply(result, other, F)
        i += 1
    elements.store(out_ptr, index, live, stage, result, F)
