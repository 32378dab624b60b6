"""From a tensor's bytes to planes and back, by way of its difference from a base if it has one."""

import struct

NO_BASE, INTEGERS, FLOATS = range(3)
"""What a header says of the base: none, or how the elements are put in order."""


def split(data: bytes, width: int) -> list[bytes]:
    return _swap_top_bits([data[i::width] for i in range(width)])


def join(planes: list[bytes]) -> bytes:
    data = bytearray(len(planes) * len(planes[0]))
    for i, plane in enumerate(_swap_top_bits(planes)):
        data[i :: len(planes)] = plane
    return bytes(data)


def subtract(data: bytes, base: bytes, width: int, order: int) -> bytes:
    """Steps of 0, -1, 1, -2, 2 and so on become 0, 1, 2, 3, 4."""
    half, pairs = 1 << 8 * width - 1, zip(_ranks(data, width, order), _ranks(base, width, order), strict=True)
    steps = [(new - old + half) % (2 * half) - half for new, old in pairs]
    return _pack([2 * step if step >= 0 else -2 * step - 1 for step in steps], width)


def add(data: bytes, base: bytes, width: int, order: int) -> bytes:
    steps = [-(number + 1) // 2 if number % 2 else number // 2 for number in _unpack(data, width)]
    ranks = [(old + step) % 256**width for old, step in zip(_ranks(base, width, order), steps, strict=True)]
    return _pack(_ranks(_pack(ranks, width), width, order), width)


def _ranks(data: bytes, width: int, order: int) -> list[int]:
    """Neighbouring floats get neighbouring integers, in two's complement. This is its own inverse."""
    sign = 1 << 8 * width - 1
    return [each ^ sign - 1 if order == FLOATS and each & sign else each for each in _unpack(data, width)]


def _unpack(data: bytes, width: int) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // width}{'BHIQ'[width.bit_length() - 1]}", data)


def _pack(numbers: list[int], width: int) -> bytes:
    return struct.pack(f"<{len(numbers)}{'BHIQ'[width.bit_length() - 1]}", *numbers)


def _swap_top_bits(planes: list[bytes]) -> list[bytes]:
    """Exchange the top bits of the last two planes: in a float, the sign and a bit of the exponent."""
    if len(planes) == 1:
        return planes
    differences = [(low ^ high) & 0x80 for low, high in zip(planes[-2], planes[-1], strict=True)]
    return [*planes[:-2], *(bytes(map(int.__xor__, plane, differences)) for plane in planes[-2:])]
