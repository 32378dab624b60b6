"""The text that describes a file's blobs and its object, and a file that is open for reading."""

import contextlib
import hashlib
import json
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch

from bitwarp._files import as_path
from bitwarp.ops.vlc.contents import DTYPES, NAMES
from bitwarp.ops.vlc.headers import parse_header
from bitwarp.reference.vlc.blob import MAX_DIMENSIONS
from bitwarp.vlc._checkpoints import arrays, container
from bitwarp.vlc._checkpoints.container import Blob, Container
from bitwarp.vlc._checkpoints.memory import View
from bitwarp.vlc._checkpoints.object_builder import Selection, select
from bitwarp.vlc._checkpoints.structure import Keys, Leaf, dtype_named, spell
from bitwarp.vlc._checkpoints.structure_builder import Mutable

VERSIONS = 1, 2

FilePath = str | os.PathLike[str]
Shared = list[dict[int, View]]
"""For each stretch of memory in which tensors overlap, where the tensor of each blob lies in it."""

_MOST_OVERHEAD = 1 << 16  # no blob is larger than this and twice its tensor


class Record(NamedTuple):
    """What a blob holds."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    device: torch.device
    based: bool = False
    crc: int = 2**32 - 1
    """Of the blob's start, which ties the blob to this file."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def crc_bytes(self) -> int:
        """That much covers the blob's header and its tiles' checksums, which cover the rest."""
        return 1024 + self.nbytes // 1024


def describe(structure: Any, records: Sequence[Record], shared: Shared, version: int) -> str:
    """The text in the metadata. `version` is the least that has the structure's kinds of node."""
    rows = [
        [str(dtype).removeprefix("torch."), shape, str(device), based, crc]
        for dtype, shape, device, based, crc in records
    ]
    parts = {"blobs": rows, "structure": structure}
    if shared:
        parts["shared"] = [[[number, *view] for number, view in views.items()] for views in shared]
        version = 2
    contents = json.dumps(parts, separators=(",", ":"), default=Mutable.as_node)
    text = f'{{"version":{version},"sha256":"{_digest(contents)}","contents":{contents}}}'
    container.check_fits(text, len(records))
    return text


class OpenFile:
    """A file whose structure is sound, for a `with` statement. Its blobs are checked as they decode."""

    digest: str
    """It tells the file from any other."""
    records: list[Record]
    structure: Any
    shared: Shared
    uses: list[list[tuple[Keys, Leaf]]]
    """For each blob, the leaves that refer to it."""
    whole: Selection

    def __init__(self, path: FilePath) -> None:
        self.name = name = str(as_path(path))
        if os.path.exists(name) and not os.path.isfile(name):
            advice = "; vlc.distributed reads a sharded job's folder" if os.path.isdir(name) else ""
            raise ValueError(f"path must name a regular file, got {name!r}{advice}")
        self._file = open(name, "rb", buffering=0)  # noqa: SIM115
        try:
            self._container = Container(self._file, name)
            self.status = self._container.status
            self._read_text()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def blob(self, number: int) -> Blob:
        """The blob with this number. It raises `ValueError` unless the blob's start matches its record."""
        record, span = self.records[number], self._container.spans[number]
        if len(span) <= 2 * record.nbytes + _MOST_OVERHEAD:
            start = self._container.read(span.start, min(len(span), record.crc_bytes))
            with contextlib.suppress(ValueError):
                header = parse_header(bytes(start), len(span), "blob")
                if (DTYPES[header.dtype_name], header.shape, zlib.crc32(start)) == (*record[:2], record.crc):
                    return Blob(self._container, span, start)
        name = spell("obj", self.uses[number][0][0])
        raise ValueError(f"{self.name} is damaged: the blob of {name} isn't the one that its structure lists")

    def blob_size(self, number: int) -> int:
        return len(self._container.spans[number])

    def shape_of(self, leaf: Leaf) -> tuple[int, ...]:
        shape = self.records[leaf.blob].shape
        return tuple([shape[leaf.order.index(i)] for i in range(len(shape))]) if leaf.order else shape

    @contextlib.contextmanager
    def refusing_nonsense(self) -> Iterator[None]:
        """For a structure that matches its checksum, but that `save` wouldn't write."""
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError) as error:
            raise ValueError(f"{self.name} has a structure that can't be read: {error}") from error

    def _read_text(self) -> None:
        self.digest, contents = self._checked(self._container.text)
        with self.refusing_nonsense():
            if len(contents["blobs"]) != len(self._container.spans):
                raise ValueError("its blobs aren't those that it lists")
            self.records = [_read_record(*row) for row in contents["blobs"]]
            self.structure, self.uses = contents["structure"], [[] for _ in self.records]
            self.whole = select(self.structure, None)
            for keys, leaf in self.whole.leaves:
                self._note_use(keys, leaf)
            self.shared = [dict(map(self._read_view, rows)) for rows in contents.get("shared", ())]

    def _checked(self, text: str) -> tuple[str, Any]:
        with self.refusing_nonsense():
            try:
                parsed = container.parse_text(text)
            except json.JSONDecodeError:
                parsed = None
        match parsed:
            case {"version": int(version)} if version not in VERSIONS:
                raise ValueError(
                    f"{self.name} has format version {version}, and this bitwarp reads versions 1 and 2"
                )
            case {"version": int(), "sha256": digest, "contents": contents} if digest == _digest(
                text.partition('"contents":')[2][:-1]
            ):
                return digest, contents
        raise ValueError(f"{self.name} is damaged: its structure doesn't match its checksum")

    def _record(self, number: int) -> Record:
        if type(number) is not int or not 0 <= number < len(self.records):
            raise ValueError(f"it has no blob {number!r}")
        return self.records[number]

    def _note_use(self, keys: Keys, leaf: Leaf) -> None:
        dtype, shape, *_ = self._record(leaf.blob)
        if leaf.order and sorted(leaf.order) != list(range(len(shape))):
            raise ValueError(f"{leaf.order} is not an order of {len(shape)} dimensions")
        if leaf.kind == "bytes" and (dtype, len(shape), leaf) != (torch.uint8, 1, Leaf("bytes", leaf.blob)):
            raise ValueError(f"{spell('its value', keys)} isn't a plain row of bytes")
        if leaf.kind == "array":
            arrays.check_holder(leaf.dtype, dtype, self.shape_of(leaf))
        self.uses[leaf.blob].append((keys, leaf))

    def _read_view(self, row: list[Any]) -> tuple[int, View]:
        number, offset, strides, conjugated, negated = row
        shape, sizes = self._record(number).shape, torch.Size([offset, *strides])
        if len(strides) != len(shape) or min(sizes) < 0 or not all(shape):
            raise ValueError(f"blob {number} can't lie at {offset} with strides {strides}")
        return number, View(sizes[0], tuple(sizes[1:]), bool(conjugated), bool(negated))


def _read_record(dtype: str, shape: list[int], device: str, based: bool, crc: int) -> Record:
    if len(shape) > MAX_DIMENSIONS or min(shape, default=0) < 0 or dtype_named(dtype) not in NAMES:
        raise ValueError(f"no blob holds {dtype} of shape {shape[: MAX_DIMENSIONS + 1]}")
    return Record(dtype_named(dtype), tuple(torch.Size(shape)), torch.device(device), bool(based), crc)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
