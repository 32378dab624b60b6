"""`torch.ops.bitwarp.gf2_bitslice` and `gf2_unbitslice`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.gf2._packed import batch_shape, from_ints, new_packed, to_ints
from bitwarp.reference.gf2 import bitslice as reference
from bitwarp.triton_kernels.gf2 import transpose

TILE = transpose.TILE.value


def planes_shape(count: int, n: int) -> tuple[int, int, int]:
    return ceil_div(count, TILE), n, transpose.WORDS.value


@op("gf2_bitslice")
def bitslice_op(packed: Tensor, n: int) -> Tensor:
    if not runs_kernels(packed):
        return planes_of(to_ints(packed, n), n)
    planes, count = _new_planes(packed, n), batch_shape(packed, n).numel()
    programs, group = _split_limbs(len(planes), n)
    launch(
        transpose.bitslice, programs, packed.contiguous(), planes, count, N=n, GROUP=group, num_warps=group
    )
    return planes


@fake(bitslice_op)
def _new_planes(packed: Tensor, n: int) -> Tensor:
    return packed.new_empty(planes_shape(math.prod(batch_shape(packed, n)), n), dtype=torch.int32)


@op("gf2_unbitslice")
def unbitslice_op(planes: Tensor, n: int, shape: Sequence[int]) -> Tensor:
    if not runs_kernels(planes):
        return from_ints(elements_of(planes, n)[: math.prod(shape)], n, shape, planes.device)
    packed, count = _new_packed(planes, n, shape), math.prod(shape)
    programs, group = _split_limbs(len(planes), n)
    launch(
        transpose.unbitslice, programs, planes.contiguous(), packed, count, N=n, GROUP=group, num_warps=group
    )
    return packed


@fake(unbitslice_op)
def _new_packed(planes: Tensor, n: int, shape: Sequence[int]) -> Tensor:
    return new_packed(planes, shape, n)


def planes_of(elements: Sequence[int], n: int) -> Tensor:
    return from_ints(reference.bitslice(elements, n), 32, planes_shape(len(elements), n), torch.device("cpu"))


def elements_of(planes: Tensor, n: int) -> list[int]:
    return reference.unbitslice(to_ints(planes, 32), n)


def _split_limbs(tiles: int, n: int) -> tuple[int, int]:
    """The number of programs, and of limbs for each. Four limbs fill a 32-byte sector."""
    limbs = ceil_div(n, 64)
    group = limbs if limbs <= 2 else 4
    return tiles * ceil_div(limbs, group), group
