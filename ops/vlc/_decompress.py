"""`torch.ops.bitwarp.vlc_decompress`, its form with no sync, and the plan for a lone blob with no `out`."""

import functools
import itertools
from collections.abc import Callable
from typing import NoReturn

import torch
from torch import Tensor

from bitwarp.ops._gpu import Multiprocessor, multiprocessor
from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import Pointer, Scratch, mailbox
from bitwarp.ops._register import op
from bitwarp.ops._status import BAD_DATA, OK, blank_status, fake_nothing, fake_status, status_of
from bitwarp.ops._tensors import aligned, as_bytes, from_bytes, to_bytes
from bitwarp.ops.vlc._compress import reference_contents
from bitwarp.ops.vlc._contents import WIDTHS, Contents, contents_of
from bitwarp.ops.vlc._headers import allocate, parse_header, read_headers
from bitwarp.ops.vlc._jobs import LONE_DIMENSIONS, LONE_SIZE, batches, describe, describe_lone
from bitwarp.ops.vlc._occupancy import BLOBS
from bitwarp.reference.vlc import blob as reference
from bitwarp.triton_kernels.vlc import decompress, format, reader
from bitwarp.triton_kernels.vlc.blob import HEADER_WORDS

_TILE, _TABLE_PITCH, _TABLE_PARTS = format.TILE.value, reader.TABLE_PITCH.value, reader.TABLE_PARTS.value
_COPIED = HEADER_WORDS.value // 2  # the int64s of a blob's start that `open_unknown` gives the host


@op("vlc_decompress", mutates=["outs"], syncs=True)
def decompress_op(blobs: list[Tensor], outs: list[Tensor], names: str) -> None:
    """`names` has a line for each blob, for messages."""
    for blob, out, name in zip(blobs, outs, names.split("\n"), strict=False):
        if not _run_reference(blob, out, exact=True):
            _refuse(blob, out, name)


@op("vlc_decompress_into", mutates=["out"])
def decompress_into_op(blob: Tensor, out: Tensor) -> Tensor:
    return status_of(OK if _run_reference(blob, out, exact=False) else BAD_DATA, blob)


decompress_op.fake(fake_nothing)
decompress_into_op.fake(fake_status)


@decompress_op.planner
def _(blobs: list[Tensor], outs: list[Tensor]) -> Callable:
    unpacker = functools.cache(functools.partial(_Unpacker, multiprocessor(blobs[0])))

    def find_unsound(blobs: list[Tensor], outs: list[Tensor]) -> int | None:
        contents, box = list(map(contents_of, outs)), mailbox(blobs[0], len(blobs))
        for i, each in enumerate(contents):
            if blobs[i].numel() < each.smallest_blob:
                return i
        if len(blobs) == 1:
            unpacker(contents[0].width).one(contents[0], blobs[0], outs[0], box.statuses, exact=True)
            return 0 if box.read(blobs[0])[1][0] else None
        order: list[int] = []
        for batch in batches(contents):
            jobs = [contents[i] for i in batch], [blobs[i] for i in batch], [outs[i] for i in batch]
            unpacker(contents[batch[0]].width).many(*jobs, box.statuses[len(order) :], exact=True)
            order += batch
        return min(itertools.compress(order, box.read(blobs[0])[1]), default=None)

    def run(blobs: list[Tensor], outs: list[Tensor], names: str) -> None:
        if (i := find_unsound(blobs, outs)) is not None:
            _refuse(blobs[i], outs[i], names.split("\n")[i])

    return run


@decompress_into_op.planner
def _(blob: Tensor, out: Tensor) -> Callable:
    unpacker = _Unpacker(multiprocessor(blob), WIDTHS[out.dtype])

    def run(blob: Tensor, out: Tensor) -> Tensor:
        contents = contents_of(out)
        if blob.numel() < contents.smallest_blob:
            return status_of(BAD_DATA, blob)
        unpacker.one(contents, blob, out, status := blank_status(blob), exact=False)
        return status

    return run


