"""Finding where the batch may repeat earlier traffic. One thread owns one *cell*, 64 bytes of the data.

A cell's *anchor* is the first window that ends in it and whose fingerprint is a hit. Content that comes again
has the same hits, so many of its anchors are the same too, however it is cut into packets. A cell with no
hit takes its first window, as a run of one byte or of a short pattern may have none at all. Two tables give
the place at which an anchor with the same hash stopped:

    the index    the last one in earlier batches, counted from the start of all traffic. It is kept
    firsts       the first one in this batch, counted back from the batch's end

Both keep the largest entry, so the order of the programs doesn't matter, and zero means none. A place whose
last bytes equal the anchor's gives the cell a *lead*, a distance at which a match is worth trying.

An anchor is its hash, and a lead its distance, above six bits that say where in the cell the window ends.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.rabin import collect, packets, scan, tables
from bitwarp.triton_kernels.rabin.redundancy import notes, store
from bitwarp.triton_kernels.rabin.redundancy.format import CELL, FILTERED, MASK_BITS, WINDOW

CELLS = block_size(128)
NONE = tl.constexpr(-1)

_FIRSTS_IN_TILE = tl.constexpr(2 * scan.TILE.value // CELL.value)
# A fingerprint's low bits. A hit's five are zero, and two more make room for a sign.
_UNHASHED = tl.constexpr(7)


@triton.jit
def unpack(packed, cell, origin):
    """The hash of an anchor or the distance of a lead, and the place at which its window stops."""
    return packed // CELL, cell * CELL + packed % CELL + 1 - origin


@triton.jit
def _keep_largest(ptr, entry, live):
    """Looking first spares the atomics where many cells have one hash, as in a run of zeros."""
    tl.atomic_max(ptr, entry, mask=live & (tl.load(ptr, mask=live) < entry), sem="relaxed")


@triton.jit
def _bits_from(first):
    """A cell's bits from number `first` on, which may be any number."""
    ones = tl.full(first.shape, -1, tl.int64)
    return tl.where(first < CELL, ones << tl.minimum(tl.maximum(first, 0), CELL - 1), 0)


