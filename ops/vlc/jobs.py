"""Describing tensors and their blobs to the kernels, many to a launch."""

import functools
import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.driver import device_address
from bitwarp.ops.memory import Pointer
from bitwarp.ops.steps import TABLE_WORDS, as_table
from bitwarp.ops.tensors import aligned, upload
from bitwarp.ops.vlc.tuning import CODES_PER_LAUNCH
from bitwarp.reference.vlc.blob import Contents, contents_with
from bitwarp.triton_kernels.vlc import jobs

LONE_SIZE = TABLE_WORDS // 2

_COLUMNS = jobs.COLUMNS.value
_BLOB, _ROOM = 3, 4  # among `Job.row`
_LONE_START = struct.Struct(f"<{4 + _COLUMNS}q")
_LONE_HEADER = 8 * LONE_SIZE - _LONE_START.size  # the longest with which a table fits in a launch's arguments
_NO_WORDS = as_table([])


class Job(NamedTuple):
    """Its tensors are contiguous and aligned."""

    contents: Contents
    data: Tensor
    base: Tensor | None
    blob: Tensor | None
    slot: int

    def row(self) -> tuple:
        """Its columns, and then its header."""
        contents, data, base, blob, slot = self
        if blob is None:
            address = room = 0
        elif blob.is_cuda or not data.is_cuda:
            address, room = blob.data_ptr(), blob.numel()
        else:
            address, room = device_address(blob.data_ptr()), blob.numel()
        old = 0 if base is None else base.data_ptr()
        return data.data_ptr(), old, contents.elements, address, room, slot, contents.header


class Table(NamedTuple):
    """`triton_kernels/vlc/jobs.py` gives its layout."""

    memory: Pointer
    """None if the first kernel is to lodge `words`, in `LONE_SIZE` numbers of scratch memory."""
    words: tuple[int, ...]
    pitch: int
    tiles: int
    stripes: int
    numbers: np.ndarray | None
    """What was sent to `memory`."""


def blank_job(width: int, based: bool) -> Job:
    """An empty job of this kind on the CPU, to rehearse with."""
    blank = torch.empty(0, dtype=torch.uint8, device="cpu")
    return Job(contents_with("uint8", (0,), width, 0), blank, blank if based else None, blank, 0)


def batches(every: list[Job]) -> list[list[Job]]:
    """Jobs that can share launches."""
    if len(every) == 1:
        return [every]
    found = []
    groups: dict[tuple[int, bool], list[Job]] = {}
    for job in every:
        groups.setdefault((job.contents.width, job.base is None), []).append(job)
    for (width, _), group in groups.items():
        first = stripes = 0
        for i, job in enumerate(group):
            if stripes * (width + 1) >= CODES_PER_LAUNCH:
                found.append(group[first:i])
                first, stripes = i, 0
            stripes += job.contents.stripes or 1
        found.append(group[first:])
    return found


def describe(batch: Sequence[Job]) -> Table:
    if len(batch) == 1 and len((contents := batch[0].contents).header) <= _LONE_HEADER:
        return _lone_table(contents.tiles or 1, contents.stripes or 1, batch[0].row())
    every = [job.contents for job in batch]
    first_tiles = [0, *itertools.accumulate([each.tiles or 1 for each in every])]
    first_stripes = [0, *itertools.accumulate([each.stripes or 1 for each in every])]
    longest = max([len(each.header) for each in every])
    rows = itertools.starmap(struct.Struct(f"<{_COLUMNS}q{longest}s").pack, map(Job.row, batch))
    firsts = struct.pack(f"<{2 * len(first_tiles)}q", *first_tiles, *first_stripes)
    numbers = np.frombuffer(b"".join([firsts, *rows]), np.int64)
    memory = upload(numbers, torch.int64, batch[0].data)
    return Table(memory, _NO_WORDS, _COLUMNS + longest // 8, first_tiles[-1], first_stripes[-1], numbers)


@functools.lru_cache(maxsize=256)
def _lone_table(tiles: int, stripes: int, row: tuple) -> Table:
    """A loop meets the same sizes and addresses again and again."""
    words = memoryview(_LONE_START.pack(0, tiles, 0, stripes, *row[:-1]) + row[-1]).cast("I").tolist()
    return Table(None, as_table(words), LONE_SIZE, tiles, stripes, None)


def with_blobs(table: Table, blobs: list[Tensor]) -> Pointer:
    """Send a table again, with a blob on the device for each job."""
    assert table.numbers is not None
    numbers = table.numbers.copy()
    rows = numbers[2 * (len(blobs) + 1) :].reshape(len(blobs), table.pitch)
    rows[:, _BLOB], rows[:, _ROOM] = list(map(Tensor.data_ptr, blobs)), list(map(Tensor.numel, blobs))
    return upload(numbers, torch.int64, blobs[0])


def reachable(blob: Tensor, tensor: Tensor) -> Tensor:
    """The blob as kernels on the tensor's device can take it: itself if it is pinned, or else `aligned`."""
    if blob.is_cuda or not tensor.is_cuda:
        return aligned(blob)
    if blob.numel() and not (blob.is_pinned() and blob.is_contiguous() and blob.data_ptr() % 16 == 0):
        raise ValueError(
            f"a blob in host memory must be pinned, contiguous and 16-byte aligned to serve {tensor.device}"
        )
    # torch can't see our kernels. After a copy, it keeps the memory until the stream has done all that was
    # queued when the blob was dropped. No other call tells it so.
    blob[:1].to(tensor.device, non_blocking=True)
    return blob


def paired(tensors: list[Tensor], bases: list[Tensor | None]) -> list[Tensor | None]:
    """A base or None for each tensor. Ops take an empty list for no bases at all."""
    return [None if base is None else aligned(base) for base in bases] if bases else [None] * len(tensors)
