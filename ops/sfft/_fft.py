"""`torch.ops.bitwarp.sfft_fft`."""

import torch
from torch import Tensor

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops.sfft import _tuning as tuning
from bitwarp.ops.sfft._sparse import run_sparse
from bitwarp.reference import sfft as reference

_Result = tuple[Tensor, Tensor, Tensor, Tensor]


@op("sfft_fft")
def fft_op(
    x: Tensor, k: int, method: str, seed: int, tolerance: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The indices, values and residuals, and whether the sparse path gave them."""
    n = x.shape[-1]
    *outputs, is_sparse = result = _allocate(x, k, method, seed, tolerance)
    rows, indices, values, residuals = (
        x.reshape(-1, n),
        outputs[0].view(-1, k),
        outputs[1].view(-1, k),
        outputs[2].view(-1),
    )
    if runs_kernels(x) and (method == "sparse" or (method == "auto" and tuning.sparse_is_faster(n, k))):
        run_sparse(rows, indices, values, residuals, seed)
        if method == "sparse" or (residuals <= tolerance).all():
            is_sparse.fill_(True)
            return result

    is_sparse.fill_(False)
    if len(rows):
        parts = (
            _run_dense(rows, k)
            if runs_kernels(x)
            else map(torch.tensor, reference.fft(rows.numpy(force=True), k))
        )
        for output, part in zip((indices, values, residuals), parts, strict=True):
            output.copy_(part)
    return result


@fake(fft_op)
def _allocate(x: Tensor, k: int, method: str, seed: int, tolerance: float) -> _Result:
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
    kept = torch.linalg.vector_norm(largest, dim=1, dtype=torch.float64)
    rest = torch.linalg.vector_norm(magnitudes.scatter_(1, indices, 0), dim=1, dtype=torch.float64)
    return indices, spectrum.gather(1, indices), torch.where(kept == 0, 0, rest / rest.hypot(kept)).square()
