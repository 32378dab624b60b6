"""The sort of many rows: one or two passes, each by one digit of the bucket."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.bucket.bounds import WARPS, Bounds, ranges_to_find
from bitwarp.ops.bucket.tuning import COLUMNS_PER_LAUNCH, FEW_BITS, FEW_BUCKETS, REGISTERS, TILES
from bitwarp.ops.gpu import most_shared_memory, opted_in
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, Scratch, new_vector, seen_as
from bitwarp.triton_kernels.bucket import count, scatter

_RADIX, _MAX_GROUPS = count.RADIX.value, count.MAX_GROUPS.value
_SCANS = _RADIX // count.SCAN_DIGITS.value
_BANDED_TILES, _IN_GROUP = count.BAND.value**2, count.IN_GROUP.value


def _tables_size(tiles: int) -> int:
    return _IN_GROUP + tiles * _RADIX // 2


class TiledSort:
    """A sort of many rows, in columns of these integer types. `keys_column` holds the keys, if any does.

    `widths` has the integers in a row of each column. Without it, each has one.
    """

    def __init__(
        self,
        keys: torch.dtype,
        columns: Sequence[torch.dtype],
        keys_column: int | None,
        num_buckets: int,
        kind: str,
        widths: Sequence[int] = (),
    ) -> None:
        self._keys, self._num_buckets, self._keys_column = keys, num_buckets, keys_column
        self._start = Launch(count.start_sort, num_warps=WARPS)
        self._find_offsets = Launch(count.find_offsets, KIND=kind)
        spare: list[torch.dtype] = []  # of the columns in the scratch
        if num_buckets > _RADIX:  # the keys move too, as the second pass and the search for offsets need them
            columns = [*columns, keys] if keys_column is None else columns
            spare = [*columns, keys] if keys_column is None else [*columns]
        self._scratch = Scratch(torch.int64, *spare)
        self._widths = (*widths, *[1] * (len(columns) - len(widths)))
        self._spares = (*self._widths, 1)[: len(spare)]  # their widths
        self._kind, self._columns = kind, columns
        self._passes: dict[tuple[int, bool], list[_Pass]] = {}

    def tables_size(self, like: Tensor) -> int:
        """The int64s that a caller may give as `tables`, to save a sort of one pass its only allocation."""
        rows = like.numel()
        return 0 if self._spares else _tables_size((rows - 1) // self._choose_passes(like, rows)[0].tile + 1)

    def _choose_passes(self, like: Tensor, rows: int) -> list["_Pass"]:
        """By the size of the input, and then by whether its tiles are few enough for bands."""
        for most in TILES:  # the last has room for any
            if rows <= most:
                break
        scanned = self._passes.get((most, False)) or self._make_passes(like, most, False)
        if rows > _BANDED_TILES * scanned[0].tile:
            return scanned
        return self._passes.get((most, True)) or self._make_passes(like, most, True)

    def _make_passes(self, like: Tensor, most: int, banded: bool) -> list["_Pass"]:
        """A second pass takes the first one's tiles, as they share their tables."""
        widest = max(dtype.itemsize * width for dtype, width in zip(self._columns, self._widths, strict=True))
        warps, rows = TILES[most][self._num_buckets > FEW_BUCKETS]
        rows = max(2, rows >> max(0, (widest - 1).bit_length() - 3))  # `TILES` is for up to 8 bytes a row
        # On a GPU with less shared memory, halve the tile, but keep a thread for each digit.
        while scatter.shared_size(warps, rows, widest) > most_shared_memory(like):
            warps, rows = (warps, rows // 2) if rows > warps // 2 or warps == 16 else (warps // 2, rows)
        shape = {"KIND": self._kind, "WIDEST": widest, "WARPS": warps, "ROWS": rows, "BANDED": banded}
        shape["PLACE_BITS"] = 32 if most <= 1 << 32 else 64
        shifts = [0, count.DIGIT_BITS.value] if self._spares else [0]
        passes = [_Pass(self._widths, self._num_buckets, shift, shape) for shift in shifts]
        return self._passes.setdefault((most, banded), passes)

    def __call__(
        self,
        like: Tensor,
        keys: Pointer,
        sources: tuple,
        targets: tuple,
        offsets: Pointer,
        bounds: Bounds,
        status: Pointer,
        tables: Pointer = None,
    ) -> None:
        """`like` has an element for each row."""
        rows = like.numel()
        passes = self._choose_passes(like, rows)
        tiles = (rows - 1) // passes[0].tile + 1
        found, searched = ranges_to_find(rows, bounds)
        if not self._spares:
            tables = new_vector(like, _tables_size(tiles), torch.int64) if tables is None else tables
            self._start(found, keys, tables, searched, 1)
            return passes[0](keys, sources, targets, tables, offsets, status, found, rows, tiles, bounds)

        tables, *spare = self._scratch(like, _tables_size(tiles), *[rows * width for width in self._spares])
        self._start(found, keys, tables, searched, 2)
        shared = tables, offsets, status, found, rows, tiles, bounds
        column = self._keys_column
        if column is None:
            column, sources, targets = len(sources), (*sources, keys), (*targets, spare.pop())
        passes[0](keys, sources, tuple(spare), *shared)
        passes[1](seen_as(spare[column], self._keys), tuple(spare), targets, *shared)
        blocks = self._num_buckets // count.SEARCH_BLOCK.value + 1
        self._find_offsets(
            blocks, seen_as(targets[column], self._keys), tables, offsets, rows, self._num_buckets
        )


class _Pass:
    """One stable pass. It leaves the range of the buckets in its `tables`."""

    def __init__(self, widths: tuple[int, ...], num_buckets: int, shift: int, shape: dict[str, Any]) -> None:
        """`shape` has the scatter's constants that both passes share."""
        warps, rows, banded = shape["WARPS"], shape["ROWS"], shape["BANDED"]
        self.tile, self._num_buckets, self._shift = 32 * warps * rows, num_buckets, shift
        self._count = Launch(
            count.count_digits,
            num_warps=WARPS,
            maxnreg=REGISTERS,
            KIND=shape["KIND"],
            TILE=self.tile,
            BANDED=banded,
        )
        self._scan = None if banded else Launch(count.scan_groups, num_warps=WARPS)
        bits = FEW_BITS if num_buckets - 1 >> shift < 1 << FEW_BITS else count.DIGIT_BITS.value
        shared = opted_in(scatter.shared_size(warps, rows, shape["WIDEST"]))
        options = {"num_warps": warps, "maxnreg": REGISTERS, "shared": shared, "BITS": bits}
        shares = [slice(i, i + COLUMNS_PER_LAUNCH) for i in range(0, len(widths), COLUMNS_PER_LAUNCH)]
        self._scatters = [
            (some, Launch(scatter.scatter, WIDTHS=widths[some], **options, **shape)) for some in shares
        ]

    def __call__(
        self,
        keys: Pointer,
        sources: tuple,
        targets: tuple,
        tables: Pointer,
        offsets: Pointer,
        status: Pointer,
        num_ranges: int,
        rows: int,
        tiles: int,
        bounds: Bounds,
    ) -> None:
        per_group, buckets, shift = (tiles - 1) // _MAX_GROUPS + 1, self._num_buckets, self._shift
        groups, (lo, hi, given) = (tiles - 1) // per_group + 1, bounds
        self._count(groups, keys, tables, status, num_ranges, rows, buckets, shift, per_group, lo, hi, given)
        if self._scan:
            self._scan(_SCANS, tables, groups)
        for some, launch in self._scatters:
            launch(
                tiles, keys, tables, offsets, sources[some], targets[some], rows, buckets, shift, per_group
            )
