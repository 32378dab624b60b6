"""Dense copies of large tensors. torch's move small elements and transposes at a fraction of memory's speed.

`triton_kernels/dense.py` says what tiles, rows, slabs and units are.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops import register
from bitwarp.ops.gpu import why_unusable
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import seen_as
from bitwarp.triton_kernels import dense
from bitwarp.triton_kernels.strided import hide

LEAST_ELEMENTS = 1 << 22  # torch copies fewer in about the time of a launch

_RANK = 4
_ROWS = {1: 128, 2: 64, 4: 64}  # by unit, in a tile that transposes two long axes
_WARP = 32


def copy_by_tiles(tensor: Tensor) -> Tensor | None:
    """A contiguous copy, with no gradient. It is None if the tensor is one for torch to copy."""
    if tensor.numel() < LEAST_ELEMENTS or not register.runs_kernels(tensor):
        return None
    index = tensor.get_device()
    if tensor.is_conj() or tensor.is_neg() or (tensor.is_cuda and why_unusable(index)):
        return None
    cut = _cut(tensor.shape, tensor.stride(), tensor.itemsize, tensor.data_ptr() % 4)
    if cut is None:
        return None
    unit, programs, arguments = cut
    out = torch.empty_like(tensor, memory_format=torch.contiguous_format)
    source, target = seen_as(tensor.as_strided((1,), (1,)), torch.uint8), seen_as(out, torch.uint8)
    with torch.cuda.device(index):
        _launch(index, unit)(programs, source, target, *arguments)
    return out


@functools.cache
def _launch(index: int, unit: int) -> Launch:
    return Launch(dense.copy_tiles, num_warps=dense.THREADS.value // _WARP, UNIT=unit)


@functools.lru_cache(maxsize=256)
def _cut(shape: Sequence[int], steps: Sequence[int], itemsize: int, skew: int) -> tuple | None:
    """The unit, the number of tiles, and the kernel's arguments after its pointers."""
    unit, sizes, strides = _in_units(shape, steps, itemsize, skew)
    if len(sizes) > _RANK:
        return None
    used = range(len(sizes))
    order = sorted(used, key=strides.__getitem__) + list(range(len(sizes), _RANK))
    across = next((d for d in order if d in used and any(s > strides[d] for s in strides[:d])), 0)
    sizes, strides = sizes + [1] * (_RANK - len(used)), strides + [0] * (_RANK - len(used))
    sides, in_row = _choose_tile(sizes, across, unit)

    targets = [unit * math.prod(sizes[:d]) for d in range(_RANK + 1)]
    row_bytes = unit * math.prod(sides[:in_row])
    pitch, vectors = dense.pitch_of(row_bytes, targets[in_row]), max(1, row_bytes // 16)
    shared = [targets[d] if d < in_row else pitch * math.prod(sides[in_row:d]) for d in range(_RANK)]
    # Leaps along the fastest axis must leave a warp neighbours to read.
    along = max(order, key=lambda d: sides[d] / (_WARP if d == order[0] else 1))
    slab = [-(-side // dense.LEAPS.value) if d == along else side for d, side in enumerate(sides)]
    if (length := slab[along]) * strides[along] >= 1 << 31:
        return None
    tiles = [-(-size // side) for size, side in zip(sizes, sides, strict=True)]
    fields = sizes, tiles, sides, slab, list(map(dense.inverse_of, slab)), strides, shared, targets
    axes = [hide(*(field[d] for d in order)) for field in fields]
    leap = hide(
        order.index(along), length, dense.inverse_of(length), length * strides[along], length * shared[along]
    )
    arguments = *axes, leap, targets[in_row], pitch, vectors, dense.inverse_of(vectors)
    return unit, math.prod(tiles), arguments


def _in_units(
    shape: Sequence[int], steps: Sequence[int], itemsize: int, skew: int
) -> tuple[int, list[int], list[int]]:
    """The largest unit, and the fewest axes that hold the units: sizes, and strides in bytes, last first."""
    sizes, strides = [itemsize], [1]
    for size, step in zip(reversed(shape), reversed(steps), strict=True):
        if step * itemsize == sizes[-1] * strides[-1]:
            sizes[-1] *= size
        elif size > 1:
            sizes.append(size)
            strides.append(step * itemsize)
    unit = math.gcd(4, skew, sizes[0], *strides[1:])
    if sizes[0] == unit:
        return unit, sizes[1:], strides[1:]
    return unit, [sizes[0] // unit, *sizes[1:]], [unit, *strides[1:]]


def _choose_tile(sizes: list[int], across: int, unit: int) -> tuple[list[int], int]:
    """Its sides, and how many axes a row spans. `across` is the fastest axis that is out of order, or 0."""
    room, inner = dense.TILE_BYTES.value // unit, math.prod(sizes[:across])
    rows = sizes[across] if sizes[across] <= 2 * _ROWS[unit] else _ROWS[unit]
    if inner * rows > room:
        return [*_fill(sizes[:across], room // rows), rows, *[1] * (_RANK - 1 - across)], across
    # The tile is contiguous in the target. It is cut into rows only if its columns would crowd a few banks.
    is_crowded = inner * unit % (dense.TILE_BYTES.value // dense.MOST_ROWS.value) == 0
    return _fill(sizes, room), across if is_crowded else _RANK


def _fill(sizes: list[int], room: int) -> list[int]:
    """The sides of a box of up to `room` units, which takes whole axes while they fit."""
    sides = []
    for size in sizes:
        sides.append(size if size <= room else room if room < _WARP else room - room % _WARP)
        room = room // size or 1
    return sides
