"""`fft` and `ifft`."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from bitwarp.ops._checks import check_choice, check_int, check_no_grad, check_real, check_tensor
from bitwarp.ops._results import moved, register_result
from bitwarp.ops.sfft._paths import auto_op, fft_op
from bitwarp.ops.sfft._transform import NORMS, Result
from bitwarp.ops.sfft._tuning import MAX_N, MAX_SPARSE_K

Method = Literal["auto", "sparse", "dense"]

# The residual up to which "auto" accepts a sparse result: a relative L2 error of 1e-4, or 1e-7 in doubles.
_TOLERANCES = {torch.complex64: 1e-8, torch.complex128: 1e-14, torch.float32: 1e-8, torch.float64: 1e-14}
DTYPES = tuple(_TOLERANCES)


class FromEitherPath:
    is_sparse: Tensor

    @property
    def method(self) -> Literal["sparse", "dense"]:
        """The path that ran. Reading it syncs."""
        return "sparse" if self.is_sparse else "dense"

    def to(self, device: torch.device | str | int) -> Self:
        """The same result on another device."""
        return moved(self, device)


@dataclass(frozen=True, eq=False)
class Spectrum(FromEitherPath):
    """The k largest bins of each signal, largest first."""

    indices: Tensor
    values: Tensor
    """Scaled as `torch.fft` scales them."""
    residual: Tensor
    """The share of each signal's energy that these bins leave out.

    The sparse path estimates it from samples that it didn't recover them from. There it is NaN if a sample
    read was NaN or infinite. It is infinite, and the bins are arbitrary, if there were too many candidates.
    """
    is_sparse: Tensor
    """`method` as a bool scalar on the device, for code that must not sync."""
    n: int
    """The number of bins in all."""

    def to_dense(self) -> Tensor:
        """All n bins, with zeros for those left out."""
        return self.values.new_zeros((*self.values.shape[:-1], self.n)).scatter_(
            -1, self.indices, self.values
        )


register_result(Spectrum, "bitwarp.sfft.Spectrum", ["indices", "values", "residual", "is_sparse"], ["n"])


def fft(
    x: Tensor,
    k: int,
    method: Method = "auto",
    *,
    norm: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Spectrum:
    """The k largest bins of the FFT over the last dimension.

    Args:
        x: complex64, complex128, float32 or float64, of any length. A real tone takes two bins.
        k: From 1 to the length; up to 65,536 for "sparse".
        method: "sparse" reads only a sample of the signal, and "dense" is a full FFT and a top-k; neither
            syncs. "auto" tries "sparse" where it is faster, syncs, and keeps the result only if it accounts
            for the samples read. A click that falls between those goes unseen.
        norm: "backward", "ortho" or "forward", as in `torch.fft`.
        tolerance: The residual up to which "auto" keeps a sparse result: by default 1e-8, or 1e-14 in
            doubles. For tones in noise, give the noise's share of the energy and some more.
        seed: Chooses which samples the sparse path reads.

    Example:
        >>> x = torch.fft.ifft(torch.tensor([0, 0, 3, 0, 0, 4j, 0, 0]))
        >>> r = fft(x, 1)
        >>> r.indices.tolist(), round(r.residual.item(), 2), r.method
        ([5], 0.36, 'dense')
    """
    return Spectrum(*largest_bins(x, k, method, norm, False, False, tolerance, seed), x.shape[-1])


def ifft(
    x: Tensor,
    k: int,
    method: Method = "auto",
    *,
    norm: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Spectrum:
    """The k largest values of the inverse FFT. The arguments are as for `fft`."""
    return Spectrum(*largest_bins(x, k, method, norm, True, False, tolerance, seed), x.shape[-1])


def largest_bins(
    x: Tensor,
    k: int,
    method: Method,
    norm: str | None,
    inverse: bool,
    windowed: bool,
    tolerance: float | None,
    seed: int,
) -> Result:
    n = check_signal(x)
    check_choice("method", method, ("auto", "sparse", "dense"))
    k = check_int("k", k, 1, min(n, MAX_SPARSE_K) if method == "sparse" else n)
    options = k, check_norm(norm), inverse, windowed, check_int("seed", seed, 0)
    tolerance = _TOLERANCES[x.dtype] if tolerance is None else check_real("tolerance", tolerance, 0, 1)
    return (
        auto_op(x, *options, tolerance)
        if method == "auto"
        else fft_op(x, *options, method == "sparse", [], 0.0)
    )


def check_signal(x: Tensor) -> int:
    """Return its length."""
    check_tensor("x", x, DTYPES)
    check_no_grad("x", x)
    if x.ndim == 0:
        raise ValueError("x must have at least one dimension, got a scalar")
    return check_int("the length of x", x.shape[-1], 1, MAX_N)


def check_norm(norm: str | None) -> str:
    return check_choice("norm", "backward" if norm is None else norm, NORMS)
