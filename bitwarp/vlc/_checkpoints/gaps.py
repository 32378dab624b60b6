"""Closing the gaps in a stretch of memory, so that its views share the same elements in less room."""

import itertools
import math
from collections.abc import Sequence

import torch

from bitwarp.ops.overlaps import Footprint
from bitwarp.vlc._checkpoints.memory import View


def without_gaps(views: Sequence[View], kinds: Sequence[tuple[torch.dtype, Sequence[int]]]) -> list[View]:
    """`kinds` has each view's dtype and shape.

    The stretch is seen as a matrix for each length of row that the strides suggest, the shortest first and
    the whole stretch last. Each time, the columns that no view touches are taken out.
    """
    layouts = [
        Footprint(
            i, view.offset * dtype.itemsize, dtype.itemsize, shape, [dtype.itemsize * n for n in view.strides]
        )
        for i, (view, (dtype, shape)) in enumerate(zip(views, kinds, strict=True))
    ]
    steps = {
        n for each in layouts for size, n in zip(each.shape, each.strides, strict=True) if size > 1 and n
    }
    periods = sorted(set(itertools.accumulate(sorted(steps, reverse=True), math.gcd)), reverse=True)
    while periods:
        layouts, narrower = _narrowed(layouts, period := periods.pop())
        periods = [each // period * narrower for each in periods]
    layouts, _ = _narrowed(layouts, max(each.start + each.width() for each in layouts))
    return [
        view._replace(offset=start // itemsize, strides=tuple([n // itemsize for n in strides]))
        for view, (_, start, itemsize, _, strides) in zip(views, layouts, strict=True)
    ]


def _narrowed(layouts: list[Footprint], period: int) -> tuple[list[Footprint], int]:
    """Without the unused columns of rows that are `period` long, and the rows' new length."""
    unit = max(each.itemsize for each in layouts)  # so that every element stays aligned
    spans = sorted([(each.start % period, each.width(period)) for each in layouts])
    reached = max(0, max(map(sum, spans)) - period)  # a view may run on into the next row
    moved, cut = {}, 0
    for column, width in [*spans, (period, 0)]:
        cut += max(0, column - reached) // unit * unit
        moved[column], reached = column - cut, max(reached, column + width)
    narrower = moved[period]
    return [
        each._replace(
            start=each.start // period * narrower + moved[each.start % period],
            strides=[n if n % period else n // period * narrower for n in each.strides],
        )
        for each in layouts
    ], narrower
