"""The launches of the sparse path."""

import torch
import triton.language as tl
from torch import Tensor

from bitwarp.ops._launch import launch
from bitwarp.ops._tensors import ceil_div, upload
from bitwarp.ops.sfft import _tuning as tuning
from bitwarp.triton_kernels.sfft import estimate, finish, hashing, locate

# Tones that collide can cancel, and then lose a unanimous vote. Peeling the others uncovers them for the
# next round. Each round refines an even number of times, so that the first copy of the bins ends up fresh.
_REFINEMENTS = (2, 2, 4)

# How many levels below the strongest bin a tone can lie and still be told from the filter's leaks.
_DEPTH = {torch.float32: 70, torch.float64: 120}

_LOOPS = hashing.LOOPS.value


def run_sparse(x: Tensor, indices: Tensor, values: Tensor, residuals: Tensor, seed: int) -> None:
    """Fill in the result for each row of `x`."""
    n, k = x.shape[1], indices.shape[1]
    bins = tuning.num_bins(n, k)
    taps = hashing.taps(tl.float64 if residuals.dtype == torch.float64 else tl.float32)
    choices = upload(tuning.random_choices(n, taps // 2 * bins, seed), torch.int64, x)
    loops, times = choices.split([_LOOPS * hashing.COLUMNS.value, finish.PROBES.value])
    energies = x.new_empty((2, finish.PROBES.value), dtype=torch.float64)
    for i, row in enumerate(x):
        signal = (
            (torch.view_as_real(row), 2 * row.stride(0), 1)
            if row.is_complex()
            else (row, row.stride(0), None)
        )
        found, histograms, state = _recover(signal, loops, n, k, bins, residuals.dtype)
        out, capacity = (indices[i], torch.view_as_real(values[i])), tuning.capacity(k)
        launch(finish.rank, ceil_div(capacity, finish.ROWS.value), *found, state, *out, n, k, bins, capacity)
        launch(
            finish.probe,
            finish.PROBES.value // finish.PROBE_ROWS.value,
            signal,
            times,
            *out,
            state,
            energies,
            n,
            k,
        )
        launch(finish.residual, 1, energies, histograms[0], histograms[-1], state, residuals[i], capacity)


def _recover(
    signal: tuple[Tensor, int, int | None], loops: Tensor, n: int, k: int, bins: int, dtype: torch.dtype
) -> tuple[tuple[Tensor, Tensor], list[Tensor], Tensor]:
    """The candidates and their values, the bins' levels before and after each round, and the state."""
    capacity, rounds = tuning.capacity(k), len(_REFINEMENTS)
    sizes = [2 * capacity, 2 * capacity, locate.STATE_SIZE.value, *[locate.LEVELS.value] * (rounds + 1)]
    values, changes, state, *histograms = loops.new_zeros(sum(sizes)).split(sizes)
    candidates = loops.new_empty(capacity)
    estimates = candidates, values.view(dtype), changes.view(dtype)
    copies = loops.new_empty((2, _LOOPS, bins, 2)).unbind()
    levels = loops.new_empty((_LOOPS, bins), dtype=torch.uint8)

    folded = loops.new_empty((_LOOPS, bins, 2), dtype=dtype)
    launch(hashing.fold, (bins // hashing.BLOCK.value, _LOOPS), signal, loops, folded, state, n, bins)
    spectrum = torch.view_as_real(torch.fft.fft(torch.view_as_complex(folded)))

    def grade(index: int) -> None:
        tensors = spectrum, copies[0], levels, histograms[index], state
        launch(
            locate.grade,
            _LOOPS * bins // locate.GRADE_BLOCK.value,
            *tensors,
            bins,
            FIRST=index == 0,
            num_warps=8,
        )

    chunks = ceil_div(ceil_div(n, bins), locate.VOTE_BLOCK.value)
    for index, refinements in enumerate(_REFINEMENTS):
        grade(index)
        ballot = levels, histograms[0], loops, candidates, state, n, bins, tuning.heavy_bins(k), capacity
        launch(
            locate.vote, bins // locate.VOTE_BINS.value * chunks, *ballot, index, chunks, DEPTH=_DEPTH[dtype]
        )
        for i in range(refinements):
            tensors = copies[i % 2], copies[1 - i % 2], loops, *estimates, state
            launch(estimate.refine, ceil_div(capacity, estimate.BLOCK.value), *tensors, n, bins, capacity)
    grade(rounds)
    return estimates[:2], histograms, state
