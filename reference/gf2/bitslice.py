"""The bitsliced layout: `planes[tile][i][w]` is a 32-bit word of coefficients of x^i.

Its bit j belongs to element `1024 * tile + 32 * j + w`. Zeros pad the last tile.
"""

from collections.abc import Sequence

WORDS = 32
TILE = 32 * WORDS


def _transpose(rows: Sequence[int], width: int) -> list[int]:
    return [sum((row >> i & 1) << j for j, row in enumerate(rows)) for i in range(width)]


def bitslice(elements: Sequence[int], n: int) -> list[int]:
    """The words of every plane, flattened."""
    words = []
    for first in range(0, len(elements), TILE):
        columns = [_transpose(elements[first + w : first + TILE : WORDS], n) for w in range(WORDS)]
        words += [word for plane in zip(*columns, strict=True) for word in plane]
    return words


def unbitslice(words: Sequence[int], n: int) -> list[int]:
    """The elements of every tile, padding included."""
    elements = []
    for first in range(0, len(words), n * WORDS):
        columns = [_transpose(words[first + w : first + n * WORDS : WORDS], 32) for w in range(WORDS)]
        elements += [element for row in zip(*columns, strict=True) for element in row]
    return elements
