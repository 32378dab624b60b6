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
    for row, row_indices, row_values, residual in zip(
        x, indices, torch.view_as_real(values), residuals, strict=True
    ):
        signal = (
            (torch.view_as_real(row), 2 * row.stride(0), 1)
            if row.is_complex()
            else (row, row.stride(0), None)
        )
        candidates, estimates, state = _recover(signal, loops, n, k, bins, residuals.dtype)
        capacity = len(candidates)
        launch(
            finish.rank,
            ceil_div(capacity, finish.ROWS.value),
            candidates,
            estimates,
            state,
            row_indices,
            row_values,
            n,
            k,
            bins,
            capacity,
        )
        energies = x.new_empty((2, len(times)), dtype=torch.float64)
        launch(
            finish.probe,
            len(times) // finish.PROBE_ROWS.value,
            signal,
            times,
            row_indices,
            row_values,
            energies,
            n,
            k,
        )
        launch(finish.residual, 1, energies, state, residual, capacity)


def _recover(
    signal: tuple[Tensor, int, int | None], loops: Tensor, n: int, k: int, bins: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The candidates, their values in fixed point, and the state that says how many there are."""
    capacity = tuning.capacity(k)
    sizes = [2 * capacity, 2 * capacity, len(_REFINEMENTS) * locate.LEVELS.value, locate.STATE_SIZE.value]
    values, changes, histograms, state = loops.new_zeros(sum(sizes)).split(sizes)
    values, changes = values.view(dtype), changes.view(dtype)
    candidates = loops.new_empty(capacity)
    residuals = loops.new_empty((2, _LOOPS, bins, 2)).unbind()
    levels = loops.new_empty((_LOOPS, bins), dtype=torch.uint8)

    folded = loops.new_empty((_LOOPS, bins, 2), dtype=dtype)
    launch(hashing.fold, (bins // hashing.BLOCK.value, _LOOPS), signal, loops, folded, state, n, bins)
    spectrum = torch.view_as_real(torch.fft.fft(torch.view_as_complex(folded)))

    chunks = ceil_div(ceil_div(n, bins), locate.VOTE_BLOCK.value)
    for index, (refinements, histogram) in enumerate(
        zip(_REFINEMENTS, histograms.split(locate.LEVELS.value), strict=True)
    ):
        launch(
            locate.grade,
            _LOOPS * bins // locate.GRADE_BLOCK.value,
            spectrum,
            residuals[0],
            levels,
            histogram,
            state,
            bins,
            FIRST=index == 0,
            num_warps=8,
        )
        launch(
            locate.vote,
            bins // locate.VOTE_BINS.value * chunks,
            levels,
            histograms,
            loops,
            candidates,
            state,
            n,
            bins,
            2 * k,
            capacity,
            index,
            chunks,
            DEPTH=_DEPTH[dtype],
        )
        for i in range(refinements):
            launch(
                estimate.refine,
                ceil_div(capacity, estimate.BLOCK.value),
                residuals[i % 2],
                residuals[1 - i % 2],
                loops,
                candidates,
                values,
                changes,
                state,
                n,
                bins,
                capacity,
            )
    return candidates, values, state
