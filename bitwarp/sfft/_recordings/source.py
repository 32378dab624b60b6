"""What every format gives."""

import stat
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

# Samples are converted so many numbers at a time, which bounds the memory beside the result.
BLOCK_NUMBERS = 1 << 20


class Source(ABC):
    """A recording whose header has been read. It holds no open file."""

    def __init__(self, length: int, sample_rate: float | None = None) -> None:
        self.length, self.sample_rate = length, sample_rate
        """The length counts the whole samples of one channel that the file really has."""
        self.warnings: list[str] = []

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """The samples within these bounds, as (channels, stop - start), with full scale at 1."""

    def center_frequency(self, start: int, stop: int) -> float | None:
        return None


def size_of(path: Path) -> int:
    """Asked before a file is opened, as opening a pipe would wait for its writer."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is a folder, a pipe or a device, and a recording must be a regular file")
    if status.st_size == 0:
        raise ValueError("the file is empty")
    return status.st_size


def cut_within_a_sample(length: int) -> str:
    return f"it is cut off within a sample, after {length:,} whole ones"
