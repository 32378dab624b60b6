"""A warp whose lanes each own a piece, and so each have a run of bytes to copy or to compare.

A lane that went through its own run would touch another line of the cache than its neighbours at each step.
So the lanes help each other. Short runs go four at a time, each to a *team* of 8 lanes, and long ones go to
the whole warp in turn:

    owner = first(is_long)
    while owner < ptx.WARP:
        ...  # scalar code, on `pick(values, owner)`
        owner = first(is_long, owner + 1)
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, unaligned

SHORT = tl.constexpr(128)  # bytes

_TEAM, _TEAMS = tl.constexpr(8), tl.constexpr(4)


@triton.jit
def some(holds):
    return tl.max(holds.to(tl.int32)) != 0


@triton.jit
def first(holds, start=0):
    """The first lane from `start` on for which it holds, or else 32."""
    lane = tl.arange(0, ptx.WARP)
    return tl.min(tl.where(holds & (lane >= start), lane, ptx.WARP))


@triton.jit
def pick(values, owner):
    """One lane's int as a scalar. A sum of int32s is one instruction, so an int64 goes by halves."""
    own = tl.where(tl.arange(0, ptx.WARP) == owner, values, 0)
    picked = tl.sum(own.to(tl.int32))
    if values.dtype == tl.int64:
        picked = tl.sum((own >> 32).to(tl.int32)).to(tl.int64) << 32 | picked.to(tl.uint32).to(tl.int64)
    return picked


@triton.jit
def _pick_address(ptr, owner):
    return pick(ptr.to(tl.int64), owner).to(tl.pointer_type(tl.uint8))


@triton.jit
def _address_from(ptr, owner):
    address = ptr.to(tl.int64)
    low = ptx.from_lane(address.to(tl.uint32), owner)
    high = ptx.from_lane((address >> 32).to(tl.uint32), owner)
    return (high.to(tl.int64) << 32 | low.to(tl.int64)).to(tl.pointer_type(tl.uint8))


@triton.jit
def _share_runs(a_ptr, b_ptr, count, turn, STEP: tl.constexpr):
    """Give the teams the runs of four lanes from `turn` on, each from a member's own first byte on."""
    lane = tl.arange(0, ptx.WARP)
    owner, member = turn + lane // _TEAM, lane % _TEAM
    left = ptx.from_lane(count.to(tl.uint32), owner).to(tl.int32) - member
    return _address_from(a_ptr, owner) + member * STEP, _address_from(b_ptr, owner) + member * STEP, left


@triton.jit
def copy(target_ptr, source_ptr, count, FRESH: tl.constexpr = False):
    """`unaligned.copy` for each lane. No target may overlap a source."""
    CACHE: tl.constexpr = ".cg" if FRESH else ""
    count = count.to(tl.int32)
    short = tl.where(count <= SHORT, count, 0)
    turn = first(short > 0) & -_TEAMS
    while turn < ptx.WARP:
        to_ptr, from_ptr, left = _share_runs(target_ptr, source_ptr, short, turn, 1)
        values = ()
        for at in tl.static_range(0, SHORT, _TEAM):
            values += (tl.load(from_ptr + at, mask=left > at, cache_modifier=CACHE),)
        for at in tl.static_range(0, SHORT, _TEAM):
            tl.store(to_ptr + at, values[at // _TEAM], mask=left > at)
        turn = first(short > 0, turn + _TEAMS) & -_TEAMS
    owner = first(count > SHORT)
    while owner < ptx.WARP:
        unaligned.copy(
            _pick_address(target_ptr, owner), _pick_address(source_ptr, owner), pick(count, owner), FRESH
        )
        owner = first(count > SHORT, owner + 1)


@triton.jit
def count_equal(a_ptr, b_ptr, most, STEP: tl.constexpr):
    """For each lane, how many bytes in a row are equal, in steps of 1 or -1. `most` is `SHORT` or less."""
    lane, counts = tl.arange(0, ptx.WARP), tl.zeros_like(most)
    turn = first(most > 0) & -_TEAMS
    while turn < ptx.WARP:
        ours_ptr, theirs_ptr, left = _share_runs(a_ptr, b_ptr, most, turn, STEP)
        run = left
        for at in tl.static_range(SHORT - _TEAM, -1, -_TEAM):
            ours = tl.load(ours_ptr + at * STEP, mask=left > at, other=0)
            run = tl.where(ours == tl.load(theirs_ptr + at * STEP, mask=left > at, other=0), run, at)
        shortest = (run + lane % _TEAM).to(tl.uint32)
        for step in tl.static_range(3):
            shortest = tl.minimum(shortest, ptx.from_lane(shortest, lane ^ 2**step))
        found = ptx.from_lane(shortest, lane % _TEAMS * _TEAM).to(tl.int32)
        counts = tl.where(lane & -_TEAMS == turn, found, counts)
        turn = first(most > 0, turn + _TEAMS) & -_TEAMS
    return counts
