"""The safetensors file: blobs named by their numbers, and one text in its metadata.

The library writes it. It isn't used to read, as it can't read into a given buffer, such as a pinned one. All
reads go through one descriptor, so they see one file whatever is renamed, and nothing is mapped.
"""

import io
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from bitwarp._files import read_at
from bitwarp.vlc._checkpoints.structure import MAX_VALUES

_KEY = "bitwarp.checkpoint"  # one key, as safetensors writes several in an order that changes from run to run
_LENGTH_BYTES = 8  # the header's length comes first
_MAX_HEADER = 100_000_000  # safetensors' limit
_MAX_ENTRY = 100  # the bytes that a blob's name, dtype, size and offsets take of it, up to a terabyte
_MAX_BLOBS = _MAX_HEADER // _MAX_ENTRY
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

_FOREIGN_STARTS = {
    b"PK\3\4": "a zip archive, such as torch.save writes: open it with torch.load",
    b"\x80\x02\x8a\x0a": "in the old format of torch.save: open it with torch.load",
    b"version https://git-lfs": "a Git LFS pointer: fetch the file itself with git lfs pull",
    b"BWVC": "a single blob: give its bytes to vlc.decompress",
    b"\x93NUMPY": "a NumPy array: open it with numpy.load",
    b"GGUF": "a GGUF model",
    b"<!DOCTYPE": "a web page",
}


def check_fits(text: str, blobs: int) -> None:
    if (size := len(json.dumps(text)) + _MAX_ENTRY * (blobs + 1)) > _MAX_HEADER:
        raise ValueError(
            f"obj's keys, shapes and plain values must fit in a header of {_MAX_HEADER:,} bytes, got {size:,}"
        )


def write(path: Path, text: str, blobs: Sequence[np.ndarray]) -> None:
    try:
        safetensors.numpy.save_file({_name(i): blob for i, blob in enumerate(blobs)}, path, {_KEY: text})
    except SafetensorError as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise


def parse_text(text: str) -> Any:
    """An item that is short enough to come so often opens at most three brackets. At most two of them are
    lists without a tag: a dict's pair, and its value. A blob has four such, in its record and its view."""

    def is_too_full(text: str) -> bool:
        lists = text.count("[")
        return lists + text.count("{") > 4 * MAX_VALUES or lists - text.count(
            ":["
        ) > 2 * MAX_VALUES + 4 * min(_MAX_BLOBS, text.count("{"))

    return _parse(text, is_too_full, f"{MAX_VALUES:,} values outside its tensors")


def _parse_header(header: str) -> Any:
    """Parse it, unless it lists too many blobs. A blob's entry has three brackets and four commas."""

    def is_too_full(text: str) -> bool:
        return text.count("[") + text.count("{") > 3 * _MAX_BLOBS or text.count(",") > 4 * _MAX_BLOBS

    return _parse(header, is_too_full, f"{_MAX_BLOBS:,} blobs")


def _parse(text: str, is_too_full: Callable[[str], bool], limit: str) -> Any:
    """A value takes far more memory than its text, so a text with too many is refused before it is parsed."""
    if is_too_full(text) and is_too_full(_JSON_STRING.sub("", text)):
        raise ValueError(f"it holds more than {limit}")
    return json.loads(text)


class Container:
    """An open file whose header accounts for each of its bytes."""

    status: os.stat_result
    text: str
    spans: list[range]
    """For each blob, where it lies in the file."""

    def __init__(self, file: io.FileIO, name: str) -> None:
        self._file, self.name = file, name
        self._read_header()

    def read(self, start: int, size: int) -> bytearray:
        self.read_into(memoryview(data := bytearray(size)), start)
        return data

    def read_into(self, out: memoryview, start: int) -> None:
        if not read_at(self._file.fileno(), out, start):
            raise ValueError(f"{self.name} was cut short while it was read")

    def _read_header(self) -> None:
        self.status = os.fstat(self._file.fileno())
        size = self.status.st_size
        start = self.read(0, min(size, max(map(len, _FOREIGN_STARTS))))
        length = int.from_bytes(start[:_LENGTH_BYTES], "little")
        if start[_LENGTH_BYTES:][:1] != b"{" or length > _MAX_HEADER:
            for magic, kind in _FOREIGN_STARTS.items():
                if start.startswith(magic):
                    raise ValueError(f"{self.name} is not a bitwarp checkpoint. It is {kind}")
            raise self._unsound("it doesn't start with a safetensors header" if size else "it is empty")
        if (end := _LENGTH_BYTES + length) > size:
            raise self._unsound(f"it ends after {size:,} bytes, within its header")
        try:
            entries = _parse_header(self.read(_LENGTH_BYTES, length).decode())
        except (ValueError, RecursionError) as error:
            raise self._unsound(f"its header can't be read: {error}") from None

        metadata = entries.pop("__metadata__", None)
        if not (isinstance(metadata, dict) and isinstance(text := metadata.get(_KEY), str)):
            raise ValueError(
                f"{self.name} is not a bitwarp checkpoint. It is a plain safetensors file, with no {_KEY!r} "
                "in its metadata: open it with safetensors.torch.load_file"
            )
        self.text = text
        self.spans = [self._span_of(entries.get(_name(i)), i, end) for i in range(len(entries))]
        for span in sorted(self.spans, key=lambda span: span.start):
            if span.start != end:
                raise self._unsound("its blobs don't follow each other")
            end = span.stop
        if end != size:
            raise self._unsound(f"its header describes {end:,} bytes, and it has {size:,}")

    def _span_of(self, entry: Any, number: int, origin: int) -> range:
        match entry:
            case {"dtype": "U8", "shape": [int(size)], "data_offsets": [int(start), int(stop)]} if (
                0 < size == stop - start
            ):
                return range(origin + start, origin + stop)
        raise self._unsound(f"blob {number} is missing, or isn't a row of bytes")

    def _unsound(self, cause: str) -> ValueError:
        return ValueError(f"{self.name} is cut short, damaged or not a checkpoint: {cause}")


class Blob(NamedTuple):
    """A blob that is yet to be read."""

    container: Container
    span: range
    checked: bytearray
    """Its start. That isn't read again, so whatever is written to the file meanwhile fails its checksums."""

    @property
    def size(self) -> int:
        return len(self.span)

    def read_into(self, out: memoryview, start: int) -> None:
        """Fill `out` with the blob's bytes from `start` on."""
        known = memoryview(self.checked)[start : start + len(out)]
        out[: len(known)] = known
        self.container.read_into(out[len(known) :], self.span.start + start + len(known))


def _name(number: int) -> str:
    """safetensors lays tensors out in the order of their names."""
    return f"{number:06}"
