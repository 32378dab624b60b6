"""Which path to try, and the sparse path's parameters, all chosen from n, k and the seed."""

import functools
import math
import random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bitwarp.triton_kernels.sfft import grade, workspace

MAX_N = 1 << 36
MAX_SPARSE_K = 1 << 16
MOST_MEASURED = 32  # the frequencies that one pass over a noisy signal measures
MIN_BINS, MAX_BINS = grade.BLOCK.value, 1 << 22
MAX_ROUNDS = workspace.MAX_ROUNDS.value

_PROBES = workspace.PROBES.value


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


def measuring_is_faster(n: int, k: int) -> bool:
    """For a noisy signal, and by so much that little is lost if the dense path must follow the pass."""
    return k <= MOST_MEASURED and n >= 1 << 27


def surveys(n: int) -> list[tuple[int, int]]:
    """The numbers and lengths of the blocks to try in turn. Longer ones show weaker tones, and cost more."""
    return [
        (blocks, length) for blocks, length in [(32, 1 << 16), (32, 1 << 18)] if 16 * blocks * length <= n
    ]


@functools.lru_cache(maxsize=32)
def random_choices(n: int, loops: int, reach: int, seed: int) -> NDArray[np.int64]:
    """The table of loops, flattened, and after it the times of the probes.

    A loop reads `reach` strides either way from its shift. The probes avoid those samples, if they can.
    """
    generator = random.Random(seed)
    draws = iter(lambda: generator.randrange(n), None)
    units = (stride for stride in draws if math.gcd(stride, n) == 1)
    rows = [(stride := next(units), next(draws), pow(stride, -1, n)) for _ in range(loops)]
    table = []
    for row in rows:
        table += [*row, *(((row[2] * stride % n) << 64) // n for stride, _, _ in rows)]

    def is_read(time: int) -> bool:
        return any(((time - shift) * inverse + reach) % n < 2 * reach for _, shift, inverse in rows)

    probes = sorted((next(draws) for _ in range(3 * _PROBES)), key=is_read)
    return np.array(table + probes[:_PROBES], np.uint64).view(np.int64)
