"""The scan that fingerprints and chunks both start from."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.clmad.verdicts import assembler
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, Scratch
from bitwarp.ops.steps import TOTALS_STATE, RunningTotals
from bitwarp.ops.tensors import upload
from bitwarp.reference import polynomial, xet
from bitwarp.triton_kernels.rabin import bitmap, gear, scan
from bitwarp.triton_kernels.rabin.spec import Rolling

_TILE, _SEGMENTS, _WORDS = scan.TILE.value, scan.THREADS.value, bitmap.WORDS_PER_SEGMENT.value

Scan = Callable[[int, Tensor, Pointer, Pointer, tuple, int], None]
"""The launch that marks the hits: of its tiles, the data, the bitmap, the ranks, the states and the size."""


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


def rabin_launches(poly: str, window: int, mask_bits: int) -> Callable[[str | None], Launch]:
    """The scan's launch for each answer of `assembler`."""
    spec, mask = rolling(poly, window), (1 << mask_bits) - 1
    return functools.cache(
        lambda ptxas: Launch(scan.mark_hits, ptxas=ptxas, R=spec, MASK=mask, CLMAD=ptxas is not None)
    )


def rabin_scan(device: torch.device, poly: str, window: int, mask_bits: int) -> Scan:
    """It keeps no fingerprints."""
    launch = rabin_launches(poly, window, mask_bits)
    return lambda *args: launch(assembler(device))(*args, None)


def gear_scan() -> Scan:
    """The table is sent in each call, so as to belong to its stream or graph."""
    launch, table = Launch(gear.mark_gear_hits), np.array(xet.GEAR, np.uint64).view(np.int64)
    return lambda tiles, data, *args: launch(tiles, data, *args, upload(table, torch.int64, data))


class FindHits:
    """Being first, it makes the call's scratch too, with a spare array of int64 for the later steps."""

    def __init__(self, mark: Scan) -> None:
        self._mark, self._totals = mark, RunningTotals()
        self._scratch = Scratch(torch.int64, torch.int32, torch.int64, torch.int64)

    def __call__(self, data: Tensor, spare_size: int) -> tuple[Pointer, Pointer, Pointer]:
        """For aligned data: the bitmap, each segment's first rank, and the spare array."""
        size = data.numel()
        tiles = size // _TILE + 1  # the position just past the end has a rank too
        segments = tiles * _SEGMENTS
        state, bits, ranks, spare = self._scratch(
            data, TOTALS_STATE, segments * _WORDS, segments + 1, spare_size
        )
        self._mark(tiles, data, bits, ranks, (state,), size)
        self._totals(ranks, segments + 1, state)
        return bits, ranks, spare
