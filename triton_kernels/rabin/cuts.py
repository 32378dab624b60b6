r"""Choosing cuts among the hits.

Each cut depends on the one before, so the cuts form a chain. To walk it in parallel, each file is split into
regions of `span` bytes. One program, a single warp, owns a region:

    guess_entries   guesses its *entry*, the first cut in it or later, by walking up from a region earlier
    follow_guesses  walks on from there until it enters a later region just as that has guessed: its *jump*
    link_jumps      follows the jumps from region 0, whose guess is sure. So are those that it lands on
    write_ends      walks up from the last sure guess, and writes the region's own cuts

    regions   | 0 | 1 | 2 | 3 | 4 |      0, 1 and 4 are sure
    jumps       \-^ \-----------^        2 and 3 start from the guess of 1, their *source*

In most data two chains soon meet and then agree, so nearly every jump is to the next region. In repeated
records, several chains run side by side for good. The guesses then fall on all of them, so a jump passes
about as many regions as there are chains. Chunks of one length, as in zeros, are passed many at a time.

A file's regions are numbered from its own number plus `its offset // span`. That leaves it enough numbers,
and those left over are empty. Without offsets, the buffer is one file.

`hits` is the bitmap and each segment's first rank. `tables` has each region's guess, its jump, and the number
of chunks that the jump passes. `link_jumps` replaces those two by its source, and the chunks before its
guess, if that is sure.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, search, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.rabin.bitmap import are_all_hits, find_next, is_hit, rank
from bitwarp.triton_kernels.scramble import scramble

_WRITTEN = tl.constexpr(256)  # ends at a time
# The interpreter's are small, so that short inputs exceed them.
_TRIED = tl.constexpr(4 if INTERPRETED else 128)  # chunks of the least size at a time
_DOUBLINGS = tl.constexpr(3 if INTERPRETED else 11)
_LINKED = tl.constexpr(2**_DOUBLINGS.value)  # regions at a time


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
def _count_alike(hits, size, length, start, shortest, MOST: tl.constexpr):
    """How many chunks in a row from `start` end with a hit at this length. It tries `MOST` at once.

    A hit from `shortest` on would end one sooner. That is None if it is the length.
    """
    chunk = tl.arange(0, MOST)
    last = tl.minimum(start + (chunk + 1) * length - 1, size)
    alike = (last < size) & is_hit(hits[0], last)
    if shortest is not None:
        alike &= rank(hits[0], hits[1], last - (length - shortest)) == rank(hits[0], hits[1], last)
    return tl.min(tl.where(alike, MOST, chunk)).to(tl.int64)


@triton.jit
def _next_chunks(hits, size, shortest, longest, start, last_length):
    """The length of the chunk from `start`, and how many in a row are sure to have that length.

    Where every window is a hit, as in zeros, or none is, that passes the whole stretch in one step.
    """
    hit = find_next(hits[0], hits[1], size, start + shortest - 1, True)
    length, repeats = tl.maximum(hit + 1 - start, 1), tl.full((), 1, tl.int64)
    if length > longest:
        length, repeats = longest.to(tl.int64), (hit - start) // longest
    elif length == shortest:
        worth_a_search = are_all_hits(hits[1], hit, tl.minimum(start + length * _TRIED, size))
        repeats = _count_alike(hits, size, length, start, None, _TRIED)
        if (repeats == _TRIED) & worth_a_search:
            miss = find_next(hits[0], hits[1], size, hit, False)
            repeats = tl.maximum((miss - start) // shortest, repeats)
    elif length == last_length:
        repeats = _count_alike(hits, size, length, start, shortest, ptx.WARP)
    return length, tl.maximum(repeats, 1)


@triton.jit
def _starting_before(limit, start, length, repeats):
    """How many of these chunks do, given that the first does."""
    if repeats > 1:
        repeats = tl.minimum(repeats, tl.cdiv(limit - start, length))
    return repeats


@triton.jit
def _walk(hits, size, shortest, longest, start, limit, ends_ptr, room):
    """Pass and count the chunks that start before `limit`, and write up to `room` of their ends."""
    count, length = tl.full((), 0, tl.int64), tl.full((), -1, tl.int64)
    while start < limit:
        length, repeats = _next_chunks(hits, size, shortest, longest, start, length)
        repeats = _starting_before(limit, start, length, repeats)
        if ends_ptr is not None:
            done = tl.full((), 0, tl.int64)
            while done < repeats:
                i = done + tl.arange(0, _WRITTEN)
                end = tl.minimum(start + (i + 1) * length, size)
                tl.store(ends_ptr + count + i, end, mask=i < tl.minimum(repeats, room - count))
                done += _WRITTEN
        start, count = tl.minimum(start + repeats * length, size), count + repeats
    return start, count


@kernel(any_alignment=["offsets_ptr"])
def guess_entries(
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
    """Each walk starts up to an eighth of a region earlier still, or a period could favour one chain."""
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, offsets_ptr, status_ptr, size, num_files, span, regions)
    jitter = tl.umulhi(scramble(region.to(tl.uint64)), (span >> 3).to(tl.uint64)).to(tl.int64)
    earlier = tl.maximum(_start_of(region - 1, file, span) - jitter, file.start)
    entry, _ = _walk(hits, file.stop, shortest, longest, earlier, _start_of(region, file, span), None, 0)
    tl.store(tables[0] + region, entry)


@kernel(any_alignment=["offsets_ptr"])
def follow_guesses(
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
    """Of the regions that one step enters, only the first is compared. No jump passes the file's end."""
    guesses_ptr, jumps_ptr, counts_ptr = tables
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, offsets_ptr, status_ptr, size, num_files, span, regions)
    start, jump = tl.load(guesses_ptr + region), region + 1
    border = _start_of(jump, file, span)
    guess = tl.load(guesses_ptr + jump, mask=jump < file.next_region, other=file.stop)
    count, length = tl.full((), 0, tl.int64), tl.full((), -1, tl.int64)
    while start != guess:
        if start >= border:
            jump = tl.where(
                start < file.stop, file.first_region + (start - file.start) // span + 1, file.next_region
            )
            border = _start_of(jump, file, span)
            guess = tl.load(guesses_ptr + jump, mask=jump < file.next_region, other=file.stop)
        else:
            length, repeats = _next_chunks(hits, file.stop, shortest, longest, start, length)
            steps = _starting_before(border, start, length, repeats)
            repeats = tl.where(tl.minimum(start + steps * length, file.stop) == guess, steps, repeats)
            guess = tl.where(repeats > steps, -1, guess)  # to reach it by a later cut is not to enter there
            start, count = tl.minimum(start + repeats * length, file.stop), count + repeats
    tl.store(jumps_ptr + region, jump)
    tl.store(counts_ptr + region, count)


