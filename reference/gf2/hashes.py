"""GHASH (NIST SP 800-38D) and POLYVAL (RFC 8452). Zeros pad the message to whole blocks."""

from bitwarp.reference.gf2 import field

BLOCK = 16
GHASH_MODULUS = 1 << 128 | 0x87
POLYVAL_MODULUS = 1 << 128 | 1 << 127 | 1 << 126 | 1 << 121 | 1
POLYVAL_SCALE = field.power(0b10, -128, POLYVAL_MODULUS)
"""POLYVAL's product of a and b is a * b * x^-128."""

_REFLECTED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _absorb(state: bytes, message: bytes, point: int, modulus: int) -> bytes:
    value = int.from_bytes(state, "little")
    for start in range(0, len(message), BLOCK):
        value = field.mul(value ^ int.from_bytes(message[start : start + BLOCK], "little"), point, modulus)
    return value.to_bytes(BLOCK, "little")


def ghash(key: bytes, message: bytes, state: bytes = bytes(BLOCK)) -> bytes:
    """The top bit of a block's first byte is its x^0."""
    key, message, state = (data.translate(_REFLECTED) for data in (key, message, state))
    return _absorb(state, message, int.from_bytes(key, "little"), GHASH_MODULUS).translate(_REFLECTED)


def polyval(key: bytes, message: bytes, state: bytes = bytes(BLOCK)) -> bytes:
    """The lowest bit of a block's first byte is its x^0."""
    point = field.mul(int.from_bytes(key, "little"), POLYVAL_SCALE, POLYVAL_MODULUS)
    return _absorb(state, message, point, POLYVAL_MODULUS)
