"""The sparse path's parameters, all chosen from n, k and the seed."""

import functools
import math
import random

import numpy as np
import triton
from numpy.typing import NDArray

from bitwarp.triton_kernels.sfft import finish, hashing

MAX_N = 1 << 36
MAX_SPARSE_K = 1 << 16


def num_bins(n: int, k: int) -> int:
    """16 bins a tone keep collisions rare. For a long signal, more of them balance folding against voting."""
    return triton.next_power_of_2(max(16 * k, math.isqrt(k * n // 512), 512))


def heavy_bins(k: int) -> int:
    """How many of a loop's bins may vote. A tone fills up to two, and a small k may have close rivals."""
    return max(2 * k, 64)


def capacity(k: int) -> int:
    """Room for candidates: the tones, false positives, and weaker tones that later rounds uncover."""
    return 4 * heavy_bins(k) + 256


def sparse_is_faster(n: int, k: int) -> bool:
    return n >= 1 << 24 and k <= min(n >> 13, MAX_SPARSE_K)


@functools.lru_cache(maxsize=32)
def random_choices(n: int, reach: int, seed: int) -> NDArray[np.int64]:
    """The table of loops, flattened, and after it the times of the probes.

    A loop reads `reach` strides either way from its shift. The probes avoid those samples, if they can.
    """
    generator = random.Random(seed)
    draws = iter(lambda: generator.randrange(n), None)
    units = (stride for stride in draws if math.gcd(stride, n) == 1)
    loops = [(stride := next(units), next(draws), pow(stride, -1, n)) for _ in range(hashing.LOOPS.value)]
    table = []
    for loop in loops:
        table += [*loop, *(((loop[2] * stride % n) << 64) // n for stride, _, _ in loops)]

    def is_read(time: int) -> bool:
        return any(((time - shift) * inverse + reach) % n < 2 * reach for _, shift, inverse in loops)

    probes = sorted((next(draws) for _ in range(3 * finish.PROBES.value)), key=is_read)
    return np.array(table + probes[: finish.PROBES.value], np.uint64).view(np.int64)
