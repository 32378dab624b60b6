"""Reading and checking blobs' headers and records on the host."""

import math
import operator
import struct
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops._tensors import joined
from bitwarp.ops.vlc._contents import FIXED, NAMES, WIDTHS, Contents, contents_with, header_size, pad
from bitwarp.triton_kernels.vlc import format
from bitwarp.triton_kernels.vlc.format import KEY_FACTOR, MAGIC, TILE, VERSION

MAX_DIMENSIONS = format.MAX_DIMENSIONS.value
MAX_HEADER_SIZE = header_size(MAX_DIMENSIONS)

_MOST_BY_CODING = 8  # times a blob's size, at one bit a byte. Only constant tiles hold more
_DTYPES = {name: dtype for dtype, name in NAMES.items()}
_MIXED = [odd * KEY_FACTOR.value % 2**32 for odd in range(1, MAX_HEADER_SIZE // 2, 2)]
_KEYS = [mixed ^ (mixed >> 16 & 0xFFFE) for mixed in _MIXED]
_KEYS[4:6] = 0, 0  # the checksum leaves itself out


def read_headers(blobs: Sequence[Tensor], names: Sequence[str]) -> list[Contents]:
    """In one sync."""
    starts = _fetch([blob[:MAX_HEADER_SIZE] for blob in blobs])
    return list(map(parse_header, starts, map(Tensor.numel, blobs), names))


def parse_header(start: bytes, available: int, name: str, summed: bool = False) -> Contents:
    """From the start of a blob of `available` bytes. A header that isn't sound raises `ValueError`.

    `summed` says that a kernel has found its checksum right.
    """
    if not MAGIC.startswith(start[:4]):
        raise ValueError(f"{name} is not a bitwarp blob: it starts with {start[:4]!r}, not {MAGIC!r}")
    if available < FIXED.size:
        raise ValueError(f"{name} is cut short: {available} bytes are too few for a header")
    _, version, width, dimensions, blob_size, checksum, size, dtype_name = FIXED.unpack_from(start)
    if version != VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this bitwarp reads version {VERSION} only"
        )
    length = header_size(dimensions)
    if available < length <= MAX_HEADER_SIZE:
        raise ValueError(f"{name} is cut short: {available} bytes are too few for its header")
    if length > MAX_HEADER_SIZE or not (summed or _checksum(start, length) == checksum):
        raise ValueError(f"{name} is damaged: its header doesn't match its checksum")
    if available < blob_size:
        raise ValueError(f"{name} is cut short: it has {available} of its {blob_size} bytes")

    shape, dtype_name = struct.unpack_from(f"<{dimensions}Q", start, FIXED.size), dtype_name.rstrip(b"\0")
    possible = width in (1, 2, 4, 8) and size % width == 0 and math.prod(filter(None, shape)) < 2**63
    contents = contents_with(_DTYPES.get(dtype_name, torch.uint8), shape, width or 1, size)
    if not (possible and contents.smallest_blob <= blob_size <= contents.largest_blob):
        raise ValueError(
            f"{name} is invalid: {blob_size} bytes can't hold the {size} of shape {shape} that it claims"
        )
    if blob_size < available:
        raise ValueError(f"{name} must end after its {blob_size} bytes, got {available}")
    if dtype_name not in _DTYPES:
        raise ValueError(
            f"{name} holds the dtype {dtype_name.decode('latin-1')!r}, "
            "which this version of torch doesn't have"
        )
    if (width, size) != (WIDTHS[contents.dtype], math.prod(shape) * contents.dtype.itemsize):
        raise ValueError(
            f"{name} is invalid: {size} bytes are not a {contents.dtype} tensor of shape {shape}"
        )
    return contents


def allocate(
    blobs: Sequence[Tensor], headers: Sequence[Contents], names: Sequence[str], limit: int
) -> list[Tensor]:
    """The tensors that the headers ask for. The records must bear out a claim that is large, or can't be met.

    Reading them takes one more sync, so other claims are left to the kernels, which check the records too.
    """
    size = sum([contents.size for contents in headers])
    check_size("blob", size, limit)
    if size > _MOST_BY_CODING * sum(map(Tensor.numel, blobs)):
        _check_records(blobs, headers, names)
    try:
        return [blobs[0].new_empty(size=contents.shape, dtype=contents.dtype) for contents in headers]
    except RuntimeError:  # the CPU's allocator raises nothing more specific
        _check_records(blobs, headers, names)
        raise


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{name} must hold at most max_bytes = {limit} bytes, got {size}")


def _checksum(header: bytes, length: int) -> int:
    return sum(map(operator.mul, struct.unpack_from(f"<{length // 4}I", header), _KEYS)) % 2**64


def _check_records(blobs: Sequence[Tensor], headers: Sequence[Contents], names: Sequence[str]) -> None:
    """In one sync, raise `ValueError` unless each blob's tiles fill it, at sizes that tiles can have."""
    tables = _fetch([b[c.header_size : c.tiles_offset] for b, c in zip(blobs, headers, strict=True)])
    for blob, contents, table, name in zip(blobs, headers, tables, names, strict=True):
        ends = np.frombuffer(table, "<i8")[::2]
        plane_sizes = np.minimum(pad(contents.elements) - TILE.value * np.arange(len(ends)), TILE.value)
        heads = np.diff(ends, prepend=contents.tiles_offset) - (contents.width - 1) * plane_sizes
        wrong = (heads < 16) | (heads > plane_sizes) | (heads % 16 != 0)
        wrong[-1:] |= ends[-1:] != blob.numel()
        if wrong.any():
            tile = wrong.argmax()
            raise ValueError(
                f"{name} is damaged: tile {tile} can't end at byte {ends[tile]}, as its record says"
            )


def _fetch(parts: list[Tensor]) -> list[bytes]:
    data, at = joined(parts).cpu().numpy().tobytes(), 0
    return [data[at : (at := at + part.numel())] for part in parts]
