"""`Recording`, and the call that reads one from a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bitwarp._devices import Device, as_device
from bitwarp._readers.recordings.reader import read_part
from bitwarp._results import Movable, register_result


@dataclass(frozen=True, eq=False)
class Recording(Movable):
    """The samples of a file, or of a part of it, and what the file says of them."""

    samples: Tensor
    """(channels, n), with full scale at 1. They are in doubles only if singles can't hold the file's."""
    sample_rate: float | None = None
    """Samples a second, if the file or the caller says."""
    center_frequency: float | None = None
    """The frequency in Hz that a radio was tuned to, which lies at 0 in the samples."""
    total_samples: int | None = None
    """How many samples of each channel the whole file has."""


register_result(
    Recording, "bitwarp.sfft.Recording", ["samples"], ["sample_rate", "center_frequency", "total_samples"]
)


def read_recording(
    path: str | os.PathLike,
    *,
    format: str | None = None,
    start: int = 0,
    count: int | None = None,
    axes: Sequence[str] | None = None,
    device: Device = None,
    max_bytes: int | None = None,
) -> Recording:
    """Read WAV, FLAC, .npy, raw IQ, or SigMF by either of its files.

    FLAC, and WAV with a codec such as ADPCM, need the `audio` extra. A file that is cut off gives its whole
    samples and a warning, or is refused if it is FLAC or .npy.

    Args:
        format: "wav", "flac", "npy" or "sigmf"; for raw samples "cf32", "cf64", "cs16", "cs8", "cu8", or a
            SigMF datatype such as "ri16_le". By default the suffix decides.
        start, count: The part to read, in samples of one channel. It ends early where the file does, and
            takes memory in proportion to its own size. One that spans a gap in SigMF's samples is refused.
        axes: Which axis of a .npy array is "time", "channel" and "iq". An array with several axes needs
            it. `("time", "iq")` also makes one complex channel of the two real ones in any other format.
            That is the default for a stereo WAV with a radio's frequency, unless `("time", "channel")` is
            given.
        device: Where the samples lie, by default torch's default device.
        max_bytes: The most that the samples may take. A larger part raises `ValueError` before it is read.
            By default it is the memory of `device`, or of the host if that is less.

    Example:
        >>> torch.tensor([0, 64, -128, 0, 32, 32], dtype=torch.int8).numpy().tofile("radio.cs8")
        >>> r = read_recording("radio.cs8", start=1)
        >>> r.samples.tolist(), r.sample_rate, r.total_samples
        ([[(-1+0j), (0.25+0.25j)]], None, 3)
    """
    place = as_device(device)
    samples, rate, center, total = read_part(path, format, start, count, axes, place, max_bytes)
    return Recording(torch.from_numpy(samples).to(place), rate, center, total)
