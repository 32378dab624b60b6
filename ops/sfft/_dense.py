"""The dense path: a full FFT and a top-k."""

import torch
from torch import Tensor

from bitwarp.ops._gpu import multiprocessors
from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import Scratch, seen_as
from bitwarp.ops._steps import Prepare
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.sfft._transform import Result, Transform, quick_result
from bitwarp.triton_kernels.sfft import dense
from bitwarp.triton_kernels.sfft.hashing import WINDOW_SIGMAS

_BLOCK, _STATE_SIZE, _MAX_ORDERED = dense.BLOCK.value, dense.STATE_SIZE.value, dense.MAX_ORDERED.value


class Dense:
    def __init__(self, dtype: torch.dtype, transform: Transform) -> None:
        self._transform, self._real = transform, dtype.to_real()
        self._scratch, self._prepare = Scratch(torch.int64, self._real), Prepare()
        self._launch = Launch(dense.select_largest, num_warps=dense.THREADS.value // 32, cooperative=True)

    def __call__(self, x: Tensor, k: int) -> Result:
        (norm, inverse, windowed), n = self._transform, x.shape[-1]
        if windowed:
            sigmas = torch.arange(n, dtype=self._real, device=x.device)
            x = x * sigmas.sub_(n / 2).mul_(WINDOW_SIGMAS.value / n).square_().mul_(-0.5).exp_()
        spectrum = (torch.fft.ifft if inverse else torch.fft.fft)(x, norm=norm)
        spectrum = spectrum.resolve_conj().contiguous()  # torch conjugates a real signal's inverse lazily
        signals = x.numel() // n
        programs = (
            1 if signals == 1 and n <= _BLOCK else min(multiprocessors(x) // signals, ceil_div(n, _BLOCK))
        )
        return self._select(spectrum, n, k, programs, signals) if programs else _select_many(spectrum, k)

    def _select(self, spectrum: Tensor, n: int, k: int, programs: int, signals: int) -> Result:
        indices, values, residuals, is_sparse = quick_result(spectrum, k)
        state, sizes = self._scratch(spectrum, signals * _STATE_SIZE, signals * k)
        if k > _MAX_ORDERED:
            sizes = torch.empty_like(indices, dtype=self._real)
        if programs > 1:
            self._prepare(state, signals * _STATE_SIZE)
        out, programs = (
            (indices, seen_as(values, self._real), residuals, is_sparse),
            min(programs, dense.MAX_PROGRAMS.value),
        )
        self._launch(programs, seen_as(spectrum, self._real), state, sizes, out, n, k, rows=signals)
        if k > _MAX_ORDERED:
            indices = indices.gather(-1, sizes.argsort(descending=True, stable=True))
            torch.gather(spectrum, -1, indices, out=values)
        return indices, values, residuals, is_sparse


def _select_many(spectrum: Tensor, k: int) -> Result:
    """For more signals than multiprocessors. Energies are relative to the largest, so none overflows."""
    sizes = spectrum.abs()
    largest, indices = sizes.topk(k)
    scale = largest[..., :1].where(largest[..., :1] != 0, 1)
    left = torch.linalg.vector_norm(sizes.scatter_(-1, indices, 0).div_(scale), dim=-1).square_()
    total = left + (largest / scale).square_().sum(-1)
    residuals = left / total.clamp_(min=1)
    return indices, spectrum.gather(-1, indices), residuals, left.new_zeros((), dtype=torch.bool)
