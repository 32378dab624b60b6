"""What the kernels know about a polynomial and a window when they are compiled. They call it `R`."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Rolling:
    poly: int
    degree: int
    window: int
    skew: int
    """The bytes that pad the window to a multiple of 16."""
    leaving: int
    """x^(8 * window) mod `poly`: the weight of a byte as it leaves the window."""
    inverse: int
    """Barrett's constant, x^(degree + 64) div `poly`, without x^64."""
    images: tuple[int, ...]
    """What the tables XOR in for each bit of the overflowing byte, then for each of the leaving byte."""
