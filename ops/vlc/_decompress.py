"""`torch.ops.bitwarp.vlc_decompress` and its form with no sync."""

import functools

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_nothing, fake_status, new_status, status_of
from bitwarp.ops._tensors import aligned, as_bytes, from_bytes, to_bytes
from bitwarp.ops.vlc._headers import read_headers
from bitwarp.ops.vlc._jobs import batches, contents_of, describe
from bitwarp.ops.vlc._occupancy import budget_for
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MAX_HEADER_SIZE, BlobError, Contents
from bitwarp.reference.vlc.stream import TILE
from bitwarp.triton_kernels.vlc import decompress, elements, reader

# By width, enough registers that the unpacking loop doesn't spill.
_LEAST_REGISTERS = {1: 64, 2: 64, 4: 80, 8: 128}
_shared_size = functools.cache(elements.shared_size)  # keeps Triton's wrapper off each call's path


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
    tables = status.new_empty(size=(jobs.num_jobs, reader.TABLE_PITCH.value), dtype=torch.int16)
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
