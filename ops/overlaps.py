"""Which tensors share memory, whatever their strides."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Footprint(NamedTuple):
    """Where a tensor lies, in bytes."""

    number: int
    start: int
    itemsize: int
    shape: Sequence[int]
    strides: Sequence[int]

    def width(self, period: int = 0) -> int:
        """From its first byte to its end. With a `period`, addresses that are so far apart count as one."""
        steps = zip(self.shape, self.strides, strict=True)
        return self.itemsize + sum([(n - 1) * step for n, step in steps if not period or step % period])

    def as_array(self) -> np.ndarray:
        """An array that must never be read, as the address may be a GPU's."""
        interface = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"data": (self.start, True)}))


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last."""
    return 1 + sum([(size - 1) * stride for size, stride in zip(shape, strides, strict=True)])


def overlapping(tensors: Sequence[Tensor]) -> Iterator[tuple[int, int]]:
    """The numbers of each two that have a byte in common, the lower first. They must be on one device."""
    for suspects in _suspects(enumerate(tensors)):
        arrays = {footprint.number: footprint.as_array() for footprint in sorted(suspects)}
        pairs = itertools.combinations(arrays, 2)
        yield from ((i, j) for i, j in pairs if np.shares_memory(arrays[i], arrays[j]))


def overlapping_groups(tensors: Sequence[Tensor]) -> list[list[int]]:
    """The numbers of those that overlaps join, directly or through others, in order. On any devices."""
    storages = sorted([(each.data_ptr(), each.nbytes()) for each in map(Tensor.untyped_storage, tensors)])
    if all(start + size <= following for (start, size), (following, _) in itertools.pairwise(storages)):
        return []
    by_device = defaultdict(list)
    for number, tensor in enumerate(tensors):
        by_device[tensor.device].append((number, tensor))
    found = []
    for suspects in itertools.chain.from_iterable(map(_suspects, by_device.values())):
        groups: list[dict[int, np.ndarray]] = []
        # A buffer comes before its many views, so each of those joins it at the first comparison.
        for footprint in sorted(suspects, key=lambda each: -each.width()):
            array = footprint.as_array()
            met = [each for each in groups if any(np.shares_memory(array, other) for other in each.values())]
            joined = met[0] if met else {}
            for each in met[1:]:
                joined.update(each)
                each.clear()
            joined[footprint.number] = array
            groups = [*filter(None, groups)] if met else [*groups, joined]
        found += [sorted(each) for each in groups if len(each) > 1]
    return sorted(found)


def _suspects(tensors: Iterable[tuple[int, Tensor]]) -> Iterator[list[Footprint]]:
    """Groups that may have overlaps within them, and have none between them."""
    footprints = []
    for number, tensor in tensors:
        if tensor.is_contiguous():
            if size := tensor.nbytes:
                footprints.append(Footprint(number, tensor.data_ptr(), 1, (size,), (1,)))
        elif tensor.numel():
            long = [
                (n, step * tensor.itemsize)
                for n, step in zip(tensor.shape, tensor.stride(), strict=True)
                if n > 1
            ]
            shape, strides = zip(*long, strict=True)
            footprints.append(Footprint(number, tensor.data_ptr(), tensor.itemsize, shape, strides))
    for group in _groups(footprints, 0):
        # Slices of one cache interleave, so their reaches all meet. They come apart modulo a stride.
        groups = [group]
        for period in sorted(filter(None, group[0].strides), reverse=True):
            groups = [part for each in groups for part in _groups(each, period)]
        yield from groups


def _groups(footprints: list[Footprint], period: int) -> list[list[Footprint]]:
    """Those whose reaches meet, in groups of two or more."""
    origin, spans = min((each.start for each in footprints), default=0), []
    for each in footprints:
        start, end = each.start, each.start + each.width(period)
        shift = (start - origin) // period * period if period else 0
        if period and end - shift > origin + period:  # it wraps round, and so may meet any
            return [footprints]
        spans.append((start - shift, end - shift, each))
    groups: list[list[Footprint]] = []
    reached = 0
    for start, end, each in sorted(spans):
        if start >= reached:
            groups.append([])
        groups[-1].append(each)
        reached = max(reached, end)
    return [group for group in groups if len(group) > 1]
