"""Finding equal packets: hash them, and compare each with the first that has its hash.

Packets may be of any length, so each is cut every `PIECE` bytes. A program owns `PIECES` pieces, and reads a
stretch of words from each at a time. The packets' first pieces come first. After them, each multiple of
`PIECE` in the data stands for one more piece of the packet that it lies in. A packet covers at least as many
of those multiples as it needs further pieces, so no table of pieces is built.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status, unaligned
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin import packets
from bitwarp.triton_kernels.scramble import scramble
from bitwarp.triton_kernels.search import last_at_most

PIECE, PIECES = tl.constexpr(1 << 12), tl.constexpr(16)
BLOCK = tl.constexpr(512)

_STRETCH = tl.constexpr(16)  # words


class Pieces(NamedTuple):
    live: tl.tensor
    packet: tl.tensor
    start: tl.tensor
    length: tl.tensor
    """Those two are the packet's."""
    first: tl.tensor
    """Where the piece starts in its packet."""
    count: tl.tensor


@triton.jit
def _bounds(offsets_ptr, packet, size):
    return packets.checked(tl.load(offsets_ptr + packet), tl.load(offsets_ptr + packet + 1), size)


@triton.jit
def _own_pieces(offsets_ptr, size, num_packets):
    piece = tl.program_id(0).to(tl.int64) * PIECES + tl.arange(0, PIECES)
    packet, cut = piece, (piece - num_packets) * PIECE
    if tl.max(cut) >= 0:
        zeros = tl.zeros_like(piece)
        packet = tl.where(
            cut < 0, piece, last_at_most(offsets_ptr, zeros, zeros + num_packets, cut, num_packets)
        )
    start, end, _ = _bounds(offsets_ptr, packet, size)
    first = tl.where(cut < 0, 0, cut - start // PIECE * PIECE)
    live = (cut < 0) | ((start < cut) & (first < end - start))
    count = tl.where(live, tl.minimum(end - start - first, PIECE), 0).to(tl.int32)
    return Pieces(live, packet, start, end - start, first, count)


@triton.jit
def _stretch(data_ptr, size, last, start, count, done):
    """A row of words for each piece, from its word `done` on, and no byte after its `count`."""
    word = done + tl.arange(0, _STRETCH)[None, :]
    left, skew = count[:, None] - 8 * word, (start & 7).to(tl.int32)[:, None]
    words_ptr = (data_ptr.to(tl.pointer_type(tl.uint64)) + (start >> 3))[:, None] + word
    # Only the data's last word can be partial. It is at most this far on.
    whole = tl.minimum((size >> 3) - (start >> 3), PIECE).to(tl.int32)[:, None]
    low = tl.load(words_ptr, mask=(left > 0) & (word < whole), other=last)
    high = tl.load(words_ptr + 1, mask=(left > 0) & (word + 1 < whole), other=last)
    words = unaligned.straddling(low, high, (8 * skew).to(tl.uint64))
    # A shift drops the bytes after the piece's end from its last word.
    return tl.where(left > 0, words << (8 * tl.maximum(8 - left, 0) & 63).to(tl.uint64), 0)


@kernel
def hash_packets(
    data_ptr, offsets_ptr, hashes_ptr, refuted_ptr, size: tl.int64, num_packets: tl.int64, seed: tl.int64
):
    """Add up the pieces' hashes, so that they can come in any order. Clear `refuted`.

    A piece's is NH: the sum over its words of the product of their halves, after a secret key is added.
    """
    own, last = _own_pieces(offsets_ptr, size, num_packets), unaligned.last_word(data_ptr, size)
    tl.store(refuted_ptr + own.packet, 0, mask=own.live)
    sums, done, most = tl.zeros([PIECES, _STRETCH], tl.uint64), tl.full((), 0, tl.int32), tl.max(own.count)
    while 8 * done < most:
        word = done + tl.arange(0, _STRETCH)[None, :]
        keyed = _stretch(data_ptr, size, last, own.start + own.first, own.count, done) + scramble(
            (seed + word).to(tl.uint64)
        )
        product = ptx.multiply_wide(keyed.to(tl.uint32), (keyed >> 32).to(tl.uint32))
        sums += tl.where(8 * word < own.count[:, None], product, 0)
        done += _STRETCH
    place = scramble((own.first + own.count - seed).to(tl.uint64))
    tl.atomic_add(
        hashes_ptr + own.packet, scramble(tl.sum(sums, 1) + place).to(tl.int64), own.live, "relaxed"
    )


@kernel
def confirm(data_ptr, offsets_ptr, firsts_ptr, refuted_ptr, size: tl.int64, num_packets: tl.int64):
    """Flag the packets that differ from the one that `firsts` names."""
    own, last = _own_pieces(offsets_ptr, size, num_packets), unaligned.last_word(data_ptr, size)
    other = tl.load(firsts_ptr + own.packet)
    other_start, other_end, _ = _bounds(offsets_ptr, other, size)
    as_long = other_end - other_start == own.length
    count = tl.where(as_long & (other != own.packet), own.count, 0)
    differences, done, most = tl.zeros([PIECES, _STRETCH], tl.uint64), tl.full((), 0, tl.int32), tl.max(count)
    while 8 * done < most:
        ours = _stretch(data_ptr, size, last, own.start + own.first, count, done)
        differences |= ours ^ _stretch(data_ptr, size, last, other_start + own.first, count, done)
        done += _STRETCH
    differs = (as_long == 0) | (tl.max((differences != 0).to(tl.int32), 1) != 0)
    tl.store(refuted_ptr + own.packet, 1, mask=own.live & differs)


@triton.jit
def _differs(data_ptr, offsets_ptr, size, other, start, length):
    """Whether packet `other` has another length, or other bytes."""
    other_start, other_end, _ = _bounds(offsets_ptr, other, size)
    differs, first = other_end - other_start != length, tl.zeros_like(length)
    while (first < length) & ~differs:
        at = first + tl.arange(0, BLOCK)
        ours = tl.load(data_ptr + start + at, at < length, 0)
        differs = tl.max((ours != tl.load(data_ptr + other_start + at, at < length, 0)).to(tl.int32)) > 0
        first += BLOCK
    return differs


@triton.jit
def _search(data_ptr, offsets_ptr, size, packet, order_ptr):
    """The first packet in `order` with the same bytes. At the latest, it meets itself."""
    start, end, _ = _bounds(offsets_ptr, packet, size)
    while _differs(data_ptr, offsets_ptr, size, tl.load(order_ptr), start, end - start):
        order_ptr += 1
    return tl.load(order_ptr)


@kernel
def resolve(
    data_ptr,
    offsets_ptr,
    firsts_ptr,
    refuted_ptr,
    order_ptr,
    places_ptr,
    status_ptr,
    size: tl.int64,
    num_packets: tl.int64,
):
    """One program owns `BLOCK` packets, and checks their offsets.

    A refuted packet tries those of its hash, from its place in `order`.
    """
    packet = tl.program_id(0).to(tl.int64) * BLOCK
    end, owned = tl.minimum(packet + BLOCK, num_packets), packet + tl.arange(0, BLOCK)
    starts = tl.load(offsets_ptr + tl.minimum(owned, num_packets))
    valid = packets.checked(starts, tl.load(offsets_ptr + tl.minimum(owned + 1, num_packets)), size)[2]
    status.report(status_ptr, status.BAD_DATA, tl.min(valid.to(tl.int32)) == 0)
    if tl.max(tl.load(refuted_ptr + owned, mask=owned < end, other=0)) != 0:
        while packet < end:
            if tl.load(refuted_ptr + packet) != 0:
                others_ptr = order_ptr + tl.load(places_ptr + packet) + 1
                tl.store(firsts_ptr + packet, _search(data_ptr, offsets_ptr, size, packet, others_ptr))
            packet += 1
