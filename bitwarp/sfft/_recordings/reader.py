"""Checking the arguments, choosing the format, and reading the part that is asked for."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bitwarp._checks import check_choice, check_int, check_type
from bitwarp.ops._extras import require
from bitwarp.sfft._recordings.npy import open_npy
from bitwarp.sfft._recordings.plain import AXES
from bitwarp.sfft._recordings.raw import SHORT_NAMES, layout_of, open_raw
from bitwarp.sfft._recordings.sigmf import open_sigmf
from bitwarp.sfft._recordings.source import Source, size_of
from bitwarp.sfft._recordings.wav import open_wav

_FORMATS = ("wav", "flac", "npy", "sigmf", *SHORT_NAMES)
_OTHER_SUFFIXES = {"wave": "wav", "rf64": "wav", "bwf": "wav", "sigmf-meta": "sigmf", "sigmf-data": "sigmf"}
_ALLOWED = f"one of {', '.join(map(repr, _FORMATS))}, or a SigMF datatype such as 'ri16_le'"


class Part(NamedTuple):
    samples: np.ndarray
    sample_rate: float | None
    center_frequency: float | None
    total_samples: int


def read_part(
    path: str | os.PathLike, format: str | None, start: int, count: int | None, axes: Sequence[str] | None
) -> Part:
    """Its warnings point to the caller's caller."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str or a path, got {type(path).__name__}")
    file, start, names = Path(os.fsdecode(path)), check_int("start", start, 0), _check_axes(axes)
    count = None if count is None else check_int("count", count, 0)
    if format is not None:
        check_type("format", format, str)
    try:
        size_of(file)
        format = _format_by_suffix(file) if format is None else format
        source = _open(file, format, names)
        if start > source.length:
            problems = "".join(f"; {each}" for each in source.warnings)
            raise ValueError(f"start must be from 0 to its {source.length:,} samples, got {start}{problems}")
        stop = source.length if count is None else min(start + count, source.length)
        samples = source.read(start, stop)
        if names and format != "npy":
            samples = _apply_axes(samples, names)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error.__cause__
    part = Part(samples, source.sample_rate, source.center_frequency(start, stop), source.length)
    for message in source.warnings:
        warnings.warn(f"{file}: {message}", stacklevel=3)
    return part


def _check_axes(axes: Sequence[str] | None) -> tuple[str, ...] | None:
    if axes is None:
        return None
    if not isinstance(axes, tuple | list):
        raise TypeError(f"axes must be a tuple of names, got {type(axes).__name__}")
    names = tuple(check_choice("each of axes", name, AXES) for name in axes)
    if "time" not in names or len(set(names)) < len(names):
        raise ValueError(f"axes must have 'time', and no name twice, got {names}")
    return names


def _format_by_suffix(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix == "sigmf":
        raise ValueError("it is a SigMF archive; unpack it with tar, and read its .sigmf-meta file")
    if (format := _OTHER_SUFFIXES.get(suffix, suffix)) not in _FORMATS and not layout_of(format):
        raise ValueError(f"its format is unknown from its suffix, {path.suffix!r}; give format as {_ALLOWED}")
    return format


def _open(path: Path, format: str, axes: tuple[str, ...] | None) -> Source:
    if format == "wav":
        return open_wav(path)
    if format == "npy":
        return open_npy(path, axes)
    if format == "sigmf":
        return open_sigmf(path)
    if format == "flac":
        require("soundfile", "audio", f"{path}: FLAC")
        from bitwarp.sfft._recordings.decoded import Decoded  # it needs the extra

        return Decoded(path, "FLAC", {})
    if layout := layout_of(SHORT_NAMES.get(format, format)):
        return open_raw(path, layout)
    raise ValueError(f"format must be {_ALLOWED}, got {format!r}")


def _apply_axes(samples: np.ndarray, axes: tuple[str, ...]) -> np.ndarray:
    """All formats but .npy are (time, channel). Radio programs store I and Q as a WAV's two channels."""
    if axes == ("time", "channel"):
        return samples
    if axes != ("time", "iq"):
        raise ValueError(f"axes must be ('time', 'channel') or ('time', 'iq') for its format, got {axes}")
    if len(samples) != 2 or np.iscomplexobj(samples):
        raise ValueError(f"I and Q must be 2 real channels, and it has {len(samples)} of {samples.dtype}")
    return samples.T.copy().view(np.result_type(samples, np.complex64)).reshape(1, -1)
