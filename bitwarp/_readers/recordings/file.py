"""A file that is opened once for a whole call, so that its header and its samples belong together."""

import io
import os
import stat
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bitwarp._files import read_at

_HEAD_BYTES = 4096  # most headers lie within these, and so take one read
_CUT_SHORT = "it was cut short while it was being read"


class File:
    """It is never mapped, as a mapped file that is truncated ends the process.

    Its reads leave the position of `stream` alone, for libsndfile.
    """

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        if not stat.S_ISREG(os.stat(path).st_mode):  # asked first, as opening a pipe waits for its writer
            raise ValueError("it is a folder, a pipe or a device, and a recording must be a regular file")
        self.path, self.stream = path, cleanup.enter_context(io.FileIO(path))
        self.cleanup = cleanup
        """It closes this file, and whatever is opened to read it."""
        status = os.fstat(self.stream.fileno())
        self.size, self._written = status.st_size, status.st_mtime_ns
        if self.size == 0:
            raise ValueError("the file is empty")
        self.head = self._read(0, min(_HEAD_BYTES, self.size))

    def read(self, at: int, count: int) -> bytes:
        """`count` bytes from offset `at`, or fewer if they would reach past `size`."""
        end = min(at + count, self.size)
        return self.head[at:end] if end <= max(at, len(self.head)) else self._read(at, end - at)

    def _read(self, at: int, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := os.pread(self.stream.fileno(), count - len(data), at + len(data))):
                raise ValueError(_CUT_SHORT)
            data += more
        return data

    def fill(self, out: np.ndarray, at: int) -> None:
        """Fill `out`, a row of bytes, from offset `at`."""
        if not read_at(self.stream.fileno(), out.data, at):
            raise ValueError(_CUT_SHORT)

    def check_unchanged(self) -> None:
        """It may have grown, as it does while a recorder writes it."""
        status = os.fstat(self.stream.fileno())
        if status.st_size < self.size:
            raise ValueError(_CUT_SHORT)
        if status.st_size == self.size and status.st_mtime_ns != self._written:
            raise ValueError("it was rewritten while it was being read")
