"""Finding the largest bins with the sparse path, against a dense FFT."""

import math
import random
from collections.abc import Iterator

import torch
from torch import Tensor

from bench import files
from bench.case import DEVICE, ON_GPU, Case, Options, Verdict, describe_count
from bitwarp import sfft

_FILE_TONES = 16
_EXACT = 1e-4  # the relative error allowed on an exactly sparse signal
_NOT_SPARSE = 0.1


def cases(options: Options) -> Iterator[Case]:
    if options.file:
        x, name = files.read_signal(options.file)
        yield _case(x, options.tones or min(_FILE_TONES, len(x)), name, exactly_sparse=False)
        return
    (n,) = options.sizes([1 << 27], 1 << 14)
    k = options.tones or min(n, 1000 if ON_GPU else 8)
    if k > n:
        raise ValueError(f"--tones must not exceed the {n} samples, got {k}")
    spectrum = torch.zeros(n, dtype=torch.complex64, device=DEVICE)
    spectrum[random.Random(0).sample(range(n), k)] = torch.polar(torch.ones(k), math.tau * torch.rand(k)).to(
        DEVICE
    )
    yield _case(torch.fft.ifft(spectrum, norm="forward"), k, "equal tones", exactly_sparse=True)


def _case(x: Tensor, k: int, name: str, exactly_sparse: bool) -> Case:
    plan = sfft.Plan(len(x), k, x.dtype, DEVICE)

    def check(result: sfft.Spectrum) -> Verdict:
        """An exactly sparse signal must be found whole. For any other, the residual must be honest."""
        dense = torch.fft.fft(x)
        sizes, bins = dense.abs().topk(k)
        tones = bins[sizes > _EXACT * sizes[0]]  # the others are rounding noise
        missed = int((~torch.isin(tones, result.indices)).sum())
        energy = float(torch.linalg.vector_norm(dense.abs(), dtype=torch.float64)) or 1
        dense[result.indices] -= result.values
        error = float(torch.linalg.vector_norm(dense.abs(), dtype=torch.float64)) / energy
        claimed = math.sqrt(result.residual)
        correct = missed == 0 and error <= _EXACT if exactly_sparse else error <= 2 * claimed + _EXACT
        note = f"missed {missed} of {len(tones)}, error {error:.1e}, own estimate {claimed:.1e}"
        return Verdict(
            correct, note if claimed < _NOT_SPARSE else f"it reports that this isn't sparse; {note}"
        )

    return Case(
        "sfft.fft, sparse",
        f"{name}, n = {describe_count(len(x))}, k = {k:,}",
        lambda: plan(x),
        check,
        work=len(x),
        unit="sample",
        traffic=None,
        inputs=[x],
        no_sync=lambda: plan(x),
        peers={"torch.fft.fft": lambda: torch.fft.fft(x)},
    )
