"""The dense path: a full FFT, and then its largest bins or its strongest peaks."""

import functools

import torch
from torch import Tensor

from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import new_tensor, new_vector, seen_as
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.sfft._largest import Largest
from bitwarp.ops.sfft._transform import Found, Result, Transform, as_signals, float_of, new_found
from bitwarp.reference.sfft import SIDELOBES
from bitwarp.triton_kernels.sfft import choose, heights, samples

_COPIED, _OWNED = samples.COPIED.value, heights.OWNED.value
_MOST_PARTS = 8192  # of one spectrum, whose norms a single program adds up
_FEW_LANES, _MANY_LANES = 32, 256


class Dense:
    def __init__(self, dtype: torch.dtype, transform: Transform) -> None:
        self._transform, self._real = transform, float_of(dtype)
        self._largest = Largest(self._real.to_complex())

    def __call__(self, x: Tensor, k: int) -> Result:
        fft = torch.fft.ifft if self._transform.inverse else torch.fft.fft
        spectrum = fft(x if x.is_complex() else x.to(self._real), norm=self._transform.norm)
        spectrum = spectrum.resolve_conj()  # torch conjugates a real signal's inverse lazily
        return self._largest(spectrum.contiguous(), k)


class DenseTones:
    def __init__(self, dtype: torch.dtype) -> None:
        self._real, real = float_of(dtype), not dtype.is_complex
        self._windowed, self._largest = self._real if real else dtype, Largest(self._real)
        self._fft = torch.fft.rfft if real else torch.fft.fft
        self._window = functools.cache(lambda aligned: Launch(samples.apply_window))
        self._measure = Launch(heights.measure_peaks, num_warps=2, REAL=real)
        self._choose = functools.cache(
            lambda lanes: Launch(
                choose.choose_tones, num_warps=lanes // 32, SIDELOBES=SIDELOBES, LANES=lanes, REAL=real
            )
        )

    def __call__(self, x: Tensor, k: int) -> Found:
        n, real = x.shape[-1], self._real
        spectrum = self._fft(self._under_window(x.reshape(-1, n) if x.ndim > 2 else x))
        rows, cells = x.numel() // n, max(ceil_div(spectrum.shape[-1], 2), k)
        parts, bins = min(ceil_div(2 * cells, _OWNED), _MOST_PARTS), seen_as(spectrum, real)
        peaks = new_tensor(x, (2 * rows, cells), (cells, 1), real)
        norms = new_vector(x, rows * parts, torch.float64)
        self._measure(rows * parts, bins, peaks, norms, n, cells, parts)
        highest, out = self._largest(peaks, k)[:2], new_found(x, k)
        choose = self._choose(_FEW_LANES if k <= 2 * _FEW_LANES else _MANY_LANES)
        choose(rows, bins, peaks, norms, highest, out, n, cells, parts, k)
        return out

    def _under_window(self, x: Tensor) -> Tensor:
        n = x.shape[-1]
        rows, time_bits = x.numel() // n, (min(n, _COPIED) - 1).bit_length()
        out = new_tensor(x, (rows, n), (n, 1), self._windowed)
        programs = ceil_div(rows, _COPIED >> time_bits) * ceil_div(n, 1 << time_bits)
        self._window(x.data_ptr() & 15 == 0)(
            programs, as_signals(x), seen_as(out, self._real), rows, n, time_bits
        )
        return out
