"""SigMF: a file of samples, the dataset, and a JSON file that describes it."""

import bisect
import hashlib
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bitwarp._readers.recordings.file import File
from bitwarp._readers.recordings.plain import Layout, Plain, Run
from bitwarp._readers.recordings.raw import layout_of
from bitwarp._readers.recordings.source import Source, cut_within_a_sample
from bitwarp.ops.tensors import INT64_MAX

_META, _DATA = ".sigmf-meta", ".sigmf-data"
# SigMF's own extensions. They describe a recording, and don't change how its samples are read.
_DESCRIPTIVE = "adsb", "antenna", "capture_details", "signal", "spatial", "traceability", "wifi"
_AS_RAW = "to read the bytes as they are, give the dataset's path, and its datatype as format="
_Object = dict[str, Any]


class _Capture(NamedTuple):
    """A stretch of the samples, which lasts until the next one starts."""

    start: int
    header_bytes: int
    frequency: float | None
    lag: int
    """How far its index in the radio's stream is past that in the file. It changes at a gap."""


class _Dataset(Plain):
    captures: list[_Capture]
    sha512: str | None

    def read_into(self, out: np.ndarray, start: int) -> None:
        """The hash covers the whole file, so it is checked only when all of that is read."""
        self._check_unbroken(start, start + out.shape[1])
        if self.sha512 and out.shape[1] == self.length:
            digest = hashlib.file_digest(self.file.stream, "sha512")
            if digest.hexdigest() != self.sha512.lower():
                name = self.file.path.name
                raise ValueError(f"it is cut off or changed: {name} fails its core:sha512; {_AS_RAW}")
        super().read_into(out, start)
        self.file.check_unchanged()

    def center_frequency(self, start: int, stop: int) -> float | None:
        first = self._capture_at(start)
        for each in self.captures:
            if start < each.start < stop and each.frequency != first.frequency:
                self.warnings.append(
                    f"its center frequency changes at sample {each.start:,}, so none is given; "
                    "read each side with start and count"
                )
                return None
        return first.frequency

    def _capture_at(self, index: int) -> _Capture:
        return self.captures[bisect.bisect_right(self.captures, index, key=lambda each: each.start) - 1]

    def _check_unbroken(self, start: int, stop: int) -> None:
        if (gap := self._next_gap(start, stop)) < stop:
            jump = self._capture_at(gap).lag - self._capture_at(start).lag
            raise ValueError(
                f"its samples have a gap before sample {gap:,}, where core:global_index jumps by {jump:,}; "
                f"read each side alone, with start={start}, count={gap - start} "
                f"and with start={gap}, count={self._next_gap(gap, stop) - gap}"
            )

    def _next_gap(self, start: int, stop: int) -> int:
        """The first gap in the recording after sample `start`, or `stop` if there is none before that."""
        lag = self._capture_at(start).lag
        return next(
            (each.start for each in self.captures if start < each.start < stop and each.lag != lag), stop
        )


def open_sigmf(file: File) -> Source:
    """`file` is either the metadata or the data."""
    path = file.path
    meta = path if path.suffix.lower() == _META else path.with_suffix(_META)
    if meta is not path and not meta.is_file():
        raise ValueError(f"its metadata, {meta.name}, is missing; format= can name the type of its samples")
    text = file.read(0, file.size) if meta is path else meta.read_bytes()
    try:
        top = json.loads(text, object_pairs_hook=_without_conflicts)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its metadata is not JSON in UTF-8, or is ambiguous: {error}") from error
    if not isinstance(top, dict) or not isinstance(fields := top.get("global"), dict):
        raise ValueError('its metadata has no "global" object')

    _check_extensions(fields)
    layout, dataset = _layout(fields), _find_dataset(path, meta, fields)
    try:
        data = File(dataset, file.cleanup) if meta is path else file
    except ValueError as error:
        raise ValueError(f"its dataset, {dataset.name}: {error}") from None
    if (rate := _real(fields, "core:sample_rate")) is not None and rate <= 0:
        raise ValueError(f"core:sample_rate must be above 0, got {rate}")
    first_index = _whole(fields, "core:offset")
    captures = _captures(_objects(top, "captures"), first_index)
    runs, rest = _runs(captures, layout.frame_bytes, data.size - _whole(fields, "core:trailing_bytes"))
    source = _Dataset(data, layout, runs, rate)
    source.captures, source.sha512 = captures, _text(fields, "core:sha512")

    ends = [
        _whole(each, "core:sample_start") + _whole(each, "core:sample_count") - first_index
        for each in _objects(top, "annotations")
    ]
    if (described := max([captures[-1].start, *ends])) > source.length:
        source.warnings.append(
            f"it is cut off after {source.length:,} samples: its metadata describes {described:,} or more"
        )
    elif rest:
        source.warnings.append(cut_within_a_sample(source.length))
    return source


