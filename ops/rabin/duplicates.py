"""`torch.ops.bitwarp.rabin_duplicates` and its form with no sync."""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import new_vector
from bitwarp.ops.rabin.offsets import PacketSteps, as_int64, refuse_bad_offsets
from bitwarp.ops.rabin.seed import SEED
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import aligned, ceil_div, to_bytes
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import duplicates as kernels


@syncing("rabin_duplicates", buffers=["firsts"])
def duplicates_op(data: Tensor, offsets: Tensor) -> Tensor:
    refuse_bad_offsets(offsets, len(data))
    return data.new_tensor(reference.duplicates(to_bytes(data), offsets.tolist()), dtype=torch.int64)


@duplicates_op.fake
def _(data: Tensor, offsets: Tensor) -> Tensor:
    return offsets.new_empty(offsets.shape[0] - 1, dtype=torch.int64)


@duplicates_op.steps
class _FindFirsts(PacketSteps):
    def __init__(self, data: Tensor, offsets: Tensor) -> None:
        self._prepare, self._hash = Prepare(), Launch(kernels.hash_packets, num_warps=2)
        self._confirm = Launch(kernels.confirm, num_warps=2)
        self._resolve = Launch(kernels.resolve, num_warps=1)

    def allocate(self, data: Tensor, offsets: Tensor) -> tuple[Tensor]:
        return (new_vector(data, offsets.numel() - 1, torch.int64),)

    def fill(self, status: Tensor, found: Any, out: tuple[Tensor], data: Tensor, offsets: Tensor) -> None:
        (firsts,) = out
        data, offsets, size, packets = aligned(data), as_int64(offsets), data.numel(), firsts.numel()
        programs = packets and ceil_div(packets + ceil_div(size, kernels.PIECE.value), kernels.PIECES.value)
        hashes, refuted = new_vector(data, packets, torch.int64), new_vector(data, packets, torch.uint8)
        self._prepare(hashes, packets, status)
        self._hash(programs, data, offsets, hashes, refuted, size, packets, SEED)
        order, places = _group(hashes)
        torch.index_select(order, 0, places, out=firsts)
        self._confirm(programs, data, offsets, firsts, refuted, size, packets)
        blocks = packets // kernels.BLOCK.value + 1
        self._resolve(blocks, data, offsets, firsts, refuted, order, places, status, size, packets)


def _group(hashes: Tensor) -> tuple[Tensor, Tensor]:
    """The packets in order of hash, and for each the first place in that order that has its hash."""
    ascending, order = hashes.sort(stable=True)
    return order, torch.searchsorted(ascending, hashes)