@kernel
def scan_batch(
    data_ptr,
    bitmap_ptr,
    counts_ptr,
    firsts_ptr,
    tallying_ptr,
    state_ptr,
    notes_ptr,
    size: tl.int64,
    R: tl.constexpr,
    CLMAD: tl.constexpr,
):
    """One program marks one tile's hits, and clears two entries of `firsts` for each of its cells.

    `tallying` is the state of a running total, which is cleared too.
    """
    scan.mark_hits(data_ptr, bitmap_ptr, counts_ptr, (tallying_ptr,), size, None, R, 2**MASK_BITS - 1, CLMAD)
    entry = tl.program_id(0).to(tl.int64) * _FIRSTS_IN_TILE + tl.arange(0, _FIRSTS_IN_TILE)
    tl.store(firsts_ptr + entry, 0, mask=entry < 2 * (size // CELL + 1))
    notes.begin(notes_ptr, tl.load(state_ptr + store.SEEN))


@kernel(any_alignment=["offsets_ptr"])
def find_anchors(
    data_ptr,
    offsets_ptr,
    bitmap_ptr,
    anchors_ptr,
    firsts_ptr,
    notes_ptr,
    size: tl.int64,
    num_packets: tl.int64,
    num_cells: tl.int64,
    R: tl.constexpr,
):
    """The first programs check the offsets too, so there must be enough for that."""
    thread = tl.arange(0, CELLS)
    lookup = ptx.shared_memory(tables.SIZE)
    tables.build(lookup, thread, R)
    tl.debug_barrier()

    cell = tl.program_id(0).to(tl.int64) * CELLS + thread
    origin, end, _ = packets.checked(tl.load(offsets_ptr), tl.load(offsets_ptr + num_packets), size)
    hits = tl.load(bitmap_ptr.to(tl.pointer_type(tl.int64)) + cell, mask=cell < num_cells, other=0)
    inside = _bits_from(origin + WINDOW - 1 - cell * CELL) & (_bits_from(end - cell * CELL) ^ -1)
    hits = tl.where(hits & inside != 0, hits & inside, inside)
    low, high = ptx.trailing_zeros(hits.to(tl.int32)), ptx.trailing_zeros((hits >> 32).to(tl.int32))
    last = (tl.where(low < 32, low, 32 + high) % CELL).to(tl.int64)
    stop = tl.where(hits != 0, cell * CELL + last + 1, WINDOW)
    key = (collect.fingerprint_at(lookup, data_ptr, end, stop - WINDOW, R) >> _UNHASHED).to(tl.int64)
    tl.store(anchors_ptr + cell, tl.where(hits != 0, key * CELL + last, NONE), mask=cell < num_cells)
    _keep_largest(firsts_ptr + key % (2 * num_cells), end + 1 - stop, hits != 0)
    if tl.program_id(0) <= num_packets // packets.CHECKED:
        packets.check_offsets(offsets_ptr, notes_ptr + notes.STATUS, size, num_packets)


@triton.jit
def _is_lead(ring, batch_ptr, stop, source, live):
    """Whether the bytes before `source` are at hand, and equal those before `stop`."""
    live &= (source - FILTERED >= -ring.held) & (source < stop)
    back = tl.arange(0, FILTERED)[None, :] + 1
    ours = tl.load(batch_ptr + stop[:, None] - back, mask=live[:, None])
    theirs = tl.load(store.locate(ring, batch_ptr, source[:, None] - back, 1)[0], mask=live[:, None])
    return live & (tl.min((ours == theirs).to(tl.int32), 1) != 0)


@kernel(any_alignment=["offsets_ptr"])
def find_leads(
    data_ptr,
    offsets_ptr,
    anchors_ptr,
    firsts_ptr,
    leads_ptr,
    store_ptr,
    index_ptr,
    state_ptr,
    notes_ptr,
    num_packets: tl.int64,
    num_cells: tl.int64,
    store_size: tl.int64,
    index_size: tl.int64,
):
    """The index goes first, as a decoder can copy from its store without waiting."""
    if notes.all_is_well(notes_ptr):
        cell = tl.program_id(0).to(tl.int64) * CELLS + tl.arange(0, CELLS)
        ring, origin = store.open_ring(store_ptr, store_size, state_ptr), tl.load(offsets_ptr)
        anchor = tl.load(anchors_ptr + cell, mask=cell < num_cells, other=NONE)
        key, stop = unpack(anchor, cell, origin)
        live, size = anchor != NONE, tl.load(offsets_ptr + num_packets) - origin
        stored = tl.load(index_ptr + key % index_size, mask=live) - ring.seen
        first = size + 1 - tl.load(firsts_ptr + key % (2 * num_cells), mask=live)
        in_store = _is_lead(ring, data_ptr + origin, stop, stored, live & (stored <= 0))
        in_batch = _is_lead(ring, data_ptr + origin, stop, first, live & (in_store == 0))
        lead = (stop - tl.where(in_store, stored, first)) * CELL + anchor % CELL
        tl.store(leads_ptr + cell, tl.where(in_store | in_batch, lead, NONE), mask=cell < num_cells)


@triton.jit
def index_anchors(offsets_ptr, anchors_ptr, index_ptr, earlier, num_cells, index_size):
    """The first programs own the last cells, whose entries are the ones to stay."""
    block = (num_cells - 1) // CELLS - tl.program_id(0)
    if block >= 0:
        cell = block * CELLS + tl.arange(0, CELLS)
        anchor = tl.load(anchors_ptr + cell, mask=cell < num_cells, other=NONE)
        key, stop = unpack(anchor, cell, tl.load(offsets_ptr))
        _keep_largest(index_ptr + key % index_size, earlier + stop, anchor != NONE)
