"""The launches of the sparse path."""

import functools

import torch
from torch import Tensor

from bitwarp.ops._gpu import multiprocessors
from bitwarp.ops._launch import launch
from bitwarp.ops._tensors import upload
from bitwarp.ops.sfft._transform import Result, Transform
from bitwarp.ops.sfft._tuning import Tuning, random_choices
from bitwarp.triton_kernels.sfft import hashing, locate, recover, workspace
from bitwarp.triton_kernels.sfft.spec import Spec
from bitwarp.triton_kernels.strided import hide

_MOST_SCRATCH = 1 << 25  # int64s, for the signals of one launch


_shared_spec = functools.cache(Spec)  # a Spec is compared by identity, which is quick


def run_sparse(x: Tensor, out: Result, transform: Transform, tuning: Tuning, seed: int) -> None:
    """Fill in the result for each row of `x`. Each needs a multiprocessor to itself, at the least."""
    rows, n = x.shape
    choices = random_choices(n, tuning.loops, tuning.taps // 2 * tuning.bins, seed)
    table = upload(choices, torch.int64, x)
    pitch = workspace.scratch_size(tuning.loops, tuning.bins, tuning.capacity)
    programs = multiprocessors(x)
    step = max(1, min(programs, _MOST_SCRATCH // pitch))
    if rows <= step:
        return _run_rows(x, out, table, pitch, programs, transform, tuning)
    flat = out[0].view(rows, -1), out[1].view(rows, -1), out[2].view(rows)
    for part, *results in zip(*(each.split(step) for each in (x, *flat)), strict=True):
        _run_rows(
            part, (results[0], results[1], results[2], out[3]), table, pitch, programs, transform, tuning
        )


def _run_rows(
    x: Tensor, out: Result, table: Tensor, pitch: int, programs: int, transform: Transform, tuning: Tuning
) -> None:
    (rows, n), bins, loops = x.shape, tuning.bins, tuning.loops
    indices, values, residuals, is_sparse = out
    depth, staged = 120 if values.dtype == torch.complex128 else 70, bins <= locate.MAX_STAGED_BINS.value
    spec = _shared_spec(
        loops, tuning.location_loops, tuning.votes, tuning.taps, tuning.edge_width, depth, staged
    )
    memory = table, table.new_zeros(rows * workspace.STATE_SIZE.value), table.new_empty(rows * pitch)

    between, spacing = x.stride() if rows > 1 else (0, x.stride(1))
    signals = (
        (torch.view_as_real(x), hide(2 * between, 2 * spacing), 1)
        if x.is_complex()
        else (x, hide(between, spacing), None)
    )
    folded, grid = values.new_empty(size=(rows * loops, bins)), (loops * bins // hashing.BLOCK.value, rows)
    launch(
        hashing.fold,
        grid,
        signals,
        memory,
        torch.view_as_real(folded),
        pitch,
        n,
        bins,
        S=spec,
        WINDOWED=transform.windowed,
    )
    launch(
        recover.recover,
        (programs // rows, rows),
        torch.view_as_real(torch.fft.fft(folded)),
        memory,
        _heavy_residues(x, tuning) if tuning.prefilter else None,
        (indices, torch.view_as_real(values), residuals, is_sparse),
        *(pitch, n, indices.shape[-1], bins, tuning.heavy_bins, tuning.capacity, tuning.rounds),
        *(transform.roots, int(transform.inverse)),
        S=spec,
        num_warps=workspace.THREADS.value // 32,
        cooperative=True,
    )


def _heavy_residues(x: Tensor, tuning: Tuning) -> tuple[Tensor, int]:
    """The aliasing pre-filter. In the FFT of every (n / W)-th sample, the tone at f falls in bin f mod W."""
    aliased = torch.fft.fft(x[:, :: x.shape[1] // tuning.prefilter]).abs()
    heaviest = aliased.topk(min(tuning.heavy_bins, tuning.prefilter), sorted=False).indices
    return aliased.new_zeros(aliased.shape, dtype=torch.uint8).scatter_(1, heaviest, 1), tuning.prefilter
