"""`torch.ops.bitwarp.sfft_fft`, which runs the path it is told to, and `sfft_auto`, which chooses."""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops.sfft import _tuning as tuning
from bitwarp.ops.sfft._sparse import run_sparse
from bitwarp.reference import sfft as reference

_Result = tuple[Tensor, Tensor, Tensor, Tensor]


@op("sfft_fft")
def fft_op(x: Tensor, k: int, seed: int, sparse: bool) -> _Result:
    return _run(x, k, seed, sparse)


@op("sfft_auto", syncs=True)
def auto_op(x: Tensor, k: int, seed: int, tolerance: float) -> _Result:
    if runs_kernels(x) and tuning.sparse_is_faster(x.shape[-1], k):
        result = _run(x, k, seed, sparse=True)
        if (result[2] <= tolerance).all():
            return result
    return _run(x, k, seed, sparse=False)


def _run(x: Tensor, k: int, seed: int, sparse: bool) -> _Result:
    """The indices, values and residuals, and whether the sparse path gave them."""
    indices, values, residuals, is_sparse = _allocate(x, k)
    rows, outputs = x.reshape(-1, x.shape[-1]), (indices.view(-1, k), values.view(-1, k), residuals.view(-1))
    sparse = sparse and runs_kernels(x)
    if sparse:
        run_sparse(rows, *outputs, seed)
    elif len(rows):
        parts = (
            _run_dense(rows, k)
            if runs_kernels(x)
            else map(torch.tensor, reference.fft(rows.numpy(force=True), k))
        )
        for output, part in zip(outputs, parts, strict=True):
            output.copy_(part)
    return indices, values, residuals, is_sparse.fill_(sparse)


@fake(fft_op, auto_op)
def _allocate(x: Tensor, k: int, *options: Any) -> _Result:
    batch, dtype = x.shape[:-1], torch.promote_types(x.dtype, torch.complex64)
    return (
        x.new_empty((*batch, k), dtype=torch.int64),
        x.new_empty((*batch, k), dtype=dtype),
        x.new_empty(batch, dtype=dtype.to_real()),
        x.new_empty((), dtype=torch.bool),
    )


def _run_dense(rows: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    spectrum = torch.fft.fft(rows)
    magnitudes = spectrum.abs()
    largest, indices = magnitudes.topk(k)
    scale = largest[:, :1].where(largest[:, :1] > 0, 1)  # so that no square overflows or vanishes
    kept = torch.linalg.vector_norm(largest / scale, dim=1, dtype=torch.float64)
    rest = torch.linalg.vector_norm(
        magnitudes.scatter_(1, indices, 0).div_(scale), dim=1, dtype=torch.float64
    )
    return indices, spectrum.gather(1, indices), torch.where(kept == 0, 0, rest / rest.hypot(kept)).square()
