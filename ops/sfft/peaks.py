"""Tones from a list of the largest bins of a windowed signal."""

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, seen_as
from bitwarp.ops.tensors import ceil_div
from bitwarp.reference.sfft import SIDELOBES
from bitwarp.triton_kernels.sfft import peaks


class Peaks:
    def __init__(self, real: bool, launch: type[Launch] = Launch) -> None:
        self._scratch = Scratch(torch.float64, torch.float64, torch.float64)
        self._fit = launch(peaks.fit_peaks, REAL=real)
        self._list = launch(peaks.list_tones, SIDELOBES=SIDELOBES)

    def __call__(self, out: tuple[Tensor, ...], indices: Tensor, values: Tensor, n: int) -> None:
        """Fill in the cycles, amplitudes and phases. The lists are contiguous, and at least as long."""
        count, bins = indices.shape[-1], indices.numel()
        fitted = tuple(self._scratch(indices, bins, bins, bins))
        programs = bins // count * ceil_div(count, peaks.ROWS.value)
        self._fit(programs, indices, seen_as(values, values.dtype.to_real()), fitted, n, count)
        self._list(programs, fitted, out, count, out[0].shape[-1])
