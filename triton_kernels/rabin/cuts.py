"""Choosing cuts among the hits.

Each cut depends on the one before, but two chains of cuts soon meet and then agree. So the buffer is split
into regions, and each guesses its entry, the first chunk that starts in it or later, by walking up from
one region earlier. `mend` corrects the few wrong guesses in order. One program, a single warp, owns a region.

`hits` is the bitmap and each segment's first rank, and `tables` is `entries`, `walked` and `counts`:
`entries[r + 1]` is always where the walk from `walked[r]` left region r, after `counts[r + 1]` chunks.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.bitmap import find_next

_BLOCK = tl.constexpr(256)


@triton.jit
def _next_chunks(hits, size, shortest, longest, start):
    """The length of the chunk from `start`, and how many in a row are sure to have that length.

    Where every window is a hit, as in zeros, or none is, that passes the whole stretch in one step.
    """
    earliest = start + shortest - 1
    hit = find_next(hits[0], hits[1], size, earliest, True)
    length, repeats = tl.maximum(hit + 1 - start, 1), tl.full((), 1, tl.int64)
    if length > longest:
        length, repeats = longest.to(tl.int64), (hit - start) // longest
    elif hit == earliest:
        repeats = tl.maximum((find_next(hits[0], hits[1], size, hit, False) - start) // shortest, 1)
    return length, repeats


@triton.jit
def _walk(hits, size, shortest, longest, start, limit, ends_ptr, room):
    """Pass and count the chunks that start before `limit`, and write up to `room` of their ends."""
    count = tl.full((), 0, tl.int64)
    while start < tl.minimum(limit, size):
        length, repeats = _next_chunks(hits, size, shortest, longest, start)
        if repeats > 1:
            repeats = tl.minimum(repeats, tl.cdiv(limit - start, length))
        if ends_ptr is not None:
            done = tl.full((), 0, tl.int64)
            while done < repeats:
                i = done + tl.arange(0, _BLOCK)
                end = tl.minimum(start + (i + 1) * length, size)
                tl.store(ends_ptr + count + i, end, mask=i < tl.minimum(repeats, room - count))
                done += _BLOCK
        start, count = start + repeats * length, count + repeats
    return start, count


@kernel
def survey(
    hits, tables, size: tl.int64, shortest: tl.int64, longest: tl.int64, span: tl.int64, GUESS: tl.constexpr
):
    """Walk each region: from a guess, or again if its entry has been mended since."""
    entries_ptr, walked_ptr, counts_ptr = tables
    region = tl.program_id(0).to(tl.int64)
    if GUESS:
        entry, _ = _walk(
            hits, size, shortest, longest, tl.maximum(region - 1, 0) * span, region * span, None, 0
        )
        tl.store(entries_ptr, 0, mask=region == 0)
        tl.store(counts_ptr, 0, mask=region == 0)
    else:
        entry = tl.load(entries_ptr + region)
    if GUESS or entry != tl.load(walked_ptr + region):
        leaving, count = _walk(hits, size, shortest, longest, entry, (region + 1) * span, None, 0)
        tl.store(entries_ptr + region + 1, leaving)
        tl.store(walked_ptr + region, entry)
        tl.store(counts_ptr + region + 1, count)


@triton.jit
def _first_wrong(entries_ptr, walked_ptr, region, regions):
    """The first region from this one on that was walked from another entry than it has now."""
    searching = region < regions
    while searching:
        r = region + tl.arange(0, 4 * _BLOCK)
        differs = tl.load(entries_ptr + r, mask=r < regions, other=0) != tl.load(
            walked_ptr + r, mask=r < regions, other=1
        )
        right = tl.min(tl.where(differs, tl.arange(0, 4 * _BLOCK), 4 * _BLOCK))
        region, searching = region + right, right == 4 * _BLOCK
    return region


@kernel
def mend(
    hits, tables, size: tl.int64, shortest: tl.int64, longest: tl.int64, span: tl.int64, regions: tl.int64
):
    """One program follows the true chain from each wrong guess, setting entries, until it meets a guess."""
    entries_ptr, walked_ptr, _ = tables
    region = _first_wrong(entries_ptr, walked_ptr, tl.full((), 0, tl.int64), regions)
    start = tl.load(entries_ptr + region)
    while region < regions:
        length, repeats = _next_chunks(hits, size, shortest, longest, start)
        end = start + repeats * length
        reached = tl.where(end < size, end // span, regions)
        if reached > region:
            while region < reached:
                r = region + 1 + tl.arange(0, _BLOCK)
                entry = start + tl.minimum(tl.cdiv(tl.maximum(r * span - start, 0), length), repeats) * length
                tl.store(entries_ptr + r, entry, mask=r <= reached)
                region = tl.minimum(region + _BLOCK, reached)
            tl.debug_barrier()
            region = _first_wrong(entries_ptr, walked_ptr, region, regions)
            end = tl.load(entries_ptr + region)
        start = end


@kernel
def write_ends(
    hits,
    tables,
    ends_ptr,
    status_ptr,
    size: tl.int64,
    shortest: tl.int64,
    longest: tl.int64,
    span: tl.int64,
    capacity: tl.int64,
):
    """By now `counts[r]` is the number of chunks before region r. The status may be None."""
    entries_ptr, _, counts_ptr = tables
    region = tl.program_id(0).to(tl.int64)
    entry, before = tl.load(entries_ptr + region), tl.load(counts_ptr + region)
    _walk(hits, size, shortest, longest, entry, (region + 1) * span, ends_ptr + before, capacity - before)
    if status_ptr is not None:
        fits = tl.load(counts_ptr + tl.num_programs(0)) <= capacity
        tl.store(status_ptr, tl.where(fits, 0, status.OVERFLOW), mask=region == 0)
