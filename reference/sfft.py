"""What the sparse FFT finds: the largest bins of the dense one."""

import numpy as np
from numpy.typing import NDArray


def fft(x: NDArray, k: int) -> tuple[NDArray, NDArray, NDArray]:
    """Along the last axis: the k largest bins, their values, and the share of the energy in the others."""
    spectrum = np.fft.fft(x.astype(np.complex128))
    order = np.argsort(-np.abs(spectrum), kind="stable")
    values = np.take_along_axis(spectrum, order, -1)
    largest = np.abs(values[..., :1])
    energy = (np.abs(values) / np.where(largest == 0, 1, largest)) ** 2
    total = energy.sum(-1)
    return order[..., :k], values[..., :k], energy[..., k:].sum(-1) / np.where(total == 0, 1, total)
