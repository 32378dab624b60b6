"""Samples that lie in a file as an array of numbers, in one run of bytes or several."""

import math
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bitwarp.sfft._recordings.numbers import Number, scale_into
from bitwarp.sfft._recordings.source import BLOCK_NUMBERS, Source

AXES = ("channel", "time", "iq")
_LEAST_BLOCK = 4096  # samples. With channels stored one after another, a block takes a read for each


class Layout(NamedTuple):
    """An array of `channels` by some length by `parts`, which is 2 for I and Q, or else 1."""

    number: Number
    channels: int
    parts: int
    axes: tuple[str, ...] = ("time", "channel", "iq")
    """All of `AXES`, in the order of the file: the last varies fastest."""

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel."""
        return self.channels * self.parts * self.number.size

    def shape(self, length: int) -> list[int]:
        return [{"channel": self.channels, "time": length, "iq": self.parts}[axis] for axis in self.axes]


class Run(NamedTuple):
    """An array of `length` samples, from the byte `offset` on."""

    offset: int
    length: int


class Plain(Source):
    def __init__(
        self, path: Path, layout: Layout, runs: Sequence[Run], sample_rate: float | None = None
    ) -> None:
        super().__init__(sum(run.length for run in runs), sample_rate)
        self.path, self._layout, self._runs = path, layout, runs

    def read(self, start: int, stop: int) -> np.ndarray:
        number, channels, parts, _ = self._layout
        out = np.empty((channels, stop - start, parts), number.float_type)
        step, first = max(BLOCK_NUMBERS // (channels * parts), _LEAST_BLOCK), 0
        with self.path.open("rb") as file:
            for run in self._runs:
                end = min(stop, first + run.length)
                for at in range(max(start, first), end, step):
                    count = min(step, end - at)
                    block = self._block(file, run, at - first, count)
                    scale_into(out[:, at - start : at - start + count], block, is_iq=parts == 2)
                first += run.length
        return (out.view(np.result_type(out, np.complex64)) if parts == 2 else out)[..., 0]

    def _block(self, file: BufferedReader, run: Run, start: int, count: int) -> np.ndarray:
        """In the order of `AXES`. Each index of the axes before time has a row of its own in the file."""
        layout = self._layout
        shape = layout.shape(count)
        rows = math.prod(shape[: layout.axes.index("time")])
        stride = layout.frame_bytes // rows
        data = np.empty((rows, count * stride), np.uint8)
        for i, row in enumerate(data):
            file.seek(run.offset + (i * run.length + start) * stride)
            if file.readinto(row.data) < len(row):
                raise ValueError("it was cut short while it was being read")
        return layout.number.view(data).reshape(shape).transpose([layout.axes.index(axis) for axis in AXES])
