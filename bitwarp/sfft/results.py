"""`Spectrum` and `Tones`."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from bitwarp._results import Movable, register_result


class _FromEitherPath(Movable):
    is_sparse: Tensor

    @property
    def method(self) -> Literal["sparse", "dense"]:
        """The path that ran: "dense" if it took a full FFT. Reading it syncs."""
        return "sparse" if self.is_sparse else "dense"


@dataclass(frozen=True, eq=False)
class Spectrum(_FromEitherPath):
    """The k largest bins of each signal, largest first."""

    indices: Tensor
    """The bins' numbers, as `torch.fft` orders its result."""
    values: Tensor
    """Scaled as `torch.fft` scales them."""
    residual: Tensor
    """The share of each signal's energy that these bins leave out.

    With "sparse" or a `Plan`, it is an estimate from 1,024 samples. There it is infinite, and the bins are
    arbitrary, if there were too many candidates.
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


@dataclass(frozen=True, eq=False)
class Tones(_FromEitherPath):
    """The k strongest tones of each signal, strongest first. If there are fewer, zeros fill up."""

    frequencies: Tensor
    """In float64, in the unit of `sample_rate`. Those of a complex signal may be negative."""
    amplitudes: Tensor
    """A burst gets the amplitude of the steady tone that has its energy."""
    phases: Tensor
    """Each tone's phase at the first sample, in radians."""
    residual: Tensor
    """The share of each signal's energy that remains without these tones, over its whole length.

    With "sparse", it is an estimate from a sample.
    """
    is_sparse: Tensor
    """`method` as a bool scalar on the device."""


register_result(Tones, "bitwarp.sfft.Tones", ["frequencies", "amplitudes", "phases", "residual", "is_sparse"])