@triton.jit
def _last_landings(jumps, first):
    """For each place of a block, the last up to it on the way from `first`. `_LINKED` stands for any beyond.

    It makes tables of 2, 4, 8 and more jumps at once. Then each place tries them all, the farthest first.
    """
    tables = (jumps,)
    for _ in tl.static_range(_DOUBLINGS - 1):
        tables = (tl.gather(tables[0], tl.minimum(tables[0], _LINKED - 1), 0),) + tables
    place = tl.arange(0, _LINKED)
    landing = tl.zeros_like(place) + first
    for i in tl.static_range(_DOUBLINGS):
        ahead = tl.gather(tables[i], landing, 0)
        landing = tl.where(ahead <= place, ahead, landing)
    return landing


@kernel(any_alignment=["total_ptr"])
def link_jumps(tables, total_ptr, regions: tl.int64):
    """One program. The number of all chunks goes to `total`, and behind the last region's count."""
    _, jumps_ptr, counts_ptr = tables
    first, total = tl.full((), 0, tl.int64), tl.full((), 0, tl.int64)
    last_sure, next_sure = tl.full((), -1, tl.int64), tl.full((), 0, tl.int64)
    while first < regions:
        region = first + tl.arange(0, _LINKED)
        jumps = tl.load(jumps_ptr + region, mask=region < regions, other=0)
        counts = tl.load(counts_ptr + region, mask=region < regions, other=0)
        jumps, sources = tl.maximum(jumps, region + 1), region
        if (next_sure == first) & (tl.max(jumps - region) == 1):
            next_sure += _LINKED
        else:
            entry = tl.minimum(next_sure - first, _LINKED - 1).to(tl.int32)
            landings = _last_landings(tl.minimum(jumps - first, _LINKED).to(tl.int32), entry)
            sources = tl.where(region < next_sure, last_sure, first + landings)
            counts = tl.where(sources == region, counts, 0)
            last_sure, next_sure = tl.max(sources), tl.max(tl.where(sources == region, jumps, next_sure))
        tl.store(counts_ptr + region, total + tl.cumsum(counts, 0) - counts, mask=region < regions)
        tl.store(jumps_ptr + region, sources, mask=region < regions)
        first, total = first + _LINKED, total + tl.sum(counts)
    tl.store(counts_ptr + regions, total)
    tl.store(total_ptr, total)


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
    """Without offsets, the status may be None."""
    guesses_ptr, sources_ptr, counts_ptr = tables
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, offsets_ptr, status_ptr, size, num_files, span, regions)
    source, border = tl.load(sources_ptr + region), _start_of(region, file, span)
    guess, before = tl.load(guesses_ptr + source), tl.load(counts_ptr + source)
    entry, passed = _walk(hits, file.stop, shortest, longest, guess, border, None, 0)
    limit, before = _start_of(region + 1, file, span), before + passed
    _walk(hits, file.stop, shortest, longest, entry, limit, ends_ptr + before, capacity - before)
    if status_ptr is not None:
        fits = tl.load(counts_ptr + regions) <= capacity
        if offsets_ptr is None:
            tl.store(status_ptr, tl.where(fits, 0, status.OVERFLOW), mask=region == 0)
        else:
            status.report(status_ptr, status.OVERFLOW, (region == 0) & (fits == 0))
