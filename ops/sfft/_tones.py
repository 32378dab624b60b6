"""`tones`, and `torch.ops.bitwarp.sfft_peaks`."""

import math
import sys
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from bitwarp.ops._checks import check_int, check_real
from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.sfft._api import Method, check_signal, largest_bins
from bitwarp.reference import sfft as reference
from bitwarp.triton_kernels.sfft import peaks

MAX_TONES = 2048

_BINS_PER_TONE = 14  # under the window, a tone's other bins lie 90 dB or more below its peak
_SPARE_BINS = 32


@dataclass(frozen=True, eq=False)
class Tones:
    """The k strongest tones of each signal, strongest first. If there are fewer, zeros fill up."""

    frequencies: Tensor
    """In float64, in the unit of `sample_rate`. Those of a complex signal may be negative."""
    amplitudes: Tensor
    phases: Tensor
    """In radians, at the first sample."""
    residual: Tensor
    """The share of the windowed signal's energy outside the bins that the tones were fitted to."""
    _is_sparse: Tensor = field(repr=False)

    @property
    def method(self) -> Literal["sparse", "dense"]:
        """The path that ran. Reading it syncs."""
        return "sparse" if self._is_sparse else "dense"


def tones(
    x: Tensor,
    k: int,
    sample_rate: float = 1.0,
    *,
    method: Method = "auto",
    tolerance: float = 1e-3,
    seed: int = 0,
) -> Tones:
    """The frequency, amplitude and phase of the k strongest tones over the last dimension, between bins too.

    A tone is `amplitude * exp(1j * (2 pi frequency t + phase))`, or for a real signal its real part, which
    counts once. Tones must lie 8 bins or more from each other, and real ones 4 from 0 and half the rate
    unless they are exactly there.

    Args:
        x, method, tolerance, seed: As for `fft`. The default tolerance allows noise at 30 dB below the tones.
        k: From 1 to the length, and up to 2,048.

    Example:
        >>> t = tones(3 * torch.cos(2 * torch.pi * 440.3 * torch.arange(8000) / 8000), 1, sample_rate=8000)
        >>> round(t.frequencies.item(), 2), round(t.amplitudes.item(), 2)
        (440.3, 3.0)
    """
    n, real = check_signal(x), not x.is_complex()
    k = check_int("k", k, 1, min(n, MAX_TONES))
    rate = check_real("sample_rate", sample_rate, sys.float_info.min, sys.float_info.max)
    count = min(n, _BINS_PER_TONE * k * (2 if real else 1) + _SPARE_BINS)
    indices, values, residual, is_sparse = largest_bins(x, count, method, None, False, True, tolerance, seed)
    cycles, amplitudes, phases = peaks_op(indices, values, n, k, real)
    return Tones(cycles * rate, amplitudes, phases, residual, is_sparse)


@op("sfft_peaks")
def peaks_op(indices: Tensor, values: Tensor, n: int, k: int, real: bool) -> tuple[Tensor, Tensor, Tensor]:
    count, dtype = indices.shape[-1], values.dtype.to_real()
    if indices.numel() == 0 or not runs_kernels(indices):
        rows = zip(indices.reshape(-1, count).tolist(), values.reshape(-1, count).tolist(), strict=True)
        found = indices.new_tensor([reference.tones(*row, n, k, real) for row in rows], dtype=torch.float64)
        cycles, amplitudes, phases = found.view(*indices.shape[:-1], k, 3).unbind(-1)
        outs = _allocate(indices, values, n, k, real)
        return outs[0].copy_(cycles), outs[1].copy_(amplitudes), outs[2].copy_(phases)

    indices, magnitudes = indices.contiguous(), values.abs().contiguous()
    amplitudes, shifts = torch.empty_like(magnitudes), torch.empty_like(indices, dtype=torch.float64)
    programs = indices.numel() // count * ceil_div(count, peaks.ROWS.value)
    launch(peaks.fit_peaks, programs, indices, magnitudes, amplitudes, shifts, n, count, REAL=real)
    amplitudes, best = amplitudes.topk(k)
    shifts, present = shifts.gather(-1, best), amplitudes.sign() + 0 * amplitudes  # 1, 0 or NaN
    cycles = (indices.gather(-1, best) + shifts) / n
    phases = values.gather(-1, best).angle() - math.pi * shifts.to(dtype)
    return (cycles if real else _wrap(cycles, 1)) * present, amplitudes, _wrap(phases, math.tau) * present


@fake(peaks_op)
def _allocate(indices: Tensor, values: Tensor, n: int, k: int, real: bool) -> tuple[Tensor, Tensor, Tensor]:
    shape, dtype = (*indices.shape[:-1], k), values.dtype.to_real()
    cycles = indices.new_empty(shape, dtype=torch.float64)
    return cycles, cycles.new_empty(shape, dtype=dtype), cycles.new_empty(shape, dtype=dtype)


def _wrap(values: Tensor, period: float) -> Tensor:
    return (values + period / 2) % period - period / 2
