"""One warp reads a run of tiles, in the terms of `layout`. Its tensors have 32 elements, one for each lane.

A tile's patches are scattered into a plane of zeros. Each lane then reads its own, zero or not, and leaves
zeros behind. So a weight takes two instructions whatever its value, and no lane branches.

Given a true link, no other bytes can lead it outside its memory.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.nn.layout import (
    BELOW,
    PAIRS,
    PLANE,
    ROWS,
    SKIP,
    SPARE,
    TILE_WORDS,
    WORDS,
    base_pair,
)
from bitwarp.triton_kernels.tuples import repeat

_FETCHED = tl.constexpr(2 * ptx.WARP)  # bytes of each list. Few tiles have more


class Tile(NamedTuple):
    """All that is loaded at once. No address in it depends on another of its loads."""

    words: tuple
    """For each half."""
    entry: tl.tensor
    gaps: tuple
    starts: tuple
    """Of its entries and of its gaps."""
    ends: tuple


@triton.jit
def clear(plane):
    lane = tl.arange(0, ptx.WARP)
    for i in tl.static_range(PLANE // 512):
        ptx.store_shared_vector(lane >= 0, plane + 512 * i + 16 * lane, repeat(lane * 0, 4))


@triton.jit
def bases_of(weight, block):
    """For each of this lane's four rows."""
    bases = ()
    for i in tl.static_range(4):
        bases += (base_pair(weight, block * ROWS + 8 * i + tl.arange(0, ptx.WARP) // 4),)
    return bases


@triton.jit
def bounds_of(weight, tile):
    entries, gaps = tl.load(weight.bounds_ptr + 2 * tile), tl.load(weight.bounds_ptr + 2 * tile + 1)
    return tl.minimum(entries, weight.listed).to(tl.int32), tl.minimum(gaps, weight.listed).to(tl.int32)


@triton.jit
def _load_entry(weight, start):
    return tl.load(weight.lists_ptr.to(tl.pointer_type(tl.uint16)) + (start >> 1) + tl.arange(0, ptx.WARP))


@triton.jit
def _load_gaps(weight, start):
    gaps_ptr = weight.lists_ptr + start + 2 * tl.arange(0, ptx.WARP)
    return tl.load(gaps_ptr), tl.load(gaps_ptr + 1)


@triton.jit
def fetch(weight, tile, starts):
    """`starts` is the `ends` of the tile before, or else `bounds_of` this one."""
    return fetch_between(weight, tile, starts, bounds_of(weight, tile + 1))


@triton.jit
def fetch_between(weight, tile, starts, ends):
    words_ptr, left, right = weight.words_ptr + tile * TILE_WORDS + 2 * tl.arange(0, ptx.WARP), (), ()
    entry, gaps = _load_entry(weight, starts[0]), _load_gaps(weight, starts[1])
    for i in tl.static_range(WORDS):
        pair = ptx.stream_pair(words_ptr + i * 2 * ptx.WARP)
        left, right = left + (pair[0],), right + (pair[1],)
    return Tile((left, right), entry, gaps, starts, ends)


@triton.jit
def _apply_entries(apply: tl.constexpr, memory, entry, size):
    entry = entry.to(tl.int32)
    apply(2 * tl.arange(0, ptx.WARP) < size, memory, entry >> 5, entry)


@triton.jit
def _find_places(origin, gaps):
    """Each lane has two gaps. Returns the place of its second."""
    return origin + ptx.sum_through_lane(gaps[0].to(tl.int32) + gaps[1].to(tl.int32))


@triton.jit
def _apply_gaps(apply: tl.constexpr, memory, place, gaps, size):
    at, first, second = 2 * tl.arange(0, ptx.WARP), gaps[0].to(tl.int32), gaps[1].to(tl.int32)
    patch = tl.full([ptx.WARP], BELOW, tl.int32)
    apply((at < size) & (first != SKIP), memory, place - second & PLANE - 1, patch)
    apply((at + 1 < size) & (second != SKIP), memory, place & PLANE - 1, patch)


@triton.jit
def apply_patches(apply: tl.constexpr, memory, weight, tile, places):
    """Call `apply(mask, memory, place, patch)` for all of a tile's. A patch is the lowest five bits.

    `places` is `first_places(tile)`. Its shuffles are slow, so a caller may start them before other work.
    """
    ptx.sync_warp()
    entries, gaps = tile.starts
    _apply_entries(apply, memory, tile.entry, tile.ends[0] - entries)
    _apply_gaps(apply, memory, places, tile.gaps, tile.ends[1] - gaps)
    if tl.maximum(tile.ends[0] - entries, tile.ends[1] - gaps) > _FETCHED:
        while entries + _FETCHED < tile.ends[0]:
            entries += _FETCHED
            _apply_entries(apply, memory, _load_entry(weight, entries), tile.ends[0] - entries)
        while gaps + _FETCHED < tile.ends[1]:
            gaps += _FETCHED
            more = _load_gaps(weight, gaps)
            places = _find_places(ptx.last_lane(places), more)
            _apply_gaps(apply, memory, places, more, tile.ends[1] - gaps)
    ptx.sync_warp()


@triton.jit
def first_places(tile):
    return _find_places(0, tile.gaps)


@triton.jit
def _put_in_plane_if(mask, plane, place, patch):
    """It goes to bits 2 to 6 of its byte, where the `SPARE` bits of an odd byte lie."""
    ptx.store_shared_byte_if(mask, plane + place, patch << 2)


@triton.jit
def scatter_patches(plane, weight, tile):
    apply_patches(_put_in_plane_if, plane, weight, tile, first_places(tile))


@triton.jit
def unlodge(words):
    """A half's 16 pairs, with anything in their `SPARE` bits."""
    for i in tl.static_range(PAIRS - WORDS):
        lodger = ptx.pick_bits(words[2 * i + 1] >> 5, words[2 * i] >> 10, 0x001F001F)
        words += (ptx.pick_bits(words[WORDS - 1] << (5 - i), lodger, 0x03FF03FF),)
    return words


@triton.jit
def decode_half(plane, words, bases, SIDE: tl.constexpr):
    """This lane's 16 pairs of bfloat16 in half 0 or 1. It clears its part of the plane."""
    lane, patches = tl.arange(0, ptx.WARP), ()
    for i in tl.static_range(2):
        address = plane + 512 * (2 * SIDE + i) + 16 * lane
        patches += ptx.load_shared_vector(address)
        ptx.store_shared_vector(lane >= 0, address, repeat(lane * 0, 4))
    words, pairs = unlodge(words), ()
    for i in tl.static_range(PAIRS):
        pairs += (ptx.pick_bits(words[i], patches[i // 2] << (i % 2 * 8), SPARE) + bases[i // 4],)
    return pairs
