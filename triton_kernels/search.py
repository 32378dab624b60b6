"""Searching sorted numbers."""

import triton
import triton.language as tl


@triton.jit
def last_at_most(sorted_ptr, first, count, target, longest, READ: tl.constexpr = None, how=None):
    """The last of `count` indices from `first` whose value is at most `target`, or `first` if none is.

    `longest` is a scalar that no lane's `count` exceeds. Values that don't lie in an array as they are come
    from `READ(sorted_ptr, index, how)`. If all lanes have one `count`, `first` itself is never read.
    """
    while longest > 1:
        half = count >> 1
        if READ is None:
            probe = tl.load(sorted_ptr + first + half, mask=half > 0)
        else:
            probe = READ(sorted_ptr, first + half, how)
        first = tl.where(probe <= target, first + half, first)
        count -= half
        longest -= longest >> 1
    return first


@triton.jit
def last_at_most_by_warp(sorted_ptr, count, target, first=0, unit=None, shift=None):
    """`last_at_most` for one scalar target, among `count` indices from `first`. Each step probes 32.

    With a `unit`, what is compared is `index + value // unit`. A `shift` stands for a unit of 2^shift.
    """
    lane, first = tl.arange(0, 32).to(tl.int64), first + tl.zeros_like(count)
    while count > 1:
        stride = tl.cdiv(count, 32)
        index, live = first + lane * stride, (lane > 0) & (lane * stride < count)
        probe = tl.load(sorted_ptr + index, mask=live, other=0)
        if unit is not None:
            probe = index + probe // unit
        if shift is not None:
            probe = index + (probe >> shift)
        passed = tl.sum((live & (probe <= target)).to(tl.int32)) * stride
        first, count = first + passed, tl.minimum(stride, count - passed)
    return first
