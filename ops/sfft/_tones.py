"""`tones`."""

from dataclasses import dataclass

from torch import Tensor

from bitwarp.ops._checks import check_int, check_real
from bitwarp.ops._results import register_result
from bitwarp.ops.sfft._api import FromEitherPath, Method, check_signal, largest_bins
from bitwarp.ops.sfft._peaks import peaks_op

MAX_TONES = 2048

_BINS_PER_TONE = 14  # under the window, a tone's other bins lie 90 dB or more below its peak
_SPARE_BINS = 32
_LEAST_SAMPLES = 16


@dataclass(frozen=True, eq=False)
class Tones(FromEitherPath):
    """The k strongest tones of each signal, strongest first. If there are fewer, zeros fill up."""

    frequencies: Tensor
    """In float64, in the unit of `sample_rate`. Those of a complex signal may be negative."""
    amplitudes: Tensor
    phases: Tensor
    """In radians, at the first sample."""
    residual: Tensor
    """The share of the windowed signal's energy outside the bins that the tones were fitted to."""
    is_sparse: Tensor
    """`method` as a bool scalar on the device."""


register_result(Tones, "bitwarp.sfft.Tones", ["frequencies", "amplitudes", "phases", "residual", "is_sparse"])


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
        x, method, tolerance, seed: As for `fft`. The default tolerance allows noise at 30 dB below the tones,
            so "auto" may also leave out a tone with less than a thousandth of the energy.
        k: From 1 to the length, and up to 2,048.

    Example:
        >>> t = tones(3 * torch.cos(2 * torch.pi * 440.3 * torch.arange(8000) / 8000), 1, sample_rate=8000)
        >>> round(t.frequencies.item(), 2), round(t.amplitudes.item(), 2)
        (440.3, 3.0)
    """
    n, real = check_signal(x), not x.is_complex()
    if n < _LEAST_SAMPLES:
        raise ValueError(f"x must have at least {_LEAST_SAMPLES} samples for its window, got {n}")
    k = check_int("k", k, 1, min(n, MAX_TONES))
    rate = check_real("sample_rate", sample_rate)
    if rate <= 0:
        raise ValueError(f"sample_rate must be above 0, got {sample_rate}")
    count = min(n, _BINS_PER_TONE * k * (2 if real else 1) + _SPARE_BINS)
    indices, values, residual, is_sparse = largest_bins(x, count, method, None, False, True, tolerance, seed)
    cycles, amplitudes, phases = peaks_op(indices, values, n, k, real)
    return Tones(cycles * rate, amplitudes, phases, residual, is_sparse)