def plan_lone_blob(blob: Tensor) -> Callable[[Tensor, int], Tensor]:
    """Decompress into a new tensor of at most `limit` bytes. No op can, as its dtype is in the data."""
    scratch, open_unknown = Scratch(torch.int64, torch.int16), Launch(decompress.open_unknown)
    shared = multiprocessor(blob)
    unpack = functools.cache(lambda width: BLOBS[width].plan(shared))

    def run(blob: Tensor, limit: int) -> Tensor:
        blob, room, box = aligned(blob), blob.numel(), mailbox(blob, _COPIED)
        job, table = scratch(blob, LONE_SIZE + _COPIED, _TABLE_PITCH)
        open_unknown(1, blob, box.numbers, job, table, box.statuses, room, rows=_TABLE_PARTS)
        start, statuses = box.read(blob)
        contents = parse_header(start[:_COPIED].tobytes()[:room], room, "blob", summed=not statuses[0])
        (out,) = allocate([blob], [contents], ["blob"], limit)
        size = _typical_size(room - contents.smallest_blob, contents.elements)
        unpack(contents.width)(contents.tiles, size, job, 1, LONE_SIZE, table, box.statuses, out.data_ptr())
        if box.read(blob)[1][0]:
            _refuse(blob, out, "blob")
        return out

    return run


def _typical_size(head_bytes: int, elements: int) -> float:
    return head_bytes * _TILE / (elements or 1)


class _Unpacker:
    """No blob may be smaller than its contents allow, nor with `exact` have bytes after its end."""

    def __init__(self, shared: Multiprocessor, width: int) -> None:
        self._scratch, self._unpack = Scratch(torch.int64, torch.int16), BLOBS[width].plan(shared)
        self._open_one, self._open_many = Launch(decompress.open_headers), Launch(decompress.open_headers)

    def one(self, contents: Contents, blob: Tensor, out: Tensor, status: Pointer, exact: bool) -> None:
        if len(contents.shape) > LONE_DIMENSIONS:
            return self.many([contents], [blob], [out], status, exact)
        source, target = aligned(blob), aligned(out)
        job, table = self._scratch(blob, LONE_SIZE, _TABLE_PITCH)
        words = describe_lone(contents, target, source)
        self._open_one(1, job, 1, LONE_SIZE, words, table, status, int(exact), rows=_TABLE_PARTS)
        typical_size = _typical_size(blob.numel() - contents.smallest_blob, contents.elements)
        self._unpack(contents.tiles, typical_size, job, 1, LONE_SIZE, table, status, 0)
        if target is not out:
            as_bytes(out).copy_(as_bytes(target))

    def many(
        self,
        contents: list[Contents],
        blobs: list[Tensor],
        outs: list[Tensor],
        statuses: Pointer,
        exact: bool,
    ) -> None:
        sources, targets = list(map(aligned, blobs)), list(map(aligned, outs))
        jobs, (_, tables) = (
            describe(contents, targets, sources),
            self._scratch(blobs[0], 0, len(blobs) * _TABLE_PITCH),
        )
        self._open_many(len(blobs), *jobs, None, tables, statuses, int(exact), rows=_TABLE_PARTS)
        head_bytes = sum(
            blob.numel() - each.smallest_blob for blob, each in zip(blobs, contents, strict=True)
        )
        typical_size = _typical_size(head_bytes, sum(each.elements for each in contents))
        self._unpack(sum(each.tiles for each in contents), typical_size, *jobs, tables, statuses, 0)
        for out, target in zip(outs, targets, strict=True):
            if target is not out:
                as_bytes(out).copy_(as_bytes(target))


def _refuse(blob: Tensor, out: Tensor, name: str) -> NoReturn:
    (contents,) = read_headers([blob], [name])
    if (contents.dtype, contents.shape) != (out.dtype, out.shape):
        got = f"{out.dtype} of shape {tuple(out.shape)}"
        raise ValueError(f"out must be {contents.dtype} of shape {contents.shape} like {name}, got {got}")
    raise ValueError(f"{name} is damaged: its data doesn't match its checksums, or doesn't decode")


def _run_reference(blob: Tensor, out: Tensor, exact: bool) -> bool:
    data = to_bytes(blob)
    try:
        contents, size = reference.read_header(data[: reference.MAX_HEADER_SIZE], len(data))
        if contents != reference_contents(out) or (exact and size != len(data)):
            return False
        as_bytes(out).copy_(from_bytes(reference.decompress(data), out.device))
    except reference.BlobError:
        return False
    return True