def _without_conflicts(pairs: list[tuple[str, Any]]) -> _Object:
    """Of a key that is given twice, `json` would take the last value."""
    if len(fields := dict(pairs)) < len(pairs):
        for key, value in pairs:
            if fields[key] != value:
                raise ValueError(f"it gives {key} twice, with different values")
    return fields


def _check_extensions(fields: _Object) -> None:
    if isinstance(fields.get("core:extensions"), list):  # before version 1.0, it was an object
        for each in _objects(fields, "core:extensions"):
            if each.get("optional") is False and (name := each.get("name")) not in _DESCRIPTIVE:
                raise ValueError(f"it requires the extension {name!r}, which bitwarp doesn't know; {_AS_RAW}")


def _layout(fields: _Object) -> Layout:
    datatype = _text(fields, "core:datatype")
    if (layout := layout_of(datatype or "", _whole(fields, "core:num_channels", least=1))) is None:
        raise ValueError(
            f"core:datatype must be one of SigMF's, such as 'cf32_le', 'ri16_be' or 'cu8', got {datatype!r}"
        )
    return layout


def _find_dataset(path: Path, meta: Path, fields: _Object) -> Path:
    name = _text(fields, "core:dataset") or meta.with_suffix(_DATA).name
    if Path(name).name != name:
        raise ValueError(f"core:dataset must name a file beside the metadata, with no folder, got {name!r}")
    if not (data := meta.with_name(name)).is_file():
        if fields.get("core:metadata_only") is True:
            raise ValueError("it has no samples, as its core:metadata_only says")
        raise ValueError(f"its dataset, {name}, is missing")
    if path is not meta and not path.samefile(data):
        raise ValueError(f"{meta.name} describes another file, {name}")
    return data


def _captures(objects: list[_Object], first_index: int) -> list[_Capture]:
    """The first starts at 0, and stands for any samples before those that the metadata describes.

    In a recording that is split over files, indices should count from the first file, but needn't.
    """
    starts = [_whole(each, "core:sample_start") for each in objects]
    if starts != sorted(starts):
        raise ValueError("its captures must be in the order of their core:sample_start")
    base = first_index if starts and starts[0] >= first_index else 0
    captures = [
        _Capture(
            start - base, _whole(each, "core:header_bytes"), _real(each, "core:frequency"), _lag(each, start)
        )
        for start, each in zip(starts, objects, strict=True)
    ]
    return [_Capture(0, 0, None, captures[0].lag if captures else 0), *captures]


def _lag(capture: _Object, start: int) -> int:
    """SigMF takes a missing core:global_index to equal core:sample_start."""
    return 0 if capture.get("core:global_index") is None else _whole(capture, "core:global_index") - start


def _runs(captures: list[_Capture], frame_bytes: int, size: int) -> tuple[list[Run], int]:
    """The samples of each capture that lie within `size` bytes, and the bytes left after the last."""
    runs, offset = [], 0
    for capture, end in zip(captures, [*(each.start for each in captures[1:]), INT64_MAX], strict=True):
        offset += capture.header_bytes
        if offset > size:
            raise ValueError(
                "it is cut off: core:header_bytes and core:trailing_bytes claim more than its dataset has"
            )
        runs.append(Run(offset, min(end - capture.start, (size - offset) // frame_bytes)))
        offset += runs[-1].length * frame_bytes
        if runs[-1].length < end - capture.start:
            break
    return runs, size - offset


def _objects(fields: _Object, key: str) -> list[_Object]:
    value = fields.get(key) or []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"{key} must be an array of objects")
    return value


def _text(fields: _Object, key: str) -> str | None:
    if not isinstance(value := fields.get(key), str | None):
        raise ValueError(f"{key} must be a string, got {value!r}")
    return value


def _real(fields: _Object, key: str) -> float | None:
    if (value := fields.get(key)) is None:
        return None
    if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
        raise ValueError(f"{key} must be a finite number, got {value!r}")
    return float(value)


def _whole(fields: _Object, key: str, least: int = 0) -> int:
    """`least` is also the default. JSON doesn't tell 2.0 from 2."""
    if (value := fields.get(key)) is None:
        return least
    if type(value) not in (int, float) or not least <= value <= INT64_MAX or value % 1:
        raise ValueError(f"{key} must be a whole number from {least} to {INT64_MAX}, got {value!r}")
    return int(value)
