"""`torch.ops.bitwarp.vlc_decompress` and its form with no sync."""

import itertools

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_nothing, fake_status, new_status, status_of
from bitwarp.ops._tensors import aligned, as_bytes, from_bytes, joined, to_bytes
from bitwarp.ops.vlc._headers import read_headers
from bitwarp.ops.vlc._jobs import batches, contents_of, describe
from bitwarp.ops.vlc._occupancy import BLOBS
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MAX_HEADER_SIZE, BlobError, Contents
from bitwarp.reference.vlc.stream import TILE
from bitwarp.triton_kernels.vlc import decompress, reader


@op("vlc_decompress", mutates=["outs"], syncs=True)
def decompress_op(blobs: list[Tensor], outs: list[Tensor], names: str) -> None:
    """`names` has a line for each blob, for messages."""
    i = _first_unsound(blobs, outs)
    if i is not None:
        raise ValueError(_explain(blobs[i], outs[i], names.split("\n")[i]))


@op("vlc_decompress_into", mutates=["out"])
def decompress_into_op(blob: Tensor, out: Tensor) -> Tensor:
    contents = contents_of(out)
    if blob.numel() < contents.smallest_blob:
        return status_of(Status.BAD_DATA, blob)
    if not runs_kernels(blob):
        return status_of(Status.OK if _run_reference(blob, out, contents, False) else Status.BAD_DATA, blob)
    return _unpack([contents], [blob], [out], new_status(blob), exact=False)


fake(decompress_op)(fake_nothing)
fake(decompress_into_op)(fake_status)


def _first_unsound(blobs: list[Tensor], outs: list[Tensor]) -> int | None:
    """Fill the outs, and return the index of a blob that doesn't exactly fit its own, if there is one."""
    contents, indices = [contents_of(out) for out in outs], range(len(blobs))
    for i in indices:
        if blobs[i].numel() < contents[i].smallest_blob:
            return i
    if not runs_kernels(blobs[0]):
        return next((i for i in indices if not _run_reference(blobs[i], outs[i], contents[i], True)), None)

    order, statuses = [], []
    for batch in batches(contents):
        jobs = [contents[i] for i in batch], [blobs[i] for i in batch], [outs[i] for i in batch]
        statuses.append(_unpack(*jobs, blobs[0].new_zeros(len(batch), dtype=torch.int32), exact=True))
        order += batch
    return min(itertools.compress(order, joined(statuses).tolist()), default=None)


def _explain(blob: Tensor, out: Tensor, name: str) -> str:
    ((dtype, contents),) = read_headers([blob], [name])
    if (dtype, contents.shape) != (out.dtype, out.shape):
        got = f"{out.dtype} of shape {tuple(out.shape)}"
        return f"out must be {dtype} of shape {contents.shape} like {name}, got {got}"
    return f"{name} is damaged: its data doesn't match its checksums, or doesn't decode"


def _unpack(
    contents: list[Contents], blobs: list[Tensor], outs: list[Tensor], statuses: Tensor, exact: bool
) -> Tensor:
    """Launch one batch, and return its `statuses`. With `exact`, no blob may have bytes after its end."""
    sources, targets = list(map(aligned, blobs)), list(map(aligned, outs))
    jobs, width = describe(contents, targets, sources), contents[0].width
    tables = statuses.new_empty(size=(jobs.num_jobs, reader.TABLE_PITCH.value), dtype=torch.int16)
    parts = jobs.num_jobs, reader.TABLE_PARTS.value
    launch(decompress.open_headers, parts, *jobs, tables, statuses, int(exact))

    head_bytes = sum(blob.numel() - each.smallest_blob for blob, each in zip(blobs, contents, strict=True))
    typical_size = head_bytes * TILE * width / max(1, sum(each.size for each in contents))
    tiles = sum(each.tiles for each in contents)
    BLOBS[width].launch(statuses, tiles, typical_size, *jobs, tables, statuses)
    for out, target in zip(outs, targets, strict=True):
        if target is not out:
            as_bytes(out).copy_(as_bytes(target))
    return statuses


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
