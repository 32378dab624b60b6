"""The largest bins of CPU tensors, from torch's own FFT and `topk`."""

import torch
from torch import Tensor

from bitwarp.ops.sfft.transform import Transform


def largest_bins(x: Tensor, k: int, transform: Transform) -> tuple[Tensor, Tensor, Tensor] | None:
    """In doubles, as the reference. None for ties, and for values too large or too small to square."""
    n, is_real = x.shape[-1], not x.is_complex()
    if is_real:
        spectrum = (torch.fft.ihfft if transform.inverse else torch.fft.rfft)(x.double(), norm=transform.norm)
    else:
        spectrum = (torch.fft.ifft if transform.inverse else torch.fft.fft)(
            x.to(torch.complex128), norm=transform.norm
        )
    energy = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
    top, bins = energy.topk(min(k + 1, energy.shape[-1]))
    if not ((top[..., 0] < 1e290).all() and (top[..., -1] > 1e-290).all() and (top.diff() < 0).all()):
        return None
    values, others = spectrum.gather(-1, bins), energy.scatter_(-1, bins, 0).sum(-1)
    if is_real:  # each bin but 0 and n / 2 is followed by its mirror image
        others = others + energy[..., 1 : (n + 1) // 2].sum(-1)
        pairs = (bins, n - bins), (values, values.conj()), (top, top.where(2 * bins % n != 0, 0))
        bins, values, top = (torch.stack(each, -1).flatten(-2) for each in pairs)
        top, order = top.sort(stable=True, descending=True)
        bins, values = bins.gather(-1, order), values.gather(-1, order)
    others = others + top[..., k:].sum(-1)
    return bins[..., :k], values[..., :k], others / (others + top[..., :k].sum(-1))
