"""Dealing packets of any length out to programs. One program, a single warp, owns one *piece* of a packet.

A packet is cut every `PIECE` bytes from its start. Its pieces are numbered from

    first_piece = its number + its offset // PIECE

That leaves it enough numbers, keeps the pieces in the order of their bytes, and takes no running total. A
number that is left over gets no bytes. A launch has a program for each packet and each `PIECE` of the buffer.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import search
from bitwarp.triton_kernels.rabin.redundancy import format

PIECE = format.LONGEST


class Piece(NamedTuple):
    packet: tl.tensor
    part: tl.tensor
    """How many of the packet's pieces come before. It is negative before the first packet."""
    packet_start: tl.tensor
    packet_stop: tl.tensor
    start: tl.tensor
    stop: tl.tensor


@triton.jit
def first_piece(packet, offset):
    return packet + offset // PIECE


@triton.jit
def find_piece(offsets_ptr, num_packets, piece, num_pieces):
    """If the offsets are invalid, it is of any one packet."""
    lowest = tl.maximum(piece - (num_pieces - num_packets), 0)
    count = tl.minimum(piece + 1, num_packets) - lowest
    packet = search.last_at_most_by_warp(offsets_ptr, count, piece, lowest, PIECE)
    packet_start, packet_stop = tl.load(offsets_ptr + packet), tl.load(offsets_ptr + packet + 1)
    part = piece - first_piece(packet, packet_start)
    start = tl.where(part < 0, packet_stop, tl.minimum(packet_start + part * PIECE, packet_stop))
    return Piece(packet, part, packet_start, packet_stop, start, tl.minimum(start + PIECE, packet_stop))


@triton.jit
def own_piece(offsets_ptr, num_packets):
    return find_piece(offsets_ptr, num_packets, tl.program_id(0).to(tl.int64), tl.num_programs(0))


@triton.jit
def cut(piece, start, stop):
    """What of a piece lies between two places."""
    start, stop = tl.maximum(piece.start, start), tl.minimum(piece.stop, stop)
    return Piece(piece.packet, piece.part, piece.packet_start, piece.packet_stop, start, stop)
