"""Moving the rows of some columns into bucket order. A column of None stands for the rows' indices."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.bucket.bounds import Bounds
from bitwarp.ops.bucket.tiled import TiledSort
from bitwarp.ops.bucket.tuning import (
    GATHERED_WORDS,
    SCATTERED_BYTES,
    SCATTERED_WORDS,
    SMALL_COLUMNS,
    SMALL_FLOAT_SHARE,
    SMALL_ROWS,
)
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, as_bytes, new_vector, seen_as
from bitwarp.ops.tensors import INT_OF_SIZE, as_integers, ceil_div, contiguous, contiguous_like
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels.bucket import gather, small

_Columns = Sequence[Tensor | None]


SMALL_THREADS, _GATHERED = small.THREADS.value, gather.WORDS.value


def new_rows(column: Tensor) -> Tensor:
    return new_vector(column, column.numel(), column.dtype) if column.ndim == 1 else contiguous_like(column)


class Mover:
    """The sort by tiles moves rows of a few words. Any others are gathered afterwards, by sorted indices.

    The first column is the keys or the indices.
    """

    def __init__(self, keys: Tensor, columns: _Columns, num_buckets: int, kind: str) -> None:
        self._wide = [i for i, c in enumerate(columns) if c is not None and (c.ndim > 1 or c.itemsize > 8)]
        self._direct = [
            (i, INT_OF_SIZE[8 if c is None else c.itemsize])
            for i, c in enumerate(columns)
            if i not in self._wide
        ]
        self._as_given = all(
            c is None or (c.dtype in INT_OF_SIZE.values() and c.is_contiguous()) for c in columns
        )
        self._adds_order = bool(self._wide) and columns[0] is not None
        dtypes = [dtype for _, dtype in self._direct] + [torch.int64] * self._adds_order

        self._num_buckets = num_buckets
        most_rows = SMALL_ROWS // (SMALL_FLOAT_SHARE if keys.is_floating_point() else 1)
        self._small_rows = most_rows if num_buckets <= small.MAX_BUCKETS.value else 0
        self._small = [
            (slice(i, i + SMALL_COLUMNS), Launch(small.sort_small, num_warps=SMALL_THREADS // 32, KIND=kind))
            for i in range(0, len(dtypes), SMALL_COLUMNS)
        ]
        keys_dtype, keys_column = keys.dtype, None if columns[0] is None else 0
        self._tiled = TiledSort(keys_dtype, dtypes, keys_column, num_buckets, kind)

        @functools.cache
        def sort_whole_rows(words: tuple[int, ...], widths: tuple[int, ...]) -> TiledSort:
            integers = [INT_OF_SIZE[word] for word in words]
            return TiledSort(keys_dtype, integers, keys_column, num_buckets, kind, widths)

        self._sort_whole_rows = sort_whole_rows
        self._gathers = functools.cache(lambda columns: Launch(gather.gather_narrow_rows, COLUMNS=columns))

    def __call__(
        self,
        keys: Tensor,
        columns: _Columns,
        results: list[Tensor],
        offsets: Tensor,
        bounds: Bounds,
        status: Pointer,
    ) -> None:
        """The keys must be contiguous, and not empty."""
        rows, order = keys.numel(), results[0]
        if self._wide and rows > self._small_rows and (shapes := _narrow_shapes(columns, results)):
            words, widths = zip(*shapes, strict=True)
            sources, targets = (tuple(map(_as_words, each, words)) for each in (columns, results))
            return self._sort_whole_rows(words, widths)(keys, keys, sources, targets, offsets, bounds, status)
        if self._as_given and not self._wide:
            sources, targets = tuple(columns), tuple(results)
        else:
            sources = tuple([_as_numbers(columns[i], dtype) for i, dtype in self._direct])
            targets = tuple([seen_as(results[i], dtype) for i, dtype in self._direct])
        if self._adds_order:
            sources, targets = (*sources, None), (*targets, order := new_vector(keys, rows, torch.int64))

        if rows <= self._small_rows:
            programs = ceil_div(rows, SMALL_THREADS)
            for some, launch in self._small:
                launch(
                    programs,
                    keys,
                    offsets,
                    status,
                    sources[some],
                    targets[some],
                    rows,
                    self._num_buckets,
                    *bounds,
                )
        else:
            self._tiled(keys, keys, sources, targets, offsets, bounds, status)
        for i in self._wide:
            self._gather_wide(columns[i], order, results[i])

    def _gather_wide(self, column: Any, order: Tensor, result: Tensor) -> None:
        rows, (word, width) = order.numel(), _row_shape(column, result)
        if 0 < width <= GATHERED_WORDS and all(each.is_contiguous() for each in (column, order, result)):
            columns = 1 << (width - 1).bit_length()
            source, target = (_as_words(each, word) for each in (column, result))
            launch = self._gathers(columns).variant(word)
            launch(ceil_div(rows * columns, _GATHERED), source, order, target, rows, width)
        else:
            _gather(column, order, result)


def _row_shape(column: Tensor, result: Tensor) -> tuple[int, int]:
    """The bytes in the largest word by which rows can move, and the words in a row."""
    size = column.nbytes // len(column)
    word = math.gcd(size, column.data_ptr(), result.data_ptr(), 8)
    return word, size // word


def _narrow_shapes(columns: _Columns, results: list[Tensor]) -> list[tuple[int, int]] | None:
    """Each column's `_row_shape`, if the scatter can take them all."""
    shapes = []
    for column, result in zip(columns, results, strict=True):
        word, width = (8, 1) if column is None else _row_shape(column, result)
        if not (0 < width <= SCATTERED_WORDS and word * width <= SCATTERED_BYTES and result.is_contiguous()):
            return None
        shapes.append((word, width))
    return shapes


def _as_words(column: Tensor | None, word: int) -> Pointer:
    return None if column is None else seen_as(as_bytes(contiguous(column)), INT_OF_SIZE[word])


def move_by_reference(ids: list[int], columns: _Columns, results: list[Tensor], offsets: Tensor) -> None:
    order, starts = map(offsets.new_tensor, reference.partition(ids, len(offsets) - 1))
    move_in_order(order, starts, columns, results, offsets)


def move_in_order(
    order: Tensor, starts: Tensor, columns: _Columns, results: list[Tensor], offsets: Tensor
) -> None:
    offsets.copy_(starts)
    for column, result in zip(columns, results, strict=True):
        _gather(column, order, result)


def _as_numbers(column: Tensor | None, dtype: torch.dtype) -> Pointer:
    return None if column is None else seen_as(contiguous(column), dtype)


def _gather(column: Tensor | None, order: Tensor, result: Tensor) -> None:
    if column is None:
        result.copy_(order)
    else:
        torch.index_select(as_integers(column), 0, order, out=as_integers(result))
