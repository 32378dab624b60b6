"""`Plan`: the sparse path, with its parameters in the caller's hands."""

from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_dtype, check_int, check_no_grad, check_real, check_tensor, check_type
from bitwarp._devices import Device, as_device
from bitwarp.ops.sfft.paths import fft_op
from bitwarp.ops.sfft.transform import float_of
from bitwarp.ops.sfft.tuning import MAX_BINS, MAX_N, MAX_ROUNDS, MAX_SPARSE_K, MIN_BINS, Tuning, choose
from bitwarp.sfft.checks import DTYPES, check_norm
from bitwarp.sfft.results import Spectrum

_MAX_LOOPS = 16


class Plan:
    """The sparse FFT for signals of one length, dtype and device. It reads a sample alone, and never syncs.

    It chooses its parameters from n and k. They are in `parameters`, and each can be overridden for research;
    the documented accuracy holds for its own choices only. On the CPU it runs the dense reference instead.

    Args:
        norm, seed: As for `fft`.
        inverse: Whether it does `ifft`.
        bins: How many bins each loop hashes the spectrum into: a power of two from 2^10 to 2^22.
        location_loops: The loops that vote on where the tones are, 2 to 16.
        estimation_loops: Further loops, up to 16, that only help to estimate their values.
        votes: In how many location loops a frequency's bin must be heavy. By default all, and after the first
            round all but one where that lets few through by chance.
        heavy_bins: The most bins of a loop that count as heavy, from k to 2^17.
        rounds: The most rounds of voting and peeling, 1 to 16.
        taps: The filter's length over `bins`: even, from 2 to 32.
        edge_width: The width of the edge of the filter's response, 0.05 to 1 bins. Less needs more taps.
        prefilter: The length of an FFT of evenly spaced samples, which must divide n. The first round then
            takes only frequencies whose residue is heavy in it. By default there is none, as it adds time.

    Example:
        >>> Plan(1 << 20, 100, device="cpu", rounds=1).parameters["bins"]
        2048
    """

    def __init__(
        self,
        n: int,
        k: int,
        dtype: torch.dtype = torch.complex64,
        device: Device = "cuda",
        *,
        norm: str | None = None,
        inverse: bool = False,
        seed: int = 0,
        bins: int | None = None,
        location_loops: int | None = None,
        estimation_loops: int | None = None,
        votes: int | None = None,
        heavy_bins: int | None = None,
        rounds: int | None = None,
        taps: int | None = None,
        edge_width: float | None = None,
        prefilter: int | None = None,
    ) -> None:
        n = check_int("n", n, 1, MAX_N)
        k = check_int("k", k, 1, min(n, MAX_SPARSE_K))
        check_type("inverse", inverse, bool)
        self._n, self._k, self._dtype = n, k, check_dtype("dtype", dtype, DTYPES)
        self._device = torch.empty(0, device=as_device(device)).device
        self._norm, self._inverse, self._seed = check_norm(norm), inverse, check_int("seed", seed, 0)
        own = choose(n, k, float_of(dtype) == torch.float64)

        def pick(name: str, given: int | None, lowest: int, highest: int) -> int:
            return getattr(own, name) if given is None else check_int(name, given, lowest, highest)

        voters = pick("location_loops", location_loops, 2, _MAX_LOOPS)
        self._tuning = tuning = Tuning(
            pick("bins", bins, MIN_BINS, MAX_BINS),
            voters,
            pick("estimation_loops", estimation_loops, 0, _MAX_LOOPS),
            pick("votes", votes, 1, voters),
            pick("heavy_bins", heavy_bins, k, 2 * MAX_SPARSE_K),
            pick("rounds", rounds, 1, MAX_ROUNDS),
            pick("taps", taps, 2, 32),
            pick("prefilter", prefilter, 1, n),
            own.edge_width if edge_width is None else check_real("edge_width", edge_width, 0.05, 1),
        )
        if tuning.bins.bit_count() != 1:
            raise ValueError(f"bins must be a power of two, got {tuning.bins}")
        if tuning.taps % 2:
            raise ValueError(f"taps must be even, got {tuning.taps}")
        if n % (tuning.prefilter or 1):
            raise ValueError(f"prefilter must divide n = {n}, got {tuning.prefilter}")

    @property
    def parameters(self) -> dict[str, Any]:
        """Every argument, given or chosen: `Plan(**plan.parameters)` is the same plan."""
        job = {"n": self._n, "k": self._k, "dtype": self._dtype, "device": self._device}
        options = {"norm": self._norm, "inverse": self._inverse, "seed": self._seed}
        unset = {name: None for name in ("votes", "prefilter") if getattr(self._tuning, name) == 0}
        return job | options | self._tuning._asdict() | unset

    def __call__(self, x: Tensor) -> Spectrum:
        """The k largest bins over the last dimension. Any others are a batch."""
        check_tensor("x", x, [self._dtype], device=self._device)
        check_no_grad("x", x)
        if x.shape[-1:] != (self._n,):
            raise ValueError(
                f"x must have a last dimension of {self._n} like its plan, got shape {tuple(x.shape)}"
            )
        tuning, edge = self._tuning[:-1], self._tuning.edge_width
        result = fft_op(
            x,
            self._k,
            self._seed,
            norm=self._norm,
            inverse=self._inverse,
            sparse=True,
            tuning=tuning,
            edge=edge,
        )
        return Spectrum(*result, self._n)

    def __getstate__(self) -> dict[str, Any]:
        """An empty tensor stands for the device, so that `torch.load`'s `map_location` moves the plan."""
        return self.parameters | {"device": torch.empty(0, device=self._device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Plan.__init__(self, **state | {"device": state["device"].device})

    def __repr__(self) -> str:
        return f"Plan({', '.join(f'{name}={value!r}' for name, value in self.parameters.items())})"
