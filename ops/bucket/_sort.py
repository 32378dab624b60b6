"""`torch.ops.bitwarp.bucket_sort`."""

import torch
from torch import Tensor
from torch.types import Number

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import as_integers, ceil_div, upload
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels.bucket import assign, count, scatter

_TILE, _RADIX, _WARPS = count.TILE.value, count.RADIX.value, count.THREADS.value // 32

# The scatter is compiled for each mix of column widths, and unrolled over them. This bounds its size.
_COLUMNS_PER_LAUNCH = 4


@op("bucket_sort")
def sort_op(
    columns: list[Tensor], num_buckets: int, lo: Number | None, hi: Number | None
) -> tuple[list[Tensor], Tensor]:
    """Sort every column by the buckets of the first."""
    keys = columns[0]
    if keys.numel() == 0:
        results, offsets = _allocate(columns, num_buckets, lo, hi)
        return results, offsets.zero_()
    if not runs_kernels(keys):
        ids = reference.assign(keys.tolist(), num_buckets, lo, hi)
        order, starts = (keys.new_tensor(v, dtype=torch.int64) for v in reference.partition(ids, num_buckets))
        return [_gather(column, order) for column in columns], starts

    # The scatter moves one number per row. Wider rows are gathered afterwards, by their sorted indices.
    direct = [column.ndim == 1 and column.element_size() <= 8 for column in columns]
    moved = [column.contiguous() for column, is_direct in zip(columns, direct, strict=True) if is_direct]
    if not all(direct):
        moved.append(torch.arange(len(keys), device=keys.device))
    moved, offsets = _sort_columns(moved, num_buckets, lo, hi)
    results = [
        moved.pop(0) if is_direct else _gather(column, moved[-1])
        for column, is_direct in zip(columns, direct, strict=True)
    ]
    return results, offsets


@fake(sort_op)
def _allocate(
    columns: list[Tensor], num_buckets: int, lo: Number | None, hi: Number | None
) -> tuple[list[Tensor], Tensor]:
    offsets = columns[0].new_empty(num_buckets + 1, dtype=torch.int64)
    return [column.new_empty(column.shape) for column in columns], offsets


def _gather(column: Tensor, order: Tensor) -> Tensor:
    return as_integers(column).index_select(0, order).contiguous().view(column.dtype)


def _find_ranges(keys: Tensor, lo: float | None, hi: float | None) -> Tensor:
    """Rows of (least, greatest), whose union is the range of the buckets."""
    dtype = torch.float64 if keys.is_floating_point() else torch.int64
    if lo is not None and hi is not None:
        return upload([[lo, hi]], dtype, keys)
    rows = keys.numel()
    programs = min(ceil_div(rows, _TILE), assign.MAX_RANGES.value)
    ranges = keys.new_empty((programs, 2), dtype=dtype)
    launch(assign.find_ranges, programs, keys, ranges, rows, BLOCK=_TILE // 2, num_warps=_WARPS)
    if lo is not None:
        ranges.clamp_(min=lo)[:, 0].fill_(lo)
    if hi is not None:
        ranges.clamp_(max=hi)[:, 1].fill_(hi)
    return ranges


def _is_narrow(keys: Tensor, lo: float | None, hi: float | None) -> bool:
    """Whether integer bounds are sure to be less than 2^32 apart."""
    if keys.is_floating_point():
        return False
    limits = torch.iinfo(keys.dtype)
    return (limits.max if hi is None else hi) - (limits.min if lo is None else lo) < 1 << 32


def _sort_columns(
    columns: list[Tensor], num_buckets: int, lo: float | None, hi: float | None
) -> tuple[list[Tensor], Tensor]:
    keys = columns[0]
    rows, narrow = keys.numel(), _is_narrow(keys, lo, hi)
    ranges = _find_ranges(keys, lo, hi)
    tiles = ceil_div(rows, _TILE)
    tiles_per_group = ceil_div(tiles, count.MAX_GROUPS.value)
    num_groups = ceil_div(tiles, tiles_per_group)
    scratch = keys.new_empty(count.scratch_size(tiles), dtype=torch.int64)
    offsets = scratch.new_empty(num_buckets + 1)

    for shift in (0,) if num_buckets <= _RADIX else (0, count.DIGIT_BITS.value):
        sizes, options = (rows, num_buckets, shift, tiles_per_group), {"NARROW": narrow, "num_warps": _WARPS}
        launch(count.count_digits, num_groups, keys, ranges, scratch, ranges.shape[0], *sizes, **options)
        launch(count.scan_groups, _RADIX // count.SCAN_DIGITS.value, scratch, num_groups, num_warps=_WARPS)
        results = [torch.empty_like(column) for column in columns]
        for i in range(0, len(columns), _COLUMNS_PER_LAUNCH):
            sources = tuple(map(as_integers, columns[i : i + _COLUMNS_PER_LAUNCH]))
            targets = tuple(map(as_integers, results[i : i + _COLUMNS_PER_LAUNCH]))
            options["WIDEST"] = max(source.element_size() for source in sources)
            launch(scatter.scatter, tiles, keys, scratch, offsets, sources, targets, *sizes, **options)
        columns, keys = results, results[0]

    if num_buckets > _RADIX:
        blocks = num_buckets // count.SEARCH_BLOCK.value + 1
        launch(count.find_offsets, blocks, keys, scratch, offsets, rows, num_buckets, NARROW=narrow)
    return columns, offsets
