"""What libsndfile decodes: FLAC, and WAV with a codec.

It gets a descriptor, and never a Python file. It would read one through callbacks, which can't raise: a
Ctrl-C or a disk's error in one would pass for the end of the file.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import soundfile

from bitwarp._readers.recordings.file import File
from bitwarp._readers.recordings.source import BLOCK_NUMBERS, SINGLE, Source

_SYSTEM_ERROR = 2  # SF_ERR_SYSTEM
_DAMAGED = "it is cut off or damaged"


class Decoded(Source):
    """No codec here has more than 24 bits, so singles hold the samples."""

    def __init__(self, file: File, stream: BinaryIO, kind: str) -> None:
        """`stream` is the file's own, or a copy of it."""
        with _explained(f"it is not a usable {kind} file"):
            self._sound = _Sound(os.dup(stream.fileno()))  # its own, as it may close one that it can't read
        file.cleanup.enter_context(self._sound)
        self.can_seek = soundfile.SoundFile.seekable(self._sound)
        """Codecs such as GSM can only be decoded from their start."""
        super().__init__(self._sound.channels, self._sound.frames, 1, SINGLE, float(self._sound.samplerate))

    def read_into(self, out: np.ndarray, start: int) -> None:
        if out.size:
            self.skip_to(start)
            self.decode_into(out, start)

    def skip_to(self, start: int) -> None:
        with _explained(_DAMAGED):
            if not self.can_seek:
                for _ in self._blocks(0, start):
                    pass
            elif start:
                self._sound.seek(start)

    def decode_into(self, out: np.ndarray, start: int) -> None:
        """Fill `out` with the next samples. `start` is the sample at which the decoder stands."""
        with _explained(_DAMAGED):
            if self.channels == 1:
                for at in range(0, out.shape[1], BLOCK_NUMBERS):
                    self._fill(out[0, at : at + BLOCK_NUMBERS], start + at)
                return
            for at, block in self._blocks(start, out.shape[1]):
                out[:, at : at + len(block), 0] = block.T

    def _blocks(self, start: int, count: int) -> Iterator[tuple[int, np.ndarray]]:
        """The next `count` samples as arrays of (time, channel), each with the count before it."""
        step = BLOCK_NUMBERS // self.channels
        buffer = np.empty((min(step, count), self.channels), np.float32)
        for at in range(0, count, step):
            self._fill(block := buffer[: count - at], start + at)
            yield at, block

    def _fill(self, block: np.ndarray, start: int) -> None:
        if (done := self._sound.buffer_read_into(block, "float32")) < len(block):
            raise ValueError(f"{_DAMAGED}, at {start + done:,} of its {self.length:,} samples")


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Or soundfile would seek after each read, which fails at the end of a FLAC of unknown length."""
        return False


@contextlib.contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        if error.code == _SYSTEM_ERROR:  # libsndfile keeps the errno to itself
            raise OSError(errno.EIO, "the system failed to read it") from error
        raise ValueError(f"{problem}: {error.error_string.removeprefix('Error : ')}") from error
