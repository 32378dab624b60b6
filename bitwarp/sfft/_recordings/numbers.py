"""Stored numbers, as floats with full scale at 1."""

from typing import NamedTuple

import numpy as np

_FLOAT32_BITS = 24
_UNSIGNED_IQ_ZERO = 127.5  # the converter of an RTL-SDR has no code for zero


class Number(NamedTuple):
    kind: str
    """As in NumPy: "i", "u" or "f"."""
    size: int
    """In bytes. Integers may have sizes that NumPy lacks, such as 3."""
    order: str
    """The byte order, "<" or ">"."""

    @property
    def float_type(self) -> type[np.floating]:
        """Singles, if they hold every such number exactly."""
        fits = self.size <= 4 if self.kind == "f" else 8 * self.size <= _FLOAT32_BITS
        return np.float32 if fits else np.float64

    def view(self, data: np.ndarray) -> np.ndarray:
        """The numbers in these bytes. One of an odd size fills the top of the next wider integer."""
        size = self.size if self.kind == "f" else 1 << (self.size - 1).bit_length()
        if size > self.size:
            wide = np.zeros((data.size // self.size, size), np.uint8)
            top = slice(size - self.size, size) if self.order == "<" else slice(self.size)
            wide[:, top] = data.reshape(-1, self.size)
            data = wide
        return data.reshape(-1).view(f"{self.order}{self.kind}{size}")


def scale_into(out: np.ndarray, numbers: np.ndarray, is_iq: bool) -> None:
    out[...] = numbers
    if numbers.dtype.kind == "f":
        return
    is_unsigned, half = numbers.dtype.kind == "u", 2.0 ** (8 * numbers.itemsize - 1)
    if is_unsigned and is_iq and numbers.itemsize == 1:
        half = _UNSIGNED_IQ_ZERO
    if is_unsigned:
        out -= half
    out /= half
