"""`torch.ops.bitwarp.sfft_peaks`: tones from the largest bins of a windowed signal."""

from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import Scratch
from bitwarp.ops._register import op
from bitwarp.ops._tensors import ceil_div
from bitwarp.reference import sfft as reference
from bitwarp.triton_kernels.sfft import peaks

_Result = tuple[Tensor, Tensor, Tensor]


@op("sfft_peaks")
def peaks_op(indices: Tensor, values: Tensor, n: int, k: int, *, real: bool) -> _Result:
    count, outs = indices.shape[-1], _allocate(indices, values, n, k)
    rows = zip(indices.reshape(-1, count).tolist(), values.reshape(-1, count).tolist(), strict=True)
    found = indices.new_tensor([reference.tones(*row, n, k, real) for row in rows], dtype=torch.float64)
    cycles, amplitudes, phases = found.view(*indices.shape[:-1], k, 3).unbind(-1)
    return outs[0].copy_(cycles), outs[1].copy_(amplitudes), outs[2].copy_(phases)


@peaks_op.fake
def _allocate(indices: Tensor, values: Tensor, n: int, k: int, **options: bool) -> _Result:
    shape, dtype = (*indices.shape[:-1], k), values.dtype.to_real()
    cycles = indices.new_empty(shape, dtype=torch.float64)
    return cycles, cycles.new_empty(shape, dtype=dtype), cycles.new_empty(shape, dtype=dtype)


@peaks_op.planner
def _(indices: Tensor, values: Tensor, *, real: bool) -> Callable:
    scratch, fit = Scratch(values.dtype.to_real(), torch.float64), Launch(peaks.fit_peaks, REAL=real)
    choose = Launch(peaks.list_tones, REAL=real, SIDELOBES=reference.SIDELOBES)

    def run(indices: Tensor, values: Tensor, n: int, k: int) -> _Result:
        indices, values, count, bins = (
            indices.contiguous(),
            values.contiguous(),
            indices.shape[-1],
            indices.numel(),
        )
        fitted, programs = scratch(indices, bins, bins), bins // count * ceil_div(count, peaks.ROWS.value)
        fit(programs, indices, values.abs(), *fitted, n, count)
        choose(
            programs, (indices, values.angle(), *fitted), out := _allocate(indices, values, n, k), n, count, k
        )
        return out

    return run
