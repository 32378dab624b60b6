"""The dense path's tones, from the k highest cells of each of the two rows that `heights` describes.

One program owns a signal, and works in place on its two lists:

1. Each cell becomes the bin of its peak.
2. In the first list, the k strongest peaks, *ripples* make way for peaks of the second, the clear ones, that
   were too weak for the first. `reference/sfft.py` defines both kinds.
3. Each peak of the first list gets its place by amplitude, its tone, and its share of the signal's energy.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.sfft import fit, heights

REACH = tl.constexpr(7)  # the bins on each side of a peak that count as its tone's
_GAP_PROBES = tl.constexpr(32)
_NORMS = tl.constexpr(16)  # that a lane loads at a time


class Signal(NamedTuple):
    spectrum_ptr: tl.tensor
    n: tl.tensor
    k: tl.tensor
    peaks_ptr: tl.tensor
    """The bins of the k strongest peaks, strongest first, and then of the k strongest clear ones."""
    amplitudes_ptr: tl.tensor
    """Likewise."""
    least: tl.tensor
    """A peak with a smaller amplitude may be a sidelobe, and is no tone."""


@triton.jit
def _cells_to_bins(signal, LANES: tl.constexpr, REAL: tl.constexpr):
    first = 0
    while first < 2 * signal.k:
        slot = first + tl.arange(0, LANES)
        cell = tl.load(signal.peaks_ptr + slot, mask=slot < 2 * signal.k, other=0)
        index = heights.peak_in(signal.spectrum_ptr, cell, signal.n, REAL)
        tl.store(signal.peaks_ptr + slot, index, mask=slot < 2 * signal.k)
        first += LANES
    tl.debug_barrier()


@triton.jit
def _clear_among_strongest(signal, LANES: tl.constexpr):
    """How many of the second list are in the first too. They lead it, so those that were left out follow."""
    weakest, count, first = tl.load(signal.amplitudes_ptr + signal.k - 1), 0, signal.k
    while first < 2 * signal.k:
        slot = first + tl.arange(0, LANES)
        amplitude = tl.load(signal.amplitudes_ptr + slot, mask=slot < 2 * signal.k, other=-1)
        count, first = count + tl.sum((amplitude >= weakest).to(tl.int32)), first + LANES
    return count


@triton.jit
def _is_high(signal, index, least, REAL: tl.constexpr):
    return (heights.size_at(signal.spectrum_ptr, index, signal.n, REAL) >= least).to(tl.int32)


@triton.jit
def _is_ripple(signal, slot, clear_ptr, LANES: tl.constexpr, REAL: tl.constexpr):
    """Whether this peak is only a part of something wide.

    It is if the spectrum stays high on the way to the nearest stronger peak, and on one side of this one. A
    clear peak, or one with a steady tone's shape, is never a ripple.
    """
    index, n = tl.load(signal.peaks_ptr + slot), signal.n
    nearest, first = 2 * n, 0  # twice the distance to a stronger peak, plus 1 if that lies below
    while first < slot:
        rival = first + tl.arange(0, LANES)
        above = tl.load(signal.peaks_ptr + rival, mask=rival < slot, other=0) - index
        above += tl.where(above < 0, n, 0)
        either = tl.where(rival < slot, tl.minimum(2 * above, 2 * (n - above) + 1), 2 * n)
        nearest, first = tl.minimum(nearest, tl.min(either)), first + LANES

    probe = tl.arange(0, _GAP_PROBES)
    step = (2 * probe + 1) * (nearest >> 1) // (2 * _GAP_PROBES) * (1 - 2 * (nearest & 1))
    before, middle, after = heights.three_bins(signal.spectrum_ptr, index + probe * 0, n, REAL)
    size = fit.size_of(middle[0], middle[1])
    is_joined = tl.sum(_is_high(signal, index + step, size / heights.CONTRAST, REAL)) > _GAP_PROBES // 2

    is_above = probe >= _GAP_PROBES // 2  # bins 6, 8 and so on to 36 away, on each side
    aside = (6 + 2 * (probe % (_GAP_PROBES // 2))) % n * tl.where(is_above, 1, -1)
    high = _is_high(signal, index + aside, size / 4, REAL)
    is_wide = tl.maximum(tl.sum(tl.where(is_above, high, 0)), tl.sum(tl.where(is_above, 0, high))) > 9
    is_steady = tl.max(fit.is_steady(before, middle, after).to(tl.int32))
    return is_joined & is_wide & (is_steady == 0) & (tl.load(clear_ptr + index // 2) == 0)


@triton.jit
def _replace_ripples(signal, clear_ptr, LANES: tl.constexpr, REAL: tl.constexpr):
    """Put waiting clear peaks in the ripples' places, weakest ripple first. Mostly no peak is waiting."""
    slot, waiting = signal.k - 1, signal.k + _clear_among_strongest(signal, LANES)
    amplitude = tl.load(signal.amplitudes_ptr + waiting, mask=waiting < 2 * signal.k, other=0)
    while (slot > 0) & (amplitude > signal.least):
        if _is_ripple(signal, slot, clear_ptr, LANES, REAL):
            tl.debug_barrier()
            tl.store(signal.peaks_ptr + slot, tl.load(signal.peaks_ptr + waiting))
            tl.store(signal.amplitudes_ptr + slot, amplitude)
            waiting += 1
            amplitude = tl.load(signal.amplitudes_ptr + waiting, mask=waiting < 2 * signal.k, other=0)
        slot -= 1
    tl.debug_barrier()


