"""A call's *notes*: the int64s that its kernels pass to each other.

The first are the state of the running total that places the packets.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import barrier, status
from bitwarp.triton_kernels.totals import STATE_SIZE

SUM = tl.constexpr(STATE_SIZE.value)  # the batch's checksum
EARLIER = tl.constexpr(SUM.value + 1)  # the bytes of traffic before the batch
SKIPPED = tl.constexpr(SUM.value + 2)  # what the batch's epoch is beyond the decoder's
COUNTED = tl.constexpr(SUM.value + 3)  # 1 once the end has remembered the batch
STATUS = tl.constexpr(SUM.value + 4)
ARRIVED = tl.constexpr(SUM.value + 5)  # how many programs have placed their packets
LINKED = tl.constexpr(SUM.value + 6)  # where the last stretch that has links stops
TICKETS = tl.constexpr(SUM.value + 7)  # for that stretch's tiles
SUMMED = tl.constexpr(SUM.value + 8)  # how many of the encoder's programs have added to the checksum
STATED = tl.constexpr(SUM.value + 9)  # the checksum in the header that the decoder has read
SIZE = tl.constexpr(SUM.value + 10)

PLACED = tl.constexpr(2048)  # packets at a time


@triton.jit
def begin(notes_ptr, earlier):
    """In a call's first kernel. All the others start as zeros."""
    if tl.program_id(0) == 0:
        note = tl.arange(0, 2 * STATE_SIZE)
        tl.store(notes_ptr + note, tl.where(note == EARLIER, earlier, 0), mask=note < SIZE)


@triton.jit
def all_is_well(notes_ptr):
    return tl.load(notes_ptr + STATUS) == 0


@triton.jit
def is_last_to_place(notes_ptr):
    return barrier.is_last_to_arrive(notes_ptr + ARRIVED, tl.num_programs(0))


@triton.jit
def give_verdict(notes_ptr, offsets_ptr, size_ptr, status_ptr, num_packets, capacity, flags):
    """By the last to place, with `flags` of its own. `size_ptr` may be None, or pinned like the status."""
    size = tl.load(offsets_ptr + num_packets, volatile=True)
    flags = tl.load(notes_ptr + STATUS, volatile=True) | flags
    flags = tl.where((flags == 0) & (size > capacity), status.OVERFLOW, flags)
    tl.store(notes_ptr + STATUS, flags)
    tl.store(status_ptr, flags.to(tl.int32))
    if size_ptr is not None:
        tl.store(size_ptr, size)
