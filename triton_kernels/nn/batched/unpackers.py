"""The warps that unpack the weight into the ring. A *team* of four owns one turn in every few, a tile each.

A warp works on three of its tiles at once, even across shares, so that no load waits for another:

    this one: it is stored        the next: its words and lists are loaded        the third: its bounds are

A tile is stored with no patches, and they are then added where they lie. That takes less of shared memory's
bandwidth, which the tensor cores need, than `reader`'s plane does.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.nn import reader
from bitwarp.triton_kernels.nn.batched import ring as rings
from bitwarp.triton_kernels.nn.batched import shares
from bitwarp.triton_kernels.nn.layout import COLUMNS, PAIRS, ROWS, SPARE, TILE_WORDS
from bitwarp.triton_kernels.tuples import repeat

_LISTS_AHEAD = tl.constexpr(256)  # bytes. A tile of Gaussian weights has about 40


class Cursor(NamedTuple):
    """A step of a share, and this warp's tile in that share's step 0."""

    index: tl.tensor
    step: tl.tensor
    steps: tl.tensor
    block: tl.tensor
    column: tl.tensor
    end_block: tl.tensor
    """That of the expert."""


class Spot(NamedTuple):
    """A tile to unpack. One outside the weight, or after the last share, names another in its place."""

    tile: tl.tensor
    block: tl.tensor
    is_wanted: tl.tensor
    is_inside: tl.tensor


@triton.jit
def _open(weight, work, schedule_ptr, blocks, index, step, member, T: tl.constexpr):
    """`blocks` is how many an expert has. Past the last share, the cursor stays in that one."""
    share = shares.find(work, schedule_ptr, tl.minimum(index, work.shares - 1))
    if T.transposed:
        block = 2 * share.first_step + member % 2
        column = tl.minimum(share.first_output // COLUMNS + member // 2, weight.across - 1)
    else:
        block, column = share.first_output // ROWS + member, share.first_step
    return Cursor(
        index, step, share.steps, share.expert * blocks + block, column, (share.expert + 1) * blocks
    )


@triton.jit
def _advance(weight, work, schedule_ptr, blocks, at, steps, member, T: tl.constexpr):
    """The cursor some steps on, and its spot."""
    at = Cursor(at.index, at.step + steps, at.steps, at.block, at.column, at.end_block)
    while at.step >= at.steps:
        at = _open(
            weight, work, schedule_ptr, blocks, at.index + tl.num_programs(0), at.step - at.steps, member, T
        )
    block, column = (at.block + 2 * at.step, at.column) if T.transposed else (at.block, at.column + at.step)
    nearest = tl.minimum(block, at.end_block - 1)
    return at, Spot(nearest * weight.across + column, nearest, at.index < work.shares, block == nearest)


@triton.jit
def _load_bounds(weight, spot):
    """A tile's four bounds, one in each lane. The assembler would wait at once for a scalar's load."""
    return tl.load(weight.bounds_ptr + 2 * spot.tile.to(tl.int64) + tl.arange(0, ptx.WARP) % 4)


@triton.jit
def _fetch(weight, spot, bounds):
    bounds, scalars = tl.minimum(bounds, weight.listed).to(tl.int32), ()
    for lane in tl.static_range(4):
        scalars += (tl.sum(tl.where(tl.arange(0, ptx.WARP) == lane, bounds, 0)),)
    return reader.fetch_between(weight, spot.tile.to(tl.int64), scalars[:2], scalars[2:])


@triton.jit
def _unpatched(tile, bases):
    """The pairs of both halves."""
    pairs = ()
    for half in tl.static_range(2):
        own = reader.unlodge(tile.words[half])
        for i in tl.static_range(PAIRS):
            pairs += ((own[i] & 0xFFFFFFFF - SPARE) + bases[i // 4],)
    return pairs


@triton.jit
def _store(memory, pairs):
    lane = tl.arange(0, ptx.WARP)
    own = memory + rings.vector_at(lane // 4, lane % 4)
    for i in tl.static_range(8):
        ptx.store_shared_vector(
            lane >= 0, own + rings.vector_at(i % 4 * 8, i // 4 * 4), pairs[4 * i : 4 * i + 4]
        )


@triton.jit
def _add_patch_if(mask, memory, place, patch):
    """It goes to the `SPARE` bits of one weight of its pair."""
    ptx.add_shared_if(mask, memory + rings.word_at(place), (patch & 31) << (place << 3 & 16 | 10))


@triton.jit
def _prefetch(weight, third_spot, next_bounds, T: tl.constexpr):
    """The lists of a block's tiles lie in a row. Prefetching words pays only where the blocks change."""
    if not T.transposed:
        ptx.prefetch(weight.lists_ptr + tl.minimum(next_bounds + _LISTS_AHEAD, weight.listed))
    elif T.batch > 128:
        line = tl.minimum(32 * tl.arange(0, ptx.WARP), TILE_WORDS - 1)
        ptx.prefetch(weight.words_ptr + third_spot.tile.to(tl.int64) * TILE_WORDS + line)


@triton.jit
def unpack_shares(weight, work, schedule_ptr, blocks, ring, warp, T: tl.constexpr):
    """`warp` counts from the first unpacker."""
    TEAMS: tl.constexpr = shares.WARPGROUPS - T.multipliers
    turn, member = warp // 4, warp % 4
    cursor = _open(weight, work, schedule_ptr, blocks, tl.program_id(0), turn * 0, member, T)
    cursor, spot = _advance(weight, work, schedule_ptr, blocks, cursor, turn, member, T)
    bounds, bases = _load_bounds(weight, spot), reader.bases_of(weight, spot.block)
    cursor, next_spot = _advance(weight, work, schedule_ptr, blocks, cursor, TEAMS, member, T)
    next_bounds = _load_bounds(weight, next_spot)
    tile = _fetch(weight, spot, bounds)
    while spot.is_wanted:
        cursor, third_spot = _advance(weight, work, schedule_ptr, blocks, cursor, TEAMS, member, T)
        rings.wait_until_free(ring, turn, T)  # no branch follows until the patches, so latencies overlap
        memory = rings.tiles_of(ring, turn, T) + member * rings.TILE_BYTES
        places, pairs = reader.first_places(tile), _unpatched(tile, bases)
        next_tile, bases = _fetch(weight, next_spot, next_bounds), reader.bases_of(weight, next_spot.block)
        _prefetch(weight, third_spot, next_bounds, T)
        next_bounds = _load_bounds(weight, third_spot)
        _store(memory, pairs)
        reader.apply_patches(_add_patch_if, memory, weight, tile, places)
        if T.transposed:  # past the last row, x has zeros, but another tile's NaN would still count
            if not spot.is_inside:
                _store(memory, repeat(tl.zeros([ptx.WARP], tl.uint32), 2 * PAIRS))
        rings.report_tile(ring, turn, T)
        tile, spot, next_spot = next_tile, next_spot, third_spot
        turn += TEAMS
