"""Dealing packets of any length out to programs. A lane owns a *piece* of a packet, and a program a *group*.

A packet is cut every `PIECE` bytes from its start. A program is a single warp, whose first G lanes own G
numbers in a row, where G = 2^`group_bits`. A piece has the number

    its packet's number + its offset * G // PIECE

That keeps the pieces in the order of their bytes, and takes no running total. A number that is left over gets
no bytes. So a group has up to G short packets, but however long ones lie among them, its pieces all start
within `PIECE` bytes. A launch has a program for each G packets and each `PIECE` of the buffer.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, search
from bitwarp.triton_kernels.rabin.redundancy import format

PIECE = format.LONGEST
FEWEST_GROUPS = 8192  # that the packets must make for G to grow: twice the warps that an H100 runs at once

_PIECE_BITS = tl.constexpr(PIECE.value.bit_length() - 1)


class Piece(NamedTuple):
    number: tl.tensor
    is_owned: tl.tensor
    """The lanes past the first G repeat the last number, with no bytes."""
    packet: tl.tensor
    part: tl.tensor
    """How many of the packet's pieces come before. It is negative before the first, and between two."""
    packet_start: tl.tensor
    packet_stop: tl.tensor
    start: tl.tensor
    stop: tl.tensor


def group_bits_for(packets: int) -> int:
    return min((packets // (2 * FEWEST_GROUPS)).bit_length(), 5)


@triton.jit
def first_piece(packet, offset, group_bits):
    return packet + (offset >> (_PIECE_BITS - group_bits))


@triton.jit
def count_numbers(group_bits):
    return tl.num_programs(0).to(tl.int64) << group_bits


@triton.jit
def find_group(offsets_ptr, num_packets, group, num_groups, group_bits):
    """Each lane's piece. If the offsets are invalid, it is of any one packet."""
    lane, last_lane = tl.arange(0, ptx.WARP), (1 << group_bits) - 1
    first = group.to(tl.int64) << group_bits
    lowest = tl.maximum(first + num_packets - (num_groups.to(tl.int64) << group_bits), 0)
    count = tl.minimum(first + 1, num_packets) - lowest
    earliest = search.last_at_most_by_warp(offsets_ptr, count, first, lowest, shift=_PIECE_BITS - group_bits)

    # Each later packet that starts in the group sets the bit of its first lane.
    later = earliest + 1 + lane
    live = (lane < last_lane) & (later < num_packets)
    opens = first_piece(later, tl.load(offsets_ptr + later, mask=live, other=0), group_bits) - first
    opened = tl.sum((live & (opens <= last_lane)).to(tl.int32) << (opens & 31).to(tl.int32))
    own = tl.minimum(lane, last_lane)
    packet = tl.minimum(earliest + ptx.popcount((opened << (31 - own)).to(tl.uint32)), num_packets - 1)

    packet_start, packet_stop = tl.load(offsets_ptr + packet), tl.load(offsets_ptr + packet + 1)
    beyond = first + own - first_piece(packet, packet_start, group_bits)
    part = tl.where((lane == own) & (beyond & last_lane == 0), beyond >> group_bits, -1)
    start = tl.where(part < 0, packet_stop, tl.minimum(packet_start + part * PIECE, packet_stop))
    stop = tl.minimum(start + PIECE, packet_stop)
    return Piece(first + own, lane == own, packet, part, packet_start, packet_stop, start, stop)


@triton.jit
def own_group(offsets_ptr, num_packets, group_bits):
    return find_group(offsets_ptr, num_packets, tl.program_id(0), tl.num_programs(0), group_bits)


@triton.jit
def cut(piece, start, stop):
    """What of a piece lies between two places."""
    number, is_owned, packet, part, packet_start, packet_stop, own_start, own_stop = piece
    start, stop = tl.maximum(own_start, start), tl.minimum(own_stop, stop)
    return Piece(number, is_owned, packet, part, packet_start, packet_stop, start, stop)
