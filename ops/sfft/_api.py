"""The public functions and classes of `bitwarp.sfft`."""

from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from bitwarp.ops._checks import check_choice, check_int, check_no_grad, check_tensor
from bitwarp.ops._tensors import Device
from bitwarp.ops.sfft._fft import auto_op, fft_op
from bitwarp.ops.sfft._tuning import MAX_N, MAX_SPARSE_K

# The residual up to which "auto" accepts a sparse result: a relative L2 error of 1e-4, or 1e-7 in doubles.
_TOLERANCES = {torch.complex64: 1e-8, torch.complex128: 1e-14, torch.float32: 1e-8, torch.float64: 1e-14}
_DTYPES = tuple(_TOLERANCES)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The k largest bins of each signal, largest first."""

    indices: Tensor
    values: Tensor
    """Scaled as `torch.fft.fft` scales them."""
    residual: Tensor
    """The share of each signal's energy that these bins leave out.

    The sparse path estimates it from samples that it didn't recover them from. There it is NaN if a sample
    read was NaN or infinite. It is infinite, and the bins are arbitrary, if there were too many candidates.
    """
    _is_sparse: Tensor = field(repr=False)

    @property
    def method(self) -> Literal["sparse", "dense"]:
        """The path that ran. Reading it syncs."""
        return "sparse" if self._is_sparse else "dense"


def fft(x: Tensor, k: int, method: Literal["auto", "sparse", "dense"] = "auto", *, seed: int = 0) -> Spectrum:
    """The k largest bins of the FFT over the last dimension.

    Args:
        x: complex64, complex128, float32 or float64, of any length. A real tone takes two bins.
        k: From 1 to the length; up to 65,536 for "sparse".
        method: "sparse" reads only a sample of the signal, and "dense" is a full FFT and a top-k; neither
            syncs. "auto" tries "sparse" where it is faster, syncs, and keeps the result only if it accounts
            for every sample read. A click that falls between those goes unseen.
        seed: Chooses which samples the sparse path reads.

    Example:
        >>> x = torch.fft.ifft(torch.tensor([0, 0, 3, 0, 0, 4j, 0, 0]))
        >>> r = fft(x, 1)
        >>> r.indices.tolist(), round(r.residual.item(), 2), r.method
        ([5], 0.36, 'dense')
    """
    check_tensor("x", x, _DTYPES)
    check_no_grad("x", x)
    if x.ndim == 0:
        raise ValueError("x must have at least one dimension, got a scalar")
    check_choice("method", method, ("auto", "sparse", "dense"))
    n = check_int("the length of x", x.shape[-1], 1, MAX_N)
    k = check_int("k", k, 1, min(n, MAX_SPARSE_K) if method == "sparse" else n)
    seed = check_int("seed", seed, 0)
    if method == "auto":
        return Spectrum(*auto_op(x, k, seed, _TOLERANCES[x.dtype]))
    return Spectrum(*fft_op(x, k, seed, method == "sparse"))


class Plan:
    """The sparse path for signals of one length, dtype and device. Calling it never syncs.

    Its parameters follow from n and k, and its random choices from `seed`.
    """

    def __init__(
        self, n: int, k: int, dtype: torch.dtype = torch.complex64, device: Device = "cuda", *, seed: int = 0
    ) -> None:
        self.n = check_int("n", n, 1, MAX_N)
        self.k = check_int("k", k, 1, min(self.n, MAX_SPARSE_K))
        self.dtype = check_choice("dtype", dtype, _DTYPES)
        self.device = torch.empty(0, device=device).device
        self.seed = check_int("seed", seed, 0)

    def __call__(self, x: Tensor) -> Spectrum:
        check_tensor("x", x, [self.dtype], device=self.device)
        if x.shape[-1:] != (self.n,):
            raise ValueError(
                f"x must have a last dimension of {self.n} like its plan, got shape {tuple(x.shape)}"
            )
        return fft(x, self.k, "sparse", seed=self.seed)

    def __repr__(self) -> str:
        return f"Plan({self.n}, {self.k}, dtype={self.dtype}, device='{self.device}', seed={self.seed})"
