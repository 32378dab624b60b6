"""Seeded choices of shapes, layouts, options and kinds of data."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from bench.case import noise
from bitwarp.ops.tensors import ceil_div

_T = TypeVar("_T")
_PAGE = 4096  # bytes, of which a disk image holds data or zeros


class Job(NamedTuple):
    run: Callable[[], Any]
    check: Callable[[Any], bool]
    floor: Callable[[], Any] | None = None
    """torch's way, to time in place of the twin, where the shape itself decides the work."""


class Draw:
    """A choice depends on the seed and its own name alone. `size` is about the bytes that an input takes."""

    def __init__(self, seed: str, size: int, is_easy: bool = False) -> None:
        self.size, self._seed, self._is_easy = size, seed, is_easy
        self.settings: dict[str, Any] = {}
        self.traits: dict[str, Any] = {}
        """Those that aren't easy."""

    def twin(self) -> "Draw":
        return Draw(self._seed, self.size, is_easy=True)

    def __str__(self) -> str:
        chosen = self.settings | self.traits
        return ", ".join(f"{name} = {value}".replace("torch.", "") for name, value in chosen.items())

    def setting(self, name: str, *values: _T) -> _T:
        """A choice that the twin shares, as it changes the work."""
        return self.settings.setdefault(name, random.Random(f"{self._seed} {name}").choice(values))

    def trait(self, name: str, easy: _T, *awkward: _T) -> _T:
        """A choice that should cost little. Half are easy, so that a cliff comes with few suspects."""
        generator = random.Random(f"{self._seed} {name}")
        value = easy if self._is_easy or generator.random() < 0.5 else generator.choice(awkward)
        return value if value == easy else self.traits.setdefault(name, value)

    def data(self, count: int) -> Tensor:
        data = noise(count)
        kind = self.trait("data", "random", "zeros", "mostly zeros", "repeated records", "16 values")
        if kind == "repeated records":
            record = self.trait("record", 100, 7, 4096)
            return data[:record].repeat(ceil_div(count, record))[:count]
        if kind == "mostly zeros":
            return data * (noise(ceil_div(count, _PAGE)) < 26).repeat_interleave(_PAGE)[:count]
        return data & {"random": 255, "zeros": 0, "16 values": 15}[kind]

    def lay_out(self, tensor: Tensor, limbs: int = 0) -> Tensor:
        """The same values, placed otherwise. The last `limbs` dimensions are those of one element."""
        last = tensor.ndim - 1 - limbs
        layout = self.trait("layout", "dense", "misaligned", "strided", *["transposed"] * (last > 0))
        if layout == "misaligned":
            return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
        if layout == "strided":
            return torch.stack([tensor, tensor], last + 1).select(last + 1, 0)
        if layout == "transposed":
            return tensor.transpose(last - 1, last).contiguous().transpose(last - 1, last)
        return tensor.contiguous()

    def split(self, name: str, count: int, *lengths: int) -> tuple[int, int]:
        """About `count` items, as a number of rows and their length. The first length is the easy one."""
        length = self.trait(name, *(max(1, min(count, each)) for each in lengths))
        return max(1, count // length), length
