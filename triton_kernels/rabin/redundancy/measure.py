"""Checking a wire, and finding where each of its packets will lie.

Whether a reference stays inside the traffic depends on where its packet starts, which is known last. So each
piece gets a *need*, the least place at which its packet may start. Any other fault makes that `_NEVER`.

`findings` has three rows, with an entry for each piece: its need, its packet, and a share of the checksum.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin import packets
from bitwarp.triton_kernels.rabin.redundancy import checksum, epochs, format, lanes, notes, pieces, store
from bitwarp.triton_kernels.rabin.redundancy.format import CHECKSUM_AT, HEADER_SIZE

_CHECKED = tl.constexpr(pieces.PIECE // 8)  # references. A piece of the wire can't hold as many
_FEW = tl.constexpr(2)  # references, which a lane checks by itself
_NEVER = tl.constexpr(2**63 - 1)


@triton.jit
def _are_valid(wire_offsets_ptr, size, num_packets):
    """The programs take the offsets in turn."""
    first, faults = tl.program_id(0).to(tl.int64) * checksum.SUMMED, tl.full((), 0, tl.int32)
    while first <= num_packets:
        valid = packets.before(wire_offsets_ptr, first + tl.arange(0, checksum.SUMMED), num_packets, size)[2]
        faults |= 1 - tl.min(valid.to(tl.int32))
        first += tl.num_programs(0).to(tl.int64) * checksum.SUMMED
    return faults == 0


@triton.jit
def _is_due(wire_ptr, wire_offsets_ptr, size, state_ptr, notes_ptr):
    """Whether the first packet starts with the next batch's header. It notes the checksum there."""
    begin, stop, _ = packets.checked(tl.load(wire_offsets_ptr), tl.load(wire_offsets_ptr + 1), size)
    room = stop - begin >= HEADER_SIZE
    start = format.read_number(wire_ptr + begin, CHECKSUM_AT, room)
    tl.store(notes_ptr + notes.STATED, format.read_number(wire_ptr + begin + CHECKSUM_AT, 8, room, 8))
    return start == (tl.load(state_ptr + store.BATCHES) & 0xFFFFFFFF) << 8 | format.VERSION


@triton.jit
def _matches_checksum(state_ptr, notes_ptr, state_size):
    """That of a first batch may be one of a later epoch."""
    stated, found = tl.load(notes_ptr + notes.STATED), tl.load(notes_ptr + notes.SUM, volatile=True)
    matches = stated == found
    if (stated != found) & (tl.load(state_ptr + store.BATCHES) == 0) & (state_size > store.EPOCH):
        skipped = epochs.skipped(tl.load(state_ptr + store.CHECKSUM), stated - found)
        matches = skipped != 0
        tl.debug_barrier()  # every thread has read the sum
        tl.store(notes_ptr + notes.SKIPPED, skipped)
        tl.store(notes_ptr + notes.SUM, stated, mask=matches)
    return matches


@triton.jit
def _need_of(wire_ptr, layout, num_literals, number, held):
    """Of a reference, which must follow from the one before it. Zero for a number past the table."""
    own = format.read_reference(wire_ptr, layout, number)
    before = format.read_reference(wire_ptr, layout, number - 1)
    length = own.copied - before.copied
    fits = (before.used <= own.used) & (own.used <= num_literals) & (own.distance > 0)
    fits &= (length > 0) & (length <= format.LONGEST)
    need = tl.where(fits, own.distance - own.used - before.copied - held, _NEVER)
    return tl.where(number < layout.count, need, 0)


@triton.jit
def _need_by_warp(wire_ptr, layout, num_literals, first, held, owner):
    """Of one lane's `_CHECKED` references."""
    count, field = lanes.pick(layout.count, owner), lanes.pick(layout.field, owner)
    own = format.Layout(count, field, lanes.pick(layout.table, owner), lanes.pick(layout.literals, owner))
    num_literals, first = lanes.pick(num_literals, owner), lanes.pick(first, owner)
    stop, needs = tl.minimum(first + _CHECKED, count), tl.zeros([ptx.WARP], tl.int64)
    while first < stop:
        needs = tl.maximum(needs, _need_of(wire_ptr, own, num_literals, first + tl.arange(0, ptx.WARP), held))
        first += ptx.WARP
    return tl.max(needs)


