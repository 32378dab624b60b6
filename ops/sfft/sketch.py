"""The launches that check a sparse result against every sample. `triton_kernels/sfft/sketch.py` says how."""

import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.gpu import all_multiprocessors, can_start_early
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import Pointer, Scratch
from bitwarp.ops.sfft import tuning
from bitwarp.ops.sfft.transform import Transform, as_rows, as_signals, float_of
from bitwarp.ops.sfft.tuning import MOST_SIGNALS
from bitwarp.ops.tensors import ceil_div
from bitwarp.triton_kernels.sfft import sketch

_DEPTH, _FOLDED, _COLUMNS, _TONES = (
    each.value for each in (sketch.DEPTH, sketch.FOLDED, sketch.COLUMNS, sketch.TONES)
)
_SHARES = sketch.SHARES.value
_TERMS, _REPORTED, _ROWS_AT_ONCE = sketch.TERMS.value, sketch.REPORTED.value, sketch.ROWS_AT_ONCE.value


def needs_slices(x: Tensor) -> bool:
    return x.ndim > 2 or (x.ndim == 2 and len(x) > MOST_SIGNALS)


def in_slices(run: Callable, x: Tensor, *arguments: object) -> Any:
    """Join the results for slices of a batch. The last part of each says whether it is sparse."""
    *parts, flags = zip(*(run(rows, *arguments) for rows in as_rows(x).split(MOST_SIGNALS)), strict=True)
    return *(torch.cat(each).unflatten(0, x.shape[:-1]) for each in parts), torch.stack(flags).all()


class Folded(NamedTuple):
    """A batch whose sketches are under way."""

    x: Tensor
    k: int
    width: int
    groups: int
    weights: Pointer
    sums: Pointer
    arrived: Pointer


class Verdict(NamedTuple):
    residual: float
    """The check's, or more if the sparse FFT's own estimate says so."""
    weakest: float
    """The weakest tone's share of the tones' energy. It means nothing if the residual is over the limit."""


@functools.lru_cache(maxsize=64)
def _layout(n: int, signals: int, parts: int, programs: int) -> tuple[int, int, int, int, int]:
    """A signal's width and rows, the programs across a row, the groups of rows, and the rows in each."""
    width = max(_FOLDED, tuning.sketch_width(n))
    rows, across = n // width, width * parts // _FOLDED
    groups = max(1, programs // (across * signals))
    each = max(1, ceil_div(rows, groups * _ROWS_AT_ONCE)) * _ROWS_AT_ONCE
    return width, rows, across, max(1, ceil_div(rows, each)), each


class Sketch:
    """With a `transform` it checks bins, and without one it checks tones."""

    def __init__(self, x: Tensor, transform: Transform | None, launch: type[Launch] = Launch) -> None:
        real, self._parts = float_of(x.dtype), 2 if x.is_complex() else 1
        self._roots, self._inverse = (transform.roots, int(transform.inverse)) if transform else (0, 0)
        self._programs, early = (
            all_multiprocessors(x) * tuning.folding_programs(real.itemsize),
            can_start_early(x),
        )
        self._folding = Scratch(real, real, torch.int64)
        self._checking = Scratch(torch.int64, real, real, torch.float64)
        self._fold_tones = launch(sketch.fold_tones, early=early, BINS=transform is not None)
        self._fold = functools.cache(lambda vectors: launch(sketch.fold_signal, CONTIGUOUS=vectors))
        self._compare = launch(sketch.compare, early=early, BINS=transform is not None)

    def start(self, x: Tensor, k: int, seed: int) -> Folded:
        """Read the signals. That needs no tones, so the GPU does it while the host launches their search."""
        n = x.shape[-1]
        signals, counters = x.numel() // n, ceil_div(k, _TONES) + 1
        width, rows, across, groups, each = _layout(n, signals, self._parts, self._programs)
        sizes = rows * _DEPTH, signals * groups * _DEPTH * width * self._parts, signals * counters
        folded = Folded(x, k, width, groups, *self._folding(x, *sizes))

        aligned = x.data_ptr() & 15 == 0
        vectors = aligned and x.stride(-1) == 1 and (signals == 1 or x.stride(0) * x.itemsize & 15 == 0)
        tensors = as_signals(x), folded.weights, folded.sums, folded.arrived
        self._fold(vectors).variant(aligned)(
            groups * across, *tensors, seed, rows, width, each, counters, rows=signals
        )
        return folded

    def finish(self, folded: Folded, found: tuple, residuals: Tensor, tolerance: float) -> list[Verdict]:
        """Replace the sparse FFT's residuals, unless they are far over the tolerance already. It syncs."""
        x, k, width, groups, weights, sums, arrived = folded
        n, signals, (limit,) = x.shape[-1], residuals.numel(), struct.unpack("q", struct.pack("d", tolerance))
        tones, programs = signals * k, ceil_div(width + n % width, _COLUMNS)
        room = tones, tones * _TERMS, tones * _SHARES * 2 * _DEPTH, signals * programs
        frequencies, terms, shared_terms, errors = self._checking(x, *room)
        tensors = found, residuals, weights, frequencies, terms, shared_terms, arrived
        sizes = limit, n, k, n // width, width, self._inverse
        self._fold_tones(ceil_div(k, _TONES) * _SHARES, *tensors, *sizes, rows=signals)
        with mailbox(x, _REPORTED * signals) as box:
            self._compare.variant(x.data_ptr() & 15 == 0)(
                programs,
                *(as_signals(x), found, residuals, sums, frequencies, terms, errors, arrived, box.numbers),
                *(limit, n, k, width, groups, self._roots),
                rows=signals,
            )
            report = box.read()[0].cast("B").cast("d")[: _REPORTED * signals].tolist()
        return list(map(Verdict, report[::_REPORTED], report[1::_REPORTED]))
