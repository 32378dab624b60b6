"""Checking a packet's offsets, which come from the caller."""

import triton
import triton.language as tl


@triton.jit
def checked(start, end, size):
    """Its start and end, and whether they are valid. A packet with invalid ones counts as empty."""
    valid = (start >= 0) & (start <= end) & (end <= size)
    return tl.where(valid, start, 0), tl.where(valid, end, 0), valid
