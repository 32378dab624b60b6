"""The k largest magnitudes in each row of a contiguous tensor, which is complex, or real and not negative."""

import functools

import torch
from torch import Tensor

from bitwarp.ops._gpu import multiprocessors
from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import Scratch, seen_as
from bitwarp.ops._steps import Prepare
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.sfft._transform import Result, quick_result
from bitwarp.triton_kernels.sfft import dense, short

_BLOCK, _STATE_SIZE, _MAX_ORDERED = dense.BLOCK.value, dense.STATE_SIZE.value, dense.MAX_ORDERED.value
_SHORT_LENGTHS = 256, 1024, 2048, 4096, 16384  # each is compiled apart
_FEW = 16  # up to here, taking them out one at a time is quicker even for a single row


class Largest:
    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._real, parts = dtype, dtype.to_real(), 2 if dtype.is_complex else 1
        self._scratch, self._prepare = Scratch(torch.int64, self._real), Prepare()
        warps = dense.THREADS.value // 32
        self._select = Launch(dense.select_largest, num_warps=warps, cooperative=True, PARTS=parts)
        self._take = functools.cache(
            lambda length: Launch(
                short.take_largest, num_warps=max(1, length >> 10), LENGTH=length, PARTS=parts
            )
        )

    def __call__(self, rows: Tensor, k: int) -> Result:
        n = rows.shape[-1]
        count = rows.numel() // n
        programs = (
            1 if count == 1 and n <= _BLOCK else min(multiprocessors(rows) // count, ceil_div(n, _BLOCK))
        )
        is_short = n <= _SHORT_LENGTHS[-1] and k <= (_FEW if programs else short.MOST_TAKEN.value)
        if not is_short and not programs:
            return _by_torch(rows, k)

        indices, values, residuals, is_sparse = result = quick_result(rows, k, self._dtype)
        source, out = seen_as(rows, self._real), (indices, seen_as(values, self._real), residuals, is_sparse)
        if is_short:
            self._take(next(length for length in _SHORT_LENGTHS if length >= n))(count, source, out, n, k)
            return result

        state, sizes = self._scratch(rows, count * _STATE_SIZE, count * k)
        if k > _MAX_ORDERED:
            sizes = torch.empty_like(indices, dtype=self._real)
        if programs > 1:
            self._prepare(state, count * _STATE_SIZE)
        self._select(min(programs, dense.MAX_PROGRAMS.value), source, state, sizes, out, n, k, rows=count)
        if k > _MAX_ORDERED:
            indices = indices.gather(-1, sizes.argsort(descending=True, stable=True))
            torch.gather(rows, -1, indices, out=values)
        return indices, values, residuals, is_sparse


def _by_torch(rows: Tensor, k: int) -> Result:
    """For more long rows than multiprocessors. Energies are relative to the largest, so none overflows."""
    sizes = rows.abs()
    largest, indices = sizes.topk(k)
    scale = largest[..., :1].where(largest[..., :1] != 0, 1)
    left = torch.linalg.vector_norm(sizes.scatter_(-1, indices, 0).div_(scale), dim=-1).square_()
    total = left + (largest / scale).square_().sum(-1)
    residuals = left / total.clamp_(min=1)
    return indices, rows.gather(-1, indices), residuals, left.new_zeros((), dtype=torch.bool)
