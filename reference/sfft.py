"""What the sparse FFT finds: the largest bins of the dense one, and the tones that they are made of."""

import cmath
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

WINDOW_SIGMAS = 9
SIDELOBES = 1e-5  # a peak this far below the strongest may come from the window itself
REACH = 7  # the bins on each side of its peak that a tone fills

VARIANCE = (WINDOW_SIGMAS / math.tau) ** 2
"""Under the window a tone is a Gaussian in frequency too, with this variance in bins."""
MEAN_WEIGHT = math.sqrt(math.tau) / WINDOW_SIGMAS * math.erf(WINDOW_SIGMAS / math.sqrt(8))

_NEAR_EDGE = 4  # bins from 0 or half the rate, within which a real tone meets its mirror image
_LEAST_FROM_EDGE = 0.7  # nearer than this, noise could make a tone of a constant
_MOST_MISFIT = 0.05  # of the peak
_CONTRAST = 8  # noise next to never stands this far above the mean of its surroundings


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


def tones(x: NDArray, k: int) -> tuple[NDArray, float]:
    """One signal's k tones, as rows of cycles per sample, amplitude and phase; and its residual.

    They are the strongest peaks under the window. But a sweep or a band of noise has many peaks, so those
    that are *ripples* on a stronger one make way, from the weakest up, for any *clear* peaks that were left
    out.
    """
    n, real, found = len(x), not np.iscomplexobj(x), np.zeros((k, 3))
    spectrum = np.fft.fft(x * window(n))
    sizes = np.abs(spectrum)
    if not np.isfinite(sizes).all():
        return found + math.nan, math.nan
    peaks, fitted = _fit_peaks(spectrum, real)
    order = np.argsort(-fitted[:, 1], kind="stable")
    order = order[fitted[order, 1] > SIDELOBES * fitted[:, 1].max(initial=0)]
    peaks, fitted = peaks[order], fitted[order]

    is_clear = _stand_clear(sizes, peaks)
    chosen, waiting = list(range(min(k, len(peaks)))), list(k + np.flatnonzero(is_clear[k:])[:k])
    for i in reversed(chosen[1:]):
        if waiting and not is_clear[i] and _is_ripple(spectrum, peaks[i], peaks[:i]):
            chosen[i] = waiting.pop(0)
    found[: len(chosen)] = fitted[sorted(chosen)]

    energy = (sizes / (sizes.max() or 1)) ** 2
    total, near = energy.sum(), peaks[chosen, None] + np.arange(-REACH, REACH + 1)
    energy[near % n] = energy[(-near if real else near) % n] = 0
    return found, energy.sum() / (total or 1)


