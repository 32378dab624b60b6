"""The dense path: a full FFT and a top-k."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.sfft._transform import Result, Transform
from bitwarp.triton_kernels.sfft import dense
from bitwarp.triton_kernels.sfft.hashing import WINDOW_SIGMAS


def run_dense(x: Tensor, k: int, transform: Transform) -> Result:
    n = x.shape[-1]
    if transform.windowed:
        sigmas = (
            torch.arange(n, dtype=x.dtype.to_real(), device=x.device)
            .sub_(n / 2)
            .mul_(WINDOW_SIGMAS.value / n)
        )
        x = x * sigmas.square_().mul_(-0.5).exp_()
    spectrum = (torch.fft.ifft if transform.inverse else torch.fft.fft)(x, norm=transform.norm).contiguous()
    magnitudes = spectrum.abs()
    largest, indices = magnitudes.topk(k)

    rows, parts = x.numel() // n, ceil_div(n, dense.PART.value)
    sums = x.new_empty(2 * rows * parts, dtype=torch.float64)
    residuals, is_sparse = largest.new_empty(x.shape[:-1]), x.new_empty((), dtype=torch.bool)
    launch(dense.add_parts, rows * parts, magnitudes, largest, sums, n, k, parts, num_warps=8)
    launch(dense.finish, rows, sums, largest, residuals, is_sparse, k, parts, num_warps=8)
    return indices, spectrum.gather(-1, indices), residuals, is_sparse
