"""Signals of any length, number and type, against torch's FFT and `topk` of the same."""

from functools import partial

import torch
from torch import Tensor

from bench.case import DEVICE
from bench.shapes import fft_and_topk
from bench.sweep.draw import Draw, Job
from bitwarp import sfft

_SHORTEST = 64


def _signals(draw: Draw) -> tuple[Tensor, int]:
    """Each has a tone at a quarter of the sample rate, which stands out of any noise that is added."""
    dtype = draw.trait("dtype", torch.cfloat, torch.cdouble, torch.float, torch.double)
    count = max(_SHORTEST, draw.size // dtype.itemsize)
    rows, n = draw.split("length", count, 1 << 40, _SHORTEST, 1009, 4096, 48_000, 1_000_003)
    tone = torch.exp(0.5j * torch.pi * (torch.arange(n, device=DEVICE) % 4))
    x = torch.randn(rows, n, dtype=dtype, device=DEVICE) * draw.trait("noise", 0.0, 0.001, 0.3)
    x = draw.lay_out(x + (tone if dtype.is_complex else tone.real))
    return x, min(n // 8, draw.trait("k", 8, 1, 100, 1000))


def _fft(draw: Draw) -> Job:
    x, k = _signals(draw)

    def check(found: sfft.Spectrum) -> bool:
        spectrum = torch.fft.fft(x)
        pairs = (
            (found.values, spectrum.gather(1, found.indices)),
            (found.values.abs(), spectrum.abs().topk(k)[0]),
        )
        return all(torch.allclose(*pair, atol=1e-3 * x.shape[1]) for pair in pairs)

    return Job(partial(sfft.fft, x, k), check, fft_and_topk(x, k))


def _tones(draw: Draw) -> Job:
    x, k = _signals(draw)

    def check(found: sfft.Tones) -> bool:
        return bool(((found.frequencies[:, 0] - 0.25).abs() * x.shape[1] < 1).all())

    return Job(partial(sfft.tones, x, k), check, fft_and_topk(x, k))


JOBS = {"fft": _fft, "tones": _tones}
