"""What an end remembers: a ring of the last traffic, and its state.

A *place* counts bytes from the start of the batch. Those before it are negative, and lie in the ring:

    ring    | ... -2 -1 | -held ...  |        batch   | 0 1 2 ... |
                        ^ head

The state is four int64s: the number of batches so far, their bytes, the last one's checksum, and the epoch.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import unaligned
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy.notes import COUNTED, EARLIER, SKIPPED, SUM, all_is_well

BATCHES, SEEN, CHECKSUM, EPOCH = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2), tl.constexpr(3)
APPENDED = tl.constexpr(4096)

_PLENTY = tl.constexpr(1 << 30)


class Ring(NamedTuple):
    ptr: tl.tensor
    size: tl.tensor
    seen: tl.tensor
    head: tl.tensor
    held: tl.tensor


@triton.jit
def held_of(seen, store_size):
    return tl.minimum(tl.maximum(seen, 0), store_size)


@triton.jit
def _ring_after(store_ptr, store_size, seen):
    seen = tl.maximum(seen, 0)
    return Ring(store_ptr, store_size, seen, seen % store_size, held_of(seen, store_size))


@triton.jit
def open_ring(store_ptr, store_size, state_ptr):
    return _ring_after(store_ptr, store_size, tl.load(state_ptr + SEEN))


@triton.jit
def locate(ring, batch_ptr, place, STEP: tl.constexpr):
    """The address of a place from `-ring.held` on, and how many places lie side by side from there.

    That is upwards for a `STEP` of 1, and downwards for -1. The batch's own end is left to the caller.
    """
    slot = ring.head + place + tl.where(ring.head + place < 0, ring.size, 0)
    if STEP > 0:
        room = tl.where(place < 0, tl.minimum(-place, ring.size - slot), _PLENTY)
    else:
        room = tl.where(place < 0, slot, place) + 1
    return tl.where(place < 0, ring.ptr + slot, batch_ptr + place), room


@triton.jit
def count_batch(state_ptr, notes_ptr, size):
    skipped = tl.load(notes_ptr + SKIPPED)
    tl.atomic_add(state_ptr + BATCHES, 1, sem="relaxed")
    tl.atomic_add(state_ptr + SEEN, size, sem="relaxed")
    tl.store(state_ptr + CHECKSUM, tl.load(notes_ptr + SUM, volatile=True))
    if skipped != 0:
        tl.atomic_add(state_ptr + EPOCH, skipped, sem="relaxed")
    tl.store(notes_ptr + COUNTED, 1)


@triton.jit
def remember_bytes(store_ptr, store_size, notes_ptr, size, place, values):
    """Put the values of these places into the ring, if they are among the batch's last `store_size`."""
    ring = _ring_after(store_ptr, store_size, tl.load(notes_ptr + EARLIER))
    first = tl.maximum(size - store_size, 0)
    slot = (ring.head + first) % store_size + place - first
    slot -= tl.where(slot < store_size, 0, store_size)
    tl.store(store_ptr + slot, values, mask=(place >= first) & (place < size))


@triton.jit
def append(batch_ptr, size, store_ptr, store_size, notes_ptr):
    """One program, a single warp, copies `APPENDED` bytes of the batch's last `store_size` to the ring.

    Another may have advanced the state, so it finds the ring's head in the notes.
    """
    ring = _ring_after(store_ptr, store_size, tl.load(notes_ptr + EARLIER))
    place = tl.maximum(size - store_size, 0) + tl.program_id(0).to(tl.int64) * APPENDED
    stop = tl.minimum(size, place + APPENDED)
    while place < stop:
        slot = (ring.head + place) % store_size
        count = tl.minimum(stop - place, store_size - slot)
        unaligned.copy(store_ptr + slot, batch_ptr + place, count.to(tl.int32))
        place += count


@kernel(any_alignment=["data_ptr", "offsets_ptr"])
def remember_batch(
    data_ptr,
    offsets_ptr,
    store_ptr,
    state_ptr,
    notes_ptr,
    num_packets: tl.int64,
    store_size: tl.int64,
):
    """The decoder's. Its programs `append`, and the first also advances the state."""
    if all_is_well(notes_ptr):
        size = tl.load(offsets_ptr + num_packets)
        append(data_ptr, size, store_ptr, store_size, notes_ptr)
        if tl.program_id(0) == 0:
            count_batch(state_ptr, notes_ptr, size)