@triton.jit
def _standing(signal, slot, index, amplitude):
    """Each peak's place by amplitude, and its distances to the next tone below and above it."""
    place = tl.zeros_like(slot)
    below, above = tl.zeros_like(index) + signal.n, tl.zeros_like(index) + signal.n + 1
    rival = 0
    while rival < signal.k:
        other = tl.load(signal.amplitudes_ptr + rival)
        place += ((other > amplitude) | ((other == amplitude) & (rival < slot))).to(tl.int32)
        if other > signal.least:
            up = tl.load(signal.peaks_ptr + rival) - index
            above = tl.minimum(above, tl.where(up > 0, up, up + signal.n))
            below = tl.minimum(below, tl.where(up < 0, -up, signal.n - up))
        rival += 1
    return place, below, above


@triton.jit
def _own_energy(signal, index, below, above, norm, REAL: tl.constexpr):
    """The share of the signal's energy in the bins within `REACH` of each peak, and nearest to it."""
    energy = tl.zeros(index.shape, tl.float64)
    for step in range(-REACH, REACH + 1):
        is_own = (2 * step > -below) & (2 * step <= above)
        if REAL:
            is_own &= (index + step >= 0) & (2 * (index + step) <= signal.n)
        size = heights.size_at(signal.spectrum_ptr, index + step, signal.n, REAL)
        energy += tl.where(is_own, heights.energy_of(size, index + step, signal.n, norm, REAL), 0)
    return energy


@triton.jit
def _whole_norm(norms_ptr, count, LANES: tl.constexpr):
    norm, first = tl.full((), 0, tl.float64), 0
    while first < count:
        at = first + tl.arange(0, LANES * _NORMS)
        parts = tl.load(norms_ptr + at, mask=at < count, other=0)
        scale = tl.maximum(tl.max(parts), norm)
        energy = tl.sum(heights.energy_of(parts, 0, 0, scale, False))
        energy += heights.energy_of(norm, 0, 0, scale, False)
        norm, first = tl.sqrt(energy) * scale, first + LANES * _NORMS
    return norm


@kernel
def choose_tones(
    spectrum_ptr,
    heights_ptr,
    norms_ptr,
    highest,
    out,
    n: tl.int64,
    cells: tl.int64,
    num_norms: tl.int32,
    k: tl.int32,
    SIDELOBES: tl.constexpr,
    LANES: tl.constexpr,
    REAL: tl.constexpr,
):
    """`highest` is the cells and their heights, and is overwritten. `out` is the tones, as `fit.write_tone`
    takes them, then the residuals and the flag for the path.
    """
    row = tl.program_id(0).to(tl.int64)
    peaks_ptr, amplitudes_ptr = highest[0] + 2 * k * row, highest[1] + 2 * k * row
    spectrum_ptr += 2 * row * heights.stored_bins(n, REAL)
    signal = Signal(spectrum_ptr, n, k, peaks_ptr, amplitudes_ptr, tl.load(amplitudes_ptr) * SIDELOBES)
    _cells_to_bins(signal, LANES, REAL)
    _replace_ripples(signal, heights_ptr + (2 * row + 1) * cells, LANES, REAL)

    norm = _whole_norm(norms_ptr + row * num_norms, num_norms, LANES)
    unless_finite = 0 * norm  # zero, or NaN, which then spreads to all the results
    left, first = tl.where(norm == 0, 0, 1) + unless_finite, 0
    while first < k:
        slot = first + tl.arange(0, LANES)
        index = tl.load(peaks_ptr + slot, mask=slot < k, other=0)
        amplitude = tl.load(amplitudes_ptr + slot, mask=slot < k, other=0)
        place, below, above = _standing(signal, slot, index, amplitude)
        is_tone = amplitude > signal.least
        left -= tl.sum(tl.where(is_tone, _own_energy(signal, index, below, above, norm, REAL), 0))
        before, middle, after = heights.three_bins(spectrum_ptr, index, n, REAL)
        tone = fit.tone_at(index, before, middle, after, n, REAL)
        place = tl.where(unless_finite == 0, place, slot)
        amplitude = tl.where(is_tone, amplitude, 0) + unless_finite
        fit.write_tone(out, row * k + place, (tone.cycles, amplitude, tone.phase), slot < k)
        first += LANES
    tl.store(out[3] + row, tl.where(left < 0, 0, left))
    tl.store(out[4], False)
