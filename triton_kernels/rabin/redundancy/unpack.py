"""From a checked wire to the packets. One warp owns one piece of a packet.

The first launch copies what is at hand: the literals, and what references take from the store. A reference
into the batch itself may need bytes that another reference has yet to copy. So that launch only marks its
bytes as *pending*, in a bitmap. In the second, a warp waits until a reference's source isn't pending, copies
it, and clears the marks.

The encoder points to content's first appearance, so most waits are short. A warp whose patience runs out
leaves the rest of its piece to `chains`. So the programs may start in any order.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, search, unaligned
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import chains, format, notes, pieces, store

PATIENCE = 64  # how often a piece may find a source pending, and once more for each 32 of its bytes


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
    place = piece.start - piece.packet_start
    count = tl.where(place > 0, layout.count, 0) + 1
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
def _mark(pending_ptr, start, stop, PENDING: tl.constexpr):
    word = start >> 5
    while 32 * word < stop:
        words, bits = _marks(word, start, stop)
        if PENDING:
            tl.atomic_or(pending_ptr + words, bits, mask=bits != 0, sem="relaxed")
        else:
            tl.atomic_and(pending_ptr + words, bits ^ -1, mask=bits != 0, sem="relaxed")
        word += ptx.WARP


@triton.jit
def _wait_for(pending_ptr, start, stop, patience):
    """Return the patience that is left, which is negative if the wait was in vain."""
    word = start >> 5
    while (32 * word < stop) & (patience >= 0):
        words, bits = _marks(word, start, stop)
        pending = tl.load(pending_ptr + words, mask=bits != 0, other=0, volatile=True) & bits
        in_vain = tl.max((pending != 0).to(tl.int32))
        word, patience = word + (1 - in_vain) * ptx.WARP, patience - in_vain
    return patience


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
    ptx.fence()
    while done < stop:
        count = tl.minimum(stop - done, done - source)
        tl.debug_barrier()
        unaligned.copy(out_ptr + done, out_ptr + source, count.to(tl.int32), FRESH=True)
        done += count
    tl.debug_barrier()
    ptx.fence()
    _mark(pending_ptr, start, stop, False)


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr", "out_ptr", "offsets_ptr"])
def unpack_at_hand(
    wire_ptr,
    wire_offsets_ptr,
    out_ptr,
    offsets_ptr,
    pending_ptr,
    waiting_ptr,
    openers_ptr,
    notes_ptr,
    num_packets: tl.int64,
    stretch_bits: tl.int32,
    store_ptr,
    state_ptr,
    store_size: tl.int64,
):
    """`waiting` gets whether a piece has marks, and `openers` the piece in which each stretch starts."""
    if notes.all_is_well(notes_ptr):
        piece = pieces.own_piece(offsets_ptr, num_packets)
        stretch = (piece.stop - 1) >> stretch_bits
        tl.store(openers_ptr + stretch, tl.program_id(0), mask=(piece.start - 1) >> stretch_bits < stretch)
        _mark(pending_ptr, piece.start, piece.stop, False)
        tl.debug_barrier()

        ring = store.open_ring(store_ptr, store_size, state_ptr)
        layout, number, copied = _open(wire_ptr, wire_offsets_ptr, piece)
        at, waiting = piece.start, tl.full((), 0, tl.int1)
        while at < piece.stop:
            step = _step(wire_ptr, layout, piece, number, copied, at)
            unaligned.copy(out_ptr + at, wire_ptr + step.literals, (step.start - at).to(tl.int32))
            inside = tl.minimum(tl.maximum(step.start, step.distance), step.stop)
            _copy_from_store(out_ptr, ring, step.start, inside, step.distance)
            if inside < step.stop:
                _mark(pending_ptr, inside, step.stop, True)
            waiting |= inside < step.stop
            at, number, copied = step.stop, number + 1, step.copied
        tl.store(waiting_ptr + tl.program_id(0), waiting.to(tl.uint8))


@triton.jit
def _copy_or_link(wire_ptr, wire_offsets_ptr, out_ptr, pending_ptr, links_ptr, piece, stretch, patience):
    """Return whether it has left links. Marks before the stretch no longer count."""
    patience += (piece.stop - piece.start).to(tl.int32) >> 5
    layout, number, copied = _open(wire_ptr, wire_offsets_ptr, piece)
    at = piece.start
    while at < piece.stop:
        step = _step(wire_ptr, layout, piece, number, copied, at)
        start = tl.maximum(step.start, step.distance)
        if start < step.stop:
            source = tl.maximum(start - step.distance, stretch)
            patience = _wait_for(pending_ptr, source, tl.minimum(step.stop - step.distance, start), patience)
            if patience >= 0:
                _copy_from_batch(out_ptr, pending_ptr, start, step.stop, step.distance)
            else:
                chains.link(out_ptr, links_ptr, stretch, start, step.stop, step.distance)
        at, number, copied = step.stop, number + 1, step.copied
    return patience < 0


@triton.jit
def _dealt(count, programs):
    """How many of `count` go to the first so many programs, if all get as near the same as can be."""
    return count // tl.num_programs(0) * programs + tl.minimum(count % tl.num_programs(0), programs)


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr", "out_ptr", "offsets_ptr", "links_ptr"])
def unpack_pending(
    wire_ptr,
    wire_offsets_ptr,
    out_ptr,
    offsets_ptr,
    pending_ptr,
    waiting_ptr,
    openers_ptr,
    notes_ptr,
    num_packets: tl.int64,
    stretch_bits: tl.int32,
    links_ptr,
    stretch: tl.int64,
    num_pieces: tl.int32,
    patience: tl.int32,
):
    """The programs share one stretch's pieces, and cut those at its ends."""
    size, stop = tl.load(offsets_ptr + num_packets), stretch + (1 << stretch_bits)
    opener_ptr = openers_ptr + (stretch >> stretch_bits)
    if notes.all_is_well(notes_ptr) & (stretch < size):
        tl.store(notes_ptr + notes.TICKETS, 0, mask=tl.program_id(0) == 0)
        first = tl.load(opener_ptr)
        count = tl.load(opener_ptr + 1, mask=stop < size, other=num_pieces - 1) + 1 - first
        own, after = first + _dealt(count, tl.program_id(0)), first + _dealt(count, tl.program_id(0) + 1)
        while own < after:
            if tl.load(waiting_ptr + own) != 0:
                piece = pieces.find_piece(offsets_ptr, num_packets, own.to(tl.int64), num_pieces)
                piece = pieces.cut(piece, stretch, stop)
                if _copy_or_link(
                    wire_ptr, wire_offsets_ptr, out_ptr, pending_ptr, links_ptr, piece, stretch, patience
                ):
                    tl.store(notes_ptr + notes.LINKED, stop)
            own += 1
