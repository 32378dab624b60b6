"""`torch.ops.bitwarp.sfft_peaks`: tones from the largest bins of a windowed signal."""

import math

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div
from bitwarp.reference import sfft as reference
from bitwarp.triton_kernels.sfft import peaks


@op("sfft_peaks")
def peaks_op(indices: Tensor, values: Tensor, n: int, k: int, real: bool) -> tuple[Tensor, Tensor, Tensor]:
    count, dtype = indices.shape[-1], values.dtype.to_real()
    if indices.numel() == 0 or not runs_kernels(indices):
        rows = zip(indices.reshape(-1, count).tolist(), values.reshape(-1, count).tolist(), strict=True)
        found = indices.new_tensor([reference.tones(*row, n, k, real) for row in rows], dtype=torch.float64)
        cycles, amplitudes, phases = found.view(*indices.shape[:-1], k, 3).unbind(-1)
        outs = _allocate(indices, values, n, k, real)
        return outs[0].copy_(cycles), outs[1].copy_(amplitudes), outs[2].copy_(phases)

    indices, magnitudes = indices.contiguous(), values.abs().contiguous()
    amplitudes, shifts = torch.empty_like(magnitudes), torch.empty_like(indices, dtype=torch.float64)
    programs = indices.numel() // count * ceil_div(count, peaks.ROWS.value)
    launch(peaks.fit_peaks, programs, indices, magnitudes, amplitudes, shifts, n, count, REAL=real)
    amplitudes, best = amplitudes.topk(k)
    amplitudes.masked_fill_(amplitudes < reference.SIDELOBES * amplitudes[..., :1], 0)
    shifts, present = shifts.gather(-1, best), amplitudes.sign() + 0 * amplitudes  # 1, 0 or NaN
    cycles = (indices.gather(-1, best) + shifts) / n
    phases = values.gather(-1, best).angle() - math.pi * shifts.to(dtype)
    return (cycles if real else _wrap(cycles, 1)) * present, amplitudes, _wrap(phases, math.tau) * present


@fake(peaks_op)
def _allocate(indices: Tensor, values: Tensor, n: int, k: int, real: bool) -> tuple[Tensor, Tensor, Tensor]:
    shape, dtype = (*indices.shape[:-1], k), values.dtype.to_real()
    cycles = indices.new_empty(shape, dtype=torch.float64)
    return cycles, cycles.new_empty(shape, dtype=dtype), cycles.new_empty(shape, dtype=dtype)


def _wrap(values: Tensor, period: float) -> Tensor:
    return (values + period / 2) % period - period / 2
