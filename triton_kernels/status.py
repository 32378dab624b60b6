"""How kernels report trouble: flags ORed into an int32 that starts as zero."""

import triton
import triton.language as tl

OVERFLOW = tl.constexpr(1)
BAD_DATA = tl.constexpr(2)


@triton.jit
def report(status_ptr, FLAG: tl.constexpr, condition):
    """Raise `FLAG` if `condition`, a scalar or a tensor, holds anywhere.

    The status may lie in the host's memory, where an atomic is slow: let few lanes of a program report.
    """
    tl.atomic_or(status_ptr + tl.zeros(condition.shape, tl.int32), FLAG, mask=condition, sem="relaxed")
