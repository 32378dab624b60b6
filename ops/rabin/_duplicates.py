"""`torch.ops.bitwarp.rabin_duplicates` and its form with no sync."""

import secrets

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_status, new_status, status_of
from bitwarp.ops._tensors import ceil_div, to_bytes
from bitwarp.ops.rabin._checks import find_bad_offset
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import duplicates as kernels

# Collisions cost time, never correctness. Data can't be made to collide under a seed that nobody knows.
_SEED = 1 << 61 | secrets.randbits(61)


@op("rabin_duplicates", syncs=True)
def duplicates_op(data: Tensor, offsets: Tensor) -> Tensor:
    firsts = _allocate(data, offsets)
    if _find_firsts(data, offsets, firsts):
        raise ValueError(find_bad_offset(offsets.long(), len(data)))
    return firsts


@fake(duplicates_op)
def _allocate(data: Tensor, offsets: Tensor) -> Tensor:
    return offsets.new_empty(offsets.shape[0] - 1, dtype=torch.int64)


@op("rabin_duplicates_into", mutates=["firsts"])
def duplicates_into_op(data: Tensor, offsets: Tensor, firsts: Tensor) -> Tensor:
    return _find_firsts(data, offsets, firsts)


fake(duplicates_into_op)(fake_status)


def _find_firsts(data: Tensor, offsets: Tensor, firsts: Tensor) -> Tensor:
    data, offsets, status = data.contiguous(), offsets.long().contiguous(), new_status(data)
    size, packets = data.numel(), firsts.numel()
    if not runs_kernels(data):
        if find_bad_offset(offsets, size):
            return status_of(Status.BAD_DATA, data)
        firsts.copy_(offsets.new_tensor(reference.duplicates(to_bytes(data), offsets.tolist())))
        return status
    if packets == 0:
        return status.masked_fill_((offsets[0] < 0) | (offsets[0] > size), Status.BAD_DATA)

    pieces = packets + ceil_div(size, kernels.PIECE.value)
    hashes = _hash(data, offsets, pieces, status)
    ascending, order = hashes.sort(stable=True)
    places = torch.searchsorted(ascending, hashes)
    torch.index_select(order, 0, places, out=firsts)
    refuted = data.new_zeros(packets)
    launch(kernels.confirm, pieces, data, offsets, firsts, refuted, size, packets, num_warps=1)
    blocks = ceil_div(packets, kernels.BLOCK.value)
    launch(kernels.resolve, blocks, data, offsets, firsts, refuted, order, places, size, packets, num_warps=1)
    return status


def _hash(data: Tensor, offsets: Tensor, pieces: int, status: Tensor) -> Tensor:
    hashes = offsets.new_zeros(len(offsets) - 1)
    launch(
        kernels.hash_packets,
        pieces,
        data,
        offsets,
        hashes,
        status,
        len(data),
        len(hashes),
        _SEED,
        num_warps=1,
    )
    return hashes
