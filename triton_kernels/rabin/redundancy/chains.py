"""Chains of references, in steps that grow with the logarithm of their depth.

A byte that is still pending after `unpack` has an int32 *link*: the place of an earlier byte that equals it,
or else the complement of its value. Each step replaces a link by the link of the byte that it names:

    a <- b <- c <- d <- e        b = a,  c -> a,  d -> b,  e -> c        c = d = a,  e -> a        e = a

A link is true at all times, so it doesn't matter whether a step reads an old or a new one, and no program
waits for another. Tiles are taken in order only so that most links lead to a byte that has its value.

Links take four times the bytes' memory. So the batch is done in *stretches*, one after the other, and a link
counts from the start of its own.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import notes, store
from bitwarp.triton_kernels.rabin.redundancy.format import LONGEST

STRETCH_BITS = 26  # a stretch must be no shorter than a piece
FOLLOWERS = 4  # programs for each multiprocessor. With more bytes under way, each takes more steps
TILE = tl.constexpr(2048)

_LINKED_AT_ONCE = tl.constexpr(64)


@triton.jit
def link(out_ptr, links_ptr, stretch, start, stop, distance):
    """One warp links a reference's bytes. All those before the stretch have their values."""
    count, period = (stop - start).to(tl.int32), tl.minimum(distance, LONGEST).to(tl.uint32)
    done = tl.full((), 0, tl.int32)
    while done < count:
        own = done + tl.arange(0, _LINKED_AT_ONCE)
        source = start - distance + (own.to(tl.uint32) % period).to(tl.int64)
        value = tl.load(out_ptr + source, mask=(own < count) & (source < stretch), other=0).to(tl.int32)
        links = tl.where(source < stretch, value ^ -1, (source - stretch).to(tl.int32))
        tl.store(links_ptr + (start - stretch) + own, links, mask=own < count)
        done += _LINKED_AT_ONCE


@triton.jit
def _is_marked(word, place):
    return word >> (place & 31) & 1 != 0


@triton.jit
def _look_up(bytes_ptr, marks_ptr, links_ptr, links):
    """Of the bytes that the links name: their marks, their links in case of one, and else their values."""
    live = links >= 0
    return (
        tl.load(marks_ptr + (links >> 5), mask=live),
        tl.load(links_ptr + links, mask=live, volatile=True),
        tl.load(bytes_ptr + links, mask=live),
    )


@triton.jit
def _take_tile(notes_ptr):
    return tl.atomic_add(notes_ptr + notes.TICKETS, 1, sem="relaxed").to(tl.int32) * TILE


# Taken as aligned, the links would lie otherwise among the threads than what is gathered by them.
@kernel(any_alignment=["out_ptr", "offsets_ptr", "links_ptr", "store_ptr"])
def follow_links(
    out_ptr,
    offsets_ptr,
    pending_ptr,
    links_ptr,
    notes_ptr,
    num_packets: tl.int64,
    stretch: tl.int64,
    stretch_bits: tl.int32,
    store_ptr,
    state_ptr,
    store_size: tl.int64,
):
    """One program takes tile after tile of the stretch. The marks, and the bytes with none, don't change.

    Given a store, it remembers the batch too, which must be of one stretch. That saves a launch, but is slow.
    """
    if store_ptr is None:
        has_work = tl.load(notes_ptr + notes.LINKED) > stretch
    else:
        has_work = notes.all_is_well(notes_ptr)
    if has_work:
        size = tl.minimum(tl.load(offsets_ptr + num_packets) - stretch, 1 << stretch_bits).to(tl.int32)
        bytes_ptr, marks_ptr = out_ptr + stretch, pending_ptr + (stretch >> 5)
        tile = _take_tile(notes_ptr)
        while tile < size:
            place = tile + tl.arange(0, TILE)
            own = _is_marked(tl.load(marks_ptr + (place >> 5), mask=place < size, other=0), place)
            links = tl.load(links_ptr + place, mask=own, other=-1)
            # Loads that the same turn of the loop uses, ptxas would wait for link by link.
            word, further, value = _look_up(bytes_ptr, marks_ptr, links_ptr, links)
            while tl.max(links) >= 0:
                live = links >= 0
                further = tl.where(_is_marked(word, links), further, value.to(tl.int32) ^ -1)
                links = tl.where(live, further, links)
                tl.store(links_ptr + place, links, mask=live)
                word, further, value = _look_up(bytes_ptr, marks_ptr, links_ptr, links)
            tl.store(bytes_ptr + place, (links ^ -1).to(tl.uint8), mask=own)
            if store_ptr is not None:
                values = tl.load(bytes_ptr + place, mask=(place < size) & (own == 0))
                values = tl.where(own, (links ^ -1).to(tl.uint8), values)
                store.remember_bytes(store_ptr, store_size, notes_ptr, size, place, values)
            tile = _take_tile(notes_ptr)
        if store_ptr is not None and tl.program_id(0) == 0:
            store.count_batch(state_ptr, notes_ptr, size.to(tl.int64))
