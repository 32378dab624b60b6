"""The k largest magnitudes in each row of a contiguous tensor, which is complex, or real and not negative."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.gpu import multiprocessors
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, Scratch, as_tensor, seen_as
from bitwarp.ops.sfft import tuning
from bitwarp.ops.sfft.transform import Result, quick_result
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import INT_OF_SIZE, ceil_div
from bitwarp.triton_kernels.sfft import dense, groups, order, short

_BLOCK, _STATE_SIZE, _MOST_TAKEN = dense.BLOCK.value, dense.STATE_SIZE.value, short.MOST_TAKEN.value
_SUMMED_UP, _WIDENED = groups.SUMMED_UP.value, groups.WIDENED.value
_SHORTEST, LONGEST = 256, 16384  # the rows that fit in registers. Each power of two is compiled apart
_MOST_SORTED = 1024  # by our sorting network


class Job(NamedTuple):
    like: Tensor
    """Any tensor on the device."""
    source: Pointer
    """The rows, as real numbers."""
    rows: int
    n: int
    k: int


class Largest:
    def __init__(self, dtype: torch.dtype, launch: type[Launch] = Launch) -> None:
        self._dtype, self._real, self._parts = dtype, dtype.to_real(), 2 if dtype.is_complex else 1
        real, parts, self._prepare = self._real, self._parts, Prepare(launch)
        self._launch = launch
        self._scratch = Scratch(torch.int64, torch.int64, INT_OF_SIZE[real.itemsize])
        self._group_scratch = Scratch(real, real, real, torch.float64, torch.int64, torch.int64, real, real)
        warps = dense.THREADS.value // 32
        self._select = launch(dense.select_largest, num_warps=warps, cooperative=True, PARTS=parts)
        self._take = functools.cache(
            lambda length: launch(
                short.take_largest, num_warps=max(1, length >> 10), LENGTH=length, PARTS=parts
            )
        )
        self._cut = functools.cache(functools.partial(_cutting, launch, parts))
        self._sort = functools.cache(
            lambda size, warps: launch(order.sort_kept, num_warps=warps, SIZE=size, PARTS=parts)
        )
        self._grouping = functools.cache(
            lambda group: [
                launch(kernel, GROUP=group, PARTS=parts)
                for kernel in (groups.sum_up_groups, groups.gather_groups, groups.widen)
            ]
        )

    def __call__(self, rows: Tensor, k: int) -> Result:
        n, (indices, values, residuals, is_sparse) = rows.shape[-1], quick_result(rows, k, self._dtype)
        job = Job(rows, seen_as(rows, self._real), rows.numel() // n, n, k)
        self.fill(job, (indices, seen_as(values, self._real), residuals, is_sparse))
        return indices, values, residuals, is_sparse

    def fill(self, job: Job, out: tuple, in_order: bool = True) -> None:
        """`out` is a `Result`'s pointers, with the values as real numbers.

        If they needn't be `in_order`, it may get the indices alone. Those of equal bins still ascend.
        """
        like, source, rows, n, k = job
        if n <= LONGEST and k <= _MOST_TAKEN:
            return self._take(length_for(n))(rows, source, out, n, k)
        programs = 1 if n <= LONGEST else min(multiprocessors(like) // rows, ceil_div(n, _BLOCK))
        if n > LONGEST and (group := tuning.group_size(rows, n, k, is_crowded=not programs)):
            return self.by_groups(job, out, group)
        if not programs:
            return self._by_torch(job, out)

        counts = in_order and tuning.counting_is_faster(rows, k, programs)
        state, *kept = self._scratch(like, 0 if n <= LONGEST else rows * _STATE_SIZE, rows * k, rows * k)
        lists = kept[0] if in_order else out[0], kept[1]
        if n <= LONGEST:
            self._cut(length_for(n), counts)(rows, source, lists, out, n, k)
        else:
            if programs > 1:
                self._prepare(state, rows * _STATE_SIZE)
            programs = min(programs, dense.MAX_PROGRAMS.value)
            self._select(programs, source, state, lists, out, n, k, int(counts), rows=rows)
        if in_order and not counts:
            self._sort_kept(job, lists, out)

    def _sort_kept(self, job: Job, kept: tuple, out: tuple) -> None:
        _, source, rows, n, k = job
        if self._real == torch.float32 and k <= _MOST_SORTED:
            size = max(128, 1 << (k - 1).bit_length())
            return self._sort(size, tuning.sorting_warps(rows, size))(rows, source, kept, out[:2], n, k)
        if self._launch is not Launch:  # in a rehearsal, no kernel has written the indices
            return None
        indices, bits = (as_tensor(each, rows, k) for each in kept)
        self._write(job, indices.gather(-1, bits.argsort(descending=True, stable=True)), out)

    def by_groups(self, job: Job, out: tuple, group: int) -> None:
        """`fill`, for rows of more than k groups."""
        (like, source, rows, n, k), (sum_up, gather, widen) = job, self._grouping(group)
        count = ceil_div(n, group)
        parts, few_size = ceil_div(count, _WIDENED), n - (count - 1 - k) * group
        sizes = rows * count, rows * count, rows * few_size * self._parts, 2 * rows * parts, rows
        maxima, norms, few, sums, arrived, *chosen = self._group_scratch(
            like, *sizes, rows * k, rows * k, rows
        )

        sum_up(rows * (own := ceil_div(n, _SUMMED_UP)), source, maxima, norms, n, own)
        self._of_maxima.fill(Job(like, maxima, rows, count - 1, k), (*chosen, out[3]), in_order=False)
        gather(
            rows * (own := ceil_div(few_size, _SUMMED_UP)), source, chosen[0], few, maxima, arrived, n, k, own
        )
        self.fill(Job(like, few, rows, few_size, k), out)
        widen(rows * parts, chosen[0], maxima, norms, out[:3], sums, arrived, count, k, parts)

    @functools.cached_property
    def _of_maxima(self) -> "Largest":
        return Largest(self._real, self._launch) if self._dtype.is_complex else self

    def _by_torch(self, job: Job, out: tuple) -> None:
        """For a large share of many long rows. Energies are relative to the largest, so none overflows."""
        sizes = self._bins(job).abs()
        largest, indices = sizes.topk(job.k)
        scale = largest[:, :1].where(largest[:, :1] != 0, 1)
        left = torch.linalg.vector_norm(sizes.scatter_(-1, indices, 0).div_(scale), dim=-1).square_()
        total = left + (largest / scale).square_().sum(-1)
        torch.div(left, total.clamp_(min=1), out=as_tensor(out[2], job.rows))
        as_tensor(out[3]).fill_(False)
        self._write(job, indices, out)

    def _bins(self, job: Job) -> Tensor:
        return as_tensor(job.source, job.rows, job.n * self._parts).view(self._dtype)

    def _write(self, job: Job, indices: Tensor, out: tuple) -> None:
        as_tensor(out[0], job.rows, job.k).copy_(indices)
        values = as_tensor(out[1], job.rows, job.k * self._parts).view(self._dtype)
        torch.gather(self._bins(job), -1, indices, out=values)


def length_for(n: int) -> int:
    return max(_SHORTEST, 1 << (n - 1).bit_length())


def _cutting(launch: type[Launch], parts: int, length: int, counts: bool) -> Launch:
    warps, registers = tuning.cutting(length, counts)
    placed = 32 * warps if counts else 0
    return launch(
        short.cut_largest, num_warps=warps, maxnreg=registers, PLACED=placed, LENGTH=length, PARTS=parts
    )
