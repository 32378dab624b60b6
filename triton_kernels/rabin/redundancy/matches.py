"""From leads to matches. One lane owns one piece, and takes its cells' leads in turn.

                cursor         anchor
    piece   | match |  <- back   |   ahead ->  | ...

It compares bytes both ways from the anchor, back no further than the last match. The leads that a match
covers are passed over, so the work is linear in the piece. Those just outside it are tried too, as a small
packet often has no anchor of its own.

No match is shorter than `SHORTEST`, so a piece's fit in the scratch from slot `piece.start // SHORTEST` on.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import anchors, lanes, notes, pieces, store
from bitwarp.triton_kernels.rabin.redundancy.format import CELL, SHORTEST

SPAN_BITS = tl.constexpr(16)  # a match's span is its start in the piece, and above that its length

_BACK, _AHEAD = tl.constexpr(128), tl.constexpr(512)  # bytes compared at a time
_FEW_CELLS = tl.constexpr(8)  # which a lane goes through by itself


@triton.jit
def _count_by_warp(ring, batch_ptr, first, distance, most, STEP: tl.constexpr, BLOCK: tl.constexpr):
    count = tl.full((), 0, tl.int32)
    while count < most:
        place, lane = first + count * STEP, tl.arange(0, BLOCK)
        source_ptr, room = store.locate(ring, batch_ptr, place - distance, STEP)
        compared = tl.minimum(tl.minimum(most - count, BLOCK), room).to(tl.int32)
        ours = tl.load(batch_ptr + place + lane * STEP, mask=lane < compared, other=0)
        theirs = tl.load(source_ptr + lane * STEP, mask=lane < compared, other=0)
        run = tl.min(tl.where(ours == theirs, compared, lane))
        count += run
        most = tl.where(run < compared, count, most)
    return count


@triton.jit
def _count_repeats(ring, batch_ptr, first, distance, most, STEP: tl.constexpr, BLOCK: tl.constexpr):
    """How many bytes in a row repeat, from the place `first` in steps of 1 or -1, up to `most`."""
    source_ptr, room = store.locate(ring, batch_ptr, first - distance, STEP)
    is_long = (most > lanes.SHORT) | ((most > 0) & (most > room))
    counts = lanes.count_equal(batch_ptr + first, source_ptr, tl.where(is_long, 0, most), STEP)
    owner = lanes.first(is_long)
    while owner < ptx.WARP:
        place, own_distance = lanes.pick(first, owner), lanes.pick(distance, owner)
        count = _count_by_warp(ring, batch_ptr, place, own_distance, lanes.pick(most, owner), STEP, BLOCK)
        counts = tl.where(tl.arange(0, ptx.WARP) == owner, count, counts)
        owner = lanes.first(is_long, owner + 1)
    return counts


@triton.jit
def _skip_to_lead(leads_ptr, cell, last_cell, live):
    """Move a lane with many cells to the first of its next 32 that has a lead, or else to the last."""
    lane, has_many = tl.arange(0, ptx.WARP), live & (last_cell - cell >= _FEW_CELLS)
    owner = lanes.first(has_many)
    while owner < ptx.WARP:
        ahead = lanes.pick(cell, owner) + lane
        leads = tl.load(leads_ptr + ahead, mask=ahead <= lanes.pick(last_cell, owner), other=anchors.NONE)
        cell += tl.where(lane == owner, tl.minimum(lanes.first(leads != anchors.NONE), ptx.WARP - 1), 0)
        owner = lanes.first(has_many, owner + 1)
    return cell


@kernel(any_alignment=["offsets_ptr"])
def find_matches(
    data_ptr,
    offsets_ptr,
    leads_ptr,
    spans_ptr,
    distances_ptr,
    tallies_ptr,
    store_ptr,
    state_ptr,
    notes_ptr,
    num_packets: tl.int64,
    num_cells: tl.int64,
    store_size: tl.int64,
    group_bits: tl.int32,
):
    """`tallies` is a zero, each piece's number of matches, and then each piece's number of matched bytes."""
    lane = tl.arange(0, ptx.WARP)
    count, matched = tl.zeros([ptx.WARP], tl.int32), tl.zeros([ptx.WARP], tl.int32)
    if notes.all_is_well(notes_ptr):
        piece = pieces.own_group(offsets_ptr, num_packets, group_bits)
        ring, origin = store.open_ring(store_ptr, store_size, state_ptr), tl.load(offsets_ptr)
        cursor, limit = piece.start - origin, piece.stop - origin
        cell = tl.maximum(piece.start // CELL - 1, 0)
        last_cell = tl.minimum(piece.stop // CELL + 1, num_cells - 1)
        live = (cell <= last_cell) & (limit - cursor >= SHORTEST)
        while lanes.some(live):
            cell = _skip_to_lead(leads_ptr, cell, last_cell, live)
            lead = tl.load(leads_ptr + cell, mask=live & (cell <= last_cell), other=anchors.NONE)
            if lanes.some(lead != anchors.NONE):
                distance, anchor = anchors.unpack(tl.maximum(lead, 0), cell, origin)
                floor = tl.minimum(tl.maximum(cursor, distance - ring.held), limit)
                anchor = tl.minimum(tl.maximum(anchor, floor), limit)
                behind = tl.where(lead != anchors.NONE, (anchor - floor).to(tl.int32), 0)
                before = tl.where(lead != anchors.NONE, (limit - anchor).to(tl.int32), 0)
                back = _count_repeats(ring, data_ptr + origin, anchor - 1, distance, behind, -1, _BACK)
                ahead = _count_repeats(ring, data_ptr + origin, anchor, distance, before, 1, _AHEAD)
                found = back + ahead >= SHORTEST
                slot, start = piece.start // SHORTEST + count, origin + anchor - back - piece.start
                tl.store(spans_ptr + slot, (back + ahead) << SPAN_BITS | start.to(tl.int32), mask=found)
                tl.store(distances_ptr + slot, distance, mask=found)
                count, matched = count + found.to(tl.int32), matched + tl.where(found, back + ahead, 0)
                cursor = tl.where(found, anchor + ahead, cursor)
                cell = tl.where(found, tl.maximum(cell, (origin + cursor) // CELL - 1), cell)
            cell += 1
            live = (cell <= last_cell) & (limit - cursor >= SHORTEST)
    own_ptr = tallies_ptr + 1 + (tl.program_id(0).to(tl.int64) << group_bits) + lane
    tl.store(tallies_ptr, 0, mask=tl.program_id(0) == 0)
    tl.store(own_ptr, count, mask=lane >> group_bits == 0)
    tl.store(own_ptr + pieces.count_numbers(group_bits), matched, mask=lane >> group_bits == 0)
