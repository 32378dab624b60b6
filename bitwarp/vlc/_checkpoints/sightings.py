"""The tensors that this process has seen go into checkpoints, or come out of them.

A tensor is known by a sample of its values, so a copy is known too, and nothing is kept alive. There is no
lock, as a signal handler can't wait for one: the tables are copied in one step before they are gone through.
"""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from bitwarp._virtual import Virtual, address_of, memory_of
from bitwarp.ops.memory import as_bytes
from bitwarp.ops.private import version_of
from bitwarp.ops.tensors import as_integers

_MOST_FILES = 64
_LEAST_SAMPLED, _ONE_IN = 256, 8192  # elements
_USUAL = torch.bfloat16, torch.float16, torch.float32  # every op takes them as they are

Stamp = tuple[int, int, int, int]
"""It tells a file from any other, under whatever name."""


class File(NamedTuple):
    path: str
    stamp: Stamp


Needs = frozenset[File | None]
"""The files that it takes to load a tensor. None stands for a base that came from somewhere else."""
ELSEWHERE: Needs = frozenset([None])


class Origin(NamedTuple):
    """A base's mark, and what it takes to load that base."""

    mark: int
    needs: Needs


class Sighting(NamedTuple):
    mark: int
    version: int


_files: dict[File, dict[int, Needs]] = {}
_memory: WeakKeyDictionary[UntypedStorage, dict[Hashable, Sighting]] = WeakKeyDictionary()


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


def note(
    path: str, status: os.stat_result, tensors: Sequence[Tensor], bases: Sequence[Origin | None]
) -> None:
    """The file holds these tensors, each whole or against a base."""
    file = File(os.path.realpath(path), stamp_of(status))
    alone, held = frozenset([file]), {}
    with_base = functools.cache(alone.union)
    for tensor, mark, base in zip(tensors, marks_of(tensors), bases, strict=True):
        seen = Sighting(mark, version_of(tensor))
        _memory.setdefault(memory_of(tensor).untyped_storage(), {})[_place_of(tensor)] = seen
        if base != (mark, ELSEWHERE):  # or else it is still there when this file is gone
            held[mark] = with_base(base.needs) if base else alone
    if held:
        _files[file] = _files.pop(file, {}) | held
        for each in list(_files)[:-_MOST_FILES]:
            _files.pop(each, None)


def last_seen(tensor: Tensor) -> Sighting | None:
    """The latest sighting of this very memory, and not of a copy."""
    return _memory.get(memory_of(tensor).untyped_storage(), {}).get(_place_of(tensor))


def ways_to(mark: int) -> frozenset[Needs]:
    """What it takes to load such a tensor, from each file that was seen to hold one."""
    return frozenset([held[mark] for held in list(_files.values()) if mark in held])


@torch.no_grad()
def marks_of(tensors: Sequence[Tensor]) -> list[int]:
    """Hashes of their dtypes, their shapes and evenly spaced elements. It syncs for each device and dtype."""
    kinds, marks = defaultdict(list), [0] * len(tensors)
    for i, tensor in enumerate(tensors):
        kinds[tensor.device, tensor.dtype].append(i)
    for (_, dtype), numbers in kinds.items():
        own, sizes = [tensors[i] for i in numbers], [0]
        samples = list(map(_sample, own if dtype in _USUAL else map(_as_words, own)))
        sizes += itertools.accumulate([each.nbytes for each in samples])
        data = as_bytes(torch.cat(samples)).cpu().numpy().tobytes()
        for i, tensor, start, end in zip(numbers, own, sizes, sizes[1:], strict=False):
            marks[i] = hash((dtype, tensor.shape, data[start:end]))
    return marks


def _as_words(tensor: Tensor) -> Tensor:
    return as_integers(tensor.resolve_conj().resolve_neg())


def _sample(tensor: Tensor) -> Tensor:
    if isinstance(tensor, Virtual):  # or `cat` would make the values of all at once
        return _sample(tensor.clone()).clone()
    size = tensor.numel()
    step = size // (_LEAST_SAMPLED + size // _ONE_IN) | 1  # odd, so that it doesn't keep to one column
    if tensor.is_contiguous():
        return tensor if step == 1 == tensor.ndim else tensor.as_strided((size // step,), (step,))
    places = torch.arange(size // step, device=tensor.device) * step
    return tensor[torch.unravel_index(places, tensor.shape)]


def _place_of(tensor: Tensor) -> Hashable:
    return address_of(tensor), tensor.nbytes
