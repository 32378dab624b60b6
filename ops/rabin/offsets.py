"""A ragged batch's offsets: packet i is `data[offsets[i]:offsets[i + 1]]`."""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps
from bitwarp.ops.launch import Launch
from bitwarp.triton_kernels.rabin import packets

_CHECKED = packets.CHECKED.value


def as_int64(offsets: Tensor) -> Tensor:
    return (offsets if offsets.dtype is torch.int64 else offsets.long()).contiguous()


def find_bad_offset(offsets: Tensor, size: int) -> str | None:
    """A message about the first invalid offset, if there is one."""
    offsets = offsets.long()
    outside = ((offsets < 0) | (offsets > size)).nonzero()
    if len(outside):
        i = int(outside[0])
        return f"offsets must be from 0 to len(data) = {size}, got offsets[{i}] = {int(offsets[i])}"
    falling = (offsets.diff() < 0).nonzero()
    if len(falling):
        i = int(falling[0]) + 1
        return (
            f"offsets must never decrease, got offsets[{i}] = {int(offsets[i])} after {int(offsets[i - 1])}"
        )
    return None


def refuse_bad_offsets(offsets: Tensor, size: int) -> None:
    if problem := find_bad_offset(offsets, size):
        raise ValueError(problem)


class PacketSteps(Steps):
    """For an op that starts with a batch's data and offsets, of which only the offsets can be wrong."""

    def explain(self, state: Any, data: Tensor, offsets: Tensor, *rest: Any) -> str | None:
        return find_bad_offset(offsets, len(data))


class CheckOffsets:
    """Report invalid ones, in a status that starts as zero."""

    def __init__(self) -> None:
        self._launch = Launch(packets.check_offsets)

    def __call__(self, offsets: Tensor, size: int, status: Tensor) -> None:
        num_packets = offsets.numel() - 1
        self._launch(num_packets // _CHECKED + 1, offsets, status, size, num_packets)
