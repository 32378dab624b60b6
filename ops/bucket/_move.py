"""Moving the rows of some columns into bucket order. A column of None stands for the rows' indices."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._launch import launch
from bitwarp.ops._tensors import as_integers, ceil_div
from bitwarp.ops.bucket._assign import WARPS, Buckets
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels.bucket import count, scatter

_Columns = Sequence[Tensor | None]
_Pairs = Sequence[tuple[Tensor | None, Tensor]]

_RADIX = count.RADIX.value
# The scatter is compiled for each mix of column widths, and unrolled over them. This bounds its size.
_COLUMNS_PER_LAUNCH = 4
_FEW_ROWS = 1 << 18  # up to here, small tiles keep more of the GPU busy
_FEW_BUCKETS = 128  # above this, a bucket's share of a tile is short, and worth doubling
_REGISTERS = 128


def move_rows(
    keys: Tensor, buckets: Buckets, sources: _Columns, targets: list[Tensor], offsets: Tensor
) -> None:
    """The scatter moves one number per row. Wider rows are gathered afterwards, by their sorted indices."""
    direct: list[tuple[Tensor | None, Tensor]] = []
    wide = []
    for source, target in zip(sources, targets, strict=True):
        if target.ndim == 1 and target.element_size() <= 8:
            direct.append((source if source is None else source.contiguous(), target))
        else:
            wide.append((source, target))
    if wide and direct[0][0] is not None:
        direct.insert(0, (None, offsets.new_empty(keys.shape)))
    if buckets.number <= _RADIX:
        _sort_by_digit(keys, buckets, 0, direct, offsets)
    else:
        _sort_by_two_digits(keys, buckets, direct, offsets)
    for source, target in wide:
        _gather(source, direct[0][1], target)


def move_by_reference(ids: list[int], sources: _Columns, targets: list[Tensor], offsets: Tensor) -> None:
    order, starts = map(offsets.new_tensor, reference.partition(ids, len(offsets) - 1))
    offsets.copy_(starts)
    for source, target in zip(sources, targets, strict=True):
        _gather(source, order, target)


def _gather(source: Tensor | None, order: Tensor, target: Tensor) -> None:
    if source is None:
        target.copy_(order)
    else:
        torch.index_select(as_integers(source), 0, order, out=as_integers(target))


def _sort_by_two_digits(keys: Tensor, buckets: Buckets, columns: _Pairs, offsets: Tensor) -> None:
    """The keys move too, as the second pass and the search for offsets need them."""
    if not any(source is keys for source, _ in columns):
        columns = [*columns, (keys, torch.empty_like(keys))]
    first = [(source, torch.empty_like(target)) for source, target in columns]
    second = [(halfway, target) for (_, halfway), (_, target) in zip(first, columns, strict=True)]
    halfway_keys, sorted_keys = next(
        pair for pair, (source, _) in zip(second, columns, strict=True) if source is keys
    )
    _sort_by_digit(keys, buckets, 0, first, offsets)
    scratch = _sort_by_digit(halfway_keys, buckets, count.DIGIT_BITS.value, second, offsets)
    blocks, sizes = buckets.number // count.SEARCH_BLOCK.value + 1, (keys.numel(), buckets.number)
    launch(count.find_offsets, blocks, sorted_keys, scratch, offsets, *sizes, KIND=buckets.kind)


class _Tiling(NamedTuple):
    warps: int
    rows_per_thread: int
    rows_per_tile: int
    tiles: int
    tiles_per_group: int
    groups: int
    scratch_size: int


@functools.lru_cache(maxsize=256)
def _tiling(rows: int, num_buckets: int, widest: int) -> _Tiling:
    doubled = rows > _FEW_ROWS and num_buckets > _FEW_BUCKETS and widest < 8  # wider ones wouldn't fit
    warps, rows_per_thread = WARPS * (2 if doubled else 1), 16 if rows > _FEW_ROWS else 4
    per_tile = 32 * warps * rows_per_thread
    tiles = ceil_div(rows, per_tile)
    per_group = ceil_div(tiles, count.MAX_GROUPS.value)
    groups = ceil_div(tiles, per_group)
    return _Tiling(warps, rows_per_thread, per_tile, tiles, per_group, groups, count.scratch_size(tiles))


def _sort_by_digit(keys: Tensor, buckets: Buckets, shift: int, columns: _Pairs, offsets: Tensor) -> Tensor:
    """One stable pass. It returns the scratch, which holds the range of the buckets."""
    rows, (number, ranges, kind) = keys.numel(), buckets
    sources = tuple([source if source is None else as_integers(source) for source, _ in columns])
    targets = tuple([as_integers(target) for _, target in columns])
    widest = max(map(Tensor.element_size, targets))
    tiling = _tiling(rows, number, widest)
    scratch, sizes = offsets.new_empty(tiling.scratch_size), (rows, number, shift, tiling.tiles_per_group)

    launch(
        count.count_digits,
        tiling.groups,
        *(keys, ranges, scratch, ranges.shape[0], *sizes),
        KIND=kind,
        TILE=tiling.rows_per_tile,
        num_warps=tiling.warps,
    )
    launch(count.scan_groups, _RADIX // count.SCAN_DIGITS.value, scratch, tiling.groups, num_warps=WARPS)
    for i in range(0, len(targets), _COLUMNS_PER_LAUNCH):
        some = slice(i, i + _COLUMNS_PER_LAUNCH)
        launch(
            scatter.scatter,
            tiling.tiles,
            *(keys, scratch, offsets, sources[some], targets[some], *sizes),
            KIND=kind,
            WIDEST=widest,
            WARPS=tiling.warps,
            ROWS=tiling.rows_per_thread,
            num_warps=tiling.warps,
            maxnreg=_REGISTERS,
        )
    return scratch
