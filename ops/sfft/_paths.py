"""`torch.ops.bitwarp.sfft_fft`, which runs the path it is told to, and `sfft_auto`, which chooses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops.sfft import _tuning
from bitwarp.ops.sfft._dense import run_dense
from bitwarp.ops.sfft._sparse import run_sparse
from bitwarp.ops.sfft._transform import Result, Transform, new_result
from bitwarp.reference import sfft as reference


@op("sfft_fft")
def fft_op(
    x: Tensor,
    k: int,
    norm: str,
    inverse: bool,
    windowed: bool,
    seed: int,
    sparse: bool,
    tuning: Sequence[int],
    edge: float,
) -> Result:
    """`tuning` is empty, or with `edge` it makes a `Tuning`."""
    transform = Transform(norm, inverse, windowed)
    if x.numel() == 0 or not runs_kernels(x):
        return _run_reference(x, k, transform)
    if not sparse:
        return run_dense(x, k, transform)
    return _run_sparse(x, k, transform, seed, _tuning.Tuning._make([*tuning, edge]) if tuning else None)


@op("sfft_auto", syncs=True)
def auto_op(
    x: Tensor, k: int, norm: str, inverse: bool, windowed: bool, seed: int, tolerance: float
) -> Result:
    transform = Transform(norm, inverse, windowed)
    if x.numel() == 0 or not runs_kernels(x):
        return _run_reference(x, k, transform)
    if _tuning.sparse_is_faster(x.shape[-1], k):
        result = _run_sparse(x, k, transform, seed, None)
        if (result[2].max() if x.ndim > 1 else result[2]).item() <= tolerance:
            return result
    return run_dense(x, k, transform)


fake(fft_op, auto_op)(new_result)


def _run_sparse(x: Tensor, k: int, transform: Transform, seed: int, tuning: _tuning.Tuning | None) -> Result:
    out, n = new_result(x, k), x.shape[-1]
    run_sparse(
        x.reshape(-1, n),
        out,
        transform,
        tuning or _tuning.choose(n, k, out[1].dtype == torch.complex128),
        seed,
    )
    return out


def _run_reference(x: Tensor, k: int, transform: Transform) -> Result:
    out = new_result(x, k)
    if x.numel():
        samples = x.numpy(force=True) * (reference.window(x.shape[-1]) if transform.windowed else 1)
        for target, part in zip(
            out, reference.fft(samples, k, transform.norm, transform.inverse), strict=False
        ):
            target.copy_(torch.tensor(part))
    out[3].fill_(False)
    return out
