"""Checking a signal and the options, which yields the plan for its largest bins or its tones."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from bitwarp._checks import INTEGERS, check_choice, check_int, check_no_grad, check_real, check_tensor
from bitwarp.ops.plans import planned
from bitwarp.ops.sfft.paths import auto_op, fft_op
from bitwarp.ops.sfft.tone_paths import tones_auto_op, tones_op
from bitwarp.ops.sfft.transform import NORMS, Found, Result, float_of
from bitwarp.ops.sfft.tuning import MAX_N, MAX_SPARSE_K

Method = Literal["auto", "sparse", "dense"]

# The residual up to which "auto" accepts a sparse result: a relative L2 error of 1e-4, or 1e-7 in doubles.
_TOLERANCES = {torch.float32: 1e-8, torch.float64: 1e-14}
DTYPES = torch.complex64, torch.complex128, torch.float32, torch.float64, *INTEGERS, torch.uint64, torch.bool
_METHODS = "auto", "sparse", "dense"
MAX_TONES = 2048
LEAST_SAMPLES = 16


def largest_bins(
    x: Tensor, k: int, method: Method, norm: str | None, inverse: bool, tolerance: float | None, seed: int
) -> Result:
    run, n = _plan_bins(x, method, norm, inverse), check_length(x)
    k = check_int("k", k, 1, min(n, MAX_SPARSE_K) if method == "sparse" else n)
    return _call(run, x, k, method, tolerance, seed)


def strongest_tones(x: Tensor, k: int, method: Method, tolerance: float | None, seed: int) -> Found:
    run, n = _plan_tones(x, method), check_length(x)
    if n < LEAST_SAMPLES:
        raise ValueError(f"x must have at least {LEAST_SAMPLES} samples for its window, got {n}")
    return _call(run, x, check_int("k", k, 1, min(n, MAX_TONES)), method, tolerance, seed)


def _call(run: Callable, x: Tensor, k: int, method: Method, tolerance: float | None, seed: int) -> Any:
    seed = check_int("seed", seed, 0)
    tolerance = (
        _TOLERANCES[float_of(x.dtype)] if tolerance is None else check_real("tolerance", tolerance, 0, 1)
    )
    return run(x, k, seed, tolerance) if method == "auto" else run(x, k, seed)


@planned
def _plan_bins(x: Tensor, method: Method, norm: str | None, inverse: bool) -> Callable:
    _check_signal(x)
    check_choice("method", method, _METHODS)
    transform: dict[str, Any] = {"norm": check_norm(norm), "inverse": inverse}
    if method == "auto":
        return auto_op.plan(x, **transform)
    return fft_op.plan(x, **transform, sparse=method == "sparse", tuning=[], edge=0.0)


@planned
def _plan_tones(x: Tensor, method: Method) -> Callable:
    _check_signal(x)
    check_choice("method", method, _METHODS)
    return tones_auto_op.plan(x) if method == "auto" else tones_op.plan(x, sparse=method == "sparse")


def _check_signal(x: Tensor) -> None:
    check_tensor("x", x, DTYPES)
    check_no_grad("x", x)
    if x.ndim == 0:
        raise ValueError("x must have at least one dimension, got a scalar")
    check_length(x)


def check_length(x: Tensor) -> int:
    return check_int("the length of x", x.shape[-1], 1, MAX_N)


def check_norm(norm: str | None) -> str:
    return check_choice("norm", "backward" if norm is None else norm, NORMS)
