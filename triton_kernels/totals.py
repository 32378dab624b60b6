"""Running totals of int64 counts, in place and in one launch. A program owns a share of the counts.

It sums its share, and learns from the `posts` in `state` what the shares before it add up to. Above its sum,
a post has a bit for whether a count was negative, so those bits add up too. `state` must start as zeros. An
earlier kernel sees to that, with `clear_state`.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import posts, status
from bitwarp.triton_kernels.entry import kernel

STATE_SIZE = tl.constexpr(512)
MOST_PROGRAMS = tl.constexpr(STATE_SIZE.value - 1)  # each has a word, and the last counts the tickets
SUMMED = tl.constexpr(2048)  # at a time, by `running_totals`
INVALID = tl.constexpr(-1)  # the count by which a kernel reports bad data. It adds nothing

_FLAGGED = tl.constexpr(1 << 50)  # more than any memory holds, and small enough for all the posts to add up


@triton.jit
def clear_state(state_ptr):
    if tl.program_id(0) == 0:
        tl.store(state_ptr + tl.arange(0, STATE_SIZE), 0)


@triton.jit
def take_ticket(state_ptr):
    """The number of this program's share."""
    ticket = tl.program_id(0)
    if tl.num_programs(0) > 1:
        ticket = posts.take_ticket(state_ptr + MOST_PROGRAMS)
    return ticket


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
        sums, flags = sums + tl.maximum(counts, 0), tl.where(counts < 0, 1, flags)
        first += AT_ONCE
    own = (tl.sum(sums) & (_FLAGGED - 1)) + tl.max(flags).to(tl.int64) * _FLAGGED
    before = tl.zeros_like(own)
    if tl.num_programs(0) > 1:
        before = posts.find_start(state_ptr + ticket, ticket, own, STATE_SIZE)

    total = before & (_FLAGGED - 1)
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
            tl.store(status_ptr, tl.where(before + own >= _FLAGGED, status.BAD_DATA, 0))


@kernel(any_alignment=["counts_ptr", "total_ptr"])
def running_totals(counts_ptr, state_ptr, total_ptr, status_ptr, size: tl.int64, share: tl.int64):
    """A program owns `share` counts: those that its ticket names."""
    accumulate(counts_ptr, state_ptr, total_ptr, status_ptr, size, share, take_ticket(state_ptr), SUMMED)
