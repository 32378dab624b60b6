"""`torch.ops.bitwarp.sfft_tones`, which runs the path it is told to, and `sfft_tones_auto`, which chooses."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.register import op
from bitwarp.ops.rehearsal import rehearsed
from bitwarp.ops.sfft import tuning
from bitwarp.ops.sfft.dense import DenseTones
from bitwarp.ops.sfft.noisy import NoisyTones
from bitwarp.ops.sfft.peaks import Peaks
from bitwarp.ops.sfft.sketch import Sketch, in_slices, needs_slices
from bitwarp.ops.sfft.sparse import Sparse
from bitwarp.ops.sfft.transform import Found, Transform, as_rows, as_signals, new_found, quick_lists
from bitwarp.reference import sfft as reference
from bitwarp.triton_kernels.sfft.leftover import probe_tones

_BINS_PER_TONE = 2 * reference.REACH  # the nearest to it. Its others lie 90 dB or more below its peak
_SPARE_BINS = 32
# Under the window, what is left over can show at most 2.54 times its own power as a tone's. The check may
# also put that power too low, but seldom by a factor of ten.
_LEAST_LEAD = 25


@op("sfft_tones")
def tones_op(x: Tensor, k: int, seed: int, *, sparse: bool) -> Found:
    return _run_reference(x, k)


@op("sfft_tones_auto", syncs=True)
def tones_auto_op(x: Tensor, k: int, seed: int, tolerance: float) -> Found:
    return _run_reference(x, k)


def _run_reference(x: Tensor, k: int) -> Found:
    out = new_found(x, k)
    if x.numel():
        results = [reference.tones(row, k) for row in x.numpy(force=True).reshape(-1, x.shape[-1])]
        found, residuals = map(np.array, zip(*results, strict=True))
        for target, part in zip(out, [*found.transpose(2, 0, 1), residuals], strict=False):
            target.copy_(torch.from_numpy(part).view(target.shape))
    out[4].fill_(False)
    return out


tones_op.fake(new_found)
tones_auto_op.fake(new_found)


def _bins_for(x: Tensor, k: int) -> int:
    return min(x.shape[-1], _BINS_PER_TONE * k * (1 if x.is_complex() else 2) + _SPARE_BINS)


class SparseTones:
    def __init__(self, x: Tensor, syncs: bool, launch: type[Launch]) -> None:
        self._sparse = Sparse(x, Transform("backward", inverse=False, windowed=True), syncs, launch)
        self._peaks = Peaks(not x.is_complex(), launch)
        self._probe = launch(probe_tones, num_warps=8)

    def __call__(self, x: Tensor, k: int, seed: int) -> Found:
        n, signals = x.shape[-1], as_rows(x)
        indices, values, residuals, is_sparse = self._sparse(x, _bins_for(x, k), None, seed)
        out: Any = tuple(quick_lists(x, k, torch.float64, residuals.dtype, residuals.dtype))
        self._peaks(out, indices, values, n)
        self._probe.variant(signals.data_ptr() & 15 == 0)(
            residuals.numel(), as_signals(signals), out, residuals, n, k
        )
        return out[0], out[1], out[2], residuals, is_sparse


@tones_op.planner
def _(x: Tensor, *, sparse: bool) -> Callable[..., Found]:
    run_dense, run_sparse = rehearsed(DenseTones, x), rehearsed(SparseTones, x, False)

    def run(x: Tensor, k: int, seed: int) -> Found:
        if x.numel() == 0:
            return _run_reference(x, k)
        return run_sparse(x, k, seed) if sparse else run_dense(x, k)

    return run


def _checked(x: Tensor, launch: type[Launch]) -> Callable[..., Found | None]:
    """The sparse FFT's tones, if all k are so strong that what they leave over can't hold a rival."""
    run_sparse, sketch = SparseTones(x, True, launch), Sketch(x, None, launch)

    def run(x: Tensor, k: int, seed: int, tolerance: float) -> Found | None:
        folded, found = sketch.start(x, k, seed), run_sparse(x, k, seed)
        verdicts = sketch.finish(folded, found[:3], found[3], tolerance)
        return found if all(r <= tolerance and r * _LEAST_LEAD < w * (1 - r) for r, w in verdicts) else None

    return run


@tones_auto_op.planner
def _(x: Tensor) -> Callable[..., Found]:
    run_dense, run_checked, noisy = rehearsed(DenseTones, x), rehearsed(_checked, x), NoisyTones(x.dtype)
    shortening = 2 if x.dtype == torch.float32 else 1  # its FFT is as quick as a complex one half as long

    def run(x: Tensor, k: int, seed: int, tolerance: float) -> Found:
        if x.numel() == 0:
            return _run_reference(x, k)
        n, surveys = x.shape[-1], []
        if needs_slices(x) and tuning.sparse_is_faster(n // shortening, k):
            return in_slices(run, x, k, seed, tolerance)
        if tuning.measuring_is_faster(n // shortening, k):
            surveys = noisy.survey(x, k, seed, tolerance)
        may_be_clean = all(each.is_clean for each in surveys)
        is_worth_it = may_be_clean and tuning.sparse_is_faster(n // shortening, _bins_for(x, k))
        if is_worth_it and (found := run_checked(x, k, seed, tolerance)):
            return found
        return noisy.measure(x, k, surveys) or run_dense(x, k)

    return run
