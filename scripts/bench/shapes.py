"""`sfft`'s defaults on noise, where no shortcut helps: long and short signals, primes, and sliding frames."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from bench.case import DEVICE, Case, Verdict, describe_count
from bitwarp import sfft

_LENGTHS = 1 << 12, 1 << 16, 1 << 20, 1_000_003, 1 << 22, 1 << 24, 1 << 25, 1 << 27
_FRAMES = 256, 1009, 4096, 4800, 32768
_SLIDING = 1 << 23  # samples, in frames that overlap by half
_COUNTS = 8, 100, 1000


def cases() -> Iterator[Case]:
    for dtype in torch.complex64, torch.float32:
        kind = "complex" if dtype.is_complex else "real"
        for n in _LENGTHS:
            yield from _cases(torch.randn(n, dtype=dtype, device=DEVICE), f"{kind}, n = {describe_count(n)}")
        for n in _FRAMES:
            frames = torch.randn(_SLIDING, dtype=dtype, device=DEVICE).unfold(0, n, n // 2)
            yield from _cases(frames, f"{kind}, {len(frames):,} frames of {n:,}")


def _cases(x: Tensor, name: str) -> Iterator[Case]:
    for k in _COUNTS:
        if 2 * k <= x.shape[-1]:
            yield from _both(x, k, f"noise of any shape: {name}, k = {k:,}")


def fft_and_topk(x: Tensor, k: int) -> Callable[[], tuple[Tensor, Tensor]]:
    """torch's way to the largest bins."""
    return lambda: _transform(x).abs().topk(k)


def _transform(x: Tensor) -> Tensor:
    return torch.fft.fft(x) if x.is_complex() else torch.fft.rfft(x)


def _both(x: Tensor, k: int, name: str) -> Iterator[Case]:
    peers = {"fft and topk": fft_and_topk(x, k)}

    def check_bins(found: sfft.Spectrum) -> Verdict:
        return Verdict(torch.allclose(found.values.abs(), torch.fft.fft(x).abs().topk(k).values, rtol=1e-4))

    def check_tones(found: sfft.Tones) -> Verdict:
        """Each signal's strongest lies at a bin that is near the largest, under a window of torch's."""
        n = x.shape[-1]
        sizes = _transform(x * torch.signal.windows.gaussian(n, std=n / 9, sym=False, device=DEVICE)).abs()
        bins = (found.frequencies[..., :1] * n).round().long().remainder(n).clamp(max=sizes.shape[-1] - 1)
        is_near = sizes.gather(-1, bins)[..., 0] > 0.9 * sizes.amax(-1)
        return Verdict(bool(is_near.float().mean() > 0.95))  # in a short frame, noise can make a burst

    yield Case(
        "sfft.fft", name, lambda: sfft.fft(x, k), check_bins, x.numel(), "sample", None, [x], peers=peers
    )
    yield Case(
        "sfft.tones", name, lambda: sfft.tones(x, k), check_tones, x.numel(), "sample", None, [x], peers=peers
    )
