"""Finding where records start, when each start is known only from the record before.

The buffer is cut into stretches. In each, a start is guessed from the look of the bytes, and all the
stretches are walked at once, a record a step. A walk counts only if the true chain arrives at its start:

    true chain   0--o--o---o--o--o-o---o--o--o---o--o
    guesses      0         ^         x       ^         x is wrong, so its stretch is walked slowly

So guesses decide the speed, and never the result.
"""

from collections.abc import Iterator

import numpy as np

from bitwarp._readers.captures.arrays import Bytes, Integers, at_every_byte
from bitwarp._readers.captures.records import Format, Outline, UnreadableError

_SAMPLE = 64  # records walked one by one at first, for their mean size
_STRETCH = 96  # a stretch's size, in records of the mean size
_SEARCHED = 2  # how much of its start is searched, likewise
_MOST_STEPS = 4 * _STRETCH
_STEPS_A_CHECK = 4  # between looks at whether every walk has arrived
_CONFIRMATIONS = 5  # ordinary records that must follow each other from a guess
_FEWEST_STRETCHES = 16  # that repay the cost of NumPy's calls
_LONGEST = 0xFFFF  # length of an ordinary record
_HEADER = 16  # bytes that hold all of an outline


class Chain:
    """The whole records that follow each other from the start of the buffer."""

    def __init__(self, buffer: Bytes, format: Format) -> None:
        self._view, self._size_at = buffer.data, format.size_at
        self._trails: list[Integers | list[int]] = [np.empty(0, np.int64)]
        self.end = 0
        """Where the last whole record ends."""
        self.next_size = 0
        """The record at `end` has at least this many bytes."""
        self.fault: UnreadableError | None = None
        """What is wrong with that record."""
        try:
            self._follow(buffer, format)
        except UnreadableError as fault:
            self.fault = fault.with_traceback(None)  # its frames would hold this chain in a cycle
        self.starts: Integers = np.concatenate(self._trails)

    def _follow(self, buffer: Bytes, format: Format) -> None:
        self._walk_to(len(buffer), _SAMPLE)
        outline, mean_size = format.outline, self.end // _SAMPLE
        if not self.next_size and len(buffer) > _FEWEST_STRETCHES * _STRETCH * mean_size > 0:
            guesses = _guess_starts(buffer, outline, self.end, mean_size)
            for start, trail, end in _walk_all(buffer, outline, guesses):
                self._walk_to(start)
                if self.end == start and format.outline is outline:
                    self._trails.append(trail)
                    self.end = end
        self._walk_to(len(buffer) + 1)

    def _walk_to(self, goal: int, most_records: float = np.inf) -> None:
        """Follow the true chain, with every check of the format."""
        trail: list[int] = []
        try:
            while self.end < goal and len(trail) < most_records and not self.next_size:
                size = self._size_at(self._view, self.end)
                if self.end + size > len(self._view):
                    self.next_size = size
                else:
                    trail.append(self.end)
                    self.end += size
        finally:
            if trail:
                self._trails.append(trail)


def _guess_starts(buffer: Bytes, outline: Outline, first: int, mean_size: int) -> Integers:
    """`first`, and at most one place in each later stretch, where a length stands among the right zeros."""
    stretch, searched = _STRETCH * mean_size, _SEARCHED * mean_size
    count = (len(buffer) - first) // stretch
    zero = buffer[first : first + count * stretch].reshape(count, stretch)[1:, : searched + _HEADER] == 0
    width, zero = zero.shape[1], zero.ravel()
    places = len(zero) - _HEADER
    low_half = outline.length_at + 2 * (outline.order == ">")
    likely = ~(zero[low_half:][:places] & zero[low_half + 1 :][:places])
    for at in outline.zeros_at:
        likely &= zero[at:][:places]
    stretches, within = np.divmod(np.flatnonzero(likely), width)
    bases = first + (stretches + 1) * stretch
    # A wrong guess that survives some steps has most likely joined the true chain, so the last place is kept.
    guesses = bases + within
    for _ in range(_CONFIRMATIONS):
        lengths = _lengths(buffer, outline)[guesses]
        guesses = guesses + outline.overhead + lengths
        kept = np.flatnonzero((lengths >= outline.shortest) & (guesses < bases + stretch - _HEADER))
        guesses, bases = guesses[kept], bases[kept]
    return np.append(first, guesses[np.diff(bases, prepend=first) > 0])


def _walk_all(buffer: Bytes, outline: Outline, guesses: Integers) -> Iterator[tuple[int, Integers, int]]:
    """Runs of ordinary records, each as its start, those of all its records, and its end.

    Each guess is followed up to the next. Where it arrives just there, the two walks make one run.
    """
    last, lengths = len(buffer) - _HEADER, _lengths(buffer, outline)
    goals = np.append(guesses[1:], last)
    steps = np.empty((_MOST_STEPS + 1, len(guesses)), np.int64)
    steps[0], walking = guesses, guesses < goals
    for count in range(1, _MOST_STEPS + 1):
        np.minimum(steps[count - 1] + outline.overhead + lengths[steps[count - 1]], last, out=steps[count])
        if count % _STEPS_A_CHECK == 0 and not (walking := walking & (steps[count] < goals)).any():
            break

    starts, ends = steps[:count], steps[1 : count + 1]
    stated = ends - starts - outline.overhead
    ordinary = (stated >= outline.shortest) & (stated <= _LONGEST) & (starts < goals) & (ends < last)
    if outline.barrier is not None:
        suspects = ordinary & (buffer.take(starts) == outline.barrier & 0xFF)
        ordinary[suspects] = at_every_byte(buffer, "<u4")[starts[suspects]] != outline.barrier
    counts = np.where(ordinary.all(0), count, ordinary.argmin(0))
    found = starts.T[np.arange(count) < counts[:, None]]
    arrivals = steps[counts, np.arange(len(guesses))]
    missed = arrivals[:-1] != guesses[1:]
    # A guess that was missed stands alone. If wrong, it would otherwise spoil the run that it leads into.
    breaks = np.flatnonzero(missed | np.append(False, missed)[:-1])
    trails = np.split(found, np.cumsum(counts)[breaks])
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
    return zip(guesses[firsts].tolist(), trails, arrivals[lasts].tolist(), strict=True)


def _lengths(buffer: Bytes, outline: Outline) -> Integers:
    """Item `i` is the length that a record at byte `i` would state."""
    return at_every_byte(buffer[outline.length_at :], f"{outline.order}u4")
