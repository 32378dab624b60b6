"""Moving the rows of some columns into bucket order. A column of None stands for the rows' indices."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops._launch import launch
from bitwarp.ops._tensors import as_integers, ceil_div
from bitwarp.ops.bucket._assign import WARPS, Buckets
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels.bucket import count, scatter

_Columns = Sequence[Tensor | None]

_RADIX = count.RADIX.value
# The scatter is compiled for each mix of column widths, and unrolled over them. This bounds its size.
_COLUMNS_PER_LAUNCH = 4
_FEW_ROWS = 1 << 18  # up to here, small tiles keep more of the GPU busy
_SMALL, _LARGE, _WIDE = (8, 4, None), (16, 16, 64), (8, 16, 128)


def move_rows(
    keys: Tensor, buckets: Buckets, sources: _Columns, targets: list[Tensor], offsets: Tensor
) -> None:
    """The scatter moves one number per row. Wider rows are gathered afterwards, by their sorted indices."""
    pairs = list(zip(sources, targets, strict=True))
    direct = [(s if s is None else s.contiguous(), t) for s, t in pairs if _is_one_number(t)]
    wide = [(s, t) for s, t in pairs if not _is_one_number(t)]
    if wide and direct[0][0] is not None:
        direct.insert(0, (None, keys.new_empty(len(keys), dtype=torch.int64)))
    two_passes = buckets.number > _RADIX
    if two_passes and not any(source is keys for source, _ in direct):
        direct.append((keys, torch.empty_like(keys)))
    sources, targets = [source for source, _ in direct], [target for _, target in direct]

    if two_passes:
        place, halfway = (
            next(i for i, s in enumerate(sources) if s is keys),
            list(map(torch.empty_like, targets)),
        )
        _sort_by_digit(keys, buckets, 0, sources, halfway, offsets)
        scratch = _sort_by_digit(halfway[place], buckets, count.DIGIT_BITS.value, halfway, targets, offsets)
        blocks, sizes = buckets.number // count.SEARCH_BLOCK.value + 1, (len(keys), buckets.number)
        launch(count.find_offsets, blocks, targets[place], scratch, offsets, *sizes, KIND=buckets.kind)
    else:
        _sort_by_digit(keys, buckets, 0, sources, targets, offsets)
    for source, target in wide:
        _gather(source, targets[0], target)


def move_by_reference(ids: list[int], sources: _Columns, targets: list[Tensor], offsets: Tensor) -> None:
    order, starts = map(offsets.new_tensor, reference.partition(ids, len(offsets) - 1))
    offsets.copy_(starts)
    for source, target in zip(sources, targets, strict=True):
        _gather(source, order, target)


def _is_one_number(column: Tensor) -> bool:
    return column.ndim == 1 and column.element_size() <= 8


def _gather(source: Tensor | None, order: Tensor, target: Tensor) -> None:
    if source is None:
        target.copy_(order)
    else:
        torch.index_select(as_integers(source), 0, order, out=as_integers(target))


def _sort_by_digit(
    keys: Tensor, buckets: Buckets, shift: int, sources: _Columns, targets: list[Tensor], offsets: Tensor
) -> Tensor:
    """One stable pass. It returns the scratch, which holds the range of the buckets."""
    rows, (number, ranges, kind) = keys.numel(), buckets
    widest = max(target.element_size() for target in targets)
    warps, rows_per_thread, registers = _SMALL if rows <= _FEW_ROWS else _WIDE if widest == 8 else _LARGE
    tile = 32 * warps * rows_per_thread
    tiles = ceil_div(rows, tile)
    tiles_per_group = ceil_div(tiles, count.MAX_GROUPS.value)
    groups, sizes = ceil_div(tiles, tiles_per_group), (rows, number, shift, tiles_per_group)

    scratch = offsets.new_empty(count.scratch_size(tiles))
    launch(
        count.count_digits,
        groups,
        keys,
        ranges,
        scratch,
        ranges.shape[0],
        *sizes,
        KIND=kind,
        TILE=tile,
        num_warps=warps,
    )
    launch(count.scan_groups, _RADIX // count.SCAN_DIGITS.value, scratch, groups, num_warps=WARPS)
    for i in range(0, len(targets), _COLUMNS_PER_LAUNCH):
        some = slice(i, i + _COLUMNS_PER_LAUNCH)
        launch(
            scatter.scatter,
            tiles,
            *(keys, scratch, offsets),
            tuple(None if source is None else as_integers(source) for source in sources[some]),
            tuple(map(as_integers, targets[some])),
            *sizes,
            KIND=kind,
            WIDEST=widest,
            WARPS=warps,
            ROWS=rows_per_thread,
            num_warps=warps,
            maxnreg=registers,
        )
    return scratch
