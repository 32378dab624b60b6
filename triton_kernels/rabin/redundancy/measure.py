"""Checking a batch's header and its tables of references, and finding each packet's length."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import epochs, format, pieces, store
from bitwarp.triton_kernels.rabin.redundancy.format import CHECKSUM_AT, HEADER_SIZE
from bitwarp.triton_kernels.rabin.redundancy.notes import SKIPPED, SUM

_CHECKED = tl.constexpr(pieces.PIECE // 8)  # references. A piece of the wire can't hold as many


@triton.jit
def _has_header(wire_ptr, piece, state_ptr, notes_ptr, state_size):
    """Whether the first packet starts with the header that is due, or with the first of a later epoch."""
    room = piece.packet_stop - piece.packet_start >= HEADER_SIZE
    start = format.read_number(wire_ptr + piece.packet_start, CHECKSUM_AT, room)
    stated = format.read_number(wire_ptr + piece.packet_start + CHECKSUM_AT, 8, room, 8)
    batches, shortfall = tl.load(state_ptr + store.BATCHES), stated - tl.load(notes_ptr + SUM)
    matches = shortfall == 0
    if (shortfall != 0) & (batches == 0) & (state_size > store.EPOCH):
        skipped = epochs.skipped(tl.load(state_ptr + store.CHECKSUM), shortfall)
        matches = skipped != 0
        tl.debug_barrier()  # every thread has read the sum
        tl.store(notes_ptr + SKIPPED, skipped)
        tl.store(notes_ptr + SUM, stated, mask=matches)
    return matches & (start == (batches & 0xFFFFFFFF) << 8 | format.VERSION)


@triton.jit
def _are_in_order(wire_ptr, layout, num_literals, first):
    """Whether each of `_CHECKED` references follows from the one before it."""
    stop, sound = tl.minimum(first + _CHECKED, layout.count), tl.full([ptx.WARP], 1, tl.int1)
    while first < stop:
        number = first + tl.arange(0, ptx.WARP)
        own = format.read_reference(wire_ptr, layout, number)
        before = format.read_reference(wire_ptr, layout, number - 1)
        length = own.copied - before.copied
        fits = (
            (before.used <= own.used) & (own.used <= num_literals) & (length > 0) & (length <= format.LONGEST)
        )
        sound &= fits | (number >= stop)
        first += ptx.WARP
    return tl.min(sound.to(tl.int32)) != 0


@kernel(any_alignment=["wire_ptr", "wire_offsets_ptr", "lengths_ptr"])
def measure_packets(
    wire_ptr,
    wire_offsets_ptr,
    lengths_ptr,
    state_ptr,
    notes_ptr,
    status_ptr,
    num_packets: tl.int64,
    state_size: tl.int64,
):
    """One warp owns one piece of a wire packet. `lengths` has a zero, and gets the packets' after it."""
    if tl.load(status_ptr) == 0:
        piece = pieces.own_piece(wire_offsets_ptr, num_packets)
        if piece.part >= 0:
            begin = piece.packet_start + tl.where(piece.packet == 0, HEADER_SIZE, 0)
            layout = format.read_layout(wire_ptr, begin, piece.packet_stop)
            num_literals = piece.packet_stop - layout.literals
            sound = num_literals >= 0
            if sound:
                sound = _are_in_order(wire_ptr, layout, num_literals, piece.part * _CHECKED)
                copied = format.read_reference(wire_ptr, layout, layout.count - 1).copied
                tl.store(lengths_ptr + piece.packet + 1, num_literals + copied, mask=piece.part == 0)
            if (piece.packet == 0) & (piece.part == 0):
                sound &= _has_header(wire_ptr, piece, state_ptr, notes_ptr, state_size)
            status.report(status_ptr, status.BAD_DATA, sound == 0)