def _fit_peaks(spectrum: NDArray, real: bool) -> tuple[NDArray, NDArray]:
    """The bins that are peaks, and their tones. A real tone counts once.

    A complex tone of amplitude A and phase p, `shift` above a bin, gives that bin

        A * n * MEAN_WEIGHT * G(shift) * exp(i * (p + pi * shift)), where G(d) = exp(-d^2 / (2 * VARIANCE)).

    So the logarithms of its bins' magnitudes lie on a parabola, which three of them fix.
    """
    n, sizes = len(spectrum), np.abs(spectrum)
    if real:  # rounding must not break the symmetry
        sizes[n // 2 + 1 :] = sizes[(n - 1) // 2 : 0 : -1]
    before, after = np.roll(sizes, 1), np.roll(sizes, -1)
    is_peak = (before > 0) & (before < sizes) & (after > 0) & (after <= sizes)
    peaks = np.flatnonzero(is_peak[: n // 2 + 1 if real else n])
    rise, fall = np.log(sizes[peaks] / before[peaks]), np.log(sizes[peaks] / after[peaks])
    shift = (rise - fall) / (rise + fall) / 2
    place, amplitude = peaks + shift, sizes[peaks] * np.exp(shift**2 / (2 * VARIANCE))
    phase = np.angle(spectrum[peaks]) - math.pi * shift
    if real:
        amplitude *= np.where(2 * peaks % n == 0, 1, 2)
        for i in np.flatnonzero(np.minimum(peaks, n / 2 - peaks) <= _NEAR_EDGE):
            place[i], amplitude[i], phase[i] = _fit_mirrored(spectrum, peaks[i]) or (
                place[i],
                amplitude[i],
                phase[i],
            )
    cycles = place / n if real else (place / n + 0.5) % 1 - 0.5
    return peaks, np.stack([cycles, amplitude / n / MEAN_WEIGHT, (phase + math.pi) % math.tau - math.pi], 1)


def _fit_mirrored(spectrum: NDArray, peak: int) -> tuple[float, float, float] | None:
    """A real tone at a distance d from an edge, which is 0 or half the rate, has an image at -d.

    Take the bin at distance j, turn it by j half circles, and divide it by G(j). With s = d / VARIANCE, the
    two Gaussians then add up to

        Y[j] = A * n * MEAN_WEIGHT * G(d) * (cos(t) * cosh(j * s) + i * sin(t) * sinh(j * s)), t = p + pi * d.

    Whatever t is, Y[j - 1] + Y[j + 1] = 2 * cosh(s) * Y[j]. That gives d, Y[j] the rest, and Y[j + 1] a
    check. At the upper edge distances run downwards, which conjugates Y.
    """
    n = len(spectrum)
    edge, outwards = (0, 1) if 4 * peak < n else (n / 2, -1)
    j = (peak - edge) * outwards

    def unfolded(step: int) -> complex:
        value = complex(spectrum[(peak + step * outwards) % n] / abs(spectrum[peak]))
        turned = (value if outwards > 0 else value.conjugate()) * cmath.exp(1j * math.pi * (j + step))
        return turned * math.exp((j + step) ** 2 / (2 * VARIANCE))

    slope = math.acosh(max(((unfolded(-1) + unfolded(1)) / unfolded(0)).real / 2, 1.001))
    distance, even = slope * VARIANCE, unfolded(0).real / math.cosh(j * slope)
    odd = unfolded(0).imag / math.sinh(j * slope) if j else unfolded(1).imag / math.sinh(slope)
    misfit = unfolded(1) - complex(even * math.cosh((j + 1) * slope), odd * math.sinh((j + 1) * slope))
    if abs(misfit) * math.exp(-((j + 1) ** 2) / (2 * VARIANCE)) >= _MOST_MISFIT or distance >= j + 2:
        return None
    if distance < _LEAST_FROM_EDGE:  # a constant if it peaks on the edge, and else a slow drift
        return None if j < 1 else (peak, 0, 0)
    share, angle = cmath.polar(complex(even, odd))
    amplitude = abs(spectrum[peak]) * share * math.exp(distance**2 / (2 * VARIANCE))
    return edge + outwards * distance, amplitude, outwards * (angle - math.pi * distance)


def _stand_clear(sizes: NDArray, peaks: NDArray) -> NDArray:
    """A peak's surroundings are the second and third block of 8 bins on each side of its own."""
    blocks = np.take(sizes, np.arange(-24, len(sizes) // 8 * 8 + 32), mode="wrap").reshape(-1, 8).mean(1)
    return sizes[peaks] > _CONTRAST * sum(blocks[peaks // 8 + 3 + step] for step in (-3, -2, 2, 3)) / 4


def _is_ripple(spectrum: NDArray, peak: int, stronger: NDArray) -> bool:
    """It hasn't a steady tone's shape, and lies on something wide that reaches to a stronger peak."""
    n, probes = len(spectrum), np.arange(32)
    before, after = spectrum[[peak - 1, (peak + 1) % n]] / spectrum[peak]
    is_steady = abs(before * after - math.exp(-1 / VARIANCE)) < 0.05
    gap = min([*((stronger - peak) % n), *-((peak - stronger) % n)], key=abs)

    def count_high(steps: NDArray, share: float) -> int:
        return int(np.sum(np.abs(spectrum[(peak + steps) % n]) >= share * abs(spectrum[peak])))

    is_wide = max(count_high(side * (6 + 2 * probes[:16]), 1 / 4) for side in (-1, 1)) > 9
    return (
        not is_steady
        and is_wide
        and count_high(np.sign(gap) * ((2 * probes + 1) * abs(gap) // 64), 1 / _CONTRAST) > 16
    )
