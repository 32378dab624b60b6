"""From a checked wire to the packets, in two launches. In each, one warp owns one piece of a packet.

The first copies what is at hand: the literals, and what references take from the store. A reference into the
batch itself may need bytes that another reference has yet to copy. So the first launch only marks its bytes
as *pending*, in a bitmap. In the second, a warp waits until a reference's source isn't pending, copies it,
and clears the marks.

A source lies before its reference. So what a warp waits for is running or done, if the GPU starts programs in
order. CUDA doesn't promise that, but tickets would add 16% to a large batch. The encoder points to content's
first appearance, so chains of waits are short.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, search, status, unaligned
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import format, pieces, store


class Step(NamedTuple):
    """Some literals and the reference after them, as far as they lie in a piece. Its bounds are places."""

    literals: tl.tensor
    """Where they are in the wire."""
    start: tl.tensor
    """Of the reference."""
    stop: tl.tensor
    distance: tl.tensor
    copied: tl.tensor
    """By the packet's references, up to and with this one."""


@triton.jit
def _end_before(wire_ptr, number, layout):
    """Where in its packet the reference before this one ends."""
    reference = format.read_reference(wire_ptr, layout, number - 1)
    return reference.used + reference.copied


@triton.jit
def _open(wire_ptr, wire_offsets_ptr, piece):
    """The wire packet's layout, its first reference that ends in the piece or after, and `copied` so far."""
    begin = tl.load(wire_offsets_ptr + piece.packet) + tl.where(piece.packet == 0, format.HEADER_SIZE, 0)
    layout = format.read_layout(wire_ptr, begin, tl.load(wire_offsets_ptr + piece.packet + 1))
    count, place = tl.where(piece.part > 0, layout.count, 0) + 1, piece.start - piece.packet_start
    number = search.last_at_most(wire_ptr, tl.zeros_like(begin), count, place, count, _end_before, layout)
    return layout, number, format.read_reference(wire_ptr, layout, number - 1).copied


@triton.jit
def _step(wire_ptr, layout, piece, number, copied, at):
    """From the place `at`. After the last reference come literals alone."""
    reference, last = format.read_reference(wire_ptr, layout, number), number >= layout.count
    start = tl.where(last, piece.stop, piece.packet_start + reference.used + copied)
    stop = tl.minimum(tl.where(last, piece.stop, start + reference.copied - copied), piece.stop)
    literals = layout.literals + at - piece.packet_start - copied
    return Step(literals, tl.minimum(tl.maximum(start, at), stop), stop, reference.distance, reference.copied)


@triton.jit
def _marks(word, start, stop):
    """32 words of the bitmap from `word` on, and their bits for the places `start` to `stop`."""
    words = word + tl.arange(0, ptx.WARP)
    below, above = tl.maximum(start - 32 * words, 0), tl.minimum(tl.maximum(stop - 32 * words, 0), 32)
    one = tl.full([ptx.WARP], 1, tl.int64)
    return words, tl.where(below < above, (one << above) - (one << below), 0).to(tl.int32)


@triton.jit
def _flip_marks(pending_ptr, start, stop):
    word = start >> 5
    while 32 * word < stop:
        words, bits = _marks(word, start, stop)
        tl.atomic_xor(pending_ptr + words, bits, mask=bits != 0, sem="relaxed")
        word += ptx.WARP


@triton.jit
def _wait_for(pending_ptr, start, stop):
    word = start >> 5
    while 32 * word < stop:
        words, bits = _marks(word, start, stop)
        pending = tl.load(pending_ptr + words, mask=bits != 0, other=0, volatile=True) & bits
        word += tl.where(tl.max((pending != 0).to(tl.int32)) == 0, ptx.WARP, 0)


@triton.jit
def _copy_from_store(out_ptr, ring, start, stop, distance):
    """In two parts where the ring wraps."""
    while start < stop:
        source_ptr, room = store.locate(ring, out_ptr, start - distance, 1)
        count = tl.minimum(stop - start, room)
        unaligned.copy(out_ptr + start, source_ptr, count.to(tl.int32))
        start += count


@triton.jit
def _copy_from_batch(out_ptr, pending_ptr, start, stop, distance):
    """One that overlaps its source repeats it. Each copy then doubles what there is to copy from."""
    source, done = start - distance, start
    _wait_for(pending_ptr, source, tl.minimum(source + stop - start, start))
    ptx.fence()
    while done < stop:
        count = tl.minimum(stop - done, done - source)
        tl.debug_barrier()
        unaligned.copy(out_ptr + done, out_ptr + source, count.to(tl.int32), FRESH=True)
        done += count
    tl.debug_barrier()
    ptx.fence()
    _flip_marks(pending_ptr, start, stop)


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr", "out_ptr", "offsets_ptr"])
def unpack_at_hand(
    wire_ptr,
    wire_offsets_ptr,
    out_ptr,
    offsets_ptr,
    pending_ptr,
    waiting_ptr,
    store_ptr,
    state_ptr,
    status_ptr,
    num_packets: tl.int64,
    capacity: tl.int64,
    store_size: tl.int64,
):
    """It checks the distances too. `pending` starts as zeros. `waiting` gets whether a piece has marks."""
    if tl.load(status_ptr) == 0:
        if tl.load(offsets_ptr + num_packets) > capacity:
            status.report(status_ptr, status.OVERFLOW, tl.program_id(0) == 0)
        else:
            piece = pieces.own_piece(offsets_ptr, num_packets)
            ring = store.open_ring(store_ptr, store_size, state_ptr)
            layout, number, copied = _open(wire_ptr, wire_offsets_ptr, piece)
            at, waiting = piece.start, tl.full((), 0, tl.int1)
            while at < piece.stop:
                step = _step(wire_ptr, layout, piece, number, copied, at)
                unaligned.copy(out_ptr + at, wire_ptr + step.literals, (step.start - at).to(tl.int32))
                if (step.distance > 0) & (step.distance <= step.start + ring.held):
                    inside = tl.minimum(tl.maximum(step.start, step.distance), step.stop)
                    _copy_from_store(out_ptr, ring, step.start, inside, step.distance)
                    if inside < step.stop:
                        _flip_marks(pending_ptr, inside, step.stop)
                    waiting |= inside < step.stop
                else:
                    status.report(status_ptr, status.BAD_DATA, step.start < step.stop)
                at, number, copied = step.stop, number + 1, step.copied
            tl.store(waiting_ptr + tl.program_id(0), waiting.to(tl.uint8))


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr", "out_ptr", "offsets_ptr"])
def unpack_pending(
    wire_ptr,
    wire_offsets_ptr,
    out_ptr,
    offsets_ptr,
    pending_ptr,
    waiting_ptr,
    status_ptr,
    num_packets: tl.int64,
):
    if (tl.load(status_ptr) == 0) & (tl.load(waiting_ptr + tl.program_id(0)) != 0):
        piece = pieces.own_piece(offsets_ptr, num_packets)
        layout, number, copied = _open(wire_ptr, wire_offsets_ptr, piece)
        at = piece.start
        while at < piece.stop:
            step = _step(wire_ptr, layout, piece, number, copied, at)
            inside = tl.maximum(step.start, step.distance)
            if inside < step.stop:
                _copy_from_batch(out_ptr, pending_ptr, inside, step.stop, step.distance)
            at, number, copied = step.stop, number + 1, step.copied
