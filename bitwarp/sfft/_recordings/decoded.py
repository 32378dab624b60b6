"""What libsndfile decodes: FLAC, and WAV whose samples aren't plain integers."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from bitwarp.sfft._recordings.source import BLOCK_NUMBERS, Source

_UNKNOWN_LENGTH = 2**63 - 1
_NEED_DOUBLES = ("DOUBLE", "PCM_32")


class Decoded(Source):
    """libsndfile sees the bytes of `patches`, by their offsets, in place of the file's own."""

    def __init__(self, path: Path, kind: str, patches: Mapping[int, bytes]) -> None:
        self._path, self._kind, self._patches = path, kind, patches
        with self._open() as sound:
            if (sound.format == "FLAC") != (kind == "FLAC"):
                raise ValueError(f"it is not a {kind} file, but {sound.format_info}")
            length = sound.frames
            if length == _UNKNOWN_LENGTH:  # the encoder wrote to a pipe
                length = sum(map(len, sound.blocks_of(length)))
            elif kind == "FLAC" and length:
                _check_end(sound)
            super().__init__(length, float(sound.samplerate))

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._open() as sound:
            out, done = np.empty((sound.channels, stop - start), sound.float_type), 0
            if 0 < start < stop:
                sound.skip(start)
            for block in sound.blocks_of(stop - start):
                out[:, done : done + len(block)] = block.T
                done += len(block)
        if done < stop - start:
            raise ValueError(f"it is cut off or damaged, at {start + done:,} of its {self.length:,} samples")
        return out

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Sound"]:
        problem = f"it is not a usable {self._kind} file"
        try:
            with _Patched(self._path, self._patches) as file, _Sound(file) as sound:
                problem = "it is cut off or damaged"
                yield sound
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{problem}: {error.error_string.removeprefix('Error : ')}") from error


def _check_end(sound: "_Sound") -> None:
    """A FLAC file's size doesn't tell its length, so a cut shows only when the last sample is decoded."""
    with contextlib.suppress(soundfile.LibsndfileError):
        sound.seek(sound.frames - 1)
        if len(sound.read(1)):
            return
    raise ValueError(
        f"it is cut off or damaged: its header claims {sound.frames:,} samples, and the last can't be read"
    )


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Or soundfile would seek after each read, which fails at the end of a FLAC of unknown length."""
        return False

    @property
    def float_type(self) -> str:
        return "float64" if self.subtype in _NEED_DOUBLES else "float32"

    def skip(self, count: int) -> None:
        """Codecs such as GSM can only be decoded from their start."""
        if super().seekable():
            self.seek(count)
        else:
            for _ in self.blocks_of(count):
                pass

    def blocks_of(self, count: int) -> Iterator[np.ndarray]:
        """The next `count` samples, or those that are left, as arrays of (time, channel)."""
        step = BLOCK_NUMBERS // self.channels
        while count and len(block := self.read(min(step, count), self.float_type, always_2d=True)):
            count -= len(block)
            yield block


class _Patched(io.FileIO):
    def __init__(self, path: Path, patches: Mapping[int, bytes]) -> None:
        super().__init__(path)
        self.name = ""  # soundfile would take a file named *.raw to have no header
        self._bytes = {at + i: byte for at, patch in patches.items() for i, byte in enumerate(patch)}

    def readinto(self, buffer: Any) -> int:
        start, size = self.tell(), super().readinto(buffer) or 0
        for at, byte in self._bytes.items():
            if start <= at < start + size:
                memoryview(buffer)[at - start] = byte
        return size
