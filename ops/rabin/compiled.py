"""The references' own loops for cutting chunks, as numba compiles them. Its integers are int64s, and wrap."""

from collections.abc import Callable

import numba
import numpy as np
from numba.extending import register_jitable

from bitwarp.reference import polynomial, rabin, xet

register_jitable(rabin.move_on)
_cut_by_rabin, _cut_by_gear = numba.njit(nogil=True)(rabin.cut), numba.njit(nogil=True)(xet.cut)
_GEAR = np.array(xet.GEAR, np.uint64).view(np.int64)


def prepare(function: str) -> None:
    """Have numba compile both, by running them on no work."""
    chunker(0x11B, 1, 0, 1, 1)(b"")
    xet_chunk(b"")


def chunker(poly: int, window: int, *limits: int) -> Callable[[bytes], list[int]]:
    overflowing, leaving = map(np.array, rabin.tables(poly, window))
    return lambda data: _cut_by_rabin(
        _array(data), overflowing, leaving, polynomial.degree(poly), window, *limits
    )


def xet_chunk(data: bytes) -> list[int]:
    return _cut_by_gear(_array(data), _GEAR, -1)


def _array(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)
