"""The dense path: a full FFT, and then its largest bins or its strongest peaks."""

import functools

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, seen_as
from bitwarp.ops.sfft import tuning
from bitwarp.ops.sfft.largest import LONGEST, Job, Largest, length_for
from bitwarp.ops.sfft.transform import (
    NORMS,
    Found,
    Result,
    Transform,
    as_rows,
    as_signals,
    float_of,
    quick_found,
    quick_result,
)
from bitwarp.ops.sfft.tuning import MOST_PARTS
from bitwarp.ops.tensors import INT_OF_SIZE, ceil_div
from bitwarp.reference.sfft import SIDELOBES
from bitwarp.triton_kernels.sfft import choose, heights, leftover, mirror, short, window

_FILTERED, _OWNED = window.FILTERED.value, heights.OWNED.value
_NOTES = leftover.NOTES.value


def _half_spectrum(x: Tensor, norm: str | None = None) -> Tensor:
    """cuFFT takes real signals of odd length in pairs, so one would spill its NaN or its rounding."""
    n = x.shape[-1]
    if n % 2 and x.numel() > n:
        return torch.fft.fft(x.to(x.dtype.to_complex()), norm=norm)[..., : n // 2 + 1]
    return torch.fft.rfft(x, norm=norm)


class Dense:
    def __init__(self, x: Tensor, transform: Transform, launch: type[Launch]) -> None:
        self._transform, self._real = transform, (real := float_of(x.dtype))
        self._largest = Largest(self._real.to_complex(), launch)
        self._mirror = launch(mirror.add_images, num_warps=1)
        self._scratch = Scratch(torch.int64, real, real, torch.int64, INT_OF_SIZE[real.itemsize])
        warps = tuning.cutting(LONGEST, counts=True)[0]
        self._in_one_launch = functools.cache(
            lambda length: launch(short.cut_and_add_images, num_warps=warps, PLACED=32 * warps, LENGTH=length)
        )

    def __call__(self, x: Tensor, k: int) -> Result:
        if not x.is_complex():
            x = x if x.dtype == self._real else x.to(self._real)
            if k < x.shape[-1]:
                return self._from_half(x, k)
            x = x.to(self._real.to_complex())
        fft = torch.fft.ifft if self._transform.inverse else torch.fft.fft
        spectrum = fft(x, norm=self._transform.norm)
        return self._largest(spectrum.contiguous(), k)

    def _from_half(self, x: Tensor, k: int) -> Result:
        half, real = _half_spectrum(x, NORMS[self._transform.roots]).contiguous(), self._real
        indices, values, residuals, is_sparse = result = quick_result(x, k, half.dtype)
        (n, stored), rows, source = (x.shape[-1], half.shape[-1]), residuals.numel(), seen_as(half, real)
        count, inverse = (k + 1) // 2 + 1, int(self._transform.inverse)
        listed = rows * count
        *lists, kept_indices, kept_bits = self._scratch(x, listed, 2 * listed, rows, listed, listed)
        largest, out = (*lists, is_sparse), (indices, seen_as(values, real), residuals)
        if stored <= LONGEST and tuning.counting_is_faster(rows, count, 1):
            cut = self._in_one_launch(length_for(stored))
            cut(rows, source, (kept_indices, kept_bits), largest, out, n, k, inverse)
        else:
            self._largest.fill(Job(x, source, rows, stored, count), largest)
            self._mirror(rows, source, largest, out, n, k, inverse)
        return result


class DenseTones:
    def __init__(self, x: Tensor, launch: type[Launch]) -> None:
        self._real, real = float_of(x.dtype), not x.is_complex()
        self._largest, self._fft = Largest(self._real, launch), _half_spectrum if real else torch.fft.fft
        self._scratch = Scratch(*[self._real] * 4, torch.int64, *[torch.float64] * 3)
        self._window = launch(window.apply_window, num_warps=2, REAL=real)
        self._measure = launch(heights.measure_peaks, num_warps=2, REAL=real)
        self._choose = functools.cache(
            lambda lanes: launch(
                choose.choose_tones,
                num_warps=lanes // 32,
                maxnreg=16 * self._real.itemsize if lanes == 32 else None,
                SIDELOBES=SIDELOBES,
                LANES=lanes,
                REAL=real,
            )
        )
        self._subtract = functools.cache(
            lambda contiguous: launch(leftover.subtract_tones, num_warps=2, CONTIGUOUS=contiguous)
        )

    def __call__(self, x: Tensor, k: int) -> Found:
        n, signals, is_complex = x.shape[-1], as_rows(x), x.is_complex()
        spectrum = self._fft(signals if is_complex else signals.to(self._real)).contiguous()
        rows, stored, plain = x.numel() // n, spectrum.shape[-1], seen_as(spectrum, self._real)
        cells, floats = max(ceil_div(stored, 2), k), 2 if is_complex else 1
        in_bins, in_time = (
            _cut(stored, _FILTERED),
            _cut(n, tuning.subtracted_floats(rows * n * floats) // floats),
        )
        lists = 2 * rows  # each signal has two rows of cells
        windowed, peaks, amplitudes, unused, bins, norms, notes, sums = self._scratch(
            x,
            2 * rows * stored,
            lists * cells,
            lists * k,
            lists,
            lists * k,
            rows * in_bins[1],
            rows * _NOTES,
            rows * in_time[1],
        )

        self._window(rows * in_bins[1], plain, windowed, norms, n, *in_bins)
        programs = _cut(2 * cells, _OWNED)[1]
        self._measure(rows * programs, windowed, peaks, n, cells, programs)
        out = quick_found(x, k)
        self._largest.fill(Job(x, peaks, lists, cells, k), (bins, amplitudes, unused, out[4]))
        tensors = plain, windowed, peaks, norms, (bins, amplitudes), out[:3], notes
        self._choose(tuning.choosing_lanes(rows))(rows, *tensors, n, cells, *in_bins, k)
        subtract = self._subtract(signals.stride(-1) == 1).variant(signals.data_ptr() & 15 == 0)
        subtract(rows * in_time[1], as_signals(signals), out[:3], notes, sums, out[3], n, *in_time, k)
        return out


def _cut(size: int, unit: int) -> tuple[int, int]:
    """The length of a signal's parts, which is a multiple of `unit`, and their number."""
    length = ceil_div(size, unit * MOST_PARTS) * unit
    return length, ceil_div(size, length)
