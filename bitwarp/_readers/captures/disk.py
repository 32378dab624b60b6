"""An uncompressed file on disk, which other threads read a block ahead.

A mapping would save a copy, but it ends the process with `SIGBUS` if the file is truncated. Each block starts
a little before the last one ends, so that a record which straddles the two lies whole in the second:

    block   [--o--o---o--o--o-]
    next                  [-o--o---o--o--o--]
"""

import os
import weakref
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from bitwarp._files import read_at
from bitwarp._readers.captures.arrays import Bytes
from bitwarp._readers.captures.jobs import Jobs
from bitwarp.ops.threads import Workers

MOST_READS = 4  # that fill one block side by side
_LEAST_READ = 1 << 21  # bytes
_OVERLAP = 1 << 17  # more than an ordinary record
_WITNESS = 1 << 12  # bytes that are read twice, to see that the file is still the same


class _Block(NamedTuple):
    start: int
    data: Bytes
    reads: Jobs[None]

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class DiskSource:
    """The file may grow while it is read. If it shrinks or is replaced, that raises `ValueError`."""

    def __init__(self, file: BinaryIO, name: str, position: int) -> None:
        self.name, self._file, self._position = name, file, position
        self._size = 0
        self._buffers = _Buffers()
        self._block = self._start_block(position, 0, Workers(0))
        self._ahead: _Block | None = None

    def peek(self, least: int, most: int, workers: Workers) -> Bytes:
        if self._block.end < self._position + least:
            self._next_block(least, most, workers)
        data = self._block.data[self._position - self._block.start :][:most]
        self._file.seek(self._position + len(data))  # as if it had been read
        return data

    def advance(self, size: int) -> None:
        self._position += size

    def read_ahead(self, size: int, workers: Workers) -> None:
        if self._ahead is None and size > _OVERLAP and self._block.end < self._size:
            start = max(self._block.end - _OVERLAP, self._position)
            self._ahead = self._start_block(start, size + _OVERLAP, workers)

    def settle(self) -> None:
        if self._ahead is not None:
            self._ahead.reads.finish()

    def vouch(self, fault: str) -> None:
        """Damage to a plain file doesn't spread to other packets."""

    def _next_block(self, least: int, most: int, workers: Workers) -> None:
        self.settle()
        block, self._ahead = self._ahead, None
        if block is None or not block.start <= self._position <= block.end - least:
            block = self._start_block(self._position, max(most, _OVERLAP), workers)
            block.reads.finish()
        witness = self._block.data[-_WITNESS:].tobytes()
        if os.pread(self._file.fileno(), len(witness), self._block.end - len(witness)) != witness:
            raise self._refusal()
        self._block = block

    def _start_block(self, start: int, size: int, workers: Workers) -> _Block:
        earlier, self._size = self._size, os.fstat(self._file.fileno()).st_size
        if self._size < earlier:
            raise self._refusal()
        size = max(min(size, self._size - start), 0)
        block = _Block(start, self._buffers.take(size), Jobs(workers))
        step = max(-(-size // MOST_READS), _LEAST_READ)
        for first in range(0, size, step):
            part = block.data[first : first + step]
            block.reads.start(partial(self._fill, part, start + first), len(part))
        return block

    def _fill(self, part: Bytes, position: int) -> None:
        if not read_at(self._file.fileno(), part.data, position):
            raise self._refusal()

    def _refusal(self) -> ValueError:
        return ValueError(f"{self.name} was truncated or rewritten while it was read")


class _Buffers:
    """Memory that is used again once no view of it is left, as fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._lent: list[tuple[Bytes, weakref.ref[Bytes]]] = []

    def take(self, size: int) -> Bytes:
        free = next((i for i, (_, loan) in enumerate(self._lent) if loan() is None), None)
        memory = None if free is None else self._lent.pop(free)[0]
        if memory is None or len(memory) < size:
            memory = np.empty(size + size // 8, np.uint8)  # blocks differ a little in size
        loan = np.frombuffer(memory.data[:size], np.uint8)  # its views keep it alive, and not just `memory`
        self._lent.append((memory, weakref.ref(loan)))
        return loan
