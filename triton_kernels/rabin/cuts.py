"""Choosing cuts among the hits.

Each cut depends on the one before, but two chains of cuts soon meet and then agree. So each file is split
into regions of `span` bytes, and each guesses its entry, the first chunk that starts in it or later, by
walking up from one region earlier. `mend` corrects the few wrong guesses in order. One program, a single
warp, owns a region.

A file's regions are numbered from its own number plus `its offset // span`. That leaves it enough numbers,
and those left over are empty. Without offsets, the buffer is one file.

The launches are `survey` from the guesses, `mend`, `survey` again, a running total, and `write_ends`.

`hits` is the bitmap and each segment's first rank, and `tables` is `entries`, `walked` and `counts`:
`entries[r + 1]` is always where the walk from `walked[r]` left region r, after `counts[r + 1]` chunks.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import search, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.bitmap import find_next

_BLOCK = tl.constexpr(256)


class File(NamedTuple):
    start: tl.tensor
    stop: tl.tensor
    first_region: tl.tensor
    next_region: tl.tensor
    """The first of the next file."""


@triton.jit
def _file_of(region, offsets_ptr, status_ptr, size, num_files, span, regions):
    """With invalid offsets, the buffer is one empty file."""
    zero = tl.zeros_like(size)
    start, stop, first_region, next_region = zero, size, zero, regions
    if offsets_ptr is not None:
        stop = zero
        if tl.load(status_ptr) & status.BAD_DATA == 0:
            file = search.last_at_most_by_warp(offsets_ptr, num_files, region, 0, span)
            start, stop = tl.load(offsets_ptr + file), tl.load(offsets_ptr + tl.minimum(file + 1, num_files))
            first_region = file + start // span
            next_region = tl.where(file + 1 < num_files, file + 1 + stop // span, regions)
    return File(start, stop, first_region, next_region)


@triton.jit
def _start_of(region, file, span):
    return tl.minimum(file.start + tl.maximum(region - file.first_region, 0) * span, file.stop)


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
    while start < limit:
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
        start, count = tl.minimum(start + repeats * length, size), count + repeats
    return start, count


@kernel(any_alignment=["offsets_ptr"])
def survey(
    hits,
    tables,
    offsets_ptr,
    status_ptr,
    size: tl.int64,
    num_files: tl.int64,
    shortest: tl.int64,
    longest: tl.int64,
    span: tl.int64,
    regions: tl.int64,
    GUESS: tl.constexpr,
):
    """Walk each region: from a guess, or again if its entry has been mended since."""
    entries_ptr, walked_ptr, counts_ptr = tables
    region = tl.program_id(0).to(tl.int64)
    if GUESS or tl.load(entries_ptr + region) != tl.load(walked_ptr + region):
        file = _file_of(region, offsets_ptr, status_ptr, size, num_files, span, regions)
        if GUESS:
            earlier, start = _start_of(region - 1, file, span), _start_of(region, file, span)
            entry, _ = _walk(hits, file.stop, shortest, longest, earlier, start, None, 0)
            tl.store(entries_ptr, entry, mask=region == 0)
            tl.store(counts_ptr, 0, mask=region == 0)
        else:
            entry = tl.load(entries_ptr + region)
        leaving, count = _walk(
            hits, file.stop, shortest, longest, entry, _start_of(region + 1, file, span), None, 0
        )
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


@kernel(any_alignment=["offsets_ptr"])
def mend(
    hits,
    tables,
    offsets_ptr,
    status_ptr,
    size: tl.int64,
    num_files: tl.int64,
    shortest: tl.int64,
    longest: tl.int64,
    span: tl.int64,
    regions: tl.int64,
):
    """One program follows the true chain from each wrong guess, setting entries, until it meets a guess."""
    entries_ptr, walked_ptr, _ = tables
    region = _first_wrong(entries_ptr, walked_ptr, tl.full((), 0, tl.int64), regions)
    start = tl.load(entries_ptr + region)
    while region < regions:
        file = _file_of(region, offsets_ptr, status_ptr, size, num_files, span, regions)
        length, repeats = _next_chunks(hits, file.stop, shortest, longest, start)
        end = start + repeats * length
        reached = tl.where(end < file.stop, file.first_region + (end - file.start) // span, file.next_region)
        if reached > region:
            while region < reached:
                r = region + 1 + tl.arange(0, _BLOCK)
                steps = tl.minimum(tl.cdiv(tl.maximum(_start_of(r, file, span) - start, 0), length), repeats)
                tl.store(entries_ptr + r, tl.minimum(start + steps * length, file.stop), mask=r <= reached)
                region = tl.minimum(region + _BLOCK, reached)
            tl.debug_barrier()
            region = _first_wrong(entries_ptr, walked_ptr, region, regions)
            end = tl.load(entries_ptr + region)
        start = end


@kernel(any_alignment=["offsets_ptr"])
def write_ends(
    hits,
    tables,
    offsets_ptr,
    status_ptr,
    size: tl.int64,
    num_files: tl.int64,
    shortest: tl.int64,
    longest: tl.int64,
    span: tl.int64,
    regions: tl.int64,
    ends_ptr,
    capacity: tl.int64,
):
    """By now `counts[r]` is the number of chunks before region r. Without offsets, the status may be None."""
    entries_ptr, _, counts_ptr = tables
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, offsets_ptr, status_ptr, size, num_files, span, regions)
    entry, before = tl.load(entries_ptr + region), tl.load(counts_ptr + region)
    limit = _start_of(region + 1, file, span)
    _walk(hits, file.stop, shortest, longest, entry, limit, ends_ptr + before, capacity - before)
    if status_ptr is not None:
        fits = tl.load(counts_ptr + regions) <= capacity
        if offsets_ptr is None:
            tl.store(status_ptr, tl.where(fits, 0, status.OVERFLOW), mask=region == 0)
        else:
            status.report(status_ptr, status.OVERFLOW, (region == 0) & (fits == 0))