@triton.jit
def _measure(wire_ptr, size, piece, lengths_ptr, held):
    """Return each piece's need. A table that doesn't lie inside a valid packet counts as empty."""
    start, stop, live = packets.checked(piece.packet_start, piece.packet_stop, size)
    live &= piece.part >= 0
    layout = format.read_layout(wire_ptr, start + tl.where(piece.packet == 0, HEADER_SIZE, 0), stop)
    num_literals, first = stop - layout.literals, piece.part * _CHECKED
    needs = tl.where(live & (num_literals < 0), _NEVER, 0).to(tl.int64)
    live &= num_literals >= 0
    layout = format.Layout(tl.where(live, layout.count, 0), layout.field, layout.table, layout.literals)
    copied = format.read_reference(wire_ptr, layout, layout.count - 1).copied
    tl.store(lengths_ptr + piece.packet + 1, num_literals + copied, mask=live & (piece.part == 0))

    has_many, number = live & (layout.count - first > _FEW), tl.maximum(first, 0)
    while lanes.some((number < layout.count) & (has_many == 0)):
        needs = tl.maximum(needs, _need_of(wire_ptr, layout, num_literals, number, held))
        number += 1
    owner = lanes.first(has_many)
    while owner < ptx.WARP:
        need = _need_by_warp(wire_ptr, layout, num_literals, first, held, owner)
        needs = tl.where(tl.arange(0, ptx.WARP) == owner, need, needs)
        owner = lanes.first(has_many, owner + 1)
    return needs


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr", "lengths_ptr"])
def measure_packets(
    wire_ptr,
    wire_offsets_ptr,
    findings_ptr,
    lengths_ptr,
    state_ptr,
    notes_ptr,
    size: tl.int64,
    num_packets: tl.int64,
    store_size: tl.int64,
    group_bits: tl.int32,
):
    """One lane owns a piece of a wire packet, and one warp a part of the checksum and of the offsets' check.

    The packets' lengths start at the second entry. Even with no packets, there is one program.
    """
    own, programs, seen = tl.program_id(0).to(tl.int64), tl.num_programs(0), tl.load(state_ptr + store.SEEN)
    first, last = tl.load(wire_offsets_ptr), tl.load(wire_offsets_ptr + num_packets)
    origin, stop, _ = packets.checked(first, last, size)
    share = tl.full((), 0, tl.int64)
    if own * checksum.SUMMED <= tl.maximum(size >> 3, num_packets):
        share = checksum.own_share(wire_ptr, wire_offsets_ptr, state_ptr, origin, stop, num_packets, programs)
    is_well = _are_valid(wire_offsets_ptr, size, num_packets)
    notes.begin(notes_ptr, seen)
    need, packet = tl.zeros([ptx.WARP], tl.int64), tl.zeros([ptx.WARP], tl.int64)
    if num_packets > 0:
        if own == 0:
            tl.debug_barrier()
            is_well &= _is_due(wire_ptr, wire_offsets_ptr, size, state_ptr, notes_ptr)
        piece = pieces.own_group(wire_offsets_ptr, num_packets, group_bits)
        need = _measure(wire_ptr, size, piece, lengths_ptr, store.held_of(seen, store_size))
        packet = piece.packet
    lane, num_pieces = tl.arange(0, ptx.WARP), pieces.count_numbers(group_bits)
    own_ptr, is_owned = findings_ptr + (own << group_bits) + lane, lane >> group_bits == 0
    tl.store(own_ptr, tl.where(is_well, need, _NEVER), mask=is_owned)
    tl.store(own_ptr + num_pieces, packet, mask=is_owned)
    tl.store(own_ptr + 2 * num_pieces, tl.where(lane == 0, share, 0), mask=is_owned)


@triton.jit
def _opening_piece(wire_offsets_ptr, packet, num_packets, num_pieces, group_bits):
    """It runs from 0 to `num_pieces`. So whatever the offsets, each piece lies between two in a row."""
    offset = tl.load(wire_offsets_ptr + tl.minimum(packet, num_packets))
    piece = pieces.first_piece(packet, offset, group_bits)
    piece = tl.where(packet > num_packets, num_pieces, tl.minimum(tl.maximum(piece, 0), num_pieces))
    return tl.where(packet == 0, 0, piece)


@kernel(any_alignment=["wire_offsets_ptr", "offsets_ptr"])
def place_packets(
    wire_offsets_ptr,
    findings_ptr,
    num_pieces: tl.int64,
    group_bits: tl.int32,
    state_ptr,
    state_size: tl.int64,
    offsets_ptr,
    notes_ptr,
    size_ptr,
    status_ptr,
    num_packets: tl.int64,
    capacity: tl.int64,
    share: tl.int64,
):
    """One program turns `share` lengths into offsets, and goes through the findings of those packets."""
    ticket = totals.take_ticket(notes_ptr)
    first = ticket.to(tl.int64) * share
    done = _opening_piece(wire_offsets_ptr, first, num_packets, num_pieces, group_bits)
    after = _opening_piece(wire_offsets_ptr, first + share, num_packets, num_pieces, group_bits)
    tl.store(offsets_ptr, 0, mask=ticket == 0)
    tl.debug_barrier()
    totals.accumulate(offsets_ptr, notes_ptr, None, None, num_packets + 1, share, ticket, notes.PLACED)
    tl.debug_barrier()
    sums, faults = tl.zeros([notes.PLACED], tl.int64), tl.zeros([notes.PLACED], tl.int32)
    while done < after:
        piece = done + tl.arange(0, notes.PLACED)
        need = tl.load(findings_ptr + piece, mask=piece < after, other=0)
        packet = tl.load(findings_ptr + num_pieces + piece, mask=piece < after, other=0)
        sums += tl.load(findings_ptr + 2 * num_pieces + piece, mask=piece < after, other=0)
        unmet = (need == _NEVER) | (need > tl.load(offsets_ptr + packet, mask=need > 0, other=0))
        faults |= unmet.to(tl.int32)
        done += notes.PLACED
    status.report(notes_ptr + notes.STATUS, status.BAD_DATA, tl.max(faults) != 0)
    tl.atomic_add(notes_ptr + notes.SUM, tl.sum(sums), sem="relaxed")
    if notes.is_last_to_place(notes_ptr):
        is_right = _matches_checksum(state_ptr, notes_ptr, state_size) | (num_packets == 0)
        flags = tl.where(is_right, 0, status.BAD_DATA)
        notes.give_verdict(notes_ptr, offsets_ptr, size_ptr, status_ptr, num_packets, capacity, flags)
