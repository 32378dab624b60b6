"""Describing tensors and their blobs to the kernels, many to a launch."""

import itertools
import struct
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops._steps import TABLE_WORDS, as_table
from bitwarp.ops._tensors import upload
from bitwarp.ops.vlc._contents import FIXED, Contents

_JOBS_PER_LAUNCH = 2048  # each takes about 5 KiB of scratch memory
_COLUMNS = 5  # of a row, before its header
_LONE_JOB = struct.Struct(f"<{2 + _COLUMNS}q")  # its first tile and the tiles in all, then those columns

LONE_SIZE = TABLE_WORDS // 2
# The most for which a lone job's table fits in a launch's arguments.
LONE_DIMENSIONS = LONE_SIZE - (_LONE_JOB.size + FIXED.size) // 8


def batches(contents: Sequence[Contents]) -> Iterator[list[int]]:
    """The indices of the jobs that can share launches."""
    for width in {each.width for each in contents}:
        indices = [i for i, each in enumerate(contents) if each.width == width]
        for first in range(0, len(indices), _JOBS_PER_LAUNCH):
            yield indices[first : first + _JOBS_PER_LAUNCH]


def describe(
    contents: Sequence[Contents], tensors: Sequence[Tensor], blobs: Sequence[Tensor] | None
) -> tuple[Tensor, int, int]:
    """The first arguments of each blob kernel. `triton_kernels/vlc/blob.py` gives the table's layout."""
    headers = [each.describe() for each in contents]
    longest = max(map(len, headers))
    firsts = itertools.accumulate([each.tiles for each in contents], initial=0)
    rows = [struct.pack(f"<{len(contents) + 1}q", *firsts)]
    for i, each in enumerate(contents):
        place = (blobs[i].data_ptr(), blobs[i].numel()) if blobs else (0, 0)
        rows += (
            struct.pack("<5q", tensors[i].data_ptr(), each.elements, *place, each.header_size),
            headers[i].ljust(longest, b"\0"),
        )
    return (
        upload(np.frombuffer(b"".join(rows), np.int64), torch.int64, tensors[0]),
        len(contents),
        _COLUMNS + longest // 8,
    )


def describe_lone(contents: Contents, tensor: Tensor, blob: Tensor | None) -> tuple[int, ...]:
    """The same table for one job, as words for a kernel to lodge."""
    address, room = (0, 0) if blob is None else (blob.data_ptr(), blob.numel())
    row = _LONE_JOB.pack(
        0, contents.tiles, tensor.data_ptr(), contents.elements, address, room, contents.header_size
    )
    return as_table(memoryview(row + contents.describe()).cast("I").tolist())
