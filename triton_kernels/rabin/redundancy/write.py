"""From matches to the wire. `tallies` now holds running totals, so two entries give a sum over pieces."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import barrier, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import anchors, checksum, format, lanes, notes, pieces, store
from bitwarp.triton_kernels.rabin.redundancy.format import HEADER_SIZE, SHORTEST, Reference
from bitwarp.triton_kernels.rabin.redundancy.matches import SPAN_BITS


@triton.jit
def _between(totals_ptr, first_piece, next_piece):
    return tl.load(totals_ptr + next_piece) - tl.load(totals_ptr + first_piece)


@kernel(any_alignment=["offsets_ptr", "wire_offsets_ptr"])
def place_wire_packets(
    offsets_ptr,
    tallies_ptr,
    num_pieces: tl.int64,
    group_bits: tl.int32,
    untotalled: tl.int64,
    wire_offsets_ptr,
    notes_ptr,
    size_ptr,
    status_ptr,
    num_packets: tl.int64,
    capacity: tl.int64,
    share: tl.int64,
):
    """One program fills `share` of the wire's offsets, with sizes and then with their running totals.

    If it is the only one, `tallies` may still be counts. `untotalled` is then their number, and else zero.
    """
    if untotalled > 0:
        only = tl.program_id(0)
        totals.accumulate(tallies_ptr, notes_ptr, None, None, untotalled, untotalled, only, notes.PLACED)
        tl.debug_barrier()
    ticket = totals.take_ticket(notes_ptr)
    tl.store(wire_offsets_ptr, 0, mask=ticket == 0)
    if notes.all_is_well(notes_ptr) & (num_packets > 0):
        done = ticket.to(tl.int64) * share
        last = tl.minimum(done + share - 1, num_packets)
        while done <= last:
            entry = done + tl.arange(0, notes.PLACED)
            packet = tl.maximum(tl.minimum(entry, last) - 1, 0)
            start, stop = tl.load(offsets_ptr + packet), tl.load(offsets_ptr + packet + 1)
            first = pieces.first_piece(packet, start, group_bits)
            after = pieces.first_piece(packet + 1, stop, group_bits)
            count = _between(tallies_ptr, first, after)
            layout = format.choose_layout(tl.where(packet == 0, HEADER_SIZE, 0), count, stop - start)
            size = layout.literals + stop - start - _between(tallies_ptr + num_pieces, first, after)
            tl.store(wire_offsets_ptr + entry, size, mask=(entry > 0) & (entry <= last))
            done += notes.PLACED
    tl.debug_barrier()
    totals.accumulate(wire_offsets_ptr, notes_ptr, None, None, num_packets + 1, share, ticket, notes.PLACED)
    if notes.is_last_to_place(notes_ptr):
        notes.give_verdict(notes_ptr, wire_offsets_ptr, size_ptr, status_ptr, num_packets, capacity, 0)


@kernel(any_alignment=["offsets_ptr", "wire_ptr", "wire_offsets_ptr"])
def write_packets(
    data_ptr,
    offsets_ptr,
    spans_ptr,
    distances_ptr,
    tallies_ptr,
    wire_ptr,
    wire_offsets_ptr,
    notes_ptr,
    num_packets: tl.int64,
    group_bits: tl.int32,
):
    """One lane owns one piece. It writes its matches' references, and the literals around them."""
    if notes.all_is_well(notes_ptr):
        piece = pieces.own_group(offsets_ptr, num_packets, group_bits)
        first = pieces.first_piece(piece.packet, piece.packet_start, group_bits)
        after = pieces.first_piece(piece.packet + 1, piece.packet_stop, group_bits)
        count = _between(tallies_ptr, first, after)
        begin = tl.load(wire_offsets_ptr + piece.packet) + tl.where(piece.packet == 0, HEADER_SIZE, 0)
        layout = format.choose_layout(begin, count, piece.packet_stop - piece.packet_start)
        number = _between(tallies_ptr, first, piece.number)
        copied = _between(tallies_ptr + pieces.count_numbers(group_bits), first, piece.number)
        left = tl.where(piece.is_owned, _between(tallies_ptr, piece.number, piece.number + 1).to(tl.int32), 0)
        format.write_layout(wire_ptr, begin, layout, piece.part == 0)

        # A literal's place among the literals is its place in the packet, less what was copied before it.
        literals_ptr = wire_ptr + layout.literals - piece.packet_start
        at, slot = piece.start, piece.start // SHORTEST
        while lanes.some(at < piece.stop):
            span = tl.load(spans_ptr + slot, mask=left > 0, other=0)
            distance = tl.load(distances_ptr + slot, mask=left > 0, other=0)
            start = tl.where(left > 0, piece.start + span % 2**SPAN_BITS, piece.stop)
            length = span >> SPAN_BITS
            if lanes.some(left > 0):
                reference = Reference(start - piece.packet_start - copied, copied + length, distance)
                format.write_reference(wire_ptr, layout, number, reference, left > 0)
            lanes.copy(literals_ptr + at - copied, data_ptr + at, start - at)
            at, copied = start + length, copied + length
            number, slot, left = number + 1, slot + 1, left - 1


@kernel(any_alignment=["offsets_ptr", "wire_ptr", "wire_offsets_ptr", "anchors_ptr"])
def seal_batch(
    data_ptr,
    offsets_ptr,
    store_ptr,
    state_ptr,
    notes_ptr,
    num_packets: tl.int64,
    store_size: tl.int64,
    wire_ptr,
    wire_offsets_ptr,
    anchors_ptr,
    index_ptr,
    num_cells: tl.int64,
    index_size: tl.int64,
    summers: tl.int32,
):
    """Remember the batch and its anchors. A program is a single warp.

    The first `summers` also add up the checksum. The last to finish writes the header, and counts the batch.
    """
    if notes.all_is_well(notes_ptr):
        origin, earlier = tl.load(offsets_ptr), tl.load(notes_ptr + notes.EARLIER)
        size = tl.load(offsets_ptr + num_packets) - origin
        anchors.index_anchors(offsets_ptr, anchors_ptr, index_ptr, earlier, num_cells, index_size)
        store.append(data_ptr + origin, size, store_ptr, store_size, notes_ptr)
        if tl.program_id(0) < summers:
            stop = tl.load(wire_offsets_ptr + num_packets)
            share = checksum.own_share(wire_ptr, wire_offsets_ptr, state_ptr, 0, stop, num_packets, summers)
            tl.atomic_add(notes_ptr + notes.SUM, share, sem="relaxed")
            if barrier.is_last_to_arrive(notes_ptr + notes.SUMMED, summers):
                start = tl.load(state_ptr + store.BATCHES) << 8 | format.VERSION
                total = tl.load(notes_ptr + notes.SUM, volatile=True)
                format.write_header(wire_ptr, start, total)
                tl.debug_barrier()  # every thread has read the state
                store.count_batch(state_ptr, notes_ptr, size)
