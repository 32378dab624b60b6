"""Checking a wire, and finding where each of its packets will lie.

Whether a reference stays inside the traffic depends on where its packet starts, which is known last. So each
packet gets a *need*, the least place at which it may start. Any other fault makes that `_NEVER`.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin import packets
from bitwarp.triton_kernels.rabin.redundancy import checksum, epochs, format, notes, pieces, store
from bitwarp.triton_kernels.rabin.redundancy.format import CHECKSUM_AT, HEADER_SIZE

_CHECKED = tl.constexpr(pieces.PIECE // 8)  # references. A piece of the wire can't hold as many
_ADDED = tl.constexpr(256)  # shares of the checksum at a time
_NEVER = tl.constexpr(2**63 - 1)


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr"])
def survey_wire(
    wire_ptr,
    wire_offsets_ptr,
    shares_ptr,
    needs_ptr,
    state_ptr,
    notes_ptr,
    size: tl.int64,
    num_packets: tl.int64,
):
    """One program finds its share of the checksum, and checks as many offsets. Each of those gets a need."""
    first, last = tl.load(wire_offsets_ptr), tl.load(wire_offsets_ptr + num_packets)
    origin, stop, _ = packets.checked(first, last, size)
    share = checksum.own_share(wire_ptr, wire_offsets_ptr, state_ptr, origin, stop, num_packets)
    tl.store(shares_ptr + tl.program_id(0), share)
    if tl.program_id(0) <= num_packets // checksum.SUMMED:
        own = tl.program_id(0).to(tl.int64) * checksum.SUMMED + tl.arange(0, checksum.SUMMED)
        valid = packets.before(wire_offsets_ptr, own, num_packets, size)[2]
        tl.store(needs_ptr + own, tl.where(valid, 0, _NEVER), mask=own <= num_packets)
    notes.begin(notes_ptr, tl.load(state_ptr + store.SEEN))


@triton.jit
def _sum_of(shares_ptr, num_shares):
    sums, done = tl.zeros([_ADDED], tl.int64), tl.full((), 0, tl.int32)
    while done < num_shares:
        at = done + tl.arange(0, _ADDED)
        sums += tl.load(shares_ptr + at, mask=at < num_shares, other=0)
        done += _ADDED
    return tl.sum(sums)


@triton.jit
def _has_header(wire_ptr, piece, found, state_ptr, notes_ptr, state_size):
    """Whether the first packet starts with the header that is due, or with the first of a later epoch."""
    room = piece.packet_stop - piece.packet_start >= HEADER_SIZE
    start = format.read_number(wire_ptr + piece.packet_start, CHECKSUM_AT, room)
    stated = format.read_number(wire_ptr + piece.packet_start + CHECKSUM_AT, 8, room, 8)
    batches, matches = tl.load(state_ptr + store.BATCHES), stated == found
    if (stated != found) & (batches == 0) & (state_size > store.EPOCH):
        skipped = epochs.skipped(tl.load(state_ptr + store.CHECKSUM), stated - found)
        matches = skipped != 0
        tl.store(notes_ptr + notes.SKIPPED, skipped)
    tl.store(notes_ptr + notes.SUM, tl.where(matches, stated, found))
    return matches & (start == (batches & 0xFFFFFFFF) << 8 | format.VERSION)


@triton.jit
def _need_of(wire_ptr, layout, num_literals, first, held):
    """Of `_CHECKED` references, each of which must follow from the one before it."""
    stop, needs = tl.minimum(first + _CHECKED, layout.count), tl.zeros([ptx.WARP], tl.int64)
    while first < stop:
        number = first + tl.arange(0, ptx.WARP)
        own = format.read_reference(wire_ptr, layout, number)
        before = format.read_reference(wire_ptr, layout, number - 1)
        length = own.copied - before.copied
        fits = (before.used <= own.used) & (own.used <= num_literals) & (own.distance > 0)
        fits &= (length > 0) & (length <= format.LONGEST)
        need = tl.where(fits, own.distance - own.used - before.copied - held, _NEVER)
        needs = tl.where(number < stop, tl.maximum(needs, need), needs)
        first += ptx.WARP
    return tl.max(needs)


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr", "lengths_ptr"])
def measure_packets(
    wire_ptr,
    wire_offsets_ptr,
    shares_ptr,
    needs_ptr,
    state_ptr,
    notes_ptr,
    size: tl.int64,
    num_packets: tl.int64,
    lengths_ptr,
    num_shares: tl.int32,
    state_size: tl.int64,
    store_size: tl.int64,
):
    """One warp owns one piece of a wire packet. The packets' lengths start at the second entry."""
    piece = pieces.own_piece(wire_offsets_ptr, num_packets)
    if packets.checked(piece.packet_start, piece.packet_stop, size)[2] & (piece.part >= 0):
        begin = piece.packet_start + tl.where(piece.packet == 0, HEADER_SIZE, 0)
        layout = format.read_layout(wire_ptr, begin, piece.packet_stop)
        num_literals, need = piece.packet_stop - layout.literals, tl.full((), _NEVER, tl.int64)
        if num_literals >= 0:
            held = store.held_of(tl.load(state_ptr + store.SEEN), store_size)
            need = _need_of(wire_ptr, layout, num_literals, piece.part * _CHECKED, held)
            copied = format.read_reference(wire_ptr, layout, layout.count - 1).copied
            tl.store(lengths_ptr + piece.packet + 1, num_literals + copied, mask=piece.part == 0)
        if (piece.packet == 0) & (piece.part == 0):
            found = _sum_of(shares_ptr, num_shares)
            is_due = _has_header(wire_ptr, piece, found, state_ptr, notes_ptr, state_size)
            need = tl.where(is_due, need, _NEVER)
        tl.atomic_max(needs_ptr + piece.packet, need, mask=need > 0, sem="relaxed")


@kernel(any_alignment=["offsets_ptr"])
def place_packets(
    needs_ptr,
    offsets_ptr,
    notes_ptr,
    size_ptr,
    status_ptr,
    num_packets: tl.int64,
    capacity: tl.int64,
    share: tl.int64,
):
    """One program turns `share` lengths into offsets, and compares those with the needs."""
    ticket = totals.take_ticket(notes_ptr)
    tl.store(offsets_ptr, 0, mask=ticket == 0)
    tl.debug_barrier()
    totals.accumulate(offsets_ptr, notes_ptr, None, None, num_packets + 1, share, ticket, notes.PLACED)
    tl.debug_barrier()
    done = ticket.to(tl.int64) * share
    last = tl.minimum(done + share - 1, num_packets)
    while done <= last:
        packet = tl.minimum(done + tl.arange(0, notes.PLACED), last)
        need = tl.load(needs_ptr + packet)
        unmet = (need == _NEVER) | (need > tl.load(offsets_ptr + packet))
        status.report(notes_ptr + notes.STATUS, status.BAD_DATA, tl.max(unmet.to(tl.int32)) != 0)
        done += notes.PLACED
    notes.give_verdict(notes_ptr, offsets_ptr, size_ptr, status_ptr, num_packets, capacity)
