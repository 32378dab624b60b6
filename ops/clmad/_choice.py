"""Which path runs."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from bitwarp.ops._gpu import why_unusable
from bitwarp.ops._tensors import Device, gpu_by_default
from bitwarp.ops.clmad._probe import Verdict, probe
from bitwarp.triton_kernels.interpreter import INTERPRETED

_disabled = ContextVar("clmad_disabled", default=False)
_verdicts: dict[int, Verdict] = {}


def is_used(device: Device = None) -> bool:
    """Whether ops on this device, by default the GPU, use `clmad` now. The first question tests it."""
    return _verdict(gpu_by_default(device)).ptxas is not None


def explain(device: Device = None) -> str:
    """One line that says which path runs on this device, and why."""
    ptxas, reason = _verdict(gpu_by_default(device))
    return f"{'portable' if ptxas is None else 'clmad'}: {reason}"


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Take the portable path inside this `with` block, in this thread.

    Example:
        >>> with disabled():
        ...     is_used()
        False
    """
    token = _disabled.set(True)
    try:
        yield
    finally:
        _disabled.reset(token)


def assembler(device: torch.device) -> str | None:
    """The `ptxas` argument of `launch` for a kernel with `clmad`, or None if it must do without."""
    return _verdict(device).ptxas


def _verdict(device: torch.device) -> Verdict:
    if _disabled.get():
        return Verdict(None, "inside clmad.disabled()")
    if INTERPRETED.value:
        return Verdict("ptxas", "Triton's interpreter stands in for it")
    if device.type != "cuda":
        return Verdict(None, "it needs a CUDA GPU")
    index = torch.cuda.current_device() if device.index is None else device.index
    if index not in _verdicts:
        if problem := why_unusable(index):
            return Verdict(None, problem)
        with torch.cuda.device(index):
            if torch.cuda.is_current_stream_capturing():
                return Verdict(None, "it hasn't been tested yet, and can't be while a graph is captured")
            _verdicts[index] = probe(torch.device("cuda", index))
    return _verdicts[index]
