"""From leads to matches. One warp owns one piece, and takes its cells' leads in turn.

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
from bitwarp.triton_kernels.rabin.redundancy import anchors, notes, pieces, store
from bitwarp.triton_kernels.rabin.redundancy.format import CELL, SHORTEST

SPAN_BITS = tl.constexpr(16)  # a match's span is its start in the piece, and above that its length

_BACK, _AHEAD = tl.constexpr(128), tl.constexpr(512)  # bytes compared at a time


@triton.jit
def _count_repeats(ring, batch_ptr, first, distance, most, STEP: tl.constexpr, BLOCK: tl.constexpr):
    """How many bytes in a row repeat, from the place `first` in steps of 1 or -1, up to `most`."""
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
def _next_lead(leads_ptr, cell, last_cell):
    """The first cell of the next 32 that has a lead, and that lead. With none, the last of them."""
    lane = tl.arange(0, ptx.WARP)
    leads = tl.load(leads_ptr + cell + lane, mask=cell + lane <= last_cell, other=anchors.NONE)
    skipped = tl.min(tl.where(leads != anchors.NONE, lane, ptx.WARP - 1))
    return cell + skipped, tl.sum(tl.where(lane == skipped, leads, 0))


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
):
    """`tallies` is a zero, each piece's number of matches, and then each piece's number of matched bytes."""
    count, matched = tl.full((), 0, tl.int32), tl.full((), 0, tl.int64)
    if notes.all_is_well(notes_ptr):
        piece = pieces.own_piece(offsets_ptr, num_packets)
        ring, origin = store.open_ring(store_ptr, store_size, state_ptr), tl.load(offsets_ptr)
        cursor, limit = piece.start - origin, piece.stop - origin
        cell = tl.maximum(piece.start // CELL - 1, 0)
        last_cell = tl.minimum(piece.stop // CELL + 1, num_cells - 1)
        while (cell <= last_cell) & (limit - cursor >= SHORTEST):
            cell, lead = _next_lead(leads_ptr, cell, last_cell)
            if lead != anchors.NONE:
                distance, anchor = anchors.unpack(lead, cell, origin)
                floor = tl.minimum(tl.maximum(cursor, distance - ring.held), limit)
                anchor = tl.minimum(tl.maximum(anchor, floor), limit)
                behind, before = (anchor - floor).to(tl.int32), (limit - anchor).to(tl.int32)
                back = _count_repeats(ring, data_ptr + origin, anchor - 1, distance, behind, -1, _BACK)
                ahead = _count_repeats(ring, data_ptr + origin, anchor, distance, before, 1, _AHEAD)
                if back + ahead >= SHORTEST:
                    slot, start = piece.start // SHORTEST + count, origin + anchor - back - piece.start
                    tl.store(spans_ptr + slot, (back + ahead) << SPAN_BITS | start.to(tl.int32))
                    tl.store(distances_ptr + slot, distance)
                    count, matched, cursor = count + 1, matched + back + ahead, anchor + ahead
                    cell = tl.maximum(cell, (origin + cursor) // CELL - 1)
            cell += 1
    tl.store(tallies_ptr, 0, mask=tl.program_id(0) == 0)
    tl.store(tallies_ptr + 1 + tl.program_id(0), count)
    tl.store(tallies_ptr + 1 + tl.num_programs(0) + tl.program_id(0), matched)
