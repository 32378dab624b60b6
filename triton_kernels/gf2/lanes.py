"""Fields of up to 16 bits: four or two elements share a uint32, and are multiplied side by side."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx


@triton.jit
def times_x(moved, F: tl.constexpr):
    """Multiply by x, in lanes whose elements have been moved up by `F.slack`."""
    lower = moved & (F.ones * ((1 << (F.bits - 1)) - 1))
    overflow = ptx.spread_signs(moved, F.bits)
    return ptx.xor_and(lower << 1, overflow, tl.full((), F.ones * F.tail[0], tl.uint32))


@triton.jit
def where_bit(word, BIT: tl.constexpr, F: tl.constexpr):
    """All ones in each lane that has this bit set."""
    return ptx.spread_signs(word << (F.bits - 1 - BIT), F.bits)


@triton.jit
def multiply(a, b, F: tl.constexpr):
    """Horner's rule over the bits of b."""
    a <<= F.slack
    product = a & where_bit(b, F.n - 1, F)
    for i in tl.static_range(1, tl.constexpr(F.n)):
        product = ptx.xor_and(times_x(product, F), a, where_bit(b, F.n - 1 - i, F))
    return product >> F.slack


@triton.jit
def where_nonzero(word, F: tl.constexpr):
    """All ones in each lane that isn't zero. Any lower bit makes the sum carry into the top one."""
    LOWER: tl.constexpr = F.ones * ((1 << (F.bits - 1)) - 1)
    return ptx.spread_signs((word & LOWER) + LOWER | word, F.bits)
