"""A capture's packets, in batches."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from bitwarp._checks import INT64_MAX, check_choice
from bitwarp._files import as_path
from bitwarp._readers.captures.arrays import Bytes, Integers
from bitwarp._readers.captures.budget import Budget, Size
from bitwarp._readers.captures.decompression import import_xopen
from bitwarp._readers.captures.disk import MOST_READS
from bitwarp._readers.captures.jobs import Jobs
from bitwarp._readers.captures.layers import Outcome
from bitwarp._readers.captures.packing import MOST_COPIES, Packer
from bitwarp._readers.captures.payloads import Found, find_packets, may_hide_payloads
from bitwarp._readers.captures.reader import Reader
from bitwarp._readers.captures.records import Frames
from bitwarp._readers.captures.source import Input, PathOrFile, open_input
from bitwarp.ops.threads import Workers

_PROTOCOLS = {
    "frames": (),
    "payloads": (Outcome.TCP, Outcome.UDP),
    "tcp": (Outcome.TCP,),
    "udp": (Outcome.UDP,),
}

_MOST_SEARCHES = 2  # windows whose payloads are being found at once
_ROOM_FOR_A_PIPE, _MOST_ROOM = 1 << 28, 1 << 32  # set aside for a batch's data, which can still grow
_MOST_REASONS = 5  # that a warning names


class Batch(NamedTuple):
    data: Bytes
    offsets: Integers
    frame_numbers: Integers
    timestamps: Integers
    skipped: dict[str, int]
    num_shortened: int


def read_whole(path: PathOrFile, content: str, max_bytes: int | None, device: torch.device) -> Batch:
    """The whole capture as one batch. Its warnings point to the caller's caller."""
    protocols = _check(path, content)
    budget = Budget(protocols, max_bytes, device)
    with open_input(path) as input:
        try:
            batches = _Batches(input, protocols)
            batch = batches.read(INT64_MAX, budget.room(input), partial(budget.check, input))
        except MemoryError:
            batch = None  # and the error lets go of what was read
    if batch is None:
        raise ValueError(
            f"the capture in {input.name} takes more memory than is free on the host, though max_bytes "
            f"allows {budget.limit.bytes:,} bytes; stream_capture reads a file of any size"
        )
    batches.warn()
    return batch


def read_batches(path: PathOrFile, content: str, batch_bytes: int) -> Iterator[Batch]:
    """At least one batch, and only the last may be empty. The arguments are checked at once."""
    return _stream(path, _check(path, content), batch_bytes)


def _check(path: PathOrFile, content: str) -> tuple[Outcome, ...]:
    protocols = _PROTOCOLS[check_choice("content", content, list(_PROTOCOLS))]
    if not hasattr(path, "read") or isinstance(path, io.TextIOBase):
        as_path(path, "a str or a path, or an open binary file")
    import_xopen()
    return protocols


def _stream(path: PathOrFile, protocols: tuple[Outcome, ...], batch_bytes: int) -> Iterator[Batch]:
    """The generator behind `read_batches`. Its warnings point to the caller's caller."""
    with open_input(path) as input:
        batches = _Batches(input, protocols)
        read = partial(batches.read, batch_bytes, batch_bytes, lambda size: None)
        ready = [read()]  # a list, so that a batch isn't held while the next is read
        while not batches.reader.has_ended:
            yield ready.pop()
            ready.append(read())
    batches.warn()
    yield ready.pop()


class _Batches:
    """No thread outlasts a batch, so a stream may be dropped, or go on in a forked process."""

    def __init__(self, input: Input, protocols: tuple[Outcome, ...]) -> None:
        self._input, self._protocols, self.reader = input, protocols, Reader(input.source)
        self._num_frames = self._num_packets = self._num_shortened = 0
        self._skipped = Counter[str]()

    def read(self, batch_bytes: int, most_data: int, check: Callable[[Size], None]) -> Batch:
        """`check` gets each size that the batch is about to take."""
        reader, left = self.reader, batch_bytes
        room = min(most_data, self._input.size_on_disk or _ROOM_FOR_A_PIPE, _MOST_ROOM)
        with Workers(MOST_READS + _MOST_SEARCHES + MOST_COPIES) as workers:
            builder = _Builder(self._protocols, room, workers, check)
            while not reader.has_ended:
                frames, size = reader.read(left, workers)
                builder.add(frames, self._num_frames)
                self._num_frames, left = self._num_frames + len(frames.starts), left - size
                if reader.next_size > left and left < batch_bytes:
                    builder.settle()
                    if builder.num_packets:
                        break
                    left = batch_bytes
            builder.settle()
            if reader.is_cut_off or reader.damage:
                builder.skipped["damaged" if reader.damage else "cut off"] += 1
            batch = builder.finish()
            self._input.source.settle()
        self._num_packets += builder.num_packets
        self._num_shortened += builder.num_shortened
        self._skipped.update(builder.skipped)
        return batch

    def warn(self) -> None:
        name, reader, messages = self._input.name, self.reader, []
        if reader.is_cut_off or reader.damage:
            state = f"damaged ({reader.damage})" if reader.damage else "cut off"
            messages.append(f"{name} is {state} after {self._num_frames:,} whole frames, which were kept")
        if self._num_shortened:
            share = f"{self._num_shortened:,} of its {self._num_packets:,} packets"
            messages.append(f"{name} holds only the start of {share}")
        if unopened := [each for each in self._skipped.most_common() if may_hide_payloads(each[0])]:
            reasons = "; ".join(f"{count:,} for {reason}" for reason, count in unopened[:_MOST_REASONS])
            share = f"{sum(count for _, count in unopened):,} of its {self._num_frames:,} frames"
            messages.append(f"{name} may have payloads in {share}, which were skipped: {reasons}")
        for message in messages:
            warnings.warn(message, stacklevel=4)


class _Builder:
    def __init__(
        self, protocols: tuple[Outcome, ...], room: int, workers: Workers, check: Callable[[Size], None]
    ) -> None:
        self._protocols, self._check, self._size = protocols, check, Size()
        self._packer = Packer(room, workers)
        self._searches = Jobs[tuple[Frames, int, Found]](workers)
        self._numbers: list[Integers] = [np.empty(0, np.int64)]
        self._timestamps = self._numbers.copy()
        self.skipped = Counter[str]()
        self.num_packets = self.num_shortened = 0

    def add(self, frames: Frames, first_number: int) -> None:
        """Start to look for their packets, which count only once they have settled."""
        self.settle(but=_MOST_SEARCHES - 1)
        self._searches.start(
            lambda: (frames, first_number, find_packets(frames, self._protocols)), len(frames.buffer)
        )

    def settle(self, but: int = 0) -> None:
        """Take in the packets of all `but` the latest windows."""
        for frames, first_number, found in self._searches.finish(but):
            self._size = self._size.plus(found)
            self._check(self._size)
            rows, starts, ends, skipped, num_shortened = found
            self.skipped.update(skipped)
            if frames.num_unknown_blocks:
                self.skipped["custom or unknown block"] += frames.num_unknown_blocks
            if len(rows):
                self._packer.add(frames.buffer, starts, ends)
                self._numbers.append(first_number + rows)
                self._timestamps.append(frames.timestamps[rows])
                self.num_packets += len(rows)
                self.num_shortened += num_shortened

    def finish(self) -> Batch:
        """The packets that have settled."""
        numbers, timestamps = np.concatenate(self._numbers), np.concatenate(self._timestamps)
        return Batch(*self._packer.finish(), numbers, timestamps, dict(self.skipped), self.num_shortened)
