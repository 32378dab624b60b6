"""What the sparse FFT finds: the largest bins of the dense one, and the tones that they are made of."""

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

WINDOW_SIGMAS = 9
SIDELOBES = 1e-5  # a peak this far below the strongest may come from the window itself


def fft(
    x: NDArray, k: int, norm: Any = "backward", inverse: bool = False
) -> tuple[NDArray, NDArray, NDArray]:
    """Along the last axis: the k largest bins, their values, and the share of the energy in the others."""
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(x.astype(np.complex128), norm=norm)
    order = np.argsort(-np.abs(spectrum), kind="stable")
    values = np.take_along_axis(spectrum, order, -1)
    largest = np.abs(values[..., :1])
    energy = (np.abs(values) / np.where(largest == 0, 1, largest)) ** 2
    total = energy.sum(-1)
    return order[..., :k], values[..., :k], energy[..., k:].sum(-1) / np.where(total == 0, 1, total)


def window(n: int) -> NDArray:
    """A Gaussian about sample n / 2."""
    return np.exp(-0.5 * ((np.arange(n) / n - 0.5) * WINDOW_SIGMAS) ** 2)


def tones(
    indices: Sequence[int], values: Sequence[complex], n: int, k: int, real: bool
) -> list[tuple[float, float, float]]:
    """The k strongest peaks among these bins of a windowed signal: cycles per sample, amplitude and phase.

    A tone of amplitude A, `shift` from a bin, gives it A n w exp(-shift^2 / 2 width^2), where w is the
    window's mean, turned by `shift` half circles. Zeros fill up the list.
    """
    width = WINDOW_SIGMAS / math.tau
    mean = math.sqrt(math.tau) / WINDOW_SIGMAS * math.erf(WINDOW_SIGMAS / math.sqrt(8))
    bins, peaks = dict(zip(indices, values, strict=True)), []
    for index, value in bins.items():
        before, middle, after = (abs(bins.get((index + step) % n, 0)) for step in (-1, 0, 1))
        if not math.isfinite(middle):
            return [(math.nan,) * 3] * k
        if 0 < before < middle and 0 < after <= middle and not (real and 2 * index > n):
            rise, fall = math.log(middle / before), math.log(middle / after)
            own_mirror = real and 2 * index % n == 0
            shift = 0 if own_mirror else (rise - fall) / (rise + fall) / 2
            amplitude = middle / n / mean * math.exp(shift**2 / (2 * width**2))
            cycles = (index + shift) / n
            phase = cmath.phase(value * cmath.exp(-1j * math.pi * shift))
            amplitude *= 2 if real and not own_mirror else 1
            peaks.append((cycles if real else (cycles + 0.5) % 1 - 0.5, amplitude, phase))
    peaks.sort(key=lambda peak: -peak[1])
    return ([peak for peak in peaks if peak[1] >= SIDELOBES * peaks[0][1]] + [(0.0, 0.0, 0.0)] * k)[:k]
