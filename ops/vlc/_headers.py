"""Reading and checking blobs' headers on the host."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops.vlc._jobs import width_of
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MAX_HEADER_SIZE, BlobError

_QUANTIZED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
_DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and dtype not in _QUANTIZED
}


def read_headers(blobs: Sequence[Tensor], names: Sequence[str]) -> list[tuple[torch.dtype, tuple[int, ...]]]:
    """Each blob's dtype and shape, in one sync. A header that isn't sound raises `ValueError`."""
    starts = [blob[:MAX_HEADER_SIZE] for blob in blobs]
    data, at, results = (torch.cat(starts) if len(starts) > 1 else starts[0]).cpu().numpy().tobytes(), 0, []
    for blob, start, name in zip(blobs, starts, names, strict=True):
        try:
            results.append(_check_header(data[at : (at := at + start.numel())], blob.numel()))
        except BlobError as error:
            raise ValueError(f"{name} {error}") from None
    return results


def _check_header(start: bytes, available: int) -> tuple[torch.dtype, tuple[int, ...]]:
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
    return dtype, contents.shape
