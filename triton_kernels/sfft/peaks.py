"""Tones from the largest bins of a signal under a Gaussian window.

Such a tone is a Gaussian in frequency too, so its logarithm is a parabola, which three bins fix.
"""

import math

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.sfft.hashing import WINDOW_SIGMAS

ROWS = block_size(16)

_BLOCK = tl.constexpr(256)
_WIDTH = tl.constexpr(WINDOW_SIGMAS.value / math.tau)  # the Gaussian's deviation, in bins
_MEAN_WEIGHT = tl.constexpr(
    math.sqrt(math.tau) / WINDOW_SIGMAS.value * math.erf(WINDOW_SIGMAS.value / 8**0.5)
)


@triton.jit
def _neighbours(indices_ptr, magnitudes_ptr, index, n, count):
    """The magnitudes of the bins before and after each one, or zero if they aren't among the largest."""
    before, after = tl.zeros([ROWS], tl.float64), tl.zeros([ROWS], tl.float64)
    first = 0
    while first < count:
        at = first + tl.arange(0, _BLOCK)[None, :]
        other = tl.load(indices_ptr + at, mask=at < count, other=-1)
        magnitude = tl.load(magnitudes_ptr + at, mask=at < count, other=0)
        before += tl.sum(tl.where(other == (index[:, None] + n - 1) % n, magnitude, 0), 1)
        after += tl.sum(tl.where(other == (index[:, None] + 1) % n, magnitude, 0), 1)
        first += _BLOCK
    return before, after


@triton.jit(do_not_specialize=["n", "count"])
def fit_peaks(indices_ptr, magnitudes_ptr, amplitudes_ptr, shifts_ptr, n, count, REAL: tl.constexpr):
    """One lane owns one of a row's `count` bins. It writes the tone's amplitude, or zero, and its offset.

    A real tone has a mirror image. That is left out, and the tone's amplitude doubled.
    """
    blocks = tl.cdiv(count, ROWS)
    row = (tl.program_id(0) // blocks).to(tl.int64) * count
    slot = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)
    index = tl.load(indices_ptr + row + slot, mask=slot < count, other=0)
    middle = tl.load(magnitudes_ptr + row + slot, mask=slot < count, other=0).to(tl.float64)
    before, after = _neighbours(indices_ptr + row, magnitudes_ptr + row, index, n, count)

    is_peak = (middle > before) & (middle >= after) & (before > 0) & (after > 0)
    top = tl.where(is_peak, middle, 2)
    rise, fall = tl.log(top / tl.where(is_peak, before, 1)), tl.log(top / tl.where(is_peak, after, 1))
    shift = 0.5 * (rise - fall) / (rise + fall)
    amplitude = middle / n / _MEAN_WEIGHT
    if REAL:
        own_mirror = (index == 0) | (2 * index == n)
        is_peak &= 2 * index <= n
        shift, amplitude = tl.where(own_mirror, 0, shift), tl.where(own_mirror, amplitude, 2 * amplitude)
    amplitude *= tl.exp(shift * shift / (2 * _WIDTH.value**2))
    tl.store(amplitudes_ptr + row + slot, tl.where(is_peak, amplitude, 0 * middle), mask=slot < count)
    tl.store(shifts_ptr + row + slot, shift, mask=slot < count)
