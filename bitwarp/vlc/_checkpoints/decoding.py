"""Reading and decoding a file's blobs, a batch at a time."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.vlc.unpacking import rehearse_unpacking
from bitwarp.vlc._checkpoints import batches
from bitwarp.vlc._checkpoints.batches import Batch, in_batches, overlap
from bitwarp.vlc._checkpoints.courier import Courier, Parcel
from bitwarp.vlc._checkpoints.file import OpenFile
from bitwarp.vlc._checkpoints.structure import Keys, spell
from bitwarp.vlc.decompression import decompress


class Request(NamedTuple):
    """A blob to decode."""

    number: int
    keys: Keys
    device: torch.device
    base: Tensor | None = None
    out: Tensor | None = None
    """Where to decode it, if it is too large to be made and then copied."""


def decode(
    file: OpenFile,
    requests: Iterable[Request],
    take: Callable[[Request, Tensor], None] | None,
    advance: Callable[[int], Any] = int,
) -> None:
    """Give each blob's tensor to `take`, or without that just check the blob. `advance` counts the bytes."""

    def start(batch: Batch[Request]) -> Parcel:
        return courier.upload([file.blob(each.number) for each in batch.items], batch.device)

    def finish(batch: Batch[Request], parcel: Parcel) -> None:
        blobs, first = parcel.wait(), batch.items[0]
        bases = [None if each.base is None else each.base.to(batch.device) for each in batch.items]
        if take is not None:
            out = [first.out] if batch.is_large and first.out is not None else None
            for request, tensor in zip(
                batch.items, _decompress(file, batch, blobs, bases, out=out), strict=True
            ):
                take(request, tensor)
        else:
            for rows in _slices(file.records[first.number].shape, batch):
                _decompress(file, batch, blobs, bases, rows=rows)
        advance(batch.nbytes)

    every = in_batches((each, each.device, file.records[each.number].nbytes) for each in requests)
    for device in {batch.device for batch in every}:
        kinds = {
            (file.records[each.number].dtype, each.base is not None, take is None and batch.is_large)
            for batch in every
            if batch.device == device
            for each in batch.items
        }
        rehearse_unpacking(torch.empty(0, device=device), kinds)
    with Courier() as courier:
        overlap(every, start, finish)


def _slices(shape: tuple[int, ...], batch: Batch[Request]) -> Sequence[slice | None]:
    """A large tensor is checked some rows at a time, so that it needs no room of its own."""
    if not (batch.is_large and shape):
        return [None]
    step = max(1, shape[0] * batches.BATCH_BYTES // batch.nbytes)
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]


def _decompress(
    file: OpenFile, batch: Batch[Request], blobs: Iterable[Tensor], bases: list[Tensor | None], **options: Any
) -> list[Tensor]:
    try:
        return decompress(list(blobs), bases, max_bytes=batch.nbytes, **options)
    except ValueError as error:
        cause = re.sub(r"blob\[(\d+)\]", lambda i: spell("obj", batch.items[int(i[1])].keys), str(error))
        raise ValueError(f"{file.name} can't be loaded: {cause}") from None
