"""`torch.ops.bitwarp.sfft_fft`, which runs the path it is told to, and `sfft_auto`, which chooses."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._register import op
from bitwarp.ops.sfft import _tuning
from bitwarp.ops.sfft._dense import Dense
from bitwarp.ops.sfft._sparse import Sparse
from bitwarp.ops.sfft._transform import Result, Transform, new_result
from bitwarp.reference import sfft as reference

_DOUBLES = torch.float64, torch.complex128


@op("sfft_fft")
def fft_op(
    x: Tensor,
    k: int,
    seed: int,
    *,
    norm: str,
    inverse: bool,
    windowed: bool,
    sparse: bool,
    tuning: Sequence[int],
    edge: float,
) -> Result:
    """`tuning` is empty, or with `edge` it makes a `Tuning`."""
    return _run_reference(x, k, Transform(norm, inverse, windowed))


@op("sfft_auto", syncs=True)
def auto_op(
    x: Tensor, k: int, seed: int, tolerance: float, *, norm: str, inverse: bool, windowed: bool
) -> Result:
    return _run_reference(x, k, Transform(norm, inverse, windowed))


fft_op.fake(new_result)
auto_op.fake(new_result)


@fft_op.planner
def _(x: Tensor, *, sparse: bool, tuning: Sequence[int], edge: float, **options: Any) -> Callable:
    transform, double = Transform(**options), x.dtype in _DOUBLES
    run_dense, run_sparse = Dense(x.dtype, transform), Sparse(x.dtype, transform)
    given = _tuning.Tuning._make([*tuning, edge]) if tuning else None

    def run(x: Tensor, k: int, seed: int) -> Result:
        if x.numel() == 0:
            return _run_reference(x, k, transform)
        return (
            run_sparse(x, k, given or _tuning.choose(x.shape[-1], k, double), seed)
            if sparse
            else run_dense(x, k)
        )

    return run


@auto_op.planner
def _(x: Tensor, **options: Any) -> Callable:
    transform, double = Transform(**options), x.dtype in _DOUBLES
    run_dense, run_sparse = Dense(x.dtype, transform), Sparse(x.dtype, transform)

    def run(x: Tensor, k: int, seed: int, tolerance: float) -> Result:
        if x.numel() == 0:
            return _run_reference(x, k, transform)
        if _tuning.sparse_is_faster(n := x.shape[-1], k):
            result = run_sparse(x, k, _tuning.choose(n, k, double), seed)
            if (result[2].max() if x.ndim > 1 else result[2]).item() <= tolerance:
                return result
        return run_dense(x, k)

    return run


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
