"""The sparse FFT: the largest bins of a spectrum, from a small share of the samples."""

from bitwarp.ops.sfft._api import Spectrum, fft, ifft
from bitwarp.ops.sfft._plan import Plan
from bitwarp.ops.sfft._tones import Tones, tones

__all__ = ["Plan", "Spectrum", "Tones", "fft", "ifft", "tones"]
