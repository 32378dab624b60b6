"""The bitstream: codewords end to end, most significant bit first, padded with zeros to a whole byte."""

import itertools
from collections.abc import Sequence

from bitwarp.reference.vlc.codebook import bit_strings

SEGMENT = 256
TILE = 128 * SEGMENT
END_MODULUS = 1 << 16


def encode(symbols: Sequence[int], codewords: Sequence[int], lengths: Sequence[int]) -> bytes:
    words = bit_strings(codewords, lengths)
    bits = "".join([words[symbol] for symbol in symbols])
    bits += "0" * (-len(bits) % 8)
    return int(bits or "0", 2).to_bytes(len(bits) // 8, "big")


def index(symbols: Sequence[int], lengths: Sequence[int]) -> tuple[list[int], list[int]]:
    """The bit at which each tile starts, then the total; and the bit at which each segment ends, mod 2^16."""
    positions = [0, *itertools.accumulate(lengths[symbol] for symbol in symbols)]
    ends = [positions[min(first + SEGMENT, len(symbols))] for first in range(0, len(symbols), SEGMENT)]
    return positions[:-1:TILE] + positions[-1:], [end % END_MODULUS for end in ends]


def decode_tile(
    stream: bytes,
    start: int,
    ends: Sequence[int],
    count: int,
    codewords: Sequence[int],
    lengths: Sequence[int],
) -> list[int] | None:
    """`count` symbols from bit `start`, or None if the stream, the index and the code don't agree."""
    if start < 0:
        return None
    symbol_of = {word: symbol for symbol, word in bit_strings(codewords, lengths).items()}
    sizes = sorted({len(word) for word in symbol_of})
    bits = "".join([f"{byte:08b}" for byte in stream[start // 8 : start // 8 + 4 * count + 1]])[start % 8 :]
    symbols: list[int] = []
    position = 0
    for end in ends:
        for _ in range(min(SEGMENT, count - len(symbols))):
            word = next(
                (word for size in sizes if (word := bits[position : position + size]) in symbol_of), None
            )
            if word is None:
                return None
            symbols.append(symbol_of[word])
            position += len(word)
        if (start + position - end) % END_MODULUS:
            return None
    return symbols
