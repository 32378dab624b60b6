"""The scan that fingerprints and chunks both start from."""

import functools

import torch
from torch import Tensor

from bitwarp.ops._launch import launch
from bitwarp.ops.clmad._choice import assembler
from bitwarp.reference import polynomial
from bitwarp.triton_kernels.rabin import bitmap, scan
from bitwarp.triton_kernels.rabin.spec import Rolling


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


def find_hits(data: Tensor, poly: str, window: int, mask_bits: int) -> tuple[Tensor, Tensor]:
    """The bitmap of aligned data, and each segment's first rank."""
    size, ptxas = data.numel(), assembler(data.device)
    tiles = size // scan.TILE.value + 1  # the position just past the end has a rank too
    segments = tiles * scan.THREADS.value
    bits = data.new_empty(segments * bitmap.WORDS_PER_SEGMENT.value, dtype=torch.int32)
    ranks = data.new_empty(segments + 1, dtype=torch.int64)
    spec, mask = rolling(poly, window), (1 << mask_bits) - 1
    launch(
        scan.mark_hits,
        tiles,
        data,
        bits,
        ranks,
        size,
        ptxas=ptxas,
        R=spec,
        MASK=mask,
        CLMAD=ptxas is not None,
    )
    return bits, ranks.cumsum_(0)
