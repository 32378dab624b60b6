"""Tones from the largest bins of a signal under a Gaussian window.

Such a tone is a Gaussian in frequency too, so its logarithm is a parabola, which three bins fix.
"""

import math

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.sfft.hashing import WINDOW_SIGMAS

ROWS = block_size(16)

_BLOCK = tl.constexpr(256)
_TAU = tl.constexpr(math.tau)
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


@kernel
def fit_peaks(
    indices_ptr, magnitudes_ptr, amplitudes_ptr, shifts_ptr, n: tl.int64, count: tl.int32, REAL: tl.constexpr
):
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


@triton.jit
def _strength(amplitude):
    return tl.where(amplitude == amplitude, amplitude, float("inf"))  # NaN comes first


@triton.jit
def _wrap(value, PERIOD: tl.constexpr):
    period = tl.full((), PERIOD, value.dtype)
    return value - period * tl.floor(value / period + 0.5)


@kernel
def list_tones(
    bins, out, n: tl.int64, count: tl.int32, k: tl.int32, REAL: tl.constexpr, SIDELOBES: tl.constexpr
):
    """One lane owns one bin, and writes its tone if fewer than k are stronger. A sidelobe becomes zeros.

    `bins` is their indices and angles, and what `fit_peaks` wrote. `out` is the tones' cycles per sample,
    their amplitudes and their phases.
    """
    indices_ptr, angles_ptr, amplitudes_ptr, shifts_ptr = bins
    blocks = tl.cdiv(count, ROWS)
    row = (tl.program_id(0) // blocks).to(tl.int64)
    slot = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)
    own = row * count + tl.minimum(slot, count - 1)
    amplitude = tl.load(amplitudes_ptr + own)
    strength, strongest = _strength(amplitude)[:, None], tl.zeros([1, _BLOCK], amplitude.dtype)
    ahead = tl.zeros([ROWS, _BLOCK], tl.int32)
    first = 0
    while first < count:
        at = first + tl.arange(0, _BLOCK)[None, :]
        other = _strength(tl.load(amplitudes_ptr + row * count + at, mask=at < count, other=-1))
        ahead += (other > strength) | ((other == strength) & (at < slot[:, None]))
        strongest = tl.maximum(strongest, other)
        first += _BLOCK
    place = tl.sum(ahead, 1)

    amplitude = tl.where(amplitude < tl.max(strongest) * SIDELOBES, 0, amplitude)
    present, shift = tl.where(amplitude > 0, 1, 0) + 0 * amplitude, tl.load(shifts_ptr + own)  # 1, 0 or NaN
    cycles = (tl.load(indices_ptr + own).to(tl.float64) + shift) / n.to(tl.float64)
    phase = tl.load(angles_ptr + own) - shift * tl.full((), _TAU / 2, tl.float64)
    tone = (cycles if REAL else _wrap(cycles, 1)) * present, amplitude, _wrap(phase, _TAU) * present
    for i in tl.static_range(3):
        tl.store(out[i] + row * k + place, tone[i], mask=(slot < count) & (place < k))
