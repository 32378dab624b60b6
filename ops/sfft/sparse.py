"""The launches of the sparse path."""

import functools
import math
import random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bitwarp.ops.gpu import multiprocessors
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, new_tensor, seen_as
from bitwarp.ops.sfft.transform import Result, Transform, as_rows, as_signals, float_of, quick_result
from bitwarp.ops.sfft.tuning import MOST_SCRATCH, Tuning, choose
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import upload
from bitwarp.triton_kernels.sfft import hashing, locate, recover, workspace
from bitwarp.triton_kernels.sfft.spec import Spec

_shared_spec = functools.cache(Spec)  # a Spec is compared by identity, which is quick


@functools.lru_cache(maxsize=32)
def _prepared(n: int, k: int, double: bool, given: Tuning | None, seed: int) -> tuple[Tuning, NDArray, int]:
    """The tuning, its table, and the size of a signal's scratch."""
    tuning = given or choose(n, k, double)
    table = _random_choices(n, tuning.loops, tuning.taps // 2 * tuning.bins, seed)
    return tuning, table, workspace.scratch_size(tuning.loops, tuning.bins, tuning.capacity)


@functools.lru_cache(maxsize=32)
def _kept_table(device: torch.device, *job: Any) -> Tensor:
    return torch.tensor(_prepared(*job)[1], device=device)


class Sparse:
    """A caller that `syncs` is in no CUDA graph and leaves no kernel behind, so its table can be kept."""

    def __init__(self, x: Tensor, transform: Transform, syncs: bool, launch: type[Launch]) -> None:
        self._transform, self._real, self._complex = (
            transform,
            float_of(x.dtype),
            float_of(x.dtype).to_complex(),
        )
        self._scratch, self._prepare, self._syncs = Scratch(torch.int64, torch.int64), Prepare(launch), syncs
        self._launches = functools.lru_cache(maxsize=32)(functools.partial(self._bind, launch))

    def __call__(self, x: Tensor, k: int, tuning: Tuning | None, seed: int) -> Result:
        """Each signal needs a multiprocessor to itself, at the least."""
        out, n = quick_result(x, k, self._complex), x.shape[-1]
        tuning, numbers, pitch = _prepared(*(job := (n, k, self._real == torch.float64, tuning, seed)))
        table = _kept_table(x.device, *job) if self._syncs else upload(numbers, torch.int64, x)
        rows, programs = x.numel() // n, multiprocessors(x)
        step, x = max(1, min(programs, MOST_SCRATCH // pitch)), as_rows(x)
        if rows <= step:
            self._run_rows(x, out, table, pitch, programs, tuning)
            return out
        flat = out[0].view(rows, -1), out[1].view(rows, -1), out[2].view(rows)
        for part, *results in zip(*(each.split(step) for each in (x, *flat)), strict=True):
            self._run_rows(part, (results[0], results[1], results[2], out[3]), table, pitch, programs, tuning)
        return out

    def _bind(self, launch: type[Launch], tuning: Tuning, *aligned: bool) -> tuple[Launch, Launch]:
        """The parts of a batch differ in which of their tensors are `aligned`."""
        depth = 120 if self._real == torch.float64 else 70  # levels of 1.5 dB
        staged = tuning.bins <= locate.MAX_STAGED_BINS.value
        spec = _shared_spec(
            tuning.loops, tuning.location_loops, tuning.votes, tuning.taps, tuning.edge_width, depth, staged
        )
        return (
            launch(hashing.fold_samples, S=spec, WINDOWED=self._transform.windowed),
            launch(recover.recover, num_warps=workspace.THREADS.value // 32, cooperative=True, S=spec),
        )

    def _run_rows(
        self, x: Tensor, out: Result, table: Tensor, pitch: int, programs: int, tuning: Tuning
    ) -> None:
        (indices, values, residuals, is_sparse), real = out, self._real
        rows, n, bins, loops = residuals.numel(), x.shape[-1], tuning.bins, tuning.loops
        fold, recover = self._launches(
            tuning, *[each.data_ptr() & 15 == 0 for each in (x, indices, values, residuals)]
        )
        states = rows * workspace.STATE_SIZE.value
        memory = table, *self._scratch(x, states, rows * pitch)
        self._prepare(memory[1], states)

        folded = new_tensor(x, (rows * loops, bins), (bins, 1), self._complex)
        fold(
            loops * bins // hashing.BLOCK.value,
            as_signals(x),
            memory,
            seen_as(folded, real),
            pitch,
            n,
            bins,
            rows=rows,
        )
        recover(
            programs // rows,
            seen_as(torch.fft.fft(folded), real),
            memory,
            _heavy_residues(x.view(rows, n), tuning) if tuning.prefilter else None,
            (indices, seen_as(values, real), residuals, is_sparse),
            *(pitch, n, indices.shape[-1], bins, tuning.heavy_bins, tuning.capacity, tuning.rounds),
            *(self._transform.roots, int(self._transform.inverse)),
            rows=rows,
        )


def _heavy_residues(x: Tensor, tuning: Tuning) -> tuple[Tensor, int]:
    """The aliasing pre-filter. In the FFT of every (n / W)-th sample, the tone at f falls in bin f mod W."""
    aliased = torch.fft.fft(x[:, :: x.shape[1] // tuning.prefilter].to(float_of(x.dtype).to_complex())).abs()
    heaviest = aliased.topk(min(tuning.heavy_bins, tuning.prefilter), sorted=False).indices
    return aliased.new_zeros(aliased.shape, dtype=torch.uint8).scatter_(1, heaviest, 1), tuning.prefilter


def _random_choices(n: int, loops: int, reach: int, seed: int) -> NDArray[np.int64]:
    """The table of loops, flattened, and after it the times of the probes.

    A loop reads `reach` strides either way from its shift. The probes avoid those samples, if they can.
    """
    generator = random.Random(seed)
    draws = iter(lambda: generator.randrange(n), None)
    units = (stride for stride in draws if math.gcd(stride, n) == 1)
    rows = [(stride := next(units), next(draws), pow(stride, -1, n)) for _ in range(loops)]
    table = []
    for row in rows:
        table += [*row, *(((row[2] * stride % n) << 64) // n for stride, _, _ in rows)]

    def is_read(time: int) -> bool:
        return any(((time - shift) * inverse + reach) % n < 2 * reach for _, shift, inverse in rows)

    probes = sorted((next(draws) for _ in range(3 * workspace.PROBES.value)), key=is_read)
    return np.array(table + probes[: workspace.PROBES.value], np.uint64).view(np.int64)
