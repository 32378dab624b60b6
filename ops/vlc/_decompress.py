"""`torch.ops.bitwarp.vlc_decompress`, its form with no sync, and reading blobs' headers."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_nothing, fake_status, new_status, status_of
from bitwarp.ops._tensors import aligned, as_bytes, from_bytes, to_bytes
from bitwarp.ops.vlc._jobs import batches, contents_of, describe, width_of
from bitwarp.ops.vlc._occupancy import budget_for
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MAX_HEADER_SIZE, BlobError, Contents
from bitwarp.reference.vlc.stream import TILE
from bitwarp.triton_kernels.vlc import decompress, elements, reader

# By width, enough registers that the unpacking loop doesn't spill.
_LEAST_REGISTERS = {1: 64, 2: 64, 4: 80, 8: 128}
_shared_size = functools.cache(elements.shared_size)  # keeps Triton's wrapper off each call's path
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


@op("vlc_decompress", mutates=["outs"], syncs=True)
def decompress_op(blobs: list[Tensor], outs: list[Tensor], names: str) -> None:
    """`names` has a line for each blob, for messages."""
    if _run(blobs, outs, exact=True):
        raise ValueError(_explain(blobs, outs, names.split("\n")))


@op("vlc_decompress_into", mutates=["out"])
def decompress_into_op(blob: Tensor, out: Tensor) -> Tensor:
    return _run([blob], [out], exact=False)


fake(decompress_op)(fake_nothing)
fake(decompress_into_op)(fake_status)


def _explain(blobs: list[Tensor], outs: list[Tensor], names: list[str]) -> str:
    for name, out, (dtype, shape) in zip(names, outs, read_headers(blobs, names), strict=True):
        if (dtype, shape) != (out.dtype, out.shape):
            got = f"{out.dtype} of shape {tuple(out.shape)}"
            return f"out must be {dtype} of shape {shape} like {name}, got {got}"
    name = next(name for name, blob, out in zip(names, blobs, outs, strict=True) if _run([blob], [out], True))
    return f"{name} is damaged: its data doesn't match its checksums, or doesn't decode"


def _run(blobs: list[Tensor], outs: list[Tensor], exact: bool) -> Tensor:
    """With `exact`, each blob must fill its tensor."""
    every_contents = [contents_of(out) for out in outs]
    spares = [blob.numel() - each.smallest_blob for blob, each in zip(blobs, every_contents, strict=True)]
    if min(spares) < 0:
        return status_of(Status.BAD_DATA, blobs[0])
    if not runs_kernels(blobs[0]):
        sound = all(_run_reference(*job, exact) for job in zip(blobs, outs, every_contents, strict=True))
        return status_of(Status.OK if sound else Status.BAD_DATA, blobs[0])

    status = new_status(blobs[0])
    for batch in batches(every_contents):
        sources, targets = [aligned(blobs[i]) for i in batch], [aligned(outs[i]) for i in batch]
        _unpack(
            [every_contents[i] for i in batch], sources, targets, sum(spares[i] for i in batch), status, exact
        )
        for i, target in zip(batch, targets, strict=True):
            if target is not outs[i]:
                as_bytes(outs[i]).copy_(as_bytes(target))
    return status


def _unpack(
    contents: list[Contents],
    blobs: list[Tensor],
    outs: list[Tensor],
    head_bytes: int,
    status: Tensor,
    exact: bool,
) -> None:
    jobs, width = describe(contents, outs, blobs), contents[0].width
    tables = status.new_empty((jobs.num_jobs, reader.TABLE_PITCH.value), dtype=torch.int16)
    launch(
        decompress.open_headers, (jobs.num_jobs, reader.TABLE_PARTS.value), *jobs, tables, status, EXACT=exact
    )
    typical_size = head_bytes * TILE * width / max(1, sum(each.size for each in contents))
    capacity, registers = budget_for(typical_size, _shared_size(width), _LEAST_REGISTERS[width])
    options: dict = {"WIDTH": width, "CAPACITY": capacity, "maxnreg": registers}
    launch(decompress.unpack_tiles, sum(each.tiles for each in contents), *jobs, tables, status, **options)


def _run_reference(blob: Tensor, out: Tensor, expected: Contents, exact: bool) -> bool:
    data = to_bytes(blob)
    try:
        contents, size = reference.read_header(data[:MAX_HEADER_SIZE], len(data))
        if contents != expected or (exact and size != len(data)):
            return False
        as_bytes(out).copy_(from_bytes(reference.decompress(data), out.device))
    except BlobError:
        return False
    return True
