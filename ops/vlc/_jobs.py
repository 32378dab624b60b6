"""Describing tensors and their blobs to the kernels, many to a launch."""

import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._tensors import upload
from bitwarp.reference.vlc.blob import Contents

# Building a code takes 34 KiB of scratch memory for each tensor in a launch.
_JOBS_PER_LAUNCH = 2048


class Jobs(NamedTuple):
    """The first arguments of each blob kernel. `triton_kernels/vlc/blob.py` gives the table's layout."""

    table: Tensor
    num_jobs: int
    stride: int


def width_of(dtype: torch.dtype) -> int:
    """Floats are split into planes. Anything else is coded as plain bytes."""
    return dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize if dtype.is_floating_point else 1


def contents_of(tensor: Tensor) -> Contents:
    name = str(tensor.dtype).removeprefix("torch.")
    return Contents(name, tuple(tensor.shape), width_of(tensor.dtype), tensor.numel() * tensor.element_size())


def batches(contents: Sequence[Contents]) -> Iterator[list[int]]:
    """The indices of the jobs that can share launches."""
    for width in {each.width for each in contents}:
        indices = [i for i, each in enumerate(contents) if each.width == width]
        for first in range(0, len(indices), _JOBS_PER_LAUNCH):
            yield indices[first : first + _JOBS_PER_LAUNCH]


def describe(contents: Sequence[Contents], tensors: Sequence[Tensor], blobs: Sequence[Tensor] | None) -> Jobs:
    tiles, counts, headers = zip(*map(_numbers_of, contents), strict=True)
    longest = max(map(len, headers))
    numbers = [0, *itertools.accumulate(tiles)]
    for i, header in enumerate(headers):
        place = (blobs[i].data_ptr(), blobs[i].numel()) if blobs else (0, 0)
        numbers += tensors[i].data_ptr(), counts[i], *place, *header, *[0] * (longest - len(header))
    stride = (len(numbers) - 1) // len(contents) - 1
    return Jobs(upload(numbers, torch.int64, tensors[0]), len(contents), stride)


@functools.lru_cache(maxsize=256)
def _numbers_of(contents: Contents) -> tuple[int, int, tuple[int, ...]]:
    """A job's tiles, its elements, and the end of its row: the header's size, then its start."""
    header = contents.describe()
    words = struct.unpack(f"<{len(header) // 8}q", header)
    return contents.tiles, contents.size // contents.width, (contents.header_size, *words)
