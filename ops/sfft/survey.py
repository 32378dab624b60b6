"""Roughly where a noisy signal's tones are, from the mean spectrum of some blocks of it."""

import functools
import math
import random
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import new_tensor, seen_as
from bitwarp.ops.sfft import tuning
from bitwarp.ops.sfft.largest import Job, Largest
from bitwarp.ops.sfft.transform import as_signals
from bitwarp.ops.tensors import ceil_div
from bitwarp.reference.sfft import WINDOW_SIGMAS
from bitwarp.triton_kernels.sfft import samples

_LOBE = 2  # under the blocks' Hann window, a tone fills this many of their bins on each side
_GAP = 0.6  # the peaks left out must be at most this share of the k-th
_LISTED = (2 * _LOBE + 1) * tuning.MOST_MEASURED + 1  # bins, which is enough to reach one peak too many
_GROUP = 8  # bins. Narrowing a mean spectrum down is quicker than selecting from all of it
_RESIDUAL = _LISTED + 3 & -4  # its place in the mailbox: after the sizes, on a 16-byte boundary

# The window gives next to no weight to each end. A burst there counts all the same, so a quarter as many
# blocks again are spread over the ends. Each stands for three times as much of the signal as another block
# does.
_END, _OUTER_SHARE, _OUTER_POWER = 0.28, 4, 3


class Bands(NamedTuple):
    """Where to look. In the bins of the whole signal."""

    centres: list[int]
    half_width: int
    outside: float
    """The largest amplitude that the blocks show anywhere else, noise included."""
    unseen: float
    """The largest share of the window's weight that lies between two blocks."""


class Surveyed(NamedTuple):
    is_clean: bool
    """Whether the blocks' largest bins leave out so little of their energy that the sparse FFT may do."""
    bands: Bands | None
    """About k peaks or a few more, if those stand well above all the rest."""


class Survey:
    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = torch.complex64 if dtype.is_complex else torch.float32
        self._gather = Launch(samples.gather_blocks, OUTER_GAIN=_OUTER_POWER**0.5)
        self._largest = Largest(torch.float32)

    def __call__(self, x: Tensor, k: int, seed: int, tolerance: float) -> Surveyed:
        """Look at some blocks of the signal. It syncs."""
        is_clean = False
        for blocks, length in tuning.surveys(len(x)):
            strengths, residual = self._strengths(x, blocks, length, seed)
            bands = _bands(x, strengths, k, blocks, length)
            is_clean = residual <= (tolerance / 2 if bands else tolerance)  # near it, bands are the safer bet
            if bands or is_clean:
                return Surveyed(is_clean, bands)
        return Surveyed(is_clean, None)

    def _strengths(self, x: Tensor, blocks: int, length: int, seed: int) -> tuple[dict[int, float], float]:
        """The largest bins of the blocks' mean spectrum, largest first, and the share that they leave out."""
        starts = _starts(x.numel(), blocks, length, seed)
        gathered = new_tensor(x, (len(starts), length), (length, 1), self._dtype)
        with mailbox(x, 2 * _LISTED) as box:
            box.write(starts)
            arguments = as_signals(x), box.numbers, seen_as(gathered, torch.float32), length, blocks
            programs = ceil_div(length, samples.COPIED.value)
            self._gather.variant(x.data_ptr() & 15 == 0)(programs, *arguments, rows=len(starts))
            spectra = torch.fft.fft(gathered) if x.is_complex() else torch.fft.rfft(gathered)
            mean = torch.linalg.vector_norm(spectra, dim=0)
            floats = box.statuses.view(torch.float32)
            out = box.numbers, floats, floats[_RESIDUAL:], box.unread.view(torch.bool)
            self._largest.by_groups(Job(x, mean, 1, mean.numel(), _LISTED), out, _GROUP)
            indices, words = box.read()
            sizes = words.cast("B").cast("f")
            return dict(zip(indices[:_LISTED], sizes[:_LISTED], strict=True)), sizes[_RESIDUAL]


def _bands(x: Tensor, strengths: dict[int, float], k: int, blocks: int, length: int) -> Bands | None:
    n, centres, sizes = len(x), list[int](), list[float]()
    for centre, size in _peaks(strengths, length):
        if len(sizes) >= k and size < _GAP * sizes[k - 1]:
            weight = blocks + blocks // _OUTER_SHARE * _OUTER_POWER
            unit = math.sqrt(weight) * length / (2 if x.is_complex() else 4)  # a tone of 1's size
            return Bands(centres, (_LOBE + 1) * ceil_div(n, length), size / unit, 2 / blocks)
        if len(sizes) == tuning.MOST_MEASURED:
            break
        centres.append(round(centre * n / length) % n)
        sizes.append(size)
    return None


def _peaks(strengths: dict[int, float], length: int) -> Iterator[tuple[float, float]]:
    """The places and sizes of the largest bins that lie outside each other's lobes."""
    covered: set[int] = set()
    for index, size in strengths.items():
        if not 0 < size < math.inf:
            break
        if index not in covered:
            before, after = (strengths.get((index + step) % length, 0) / size for step in (-1, 1))
            ratio = min(max(before, after, 0.5), 1)  # it is 1/2 for a tone on the bin, and 1 for one halfway
            yield index + math.copysign((2 * ratio - 1) / (ratio + 1), after - before), size
            covered.update([(index + step) % length for step in range(-_LOBE, _LOBE + 1)])


@functools.lru_cache(maxsize=32)
def _starts(n: int, blocks: int, length: int, seed: int) -> np.ndarray:
    """One block in each of as many stretches that weigh the same under the window; then the outer ones."""
    generator, weight = random.Random(seed), NormalDist(n / 2, n / WINDOW_SIGMAS)
    middles = [weight.inv_cdf((i + generator.uniform(0.01, 0.99)) / blocks) for i in range(blocks)]
    outer = blocks // _OUTER_SHARE
    middles += [((i + generator.random()) / outer * 2 - 1) * _END % 1 * n for i in range(outer)]
    return np.clip(np.array(middles, np.int64) - length // 2, 0, n - length)
