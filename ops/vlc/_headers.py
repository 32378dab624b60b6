"""Reading and checking blobs' headers and records on the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops._tensors import joined
from bitwarp.ops.vlc._jobs import width_of
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MAX_HEADER_SIZE, BlobError, Contents, pad
from bitwarp.reference.vlc.stream import TILE

_QUANTIZED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
_DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and dtype not in _QUANTIZED
}


class Header(NamedTuple):
    dtype: torch.dtype
    contents: Contents


def read_headers(blobs: Sequence[Tensor], names: Sequence[str]) -> list[Header]:
    """In one sync. A header that isn't sound raises `ValueError`."""
    headers = []
    for blob, start, name in zip(
        blobs, _fetch([blob[:MAX_HEADER_SIZE] for blob in blobs]), names, strict=True
    ):
        try:
            headers.append(_check_header(start, blob.numel()))
        except BlobError as error:
            raise ValueError(f"{name} {error}") from None
    return headers


def check_records(blobs: Sequence[Tensor], headers: Sequence[Header], names: Sequence[str]) -> None:
    """In one sync, raise `ValueError` unless each blob's tiles fill it, at sizes that tiles can have."""
    every_contents = [header.contents for header in headers]
    tables = _fetch([b[c.header_size : c.tiles_offset] for b, c in zip(blobs, every_contents, strict=True)])
    for blob, contents, table, name in zip(blobs, every_contents, tables, names, strict=True):
        ends = np.frombuffer(table, "<i8")[::2]
        plane_sizes = np.minimum(pad(contents.size // contents.width) - TILE * np.arange(len(ends)), TILE)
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


def _check_header(start: bytes, available: int) -> Header:
    contents, size = reference.read_header(start, available)
    if size < available:
        raise BlobError(f"must end after its {size} bytes, got {available}")
    dtype = _DTYPES.get(contents.dtype)
    if dtype is None:
        raise BlobError(f"holds the dtype {contents.dtype!r}, which this version of torch doesn't have")
    if (contents.width, contents.size) != (width_of(dtype), math.prod(contents.shape) * dtype.itemsize):
        raise BlobError(
            f"is invalid: {contents.size} bytes are not a {dtype} tensor of shape {contents.shape}"
        )
    return Header(dtype, contents)
