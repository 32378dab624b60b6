"""Checking the arguments, choosing the format, and reading the part that is asked for."""

import contextlib
import math
import os
import re
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from bitwarp._checks import check_choice, check_int, check_type
from bitwarp._files import as_path
from bitwarp._limits import Limit, limit_through_host
from bitwarp._readers.recordings.file import File
from bitwarp._readers.recordings.flac import Flac
from bitwarp._readers.recordings.npy import open_npy
from bitwarp._readers.recordings.plain import AXES
from bitwarp._readers.recordings.raw import SHORT_NAMES, layout_of, open_raw
from bitwarp._readers.recordings.sigmf import open_sigmf
from bitwarp._readers.recordings.source import Source
from bitwarp._readers.recordings.wav import open_wav

_FORMATS = ("wav", "flac", "npy", "sigmf", *SHORT_NAMES)
_OTHER_SUFFIXES = {"wave": "wav", "rf64": "wav", "bwf": "wav", "sigmf-meta": "sigmf", "sigmf-data": "sigmf"}
_ALLOWED = f"one of {', '.join(map(repr, _FORMATS))}, or a SigMF datatype such as 'ri16_le'"
_HEADER = re.compile(
    rb"(?s)(?P<wav>(?:RIF[FX]|RF64|BW64).{4}WAVE)|(?P<flac>fLaC.\0\0\x22)|(?P<npy>\x93NUMPY)"
)


def read_part(
    path: str | os.PathLike,
    format: str | None,
    start: int,
    count: int | None,
    axes: Sequence[str] | None,
    device: torch.device,
    max_bytes: int | None,
) -> tuple[np.ndarray, float | None, float | None, int]:
    """The fields of a `Recording`. Its warnings point to the caller's caller."""
    name = as_path(path)
    start = check_int("start", start, 0)
    names = _check_axes(axes)
    count = None if count is None else check_int("count", count, 0)
    if format is not None:
        check_type("format", format, str)
    limit = limit_through_host(max_bytes, device)
    try:
        with contextlib.ExitStack() as cleanup:
            file = File(name, cleanup)
            format = _format_by_suffix(file) if format is None else format
            source = _open(file, format, names)
            if start > source.length:
                problems = "".join(f"; {each}" for each in source.warnings)
                raise ValueError(
                    f"start must be from 0 to its {source.length:,} samples, got {start}{problems}"
                )
            stop = source.length if count is None else min(start + count, source.length)
            joins = format != "npy" and _joins_channels(source, names)
            samples = _read(source, start, stop, joins, limit)
            file.check_unchanged()
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error.__cause__
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(name)
        raise
    part = samples, source.sample_rate, source.center_frequency(start, stop), source.length
    for message in source.warnings:
        warnings.warn(f"{name}: {message}", stacklevel=3)
    return part


def _read(source: Source, start: int, stop: int, joins: bool, limit: Limit) -> np.ndarray:
    """With `joins`, the source's two channels become the I and the Q of one."""
    shape = (1, stop - start, 2) if joins else (source.channels, stop - start, source.parts)
    limit.check("the part to read", math.prod(shape) * source.float_type.itemsize)
    out = np.empty(shape, source.float_type)
    source.read_into(out.T if joins else out, start)
    return (out.view(f"c{2 * out.itemsize}") if shape[2] == 2 else out)[..., 0]


def _check_axes(axes: Sequence[str] | None) -> tuple[str, ...] | None:
    if axes is None:
        return None
    if not isinstance(axes, tuple | list):
        raise TypeError(f"axes must be a tuple of names, got {type(axes).__name__}")
    names = tuple(check_choice("each of axes", name, AXES) for name in axes)
    if "time" not in names or len(set(names)) < len(names):
        raise ValueError(f"axes must have 'time', and no name twice, got {names}")
    return names


def _format_by_suffix(file: File) -> str:
    path = file.path
    suffix = path.suffix.lower().removeprefix(".")
    if suffix == "sigmf":
        raise ValueError("it is a SigMF archive; unpack it with tar, and read its .sigmf-meta file")
    if (format := _OTHER_SUFFIXES.get(suffix, suffix)) not in _FORMATS and not layout_of(format):
        raise ValueError(f"its format is unknown from its suffix, {path.suffix!r}; give format as {_ALLOWED}")
    if (header := _HEADER.match(file.head)) and layout_of(SHORT_NAMES.get(format, format)):
        raise ValueError(
            f"its suffix stands for raw samples, but it has a header; give format={header.lastgroup!r}"
        )
    return format


def _open(file: File, format: str, axes: tuple[str, ...] | None) -> Source:
    if format == "wav":
        return open_wav(file)
    if format == "npy":
        return open_npy(file, axes)
    if format == "sigmf":
        return open_sigmf(file)
    if format == "flac":
        return Flac(file)
    if layout := layout_of(SHORT_NAMES.get(format, format)):
        return open_raw(file, layout)
    raise ValueError(f"format must be {_ALLOWED}, got {format!r}")


def _joins_channels(source: Source, axes: tuple[str, ...] | None) -> bool:
    """All formats but .npy are (time, channel). Radio programs store I and Q as a WAV's two channels."""
    if axes is None:
        return source.channels_are_iq
    if axes == ("time", "channel"):
        return False
    if axes != ("time", "iq"):
        raise ValueError(f"axes must be ('time', 'channel') or ('time', 'iq') for its format, got {axes}")
    if (source.channels, source.parts) != (2, 1):
        kind = "real" if source.parts == 1 else "complex"
        raise ValueError(f"I and Q must be 2 real channels, and it has {source.channels} {kind}")
    return True
