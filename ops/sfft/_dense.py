"""The dense path: a full FFT and a top-k."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, multiprocessors
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.sfft._transform import Result, Transform
from bitwarp.triton_kernels.sfft import dense
from bitwarp.triton_kernels.sfft.hashing import WINDOW_SIGMAS


def run_dense(x: Tensor, k: int, transform: Transform) -> Result:
    n = x.shape[-1]
    if transform.windowed:
        sigmas = torch.arange(n, dtype=x.dtype.to_real(), device=x.device)
        x = x * sigmas.sub_(n / 2).mul_(WINDOW_SIGMAS.value / n).square_().mul_(-0.5).exp_()
    spectrum = (torch.fft.ifft if transform.inverse else torch.fft.fft)(x, norm=transform.norm).contiguous()
    programs = min(multiprocessors(x) // (x.numel() // n), ceil_div(n, dense.BLOCK.value))
    indices, residuals, is_sparse = _select(spectrum, k, programs) if programs else _select_many(spectrum, k)
    return indices, spectrum.gather(-1, indices), residuals, is_sparse


def _select(spectrum: Tensor, k: int, programs: int) -> tuple[Tensor, Tensor, Tensor]:
    batch, n, pairs = spectrum.shape[:-1], spectrum.shape[-1], torch.view_as_real(spectrum)
    indices, sizes = pairs.new_empty((*batch, k), dtype=torch.int64), pairs.new_empty((*batch, k))
    residuals, is_sparse = pairs.new_empty(batch), pairs.new_empty((), dtype=torch.bool)
    launch(
        dense.select,
        (min(programs, dense.MAX_PROGRAMS.value), batch.numel()),
        *(pairs, indices.new_zeros(batch.numel() * dense.STATE_SIZE.value)),
        *((indices, sizes, residuals, is_sparse), n, k),
        num_warps=dense.THREADS.value // 32,
        cooperative=True,
    )
    return indices.gather(-1, sizes.argsort(descending=True, stable=True)), residuals, is_sparse


def _select_many(spectrum: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """For more signals than multiprocessors. Energies are relative to the largest, so none overflows."""
    sizes = spectrum.abs()
    largest, indices = sizes.topk(k)
    scale = largest[..., :1].where(largest[..., :1] != 0, 1)
    left = torch.linalg.vector_norm(sizes.scatter_(-1, indices, 0).div_(scale), dim=-1).square_()
    total = left + (largest / scale).square_().sum(-1)
    return indices, left / total.clamp_(min=1), left.new_zeros((), dtype=torch.bool)
