r"""Choosing cuts among the hits.

Each cut depends on the one before, so the cuts form a chain. To walk it in parallel, each file is split into
regions of `span` bytes. One program, a single warp, owns a region:

    guess_entries   guesses its *entry*, the first cut in it or later, by walking up from a region earlier
    follow_guesses  walks on from there until it enters a later region just as that has guessed: its *jump*
    link_jumps      follows the jumps from region 0, whose guess is sure. So are those that it lands on
    write_ends      walks up from the last sure jump's nearest milestone, and writes the region's own cuts

    regions   | 0 | 1 | 2 | 3 | 4 |      0, 1 and 4 are sure
    jumps       \-^ \-----------^        2 and 3 start from the guess of 1, their *source*

In most data two chains soon meet and then agree, so nearly every jump is to the next region. In repeated
records, several chains run side by side for good. The guesses then fall on all of them, so a jump passes
about as many regions as there are chains. Chunks of one length, as in zeros, are passed many at a time,
and `guess_entries` also makes the table by which `columns` passes thousands.

A file's regions are numbered from its own number plus `its offset // span`. That leaves it enough numbers,
and those left over are empty. Without offsets, the buffer is one file.

`hits` is the bitmap and each segment's first rank. The tables have each region's guess, its jump, and the
number of chunks that the jump passes. `link_jumps` replaces those two by its source, and the chunks before
its guess, if that is sure. They also have a few *milestones* of each jump: cuts along it, with their counts.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, search, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.rabin import columns
from bitwarp.triton_kernels.rabin.bitmap import FULL, SEGMENT, SPARSE, density, find_next, is_hit, rank
from bitwarp.triton_kernels.scramble import scramble

_WRITTEN = tl.constexpr(256)  # ends at a time
_MILESTONES = tl.constexpr(7)  # an odd number
TABLE_WORDS = tl.constexpr(4 + 2 * _MILESTONES)  # for each region. Then come the total, and the folds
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
def _tables(ptr, regions):
    """The guesses, the jumps and the counts."""
    ptr += regions * (2 * _MILESTONES + 1)  # past the milestones and the files' numbers
    return ptr, ptr + regions, ptr + 2 * regions


@triton.jit
def _milestones(tables_ptr, region):
    """Where their cuts lie, and their counts. One that is unused has the cut 0."""
    cuts_ptr = tables_ptr + 2 * _MILESTONES * region
    return cuts_ptr, cuts_ptr + _MILESTONES


@triton.jit
def _folds(tables_ptr, regions, shortest, band, bands):
    ptr = (tables_ptr + regions * TABLE_WORDS + 1).to(tl.pointer_type(tl.int32))
    return columns.Folds(ptr, shortest, band, bands)


@triton.jit
def _file_of(
    region, tables_ptr, offsets_ptr, status_ptr, size, num_files, span, regions, KNOWN: tl.constexpr
):
    """Its number is `KNOWN` after the first kernel. With invalid offsets, the buffer is one empty file."""
    zero = tl.zeros_like(size)
    start, stop, first_region, next_region = zero, size, zero, regions
    if offsets_ptr is not None:
        stop = zero
        if tl.load(status_ptr) & status.BAD_DATA == 0:
            number_ptr = tables_ptr + regions * (2 * _MILESTONES) + region
            if KNOWN:
                file = tl.load(number_ptr)
            else:
                file = search.last_at_most_by_warp(offsets_ptr, num_files, region, 0, span)
                tl.store(number_ptr, file)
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
def _next_chunks(hits, folds, size, shortest, longest, start, far, last_length, length_before):
    """The length of the chunk from `start`, and how many in a row are sure to have that length.

    Where every window is a hit, as in zeros, or none is, that passes the whole stretch in one step. If one
    longer chunk has ended a run of the shortest, it tries those again without a search, and may find none.
    With `folds`, it follows a long run down its column, up to `far`.
    """
    hit, resumes = start + shortest - 1, (length_before == shortest) & (last_length != shortest)
    if resumes == 0:
        hit = find_next(hits[0], hits[1], size, hit, True)
    length, repeats = tl.maximum(hit + 1 - start, 1), tl.full((), 1, tl.int64)
    is_long = tl.full((), False, tl.int1)
    if length > longest:
        length, repeats = longest.to(tl.int64), (hit - start) // longest
    elif length == shortest:
        first = tl.minimum(hit, size) // SEGMENT + 1
        last = tl.minimum(start + length * _TRIED, size) // SEGMENT
        ahead = density(hits[1], first, tl.maximum(last, first))
        repeats = _count_alike(hits, size, length, start, None, _TRIED)
        is_long = (repeats == _TRIED) & (ahead != SPARSE)
        if is_long & (ahead == FULL):
            miss = find_next(hits[0], hits[1], size, hit, False)
            repeats = tl.maximum((miss - start) // shortest, repeats)
    elif length == last_length:
        repeats = _count_alike(hits, size, length, start, shortest, ptx.WARP)
    if folds is not None:
        next_hit = start + (repeats + 1) * length - 1
        if is_long & (next_hit < far):
            repeats += columns.count_down(folds, next_hit, tl.minimum(far, size))
    repeats = tl.maximum(repeats, tl.where(resumes, 0, 1))
    return tl.where(repeats > 0, length, 0), repeats


@triton.jit
def _starting_before(limit, start, length, repeats):
    """How many of these chunks do, given that the first does."""
    if start + (repeats - 1) * length >= limit:
        repeats = tl.cdiv(limit - start, length)
    return repeats


@triton.jit
def _walk(hits, folds, size, shortest, longest, start, border, limit, ends_ptr, room):
    """Pass the chunks that start before `limit`, and return the next cut.

    Those from `border` on write their ends. All have a place in `ends`, of which there are `room`.
    """
    count, length, earlier = tl.full((), 0, tl.int64), tl.full((), -1, tl.int64), tl.full((), -2, tl.int64)
    while start < limit:
        last = length
        length, repeats = _next_chunks(hits, folds, size, shortest, longest, start, border, last, earlier)
        earlier, repeats = last, _starting_before(limit, start, length, repeats)
        if ends_ptr is not None:
            done = tl.full((), 0, tl.int64)
            if start < border:
                done = _starting_before(border, start, length, repeats)
            while done < repeats:
                i = done + tl.arange(0, _WRITTEN)
                end = tl.minimum(start + (i + 1) * length, size)
                tl.store(ends_ptr + count + i, end, mask=i < tl.minimum(repeats, room - count))
                done += _WRITTEN
        start, count = tl.minimum(start + repeats * length, size), count + repeats
    return start


@kernel(any_alignment=["offsets_ptr"])
def guess_entries(
    hits,
    tables_ptr,
    offsets_ptr,
    status_ptr,
    size: tl.int64,
    num_files: tl.int64,
    shortest: tl.int64,
    longest: tl.int64,
    span: tl.int64,
    regions: tl.int64,
    band: tl.int64,
    bands: tl.int64,
):
    """Each walk starts up to an eighth of a region earlier still, or a period could favour one chain."""
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, tables_ptr, offsets_ptr, status_ptr, size, num_files, span, regions, False)
    jitter = tl.umulhi(scramble(region.to(tl.uint64)), (span >> 3).to(tl.uint64)).to(tl.int64)
    earlier = tl.maximum(_start_of(region - 1, file, span) - jitter, file.start)
    border = _start_of(region, file, span)
    entry = _walk(hits, None, file.stop, shortest, longest, earlier, border, border, None, 0)
    tl.store(_tables(tables_ptr, regions)[0] + region, entry)
    place = tl.arange(0, ptx.WARP)
    tl.store(_milestones(tables_ptr, region)[0] + place, 0, mask=place < _MILESTONES)
    if region < bands:
        columns.fold(_folds(tables_ptr, regions, shortest, band, bands), hits, region)


@kernel(any_alignment=["offsets_ptr"])
def follow_guesses(
    hits,
    tables_ptr,
    offsets_ptr,
    status_ptr,
    size: tl.int64,
    num_files: tl.int64,
    shortest: tl.int64,
    longest: tl.int64,
    span: tl.int64,
    regions: tl.int64,
    band: tl.int64,
    bands: tl.int64,
):
    """Of the regions that one step enters, only the first is compared. No jump passes the file's end.

    A *turn* is a comparison that fails. Each multiple of `pitch` leaves a milestone, in place `turn % 7`.
    When all are taken the pitch doubles, and new ones replace just those that are no longer a multiple.
    """
    guesses_ptr, jumps_ptr, counts_ptr = _tables(tables_ptr, regions)
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, tables_ptr, offsets_ptr, status_ptr, size, num_files, span, regions, True)
    folds = _folds(tables_ptr, regions, shortest, band, bands)
    start, jump = tl.load(guesses_ptr + region), region + 1
    border = _start_of(jump, file, span)
    guess = tl.load(guesses_ptr + jump, mask=jump < file.next_region, other=file.stop)
    count, length, earlier = tl.full((), 0, tl.int64), tl.full((), -1, tl.int64), tl.full((), -2, tl.int64)
    turn, pitch = tl.full((), 0, tl.int32), tl.full((), 1, tl.int32)
    while start != guess:
        if start >= border:
            jump = tl.where(
                start < file.stop, file.first_region + (start - file.start) // span + 1, file.next_region
            )
            border = _start_of(jump, file, span)
            guess = tl.load(guesses_ptr + jump, mask=jump < file.next_region, other=file.stop)
            turn += 1
            if turn & (pitch - 1) == 0:
                cuts_ptr, passed_ptr = _milestones(tables_ptr, region)
                tl.store(cuts_ptr + turn % _MILESTONES, start)
                tl.store(passed_ptr + turn % _MILESTONES, count)
                pitch = tl.where(turn == pitch * _MILESTONES, pitch * 2, pitch)
        else:
            last, far = length, start + 16 * count * shortest  # only a jump that is long already looks far
            length, repeats = _next_chunks(
                hits, folds, file.stop, shortest, longest, start, far, last, earlier
            )
            earlier, steps = last, _starting_before(border, start, length, repeats)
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
def link_jumps(tables_ptr, total_ptr, regions: tl.int64):
    """One program. The number of all chunks goes to `total`, and behind the last region's count."""
    _, jumps_ptr, counts_ptr = _tables(tables_ptr, regions)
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
    tables_ptr,
    offsets_ptr,
    status_ptr,
    size: tl.int64,
    num_files: tl.int64,
    shortest: tl.int64,
    longest: tl.int64,
    span: tl.int64,
    regions: tl.int64,
    band: tl.int64,
    bands: tl.int64,
    ends_ptr,
    capacity: tl.int64,
):
    """Without offsets, the status may be None."""
    guesses_ptr, sources_ptr, counts_ptr = _tables(tables_ptr, regions)
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, tables_ptr, offsets_ptr, status_ptr, size, num_files, span, regions, True)
    source, border = tl.load(sources_ptr + region), _start_of(region, file, span)
    cuts_ptr, passed_ptr = _milestones(tables_ptr, source)
    nearest, before = tl.load(guesses_ptr + source), tl.full((), 0, tl.int64)
    for i in tl.static_range(_MILESTONES):
        cut, count = tl.load(cuts_ptr + i), tl.load(passed_ptr + i)
        nearer = (nearest < cut) & (cut <= border)
        nearest, before = tl.where(nearer, cut, nearest), tl.where(nearer, count, before)
    before += tl.load(counts_ptr + source)
    folds = _folds(tables_ptr, regions, shortest, band, bands)
    limit = _start_of(region + 1, file, span)
    _walk(
        hits,
        folds,
        file.stop,
        shortest,
        longest,
        nearest,
        border,
        limit,
        ends_ptr + before,
        capacity - before,
    )
    if status_ptr is not None:
        fits = tl.load(counts_ptr + regions) <= capacity
        if offsets_ptr is None:
            tl.store(status_ptr, tl.where(fits, 0, status.OVERFLOW), mask=region == 0)
        else:
            status.report(status_ptr, status.OVERFLOW, (region == 0) & (fits == 0))
