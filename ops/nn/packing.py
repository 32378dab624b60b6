"""`torch.ops.bitwarp.nn_pack`, `nn_unpack` and `nn_rows`: a bfloat16 matrix to its packed bytes, and back."""

import ctypes
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import Scratch, new_tensor, new_vector, seen_as
from bitwarp.ops.register import op, unknown_size
from bitwarp.ops.steps import TOTALS_STATE, RunningTotals
from bitwarp.ops.tensors import aligned, ceil_div
from bitwarp.reference import nn as reference
from bitwarp.triton_kernels.nn import layout, pack, unpack

ROWS, COLUMNS = layout.ROWS.value, layout.COLUMNS.value
LINK_BYTES = 16

_MOST_LISTED = (1 << 31) - 1024  # bytes, as the bounds are int32
_UNPACK_WARPS = 8


@op("nn_pack", syncs=True)
def pack_op(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The packed bytes, not yet linked, and the lists. Lists that would be too long are left empty."""
    packed, lists = reference.pack(weight.detach().view(torch.uint16).numpy(force=True))
    lists = lists if len(lists) <= _MOST_LISTED else lists[:0]
    return torch.from_numpy(packed).to(weight.device), torch.tensor(lists, device=weight.device)


@pack_op.fake
def _(weight: Tensor) -> tuple[Tensor, Tensor]:
    sizes = packed_size(*weight.shape), unknown_size()
    return weight.new_empty(sizes[0], dtype=torch.uint8), weight.new_empty(sizes[1], dtype=torch.uint8)


@pack_op.planner
def _(weight: Tensor) -> Callable:
    scratch, totals = Scratch(torch.uint8, torch.int64, torch.int64), RunningTotals()
    choose, measure, write = map(Launch, [pack.choose_bases, pack.measure_lists, pack.write_packed])

    def run(weight: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = weight.shape
        bits, padded_rows = seen_as(weight.contiguous(), torch.uint16), ceil_div(rows, ROWS) * ROWS
        tiles = _count_tiles(rows, columns)
        bases, starts, state = scratch(weight, padded_rows, 2 * tiles + 1, TOTALS_STATE)
        choose(padded_rows // pack.COUNTED_ROWS.value, bits, bases, rows, columns)
        measure(tiles, bits, bases, starts, state, rows, columns)
        with mailbox(weight) as box:
            totals(starts, 2 * tiles + 1, state, box.numbers)
            size = box.read()[0][0] + layout.SLACK.value
        packed = new_vector(weight, packed_size(rows, columns), torch.uint8)
        packed[-LINK_BYTES:].zero_()
        if size > _MOST_LISTED:
            return packed, new_vector(weight, 0, torch.uint8)
        lists = new_vector(weight, size, torch.uint8).fill_(layout.SKIP.value)
        write(tiles, bits, bases, starts, packed, lists, rows, columns)
        return packed, lists

    return run


@op("nn_unpack")
def unpack_op(packed: Tensor, rows: int, columns: int) -> Tensor:
    fixed = aligned(packed).numpy(force=True)
    lists = np.frombuffer(ctypes.string_at(*fixed[-LINK_BYTES:].view(np.int64).tolist()), np.uint8)
    bits = reference.unpack(fixed, lists, rows, columns)
    return torch.from_numpy(bits).view(torch.bfloat16).to(packed.device)


@unpack_op.fake
def _(packed: Tensor, rows: int, columns: int) -> Tensor:
    if torch.compiler.is_exporting():
        refuse_storing()
    return packed.new_empty((rows, columns), dtype=torch.bfloat16)


@unpack_op.planner
def plan_unpack(packed: Tensor) -> Callable[[Tensor, int, int], Tensor]:
    launch = Launch(unpack.unpack_weight, num_warps=_UNPACK_WARPS, WARPS=_UNPACK_WARPS)

    def run(packed: Tensor, rows: int, columns: int) -> Tensor:
        pitch = ceil_div(columns, COLUMNS) * COLUMNS
        out = new_tensor(packed, (rows, pitch), (pitch, 1), torch.bfloat16)
        programs = ceil_div(_count_tiles(rows, columns), _UNPACK_WARPS)
        launch(programs, aligned(packed), out, rows, columns)
        return without_padding(out, columns)

    return run


@op("nn_rows")
def rows_op(packed: Tensor, ids: Tensor, rows: int, columns: int) -> Tensor:
    """As an embedding. On a GPU, an id that names no row gives NaN, where torch's would fault the device."""
    return torch.embedding(unpack_op(packed, rows, columns), ids)


@rows_op.fake
def _(packed: Tensor, ids: Tensor, rows: int, columns: int) -> Tensor:
    if torch.compiler.is_exporting():
        refuse_storing()
    return packed.new_empty((*ids.shape, columns), dtype=torch.bfloat16)


@rows_op.planner
def _(packed: Tensor, ids: Tensor) -> Callable:
    launch = Launch(unpack.gather_rows, num_warps=_UNPACK_WARPS, WARPS=_UNPACK_WARPS)

    def run(packed: Tensor, ids: Tensor, rows: int, columns: int) -> Tensor:
        across, count = ceil_div(columns, COLUMNS), ids.numel()
        out = packed.new_empty(size=(*ids.shape, across * COLUMNS), dtype=torch.bfloat16)
        launch(
            ceil_div(count * across, _UNPACK_WARPS),
            aligned(packed),
            ids.contiguous(),
            out,
            count,
            rows,
            columns,
        )
        return without_padding(out, columns)

    return run


def without_padding(values: Tensor, columns: int) -> Tensor:
    if values.shape[-1] == columns:
        return values
    return values[..., :columns].clone(memory_format=torch.contiguous_format)


def refuse_storing() -> NoReturn:
    raise ValueError(
        "a compressed weight can't be exported, as its layout may change; decompress_model first"
    )


def packed_size(rows: int, columns: int) -> int:
    """The bytes of all but the lists."""
    tiles_and_bounds = _count_tiles(rows, columns) * (4 * layout.TILE_WORDS.value + 8) + 8
    return tiles_and_bounds + ceil_div(rows, ROWS) * ROWS + LINK_BYTES


def _count_tiles(rows: int, columns: int) -> int:
    return ceil_div(rows, ROWS) * ceil_div(columns, COLUMNS)
