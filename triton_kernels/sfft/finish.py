"""Rank the candidates, and measure how much of the signal the best k leave out."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.sfft.hashing import load_sample, turn
from bitwarp.triton_kernels.sfft.locate import FOUND, LEVELS, PEAK, unit

ROWS = block_size(8)
PROBES = tl.constexpr(1024)
PROBE_ROWS = block_size(2)

_BLOCK = tl.constexpr(512)


@triton.jit
def _load_candidates(candidates_ptr, values_ptr, slot, found):
    frequency = tl.load(candidates_ptr + slot, mask=slot < found, other=2**62)
    real = tl.load(values_ptr + 2 * slot, mask=slot < found, other=0)
    imag = tl.load(values_ptr + 2 * slot + 1, mask=slot < found, other=0)
    return frequency, real, imag, tl.where(slot < found, tl.fma(real, real, imag * imag), -1)


@triton.jit(do_not_specialize=["n", "k", "bins", "capacity"])
def rank(candidates_ptr, values_ptr, state_ptr, indices_ptr, out_ptr, n, k, bins, capacity):
    """One program ranks `ROWS` candidates against all, and writes those among the best k to their places.

    With fewer than k candidates, the lowest other frequencies fill up with the value zero. Row i places
    frequency i. If a sample was NaN or infinite, every value is NaN.
    """
    found = tl.minimum(tl.load(state_ptr + FOUND), capacity)
    if tl.program_id(0) * ROWS < tl.maximum(found, k):
        slot = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
        frequency, real, imag, power = _load_candidates(candidates_ptr, values_ptr, slot, found)
        ahead, below, taken = (tl.zeros([ROWS, _BLOCK], tl.int32),) * 3
        first = 0
        while first < found:
            other, _, _, other_power = _load_candidates(
                candidates_ptr, values_ptr, first + tl.arange(0, _BLOCK), found
            )
            tied = (other_power[None, :] == power[:, None]) & (other[None, :] < frequency[:, None])
            ahead += (other_power[None, :] > power[:, None]) | tied
            if found < k:
                below += other[None, :] < slot[:, None]
                taken += other[None, :] == slot[:, None]
            first += _BLOCK

        scale = unit(state_ptr, bins) * n
        place = tl.sum(ahead, 1)
        wanted = (slot < found) & (place < k)
        tl.store(indices_ptr + place, frequency, mask=wanted)
        tl.store(out_ptr + 2 * place, real * scale, mask=wanted)
        tl.store(out_ptr + 2 * place + 1, imag * scale, mask=wanted)

        place = found + slot - tl.sum(below, 1)
        wanted = (tl.sum(taken, 1) == 0) & (place < k)
        tl.store(indices_ptr + place, slot, mask=wanted)
        tl.store(out_ptr + 2 * place, 0 * scale, mask=wanted)
        tl.store(out_ptr + 2 * place + 1, 0 * scale, mask=wanted)


@triton.jit(do_not_specialize=["n", "k"])
def probe(signal, times_ptr, indices_ptr, values_ptr, state_ptr, energies_ptr, n, k):
    """One row sums the tones at one time. `energies` gets the error's energy there, then the sample's."""
    DTYPE: tl.constexpr = values_ptr.dtype.element_ty
    row = tl.program_id(0) * PROBE_ROWS + tl.arange(0, PROBE_ROWS)
    time = tl.load(times_ptr + row)
    sample_real, sample_imag = load_sample(signal, time, DTYPE)
    real, imag = tl.zeros([PROBE_ROWS, _BLOCK], DTYPE), tl.zeros([PROBE_ROWS, _BLOCK], DTYPE)
    first = 0
    while first < k:
        tone = first + tl.arange(0, _BLOCK)[None, :]
        cos, sin = turn(tl.load(indices_ptr + tone, mask=tone < k, other=0), time[:, None], n, DTYPE)
        tone_real = tl.load(values_ptr + 2 * tone, mask=tone < k, other=0)
        tone_imag = tl.load(values_ptr + 2 * tone + 1, mask=tone < k, other=0)
        real += tone_real * cos - tone_imag * sin
        imag += tone_real * sin + tone_imag * cos
        first += _BLOCK
    peak = tl.load(state_ptr + PEAK).to(tl.float64, bitcast=True)
    scale = tl.where(peak == 0, 1, peak)  # so that no square overflows or vanishes
    sample_real, sample_imag = sample_real.to(tl.float64) / scale, sample_imag.to(tl.float64) / scale
    error_real = sample_real - tl.sum(real, 1).to(tl.float64) / scale / n
    error_imag = sample_imag - tl.sum(imag, 1).to(tl.float64) / scale / n
    tl.store(energies_ptr + row, error_real * error_real + error_imag * error_imag)
    tl.store(energies_ptr + PROBES + row, sample_real * sample_real + sample_imag * sample_imag)


@triton.jit
def _power(histogram_ptr):
    """The bins' total power, to within 1.5 dB."""
    level = tl.arange(0, LEVELS)
    return tl.sum(
        tl.where(level > 0, tl.load(histogram_ptr + level) * tl.exp2(0.5 * level.to(tl.float64)), 0)
    )


@triton.jit(do_not_specialize=["capacity"])
def residual(energies_ptr, first_histogram_ptr, last_histogram_ptr, state_ptr, residual_ptr, capacity):
    """The error's share of the energy at the probes; infinity if candidates were lost for lack of room.

    The probes are few, and can miss a burst that the loops read. So it is at least the share that peeling
    left in the bins, less the 1.5 dB by which that may be off.
    """
    error = tl.sum(tl.load(energies_ptr + tl.arange(0, PROBES)))
    energy = tl.sum(tl.load(energies_ptr + PROBES + tl.arange(0, PROBES)))
    share = error / tl.where(error == 0, 1, energy)
    left = 0.7 * _power(last_histogram_ptr) / tl.maximum(_power(first_histogram_ptr), 1)
    share = tl.where(left > share, left, share)
    tl.store(residual_ptr, tl.where(tl.load(state_ptr + FOUND) > capacity, float("inf"), share))
