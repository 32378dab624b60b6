"""A call's *notes*: the int64s that its kernels pass to each other. They start as zeros.

The first are the state of the running total that places the packets.
"""

import triton.language as tl

from bitwarp.triton_kernels.totals import STATE_SIZE

SUM = tl.constexpr(STATE_SIZE.value)  # the batch's checksum
EARLIER = tl.constexpr(SUM.value + 1)  # the bytes of traffic before the batch
SKIPPED = tl.constexpr(SUM.value + 2)  # what the batch's epoch is beyond the decoder's
COUNTED = tl.constexpr(SUM.value + 3)  # 1 once the end has remembered the batch
SIZE = tl.constexpr(SUM.value + 4)
