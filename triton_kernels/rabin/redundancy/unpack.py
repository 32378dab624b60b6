"""From a checked wire to the packets. One lane owns one piece of a packet.

The first launch copies what is at hand: the literals, and what references take from the store. A reference
into the batch itself may need bytes that another reference has yet to copy. So that launch only marks its
bytes as *pending*, in a bitmap. In the second, a lane waits until a reference's source isn't pending, copies
it, and clears the marks.

The encoder points to content's first appearance, so most waits are short. A lane whose patience runs out
leaves the rest of its piece to `chains`. So the programs may start in any order.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, search
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import chains, format, lanes, notes, pieces, store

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
    count = tl.where((place > 0) & (piece.start < piece.stop), layout.count, 0) + 1
    longest = tl.max(count)
    number = search.last_at_most(wire_ptr, tl.zeros_like(begin), count, place, longest, _end_before, layout)
    return layout, number, format.read_reference(wire_ptr, layout, number - 1).copied


@triton.jit
def _step(wire_ptr, layout, piece, number, copied, at):
    """From the place `at`. After the last reference come literals alone, and after the piece nothing."""
    reference, last = format.read_reference(wire_ptr, layout, number), number >= layout.count
    start = tl.where(last, piece.stop, piece.packet_start + reference.used + copied)
    stop = tl.minimum(tl.where(last, piece.stop, start + reference.copied - copied), piece.stop)
    stop = tl.maximum(stop, at)
    literals = layout.literals + at - piece.packet_start - copied
    return Step(literals, tl.minimum(tl.maximum(start, at), stop), stop, reference.distance, reference.copied)


@triton.jit
def _bits(words, start, stop):
    """Of these words of the bitmap, for the places `start` to `stop`."""
    below, above = tl.maximum(start - 32 * words, 0), tl.minimum(tl.maximum(stop - 32 * words, 0), 32)
    one = tl.full([ptx.WARP], 1, tl.int64)
    return tl.where(below < above, (one << above) - (one << below), 0).to(tl.int32)


@triton.jit
def _mark_words(pending_ptr, words, start, stop, PENDING: tl.constexpr):
    bits = _bits(words, start, stop)
    if PENDING:
        tl.atomic_or(pending_ptr + words, bits, mask=bits != 0, sem="relaxed")
    else:
        tl.atomic_and(pending_ptr + words, bits ^ -1, mask=bits != 0, sem="relaxed")


@triton.jit
def _mark_by_warp(pending_ptr, start, stop, PENDING: tl.constexpr):
    word = start >> 5
    while 32 * word < stop:
        _mark_words(pending_ptr, word + tl.arange(0, ptx.WARP), start, stop, PENDING)
        word += ptx.WARP


@triton.jit
def _mark(pending_ptr, start, stop, PENDING: tl.constexpr):
    is_long = stop - start > lanes.SHORT
    word, short_stop = start >> 5, tl.where(is_long | (start == stop), 0, stop)
    while lanes.some(32 * word < short_stop):
        _mark_words(pending_ptr, word, start, short_stop, PENDING)
        word += 1
    owner = lanes.first(is_long)
    while owner < ptx.WARP:
        _mark_by_warp(pending_ptr, lanes.pick(start, owner), lanes.pick(stop, owner), PENDING)
        owner = lanes.first(is_long, owner + 1)


@triton.jit
def _load_marks(pending_ptr, words, start, stop):
    bits = _bits(words, start, stop)
    return tl.load(pending_ptr + words, mask=bits != 0, other=0, volatile=True) & bits


@triton.jit
def _pass_ready(pending_ptr, start, stop):
    """Move each lane's `start` on over bytes that aren't pending. It reaches `stop` if none is."""
    is_long = stop - start > lanes.SHORT
    is_short = (start < stop) & (is_long == 0)
    if lanes.some(is_short):
        marks = tl.zeros([ptx.WARP], tl.int32)
        for i in tl.static_range(lanes.SHORT // 32 + 1):
            marks |= _load_marks(pending_ptr, (start >> 5) + i, start, tl.where(is_short, stop, 0))
        start = tl.where(is_short & (marks == 0), stop, start)
    lane, owner = tl.arange(0, ptx.WARP), lanes.first(is_long)
    while owner < ptx.WARP:
        at, until = lanes.pick(start, owner), lanes.pick(stop, owner)
        while at < until:
            in_vain = lanes.some(_load_marks(pending_ptr, (at >> 5) + lane, at, until) != 0)
            at, until = tl.where(in_vain, at, (at & -32) + 32 * ptx.WARP), tl.where(in_vain, at, until)
        start = tl.where(lane == owner, at, start)
        owner = lanes.first(is_long, owner + 1)
    return start


@triton.jit
def _wait_for(pending_ptr, start, stop, patience, live):
    """Until a `live` lane can go on. Return which can, and their patience: negative after a wait in vain."""
    can_go = tl.zeros_like(live)
    while not lanes.some(can_go):
        start = _pass_ready(pending_ptr, start, tl.where(patience < 0, start, stop))
        patience -= ((start < stop) & (patience >= 0)).to(tl.int32)
        can_go = live & ((start >= stop) | (patience < 0))
    return can_go, patience


@triton.jit
def _copy_from_store(out_ptr, ring, start, stop, distance):
    """In two parts where the ring wraps."""
    while lanes.some(start < stop):
        source_ptr, room = store.locate(ring, out_ptr, start - distance, 1)
        count = tl.minimum(stop - start, room)
        lanes.copy(out_ptr + start, source_ptr, count)
        start += count


@triton.jit
def _copy_from_batch(out_ptr, pending_ptr, start, stop, distance):
    """One that overlaps its source repeats it. Each copy then doubles what there is to copy from."""
    source, done = start - distance, start
    ptx.fence()
    while lanes.some(done < stop):
        count = tl.minimum(stop - done, done - source)
        tl.debug_barrier()
        lanes.copy(out_ptr + done, out_ptr + source, count, FRESH=True)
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
    group_bits: tl.int32,
    stretch_bits: tl.int32,
    store_ptr,
    state_ptr,
    store_size: tl.int64,
):
    """`waiting` gets whether a group has marks, and `openers` the group in which each stretch starts."""
    if notes.all_is_well(notes_ptr):
        piece = pieces.own_group(offsets_ptr, num_packets, group_bits)
        stretch = (piece.stop - 1) >> stretch_bits
        tl.store(openers_ptr + stretch, tl.program_id(0), mask=(piece.start - 1) >> stretch_bits < stretch)
        start = lanes.pick(piece.start, lanes.first(piece.start < piece.stop))
        _mark_by_warp(pending_ptr, start, start + tl.sum((piece.stop - piece.start).to(tl.int32)), False)
        tl.debug_barrier()

        ring = store.open_ring(store_ptr, store_size, state_ptr)
        layout, number, copied = _open(wire_ptr, wire_offsets_ptr, piece)
        at, waiting = piece.start, tl.full((), 0, tl.int1)
        while lanes.some(at < piece.stop):
            step = _step(wire_ptr, layout, piece, number, copied, at)
            lanes.copy(out_ptr + at, wire_ptr + step.literals, step.start - at)
            inside = tl.minimum(tl.maximum(step.start, step.distance), step.stop)
            _copy_from_store(out_ptr, ring, step.start, inside, step.distance)
            if lanes.some(inside < step.stop):
                _mark(pending_ptr, inside, step.stop, True)
                waiting = tl.full((), 1, tl.int1)
            at, number, copied = step.stop, number + 1, step.copied
        tl.store(waiting_ptr + tl.program_id(0), waiting.to(tl.uint8))


@triton.jit
def _copy_or_link(wire_ptr, wire_offsets_ptr, out_ptr, pending_ptr, links_ptr, piece, stretch, patience):
    """Return whether it has left links. Marks before the stretch no longer count."""
    patience += tl.maximum(piece.stop - piece.start, 0).to(tl.int32) >> 5
    layout, number, copied = _open(wire_ptr, wire_offsets_ptr, piece)
    at = piece.start
    while lanes.some(at < piece.stop):
        step = _step(wire_ptr, layout, piece, number, copied, at)
        start, stop = tl.minimum(tl.maximum(step.start, step.distance), step.stop), step.stop
        source_stop = tl.where(start < stop, tl.minimum(stop - step.distance, start), 0)
        source = tl.maximum(start - step.distance, stretch)
        can_go, patience = _wait_for(pending_ptr, source, source_stop, patience, at < piece.stop)
        copies, links = can_go & (start < stop) & (patience >= 0), (start < stop) & (patience < 0)
        if lanes.some(copies):
            _copy_from_batch(out_ptr, pending_ptr, start, tl.where(copies, stop, start), step.distance)
        owner = lanes.first(links)
        while owner < ptx.WARP:
            own_start, own_stop = lanes.pick(start, owner), lanes.pick(stop, owner)
            chains.link(out_ptr, links_ptr, stretch, own_start, own_stop, lanes.pick(step.distance, owner))
            owner = lanes.first(links, owner + 1)
        at, copied = tl.where(can_go, stop, at), tl.where(can_go, step.copied, copied)
        number += can_go.to(tl.int64)
    return lanes.some(patience < 0)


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
    group_bits: tl.int32,
    stretch_bits: tl.int32,
    links_ptr,
    stretch: tl.int64,
    num_groups: tl.int32,
    patience: tl.int32,
):
    """The programs share one stretch's groups, and cut the pieces at its ends."""
    size, stop = tl.load(offsets_ptr + num_packets), stretch + (1 << stretch_bits)
    opener_ptr = openers_ptr + (stretch >> stretch_bits)
    if notes.all_is_well(notes_ptr) & (stretch < size):
        tl.store(notes_ptr + notes.TICKETS, 0, mask=tl.program_id(0) == 0)
        first = tl.load(opener_ptr)
        count = tl.load(opener_ptr + 1, mask=stop < size, other=num_groups - 1) + 1 - first
        own, after = first + _dealt(count, tl.program_id(0)), first + _dealt(count, tl.program_id(0) + 1)
        while own < after:
            if tl.load(waiting_ptr + own) != 0:
                piece = pieces.find_group(offsets_ptr, num_packets, own, num_groups, group_bits)
                piece = pieces.cut(piece, stretch, stop)
                if _copy_or_link(
                    wire_ptr, wire_offsets_ptr, out_ptr, pending_ptr, links_ptr, piece, stretch, patience
                ):
                    tl.store(notes_ptr + notes.LINKED, stop)
            own += 1
