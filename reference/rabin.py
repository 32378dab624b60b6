"""Rabin fingerprints: a window of bytes, read as a polynomial with its first byte highest, mod `poly`."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from bitwarp.reference import polynomial


def fingerprint(window: bytes, poly: int) -> int:
    return polynomial.remainder(int.from_bytes(window, "big"), poly)


@functools.lru_cache(maxsize=16)
def _multiples(power: int, poly: int) -> list[int]:
    """Each byte times x^power, mod `poly`."""
    unit = polynomial.remainder(1 << power, poly)
    return [polynomial.remainder(polynomial.multiply(unit, byte), poly) for byte in range(256)]


def tables(poly: int, window: int) -> tuple[list[int], list[int]]:
    """What a byte is worth when it is pushed past x^degree, and when it leaves the window."""
    return _multiples(polynomial.degree(poly), poly), _multiples(8 * window, poly)


def move_on(
    value: int, new: int, old: int, overflowing: Sequence[int], leaving: Sequence[int], degree: int
) -> int:
    """The next window's fingerprint: times x^8, plus the byte that enters, less the one that leaves."""
    overflow = value >> degree - 8
    return ((value ^ overflow << degree - 8) << 8 | new) ^ overflowing[overflow] ^ leaving[old]


def slide(data: bytes | memoryview, poly: int, window: int) -> Iterator[tuple[int, int]]:
    """The last position and the fingerprint of every window, each found from the one before."""
    degree, (overflowing, leaving), value = polynomial.degree(poly), tables(poly, window), 0
    for position, (new, old) in enumerate(zip(data, itertools.chain(bytes(window), data), strict=False)):
        value = move_on(value, new, old, overflowing, leaving, degree)
        if position >= window - 1:
            yield position, value


def fingerprints(
    data: bytes, offsets: Sequence[int], poly: int, window: int, mask_bits: int, max_per_packet: int | None
) -> tuple[list[int], list[int], list[int]]:
    """The values and positions of the windows whose low `mask_bits` are zero, and each packet's share."""
    values: list[int] = []
    positions: list[int] = []
    shares = [0]
    for start, end in itertools.pairwise(offsets):
        hits = (hit for hit in slide(data[start:end], poly, window) if hit[1] % (1 << mask_bits) == 0)
        for position, value in itertools.islice(hits, max_per_packet):
            positions.append(position)
            values.append(value)
        shares.append(len(values))
    return values, positions, shares


def chunk(data: bytes, poly: int, window: int, mask_bits: int, min_size: int, max_size: int) -> list[int]:
    """A chunk ends with the first hit from `min_size` bytes on, at `max_size`, or with the data."""
    return cut(data, *tables(poly, window), polynomial.degree(poly), window, mask_bits, min_size, max_size)


def cut(
    data: Any,
    overflowing: Any,
    leaving: Any,
    degree: int,
    window: int,
    mask_bits: int,
    min_size: int,
    max_size: int,
) -> list[int]:
    """`chunk`'s loop, in which no number passes 63 bits, so that numba can compile it too."""
    ends, start, mask = [], 0, ~(-1 << mask_bits)
    while start < len(data):
        end, value = start + min(max_size, len(data) - start), 0
        first = start + min(min_size - window, end - start)
        for at in range(first, end):
            old = data[at - window] if at - first >= window else 0
            value = move_on(value, data[at], old, overflowing, leaving, degree)
            if value & mask == 0 and at - first >= window - 1:
                end = at + 1
                break
        ends.append(end)
        start = end
    return ends


def duplicates(data: bytes, offsets: Sequence[int]) -> list[int]:
    """For each packet, the index of the first one with the same bytes."""
    firsts: dict[bytes, int] = {}
    return [
        firsts.setdefault(data[start:end], i) for i, (start, end) in enumerate(itertools.pairwise(offsets))
    ]


def number(known: dict[bytes, int], digests: Sequence[bytes]) -> list[int]:
    """Each digest's number. A new one is added to `known` with the next."""
    return [known.setdefault(digest, len(known)) for digest in digests]
