"""Walking along the chain of cuts, by one warp.

A chunk ends at the first hit that makes it at least `shortest` bytes long, or else after `longest`. So the
plain step is one search of the bitmap. Regular data would need millions of those in a row, so a step passes
a whole *run* of chunks of one length where it can:

    the chunk found is      as in               and the run is counted
    the longest             data with no hits   from the distance to the hit
    the shortest            zeros               by testing many ends at once, and then by `columns`
    as long as the last     repeated records    by testing many at once for an end, and for no earlier hit

Records that are mostly zeros have only short runs, but those form a *cycle*: a *lead* of the shortest chunks,
and a longer one that would have ended among a record's other bytes. A walk that has seen one cycle twice in a
row tests many more at once.

`hits` is the bitmap and each segment's first rank.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.rabin import columns
from bitwarp.triton_kernels.rabin.bitmap import FULL, SEGMENT, SPARSE, density, find_next, is_hit, rank

_WRITTEN = tl.constexpr(128)  # ends at a time
# The interpreter's is small, so that short inputs exceed it.
_TRIED = tl.constexpr(4 if INTERPRETED else 128)  # chunks of the least size at a time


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
def _count_shortest(hits, size, shortest, length, start, hit):
    """The run of the shortest chunks, whose first would end at `hit`, and whether it may well go on.

    If it outlasts those that are tried, and every window among them is a hit, it reaches the next miss.
    `length` equals `shortest`. Given just the one, ptxas may spill registers.
    """
    first = tl.minimum(hit, size) // SEGMENT + 1
    last = tl.minimum(start + length * _TRIED, size) // SEGMENT
    ahead = density(hits[1], first, tl.maximum(last, first))
    repeats = _count_alike(hits, size, length, start, None, _TRIED)
    is_long = (repeats == _TRIED) & (ahead != SPARSE)
    if is_long & (ahead == FULL):
        miss = find_next(hits[0], hits[1], size, hit, False)
        repeats = tl.maximum((miss - start) // shortest, repeats)
    return repeats, is_long


@triton.jit
def next_run(hits, summaries, size, shortest, longest, start, far, last_length, length_before):
    """One step: the length of the chunk from `start`, and how many in a row are sure to have that length.

    The last two arguments are what the last two steps gave. With `summaries`, it looks ahead up to `far`.
    """
    # After one longer chunk, a run of the shortest tends to resume. Betting on that saves the search.
    hit, bets = start + shortest - 1, (length_before == shortest) & (last_length != shortest)
    if bets == 0:
        hit = find_next(hits[0], hits[1], size, hit, True)

    length, repeats = tl.maximum(hit + 1 - start, 1), tl.full((), 1, tl.int64)
    is_long = tl.full((), False, tl.int1)
    if length > longest:
        length, repeats = longest.to(tl.int64), (hit - start) // longest
    elif length == shortest:
        repeats, is_long = _count_shortest(hits, size, shortest, length, start, hit)
    elif length == last_length:
        repeats = _count_alike(hits, size, length, start, shortest, ptx.WARP)
    if summaries is not None:
        next_hit = start + (repeats + 1) * length - 1
        if is_long & (next_hit < far):
            repeats += columns.count_down(summaries, next_hit, tl.minimum(far, size))

    # A search always gives a chunk, if only the file's last. After a lost bet, the next step searches.
    repeats = tl.maximum(repeats, tl.where(bets, 0, 1))
    return tl.where(repeats > 0, length, 0), repeats


@triton.jit
def watch_for_cycle(shortest, last_length, length, repeats, lead, period):
    """After a step: the latest lead, the low bits of the latest cycle's length, and whether that recurred."""
    closes = (last_length == shortest) & (length > shortest) & (lead < _TRIED)
    latest = (lead * shortest + length).to(tl.int32)
    lead = tl.where(length == shortest, tl.minimum(repeats, _TRIED).to(tl.int32), lead)
    return lead, tl.where(closes, latest, period), closes & (latest == period)


@triton.jit
def pass_cycles(hits, size, shortest, lead, length, start, limit):
    """Pass cycles that end by `limit`, and whose last chunk has `length`. Returns a cut, and the chunks."""
    period, chunk = lead * shortest + length, tl.arange(0, _TRIED)
    last = tl.minimum(start + chunk // lead * period + (chunk % lead + 1) * shortest - 1, size)
    leads = tl.min(tl.where(is_hit(hits[0], last), _TRIED, chunk)) // lead
    cycles = tl.minimum(leads, _count_alike(hits, limit, period, start, (lead + 1) * shortest, ptx.WARP))
    return start + cycles * period, cycles * (lead + 1)


@triton.jit
def starting_before(limit, start, length, repeats):
    """How many of these chunks do, given that the first does."""
    if start + (repeats - 1) * length >= limit:
        repeats = tl.cdiv(limit - start, length)
    return repeats


@triton.jit
def walk(hits, summaries, size, shortest, longest, start, border, limit, ends_ptr, room):
    """Pass the chunks that start before `limit`, and return the next cut.

    Those from `border` on write their ends. All have a place in `ends`, of which there are `room`.
    """
    count, length, earlier = tl.full((), 0, tl.int64), tl.full((), -1, tl.int64), tl.full((), -2, tl.int64)
    lead, period = tl.full((), 0, tl.int32), tl.full((), -1, tl.int32)
    while start < limit:
        last = length
        length, repeats = next_run(hits, summaries, size, shortest, longest, start, border, last, earlier)
        earlier, repeats = last, starting_before(limit, start, length, repeats)
        if ends_ptr is not None:
            done = tl.full((), 0, tl.int64)
            if start < border:
                done = starting_before(border, start, length, repeats)
            while done < repeats:
                i = done + tl.arange(0, _WRITTEN)
                end = tl.minimum(start + (i + 1) * length, size)
                tl.store(ends_ptr + count + i, end, mask=i < tl.minimum(repeats, room - count))
                done += _WRITTEN
        start, count = tl.minimum(start + repeats * length, size), count + repeats
        if ends_ptr is not None:  # only such a walk may come from afar
            lead, period, cycles = watch_for_cycle(shortest, last, length, repeats, lead, period)
            while cycles & (start < border):
                start, passed = pass_cycles(hits, size, shortest, lead, length, start, border)
                count, cycles = count + passed, passed > 0
    return start
