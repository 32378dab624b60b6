"""Tuples of tensors, which stand for arrays in registers."""

import triton
import triton.language as tl


@triton.jit
def repeat(value, COUNT: tl.constexpr):
    """`(value,) * COUNT`, which the interpreter of Triton 3.6 takes for a constant."""
    values = ()
    for _ in tl.static_range(COUNT):
        values += (value,)
    return values
