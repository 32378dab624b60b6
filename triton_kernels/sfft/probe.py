"""Measure how much of the signal the result leaves out, at samples that it wasn't recovered from."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.sfft.hashing import probe_times, turn
from bitwarp.triton_kernels.sfft.workspace import FULL_SCALE, PROBES, peak

_ROWS, _BLOCK = (tl.constexpr(size) for size in ((1024, 32) if INTERPRETED else (8, 128)))


@triton.jit
def probe(w, found, S: tl.constexpr):
    """One row sums the tones, whose values are in `changes`, at one probe's time."""
    DTYPE: tl.constexpr = w.changes.dtype.element_ty
    start = tl.program_id(0) * _ROWS
    while start < PROBES:
        row = start + tl.arange(0, _ROWS)
        time = tl.load(probe_times(w.table, S) + row)
        real, imag = tl.zeros([_ROWS, _BLOCK], DTYPE), tl.zeros([_ROWS, _BLOCK], DTYPE)
        first = 0
        while first < found:
            tone = first + tl.arange(0, _BLOCK)[None, :]
            cos, sin = turn(
                tl.load(w.candidates + tone, mask=tone < found, other=0), time[:, None], w.n, DTYPE
            )
            tone_real = tl.load(w.changes + 2 * tone, mask=tone < found, other=0)
            tone_imag = tl.load(w.changes + 2 * tone + 1, mask=tone < found, other=0)
            real += tone_real * cos - tone_imag * sin
            imag += tone_real * sin + tone_imag * cos
            first += _BLOCK

        scale = tl.where(peak(w) == 0, 1, peak(w))  # so that no square overflows or vanishes
        sample_real = tl.load(w.probes + 2 * row) / scale
        sample_imag = tl.load(w.probes + 2 * row + 1) / scale
        error_real = sample_real - tl.sum(real, 1).to(tl.float64) / FULL_SCALE
        error_imag = sample_imag - tl.sum(imag, 1).to(tl.float64) / FULL_SCALE
        tl.debug_barrier()  # every lane has read what one of them now writes
        tl.store(w.probes + 2 * row, error_real * error_real + error_imag * error_imag)
        tl.store(w.probes + 2 * row + 1, sample_real * sample_real + sample_imag * sample_imag)
        start += tl.num_programs(0) * _ROWS


@triton.jit
def share_left(w):
    """The error's share of the energy at the probes."""
    error = tl.sum(tl.load(w.probes + 2 * tl.arange(0, PROBES)))
    energy = tl.sum(tl.load(w.probes + 2 * tl.arange(0, PROBES) + 1))
    return error / tl.where(error == 0, 1, energy)
