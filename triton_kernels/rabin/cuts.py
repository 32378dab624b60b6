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
about as many regions as there are chains. `walking.py` has the steps of a walk, and `guess_entries` also
makes the summaries by which `columns.py` lengthens them.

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
from bitwarp.triton_kernels.rabin import columns, walking
from bitwarp.triton_kernels.scramble import scramble

_MILESTONES = tl.constexpr(7)  # an odd number
TABLE_WORDS = tl.constexpr(4 + 2 * _MILESTONES)  # for each region. Then come the total, and the summaries
# A jump looks down a column for up to so many times the chunks that it has passed. Most end in the next
# region, and would only lose time by looking.
_FORESIGHT = tl.constexpr(16)
# The interpreter's are few, so that short inputs exceed them.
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
def _leave_milestone(tables_ptr, region, turn, pitch, cut, count):
    """At each turn that is a multiple of `pitch`. Returns the pitch, which keeps them evenly spread.

    It doubles when all places are taken. As their number is odd, new milestones then replace just those whose
    turns are no longer a multiple.
    """
    if turn & (pitch - 1) == 0:
        cuts_ptr, passed_ptr = _milestones(tables_ptr, region)
        tl.store(cuts_ptr + turn % _MILESTONES, cut)
        tl.store(passed_ptr + turn % _MILESTONES, count)
        pitch = tl.where(turn == pitch * _MILESTONES, pitch * 2, pitch)
    return pitch


@triton.jit
def _summaries(tables_ptr, regions, shortest, band, bands):
    ptr = (tables_ptr + regions * TABLE_WORDS + 1).to(tl.pointer_type(tl.int32))
    return columns.Summaries(ptr, shortest, band, bands)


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
    entry = walking.walk(hits, None, file.stop, shortest, longest, earlier, border, border, None, 0)
    tl.store(_tables(tables_ptr, regions)[0] + region, entry)
    place = tl.arange(0, ptx.WARP)
    tl.store(_milestones(tables_ptr, region)[0] + place, 0, mask=place < 2 * _MILESTONES)
    if region < bands:
        columns.summarize(_summaries(tables_ptr, regions, shortest, band, bands), hits, region)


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
    """The walk aims at one region at a time, `jump`, and ends if its first cut from `border` on is `guess`.

    If it isn't, the walk takes a *turn*: it aims at the region after the one that it has reached. So of the
    regions that one step enters, only the first is compared. The file's end counts as a right guess.
    """
    guesses_ptr, jumps_ptr, counts_ptr = _tables(tables_ptr, regions)
    region = tl.program_id(0).to(tl.int64)
    file = _file_of(region, tables_ptr, offsets_ptr, status_ptr, size, num_files, span, regions, True)
    summaries = _summaries(tables_ptr, regions, shortest, band, bands)
    start, jump = tl.load(guesses_ptr + region), region + 1
    border = _start_of(jump, file, span)
    guess = tl.load(guesses_ptr + jump, mask=jump < file.next_region, other=file.stop)
    count, length, earlier = tl.full((), 0, tl.int64), tl.full((), -1, tl.int64), tl.full((), -2, tl.int64)
    turn, pitch = tl.full((), 0, tl.int32), tl.full((), 1, tl.int32)
    lead, period, cycles = tl.full((), 0, tl.int32), tl.full((), -1, tl.int32), tl.full((), False, tl.int1)
    while start != guess:
        if start >= border:
            jump = tl.where(
                start < file.stop, file.first_region + (start - file.start) // span + 1, file.next_region
            )
            border = _start_of(jump, file, span)
            guess = tl.load(guesses_ptr + jump, mask=jump < file.next_region, other=file.stop)
            turn += 1
            pitch = _leave_milestone(tables_ptr, region, turn, pitch, start, count)
        elif cycles:
            # If the guess may be one of their cuts, stop short of it, and let plain steps tell.
            limit = tl.where((guess - start) % (lead * shortest + length) % shortest == 0, border, file.stop)
            start, passed = walking.pass_cycles(hits, file.stop, shortest, lead, length, start, limit)
            count, cycles = count + passed, passed > 0
        else:
            last, far = length, start + count * _FORESIGHT * shortest
            length, repeats = walking.next_run(
                hits, summaries, file.stop, shortest, longest, start, far, last, earlier
            )
            # A run may cross the border. Stop at the entry if that was guessed, and else pass the whole run.
            earlier, to_entry = last, walking.starting_before(border, start, length, repeats)
            repeats = tl.where(tl.minimum(start + to_entry * length, file.stop) == guess, to_entry, repeats)
            guess = tl.where(repeats > to_entry, -1, guess)  # a later cut is no entry, even if it was guessed
            start, count = tl.minimum(start + repeats * length, file.stop), count + repeats
            lead, period, cycles = walking.watch_for_cycle(shortest, last, length, repeats, lead, period)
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
    summaries = _summaries(tables_ptr, regions, shortest, band, bands)
    limit = _start_of(region + 1, file, span)
    walking.walk(
        hits,
        summaries,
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
