"""`torch.ops.bitwarp.gf2_bitslice` and `gf2_unbitslice`."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bitwarp.ops.gf2.packed import batch_shape, from_ints, new_packed, to_ints
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import new_tensor
from bitwarp.ops.register import op
from bitwarp.ops.tensors import ceil_div, contiguous
from bitwarp.reference.gf2 import bitslice as reference
from bitwarp.triton_kernels.gf2 import transpose

_TILE, _WORDS = transpose.TILE.value, transpose.WORDS.value


def planes_shape(count: int, n: int) -> tuple[int, int, int]:
    return ceil_div(count, _TILE), n, _WORDS


def new_planes(like: Tensor, tiles: int, n: int) -> Tensor:
    return new_tensor(like, (tiles, n, _WORDS), (n * _WORDS, _WORDS, 1), torch.int32)


@op("gf2_bitslice")
def bitslice_op(a: Tensor, *, n: int) -> Tensor:
    return planes_of(to_ints(a, n), n)


@bitslice_op.fake
def _(a: Tensor, *, n: int) -> Tensor:
    return a.new_empty(planes_shape(math.prod(batch_shape(a, n)), n), dtype=torch.int32)


@bitslice_op.planner
def _(a: Tensor, *, n: int) -> Callable:
    limbs, (per_tile, group) = ceil_div(n, 64), _split_limbs(n)
    launch = Launch(transpose.bitslice, num_warps=group, N=n, GROUP=group)

    def run(a: Tensor) -> Tensor:
        count = a.numel() // limbs
        planes = new_planes(a, tiles := ceil_div(count, _TILE), n)
        launch(tiles * per_tile, contiguous(a), planes, count)
        return planes

    return run


@op("gf2_unbitslice")
def unbitslice_op(planes: Tensor, shape: Sequence[int], *, n: int) -> Tensor:
    return from_ints(elements_of(planes, n)[: math.prod(shape)], n, shape, planes.device)


@unbitslice_op.fake
def _(planes: Tensor, shape: Sequence[int], *, n: int) -> Tensor:
    return new_packed(planes, shape, n)


@unbitslice_op.planner
def _(planes: Tensor, *, n: int) -> Callable:
    per_tile, group = _split_limbs(n)
    launch = Launch(transpose.unbitslice, num_warps=group, N=n, GROUP=group)

    def run(planes: Tensor, shape: Sequence[int]) -> Tensor:
        packed = new_packed(planes, shape, n)
        launch(planes.shape[0] * per_tile, contiguous(planes), packed, math.prod(shape))
        return packed

    return run


def planes_of(elements: Sequence[int], n: int) -> Tensor:
    return from_ints(reference.bitslice(elements, n), 32, planes_shape(len(elements), n), torch.device("cpu"))


def elements_of(planes: Tensor, n: int) -> list[int]:
    return reference.unbitslice(to_ints(planes, 32), n)


def _split_limbs(n: int) -> tuple[int, int]:
    """The number of programs for a tile, and of limbs for each. Four limbs fill a 32-byte sector."""
    limbs = ceil_div(n, 64)
    group = limbs if limbs <= 2 else 4
    return ceil_div(limbs, group), group
