"""Ranks and solutions of large matrices in small fields, as `triton_kernels/gf2/panels.py` describes."""

import math
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.gf2.arithmetic import field_arithmetic
from bitwarp.ops.gf2.packed import element_size
from bitwarp.ops.gf2.power import pow_op
from bitwarp.ops.gf2.tuning import (
    COMBINING_PROGRAMS,
    COMBINING_REGISTERS,
    GATHERED,
    PIVOT_THREADS,
    UNSIFTED_TURNS,
)
from bitwarp.ops.gpu import all_multiprocessors
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, Scratch
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import ceil_div, contiguous
from bitwarp.triton_kernels.gf2 import fragments
from bitwarp.triton_kernels.gf2 import panels as kernels

_BLOCK_ROWS, _ROW_BITS = fragments.BLOCK_ROWS.value, fragments.ROW_BITS.value
_COPIED_ROWS, _ROW_WORDS = kernels.COPIED_ROWS.value, fragments.ROW_WORDS.value


class Panels:
    """Fill `out` with solutions, or with no b with ranks. Every call must have a b, or none."""

    def __init__(self, modulus: str, device: torch.device) -> None:
        arithmetic = field_arithmetic(modulus, device)
        self._modulus, self._n = modulus, arithmetic.n
        bits = 1 if self._n == 1 else 8 * element_size(self._n)
        self._side = _ROW_BITS // bits
        self._threads = threads = max(PIVOT_THREADS, 2 * self._side)  # so that many rows can be replaced

        def launch(kernel: Any, **options: int) -> Launch:
            return arithmetic.launches(kernel, lambda spec: {"BITS": bits, **options})()

        self._cut = launch(kernels.cut_into_panels)
        self._choosers = [
            launch(kernels.choose_pivots, num_warps=threads // 32, SIFTS=sifts, THREADS=threads)
            for sifts in (False, True)
        ]
        self._scale = launch(kernels.mix_rows, num_warps=1, CLEARS=False)
        self._clear = launch(kernels.mix_rows, num_warps=1, maxnreg=COMBINING_REGISTERS, CLEARS=True)
        self._gather = Launch(kernels.gather_solution, BLOCK=GATHERED, BITS=bits)
        self._prepare, self._scratch = Prepare(), Scratch(*[torch.int32] * 7)

    def __call__(self, status: Pointer, out: Tensor, a: Tensor, b: Tensor | None) -> None:
        *batch, rows, columns = a.shape
        steps = (1, columns) if columns > rows else (columns, 1)  # the columns are made the fewer
        rows, columns, b_columns = max(rows, columns), min(rows, columns), 0 if b is None else b.shape[-1]
        matrices, side, bands = math.prod(batch), self._side, ceil_div(rows, _COPIED_ROWS)
        a_panels, b_panels, height = ceil_div(columns, side), ceil_div(b_columns, side), bands * _COPIED_ROWS
        panels = a_panels + b_panels

        work, used, listed, skipped, pivots, inverse, units = self._scratch(
            a,
            matrices * panels * height * _ROW_WORDS,
            *[matrices * height] * 3,
            matrices * panels * side,
            matrices * side * _ROW_WORDS,
            matrices * panels * side * _ROW_WORDS,
        )
        self._prepare(used, matrices * height, status)
        self._cut(matrices * bands * a_panels, contiguous(a), work, rows, columns, *steps, 0, panels)
        if b is not None:
            shape_and_steps = rows, b_columns, b_columns, 1
            self._cut(matrices * bands * b_panels, contiguous(b), work, *shape_and_steps, a_panels, panels)

        notes = used, listed, skipped, pivots, inverse, self._inverses(a), out if b is None else None, status
        arrays, at_once = (work, pivots, inverse, units), COMBINING_PROGRAMS * all_multiprocessors(a)
        # Sifting takes many registers, so fewer matrices of a large batch would run at once.
        waves = ceil_div(matrices, all_multiprocessors(a))
        choose = self._choosers[height > UNSIFTED_TURNS * self._threads * waves]
        for panel in range(a_panels):
            choose(matrices, work, *notes, height, columns, panel, panels)
            if later := matrices * (panels - panel - 1):
                for combine, length in (self._scale, side), (self._clear, height):
                    band = ceil_div(length, max(1, at_once // later) * _BLOCK_ROWS) * _BLOCK_ROWS
                    combine(later * ceil_div(length, band), *arrays, height, band, panel, panels)
        if b is not None:
            count = b.numel()
            self._gather(ceil_div(count, GATHERED), work, pivots, out, count, rows, b_columns, panels)

    def _inverses(self, like: Tensor) -> Tensor | None:
        """Of all the field's elements. GF(2) needs none."""
        if self._n == 1:
            return None
        elements = torch.arange(1 << self._n, device=like.device).to(like.dtype)
        return pow_op(elements, hex((1 << self._n) - 2), modulus=self._modulus)
