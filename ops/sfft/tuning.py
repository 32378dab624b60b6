"""What is chosen for speed in `sfft`: which path to try, the sparse one's parameters, and tiles' sizes."""

import functools
import math
from typing import NamedTuple

from bitwarp.triton_kernels.sfft import bands, grade, workspace

MAX_N = 1 << 36
MAX_SPARSE_K = 1 << 16
MOST_MEASURED = bands.MOST_TONES.value  # the bands that one pass over a noisy signal measures
MIN_BINS, MAX_BINS = grade.BLOCK.value, 1 << 22
MAX_ROUNDS = workspace.MAX_ROUNDS.value
MOST_PARTS = 8192  # of one signal, whose sums a single program adds up
MOST_SIGNALS = 256  # at once, as each takes a few MiB of scratch
MOST_SCRATCH = 1 << 25  # int64s, for the signals of one launch


class Tuning(NamedTuple):
    """`Plan` says what each means. For `votes` and `prefilter`, 0 stands for None."""

    bins: int
    location_loops: int
    estimation_loops: int
    votes: int
    heavy_bins: int
    rounds: int
    taps: int
    prefilter: int
    edge_width: float

    @property
    def loops(self) -> int:
        return self.location_loops + self.estimation_loops

    @property
    def capacity(self) -> int:
        """Room for candidates: the tones, false positives, and weaker tones that later rounds uncover."""
        return (4 * self.heavy_bins + 256) // 16 * 16


@functools.lru_cache(maxsize=256)
def choose(n: int, k: int, double: bool) -> Tuning:
    """16 bins a tone keep collisions rare. For a long signal, more of them balance folding against voting.

    A tone fills up to two heavy bins, and a small k may have close rivals. Two bins away, it leaks 1e-6 of
    itself through the filter, or 6e-11 in doubles, and the taps reach to where the Gaussian is as low.
    """
    bins = min(1 << (max(16 * k, math.isqrt(k * n // 512), MIN_BINS) - 1).bit_length(), MAX_BINS)
    taps, edge = (14, 0.22) if double else (8, 0.3)
    return Tuning(bins, 8, 0, 0, max(2 * k, 64), 10, taps, 0, edge)


def sparse_is_faster(n: int, k: int) -> bool:
    """And by so much that little is lost if the dense path must follow."""
    return n >= 1 << 24 and k <= min(n >> 13, MAX_SPARSE_K)


def sketch_width(n: int) -> int:
    """Each tone costs the check a step for each row and each column, so there are about as many of each."""
    return 1 << n.bit_length() // 2


def folding_programs(float_size: int) -> int:
    """How many programs a multiprocessor gets. So many fit at once, with 64 KiB of loads in flight."""
    return 16 // float_size


def measuring_is_faster(n: int, k: int) -> bool:
    """For a noisy signal's tones, and by so much that little is lost if the dense path must follow."""
    return k <= MOST_MEASURED and n >= 1 << 26


def measuring_bins_is_faster(n: int, k: int) -> bool:
    """The same for its bins. Each of them adds to the pass about a 500th of the dense path's time."""
    return k <= 256 and n >= 1 << 26


def surveys(n: int) -> list[tuple[int, int]]:
    """The numbers and lengths of the blocks to try in turn. Longer ones show weaker tones, and cost more."""
    return [
        (blocks, length) for blocks, length in [(32, 1 << 16), (32, 1 << 18)] if 16 * blocks * length <= n
    ]


def group_size(rows: int, n: int, k: int, is_crowded: bool) -> int:
    """How many bins share a maximum, or 0 if long rows aren't worth narrowing down first.

    The maxima and the k chosen groups are fewest together if they are about as many. Rows are `crowded` if
    they outnumber the multiprocessors.
    """
    if n < 16 * k or not (is_crowded or rows * n >= 1 << 23):
        return 0
    return 8 if n < 512 * k else 64 if n < 32768 * k else 512


def counting_is_faster(rows: int, k: int, programs: int) -> bool:
    """Than a sort in a launch of its own, for putting each row's k bins in order. It takes k^2 steps."""
    return k * k <= programs << 18 and rows * k * k <= 1 << 24 and rows <= 256


def cutting(length: int, counts: bool) -> tuple[int, int | None]:
    """The warps and registers for a row in registers. A program that counts has few rows beside it."""
    return (16, None) if counts else (max(1, length >> 10), 128)


def sorting_warps(rows: int, size: int) -> int:
    """A lone warp needs no shared memory to swap keys. Few rows, or long ones, are done sooner by more."""
    return 1 if rows >= 256 and size <= 512 else size >> 7


def choosing_lanes(rows: int) -> int:
    """A warp for each signal does the least work. Few signals can use more."""
    return 32 if rows >= 256 else 256


def subtracted_floats(total: int) -> int:
    """The least that a program owns, of a batch's `total`. The more it has, the less it spends to set up."""
    return 1 << (12 if total < 1 << 23 else 14)
