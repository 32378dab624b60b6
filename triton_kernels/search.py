"""Binary search, one search per lane."""

import triton
import triton.language as tl


@triton.jit
def last_at_most(sorted_ptr, first, count, target, longest):
    """The last of `count` indices from `first` whose value is at most `target`, or `first` if none is.

    `longest` is a scalar that no lane's `count` exceeds.
    """
    while longest > 1:
        half = count >> 1
        probe = tl.load(sorted_ptr + first + half, mask=half > 0)
        first = tl.where(probe <= target, first + half, first)
        count -= half
        longest -= longest >> 1
    return first
