"""The dense path: a full FFT and a top-k."""

import torch
from torch import Tensor

from bitwarp.ops._gpu import multiprocessors
from bitwarp.ops._launch import launch
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.sfft._transform import Result, Transform, new_result
from bitwarp.triton_kernels.sfft import dense
from bitwarp.triton_kernels.sfft.hashing import WINDOW_SIGMAS


def run_dense(x: Tensor, k: int, transform: Transform) -> Result:
    n = x.shape[-1]
    if transform.windowed:
        sigmas = torch.arange(n, dtype=x.dtype.to_real(), device=x.device)
        x = x * sigmas.sub_(n / 2).mul_(WINDOW_SIGMAS.value / n).square_().mul_(-0.5).exp_()
    spectrum = (torch.fft.ifft if transform.inverse else torch.fft.fft)(x, norm=transform.norm).contiguous()
    programs = min(multiprocessors(x) // (x.numel() // n), ceil_div(n, dense.BLOCK.value))
    return _select(spectrum, k, programs) if programs else _select_many(spectrum, k)


def _select(spectrum: Tensor, k: int, programs: int) -> Result:
    indices, values, residuals, is_sparse = new_result(spectrum, k)
    signals, sizes = residuals.numel(), torch.empty_like(indices, dtype=residuals.dtype)
    launch(
        dense.select,
        (min(programs, dense.MAX_PROGRAMS.value), signals),
        *(torch.view_as_real(spectrum), indices.new_zeros(signals * dense.STATE_SIZE.value), sizes),
        *((indices, torch.view_as_real(values), residuals, is_sparse), spectrum.shape[-1], k),
        num_warps=dense.THREADS.value // 32,
        cooperative=True,
    )
    if k > dense.MAX_ORDERED.value:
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
