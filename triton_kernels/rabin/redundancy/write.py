"""From matches to the wire. `tallies` now holds running totals, so two entries give a sum over pieces."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status, unaligned
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import format, pieces, store
from bitwarp.triton_kernels.rabin.redundancy.format import HEADER_SIZE, SHORTEST, Reference
from bitwarp.triton_kernels.rabin.redundancy.matches import SPAN_BITS
from bitwarp.triton_kernels.rabin.redundancy.notes import SUM

SIZED = tl.constexpr(512)


@triton.jit
def _between(totals_ptr, first_piece, next_piece):
    return tl.load(totals_ptr + next_piece) - tl.load(totals_ptr + first_piece)


@kernel(any_alignment=["offsets_ptr", "sizes_ptr"])
def size_packets(
    offsets_ptr, tallies_ptr, sizes_ptr, status_ptr, num_packets: tl.int64, num_pieces: tl.int64
):
    """One program owns `SIZED` packets. `sizes` gets a zero, and then each wire packet's size."""
    tl.store(sizes_ptr, 0, mask=tl.program_id(0) == 0)
    if (tl.load(status_ptr) == 0) & (num_packets > 0):
        own = tl.program_id(0).to(tl.int64) * SIZED + tl.arange(0, SIZED)
        packet = tl.minimum(own, num_packets - 1)
        start, stop = tl.load(offsets_ptr + packet), tl.load(offsets_ptr + packet + 1)
        first, after = pieces.first_piece(packet, start), pieces.first_piece(packet + 1, stop)
        count, matched = _between(tallies_ptr, first, after), _between(tallies_ptr + num_pieces, first, after)
        layout = format.choose_layout(tl.where(packet == 0, HEADER_SIZE, 0), count, stop - start)
        tl.store(sizes_ptr + own + 1, layout.literals + stop - start - matched, mask=own < num_packets)


@kernel(any_alignment=["offsets_ptr", "wire_ptr", "wire_offsets_ptr"])
def write_packets(
    data_ptr,
    offsets_ptr,
    spans_ptr,
    distances_ptr,
    tallies_ptr,
    wire_ptr,
    wire_offsets_ptr,
    status_ptr,
    num_packets: tl.int64,
    capacity: tl.int64,
):
    """One warp owns one piece. It writes its matches' references, and the literals around them."""
    if tl.load(status_ptr) == 0:
        if tl.load(wire_offsets_ptr + num_packets) > capacity:
            status.report(status_ptr, status.OVERFLOW, tl.program_id(0) == 0)
        else:
            piece, own = pieces.own_piece(offsets_ptr, num_packets), tl.program_id(0)
            first = pieces.first_piece(piece.packet, piece.packet_start)
            count = _between(tallies_ptr, first, pieces.first_piece(piece.packet + 1, piece.packet_stop))
            begin = tl.load(wire_offsets_ptr + piece.packet) + tl.where(piece.packet == 0, HEADER_SIZE, 0)
            layout = format.choose_layout(begin, count, piece.packet_stop - piece.packet_start)
            if piece.part == 0:
                format.write_layout(wire_ptr, begin, layout)

            # A literal's place among the literals is its place in the packet, less what was copied before it.
            literals_ptr = wire_ptr + layout.literals - piece.packet_start
            number = _between(tallies_ptr, first, own)
            copied = _between(tallies_ptr + tl.num_programs(0), first, own)
            at, slot, left = piece.start, piece.start // SHORTEST, _between(tallies_ptr, own, own + 1)
            while left > 0:
                span = tl.load(spans_ptr + slot)
                start, length = piece.start + span % 2**SPAN_BITS, span >> SPAN_BITS
                unaligned.copy(literals_ptr + at - copied, data_ptr + at, (start - at).to(tl.int32))
                used = start - piece.packet_start - copied
                reference = Reference(used, copied + length, tl.load(distances_ptr + slot))
                format.write_reference(wire_ptr, layout, number, reference)
                at, copied = start + length, reference.copied
                number, slot, left = number + 1, slot + 1, left - 1
            unaligned.copy(literals_ptr + at - copied, data_ptr + at, (piece.stop - at).to(tl.int32))


@kernel(any_alignment=["wire_ptr"])
def seal_batch(wire_ptr, state_ptr, notes_ptr, status_ptr):
    if tl.load(status_ptr) == 0:
        format.write_number(
            wire_ptr, format.CHECKSUM_AT, tl.load(state_ptr + store.BATCHES) << 8 | format.VERSION
        )
        format.write_number(wire_ptr + format.CHECKSUM_AT, 8, tl.load(notes_ptr + SUM))
