"""The sparse FFT: the largest bins of a spectrum, from a small share of the samples."""

from bitwarp.ops.sfft._api import Plan, Spectrum, fft

__all__ = ["Plan", "Spectrum", "fft"]
