"""Running totals of int64 counts, in place and in one launch. A program owns a share of the counts.

It sums its share and posts the sum in `state`, then waits for the posts of the shares before it. A GPU may
start programs in any order. So each takes a ticket, which names its share: those that it waits for are then
running or done. A post is the sum, above two flags:

    | sum | a count was negative | posted |

`state` must start as zeros. An earlier kernel sees to that, with `clear_state`. It has room for so few posts
that a program reads them all at once. `vlc/posts.py` has any number, and so looks back in steps.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status
from bitwarp.triton_kernels.entry import kernel

STATE_SIZE = tl.constexpr(512)
MOST_PROGRAMS = tl.constexpr(STATE_SIZE.value - 1)  # each has a word, and the last counts the tickets
SUMMED = tl.constexpr(2048)  # at a time, by `running_totals`
INVALID = tl.constexpr(-1)  # the count by which a kernel reports bad data. It adds nothing

_POSTED, _FLAGGED = tl.constexpr(1), tl.constexpr(2)


@triton.jit
def clear_state(state_ptr):
    if tl.program_id(0) == 0:
        tl.store(state_ptr + tl.arange(0, STATE_SIZE), 0)


@triton.jit
def take_ticket(state_ptr):
    """The number of this program's share."""
    ticket = tl.program_id(0)
    if tl.num_programs(0) > 1:
        ticket = tl.atomic_add(state_ptr + MOST_PROGRAMS, 1, sem="relaxed").to(tl.int32)
    return ticket


@triton.jit
def _earlier_posts(state_ptr, ticket):
    program = tl.arange(0, STATE_SIZE)
    posts = tl.zeros([STATE_SIZE], tl.int64)
    waiting = ticket > 0
    while waiting:
        posts = tl.load(state_ptr + program, mask=program < ticket, other=_POSTED, volatile=True)
        waiting = tl.min(posts.to(tl.int32) & _POSTED) == 0
    return posts


@triton.jit
def accumulate(counts_ptr, state_ptr, total_ptr, status_ptr, size, share, ticket, AT_ONCE: tl.constexpr):
    """The last share's program also writes the total, and the status: whether any count was `INVALID`.

    Those two pointers may be None, or point to pinned memory on the host. `AT_ONCE` divides `share`.
    """
    start = ticket.to(tl.int64) * share
    end = tl.minimum(start + share, size)
    sums, flags = tl.zeros([AT_ONCE], tl.int64), tl.zeros([AT_ONCE], tl.int32)
    first = start
    while first < end:
        at = first + tl.arange(0, AT_ONCE)
        counts = tl.load(counts_ptr + at, mask=at < end, other=0)
        sums, flags = sums + tl.maximum(counts, 0), tl.where(counts < 0, _FLAGGED, flags)
        first += AT_ONCE
    flag = tl.max(flags)
    tl.atomic_xchg(state_ptr + ticket, tl.sum(sums) << 2 | flag | _POSTED, sem="relaxed")

    posts = _earlier_posts(state_ptr, ticket)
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
    accumulate(counts_ptr, state_ptr, total_ptr, status_ptr, size, share, take_ticket(state_ptr), SUMMED)
