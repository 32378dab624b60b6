"""Running totals of int64 counts, in place and in one launch. A program owns a share of the counts.

It sums its share and posts the sum in `state`, then waits for the posts of the programs before it. A GPU
starts programs in order, so those are running or done. A post is the sum, above two flags:

    | sum | a count was negative | posted |

`state` must start as zeros. An earlier kernel sees to that, with `clear_state`.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status
from bitwarp.triton_kernels.entry import kernel

STATE_SIZE = tl.constexpr(512)  # a word for each program
SUMMED = tl.constexpr(2048)  # at a time, by `running_totals`
INVALID = tl.constexpr(-1)  # the count by which a kernel reports bad data. It adds nothing

_POSTED, _FLAGGED = tl.constexpr(1), tl.constexpr(2)


@triton.jit
def clear_state(state_ptr):
    if tl.program_id(0) == 0:
        tl.store(state_ptr + tl.arange(0, STATE_SIZE), 0)


@triton.jit
def _earlier_posts(state_ptr):
    program = tl.arange(0, STATE_SIZE)
    posts = tl.zeros([STATE_SIZE], tl.int64)
    waiting = tl.program_id(0) > 0
    while waiting:
        posts = tl.load(state_ptr + program, mask=program < tl.program_id(0), other=_POSTED, volatile=True)
        waiting = tl.min(posts.to(tl.int32) & _POSTED) == 0
    return posts


@triton.jit
def accumulate(counts_ptr, state_ptr, total_ptr, status_ptr, size, share, AT_ONCE: tl.constexpr):
    """The last program also writes the total, and the status: whether any count was `INVALID`.

    Those two pointers may be None, or point to pinned memory on the host. `AT_ONCE` divides `share`.
    """
    start = tl.program_id(0).to(tl.int64) * share
    end = tl.minimum(start + share, size)
    sums, flags = tl.zeros([AT_ONCE], tl.int64), tl.zeros([AT_ONCE], tl.int32)
    first = start
    while first < end:
        at = first + tl.arange(0, AT_ONCE)
        counts = tl.load(counts_ptr + at, mask=at < end, other=0)
        sums, flags = sums + tl.maximum(counts, 0), tl.where(counts < 0, _FLAGGED, flags)
        first += AT_ONCE
    flag = tl.max(flags)
    tl.atomic_xchg(state_ptr + tl.program_id(0), tl.sum(sums) << 2 | flag | _POSTED, sem="relaxed")

    posts = _earlier_posts(state_ptr)
    total = tl.sum(posts >> 2)
    while start < end:
        at = start + tl.arange(0, AT_ONCE)
        counts = tl.maximum(tl.load(counts_ptr + at, mask=at < end, other=0), 0)
        tl.store(counts_ptr + at, total + tl.cumsum(counts, 0), mask=at < end)
        total += tl.sum(counts)
        start += AT_ONCE
    if end == size:
        if total_ptr is not None:
            tl.store(total_ptr, total)
        if status_ptr is not None:
            flag |= tl.max(posts.to(tl.int32) & _FLAGGED)
            tl.store(status_ptr, tl.where(flag != 0, status.BAD_DATA, 0))


@kernel(any_alignment=["counts_ptr", "total_ptr"])
def running_totals(counts_ptr, state_ptr, total_ptr, status_ptr, size: tl.int64, share: tl.int64):
    accumulate(counts_ptr, state_ptr, total_ptr, status_ptr, size, share, SUMMED)
