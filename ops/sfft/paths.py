"""`torch.ops.bitwarp.sfft_fft`, which runs the path it is told to, and `sfft_auto`, which chooses."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import seen_as
from bitwarp.ops.register import op
from bitwarp.ops.rehearsal import rehearsed
from bitwarp.ops.sfft import on_cpu
from bitwarp.ops.sfft import tuning as rules
from bitwarp.ops.sfft.dense import Dense
from bitwarp.ops.sfft.noisy import NoisyBins
from bitwarp.ops.sfft.sketch import Sketch, Verdict, in_slices, needs_slices
from bitwarp.ops.sfft.sparse import Sparse
from bitwarp.ops.sfft.transform import Result, Transform, float_of, new_result
from bitwarp.ops.sfft.tuning import Tuning
from bitwarp.reference import sfft as reference


@op("sfft_fft")
def fft_op(
    x: Tensor,
    k: int,
    seed: int,
    *,
    norm: str,
    inverse: bool,
    sparse: bool,
    tuning: Sequence[int],
    edge: float,
) -> Result:
    """`tuning` is empty, or with `edge` it makes a `Tuning`."""
    return _run_reference(x, k, Transform(norm, inverse))


@op("sfft_auto", syncs=True)
def auto_op(x: Tensor, k: int, seed: int, tolerance: float, *, norm: str, inverse: bool) -> Result:
    return _run_reference(x, k, Transform(norm, inverse))


@fft_op.shortcut
@auto_op.shortcut
def _(x: Tensor, k: int, *numbers: object, norm: str, inverse: bool, **options: object) -> Result | None:
    if not x.numel() or (parts := on_cpu.largest_bins(x, k, Transform(norm, inverse))) is None:
        return None
    for target, part in zip(out := new_result(x, k), [*parts, x.new_zeros(())], strict=True):
        target.copy_(part)
    return out


fft_op.fake(new_result)
auto_op.fake(new_result)


@fft_op.planner
def _(x: Tensor, *, sparse: bool, tuning: Sequence[int], edge: float, **options: Any) -> Callable:
    transform = Transform(**options)
    run_dense, run_sparse = rehearsed(Dense, x, transform), rehearsed(Sparse, x, transform, False)
    given = Tuning._make([*tuning, edge]) if tuning else None

    def run(x: Tensor, k: int, seed: int) -> Result:
        if x.numel() == 0:
            return _run_reference(x, k, transform)
        return run_sparse(x, k, given, seed) if sparse else run_dense(x, k)

    return run


def _checked(x: Tensor, transform: Transform, launch: type[Launch]) -> Callable:
    """The sparse path, with the verdict of its check on each signal."""
    run_sparse, sketch, real = (
        Sparse(x, transform, True, launch),
        Sketch(x, transform, launch),
        float_of(x.dtype),
    )

    def run(x: Tensor, k: int, seed: int, tolerance: float) -> tuple[Result, list[Verdict]]:
        folded = sketch.start(x, k, seed)
        indices, values, residuals, _ = result = run_sparse(x, k, None, seed)
        return result, sketch.finish(folded, (indices, seen_as(values, real)), residuals, tolerance)

    return run


@auto_op.planner
def _(x: Tensor, **options: Any) -> Callable:
    transform = Transform(**options)
    run_dense, run_checked = rehearsed(Dense, x, transform), rehearsed(_checked, x, transform)
    run_noisy, real = NoisyBins(x.dtype, transform), float_of(x.dtype)
    shortening = 1 if x.is_complex() else 2  # a real FFT is as quick as a complex one half as long

    def run(x: Tensor, k: int, seed: int, tolerance: float) -> Result:
        if x.numel() == 0:
            return _run_reference(x, k, transform)
        if rules.sparse_is_faster(n := x.shape[-1] // shortening, k):
            if needs_slices(x):
                return in_slices(run, x, k, seed, tolerance)
            result, verdicts = run_checked(x, k, seed, tolerance)
            if all(each.residual <= tolerance for each in verdicts):
                return result
            may_dominate = all(each.residual * k < 1 for each in verdicts)
            can_measure = may_dominate and real == torch.float32 and rules.measuring_bins_is_faster(n, k)
            if can_measure and (measured := run_noisy(x, result, [each.residual for each in verdicts])):
                return measured
        return run_dense(x, k)

    return run


def _run_reference(x: Tensor, k: int, transform: Transform) -> Result:
    out = new_result(x, k)
    if x.numel():
        samples = x.numpy(force=True)
        for target, part in zip(
            out, reference.fft(samples, k, transform.norm, transform.inverse), strict=False
        ):
            target.copy_(torch.tensor(part))
    out[3].fill_(False)
    return out
