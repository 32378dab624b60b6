"""The scan that fingerprints and chunks both start from."""

import functools

import torch
from torch import Tensor

from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import Pointer, Scratch
from bitwarp.ops._steps import TOTALS_STATE, RunningTotals
from bitwarp.ops.clmad._verdicts import assembler
from bitwarp.reference import polynomial
from bitwarp.triton_kernels.rabin import bitmap, scan
from bitwarp.triton_kernels.rabin.spec import Rolling

_TILE, _SEGMENTS, _WORDS = scan.TILE.value, scan.THREADS.value, bitmap.WORDS_PER_SEGMENT.value


@functools.cache
def rolling(poly: str, window: int) -> Rolling:
    modulus = int(poly, 16)
    degree = polynomial.degree(modulus)
    # An overflowing bit is both cleared and replaced by its remainder. Past bit 63 it clears itself.
    overflowing = [1 << (degree + bit) for bit in range(8)]
    images = [(term ^ polynomial.remainder(term, modulus)) % (1 << 64) for term in overflowing]
    leaving = [polynomial.remainder(1 << (8 * window + bit), modulus) for bit in range(8)]
    inverse = polynomial.divide(1 << (degree + 64), modulus)[0] % (1 << 64)
    return Rolling(modulus, degree, window, -window % 16, leaving[0], inverse, (*images, *leaving))


class FindHits:
    """Being first, it makes the call's scratch too, with `spares` arrays of int64 for the later steps."""

    def __init__(self, device: torch.device, poly: str, window: int, mask_bits: int, spares: int) -> None:
        self._device, self._spares, self._totals = device, spares, RunningTotals()
        self._scratch = Scratch(torch.int64, torch.int32, *[torch.int64] * (2 + spares))
        spec, mask = rolling(poly, window), (1 << mask_bits) - 1
        self._mark = functools.cache(
            lambda ptxas: Launch(scan.mark_hits, ptxas=ptxas, R=spec, MASK=mask, CLMAD=ptxas is not None)
        )

    def __call__(self, data: Tensor, spare_size: int) -> list[Pointer]:
        """For aligned data: the bitmap, each segment's first rank, a cleared `totals` state, the spares."""
        size = data.numel()
        tiles = size // _TILE + 1  # the position just past the end has a rank too
        segments = tiles * _SEGMENTS
        sizes = TOTALS_STATE, segments * _WORDS, segments + 1, TOTALS_STATE, *[spare_size] * self._spares
        state, *parts = self._scratch(data, *sizes)
        self._mark(assembler(self._device))(tiles, data, parts[0], parts[1], (state, parts[2]), size)
        self._totals(parts[1], segments + 1, state)
        return parts
