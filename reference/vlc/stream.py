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


def decode_segments(
    stream: bytes,
    start: int,
    segments: Sequence[tuple[int, int]],
    codewords: Sequence[int],
    lengths: Sequence[int],
) -> list[int] | None:
    """The symbols from bit `start` of segments given as (count, end), or None if any doesn't end there."""
    if start < 0:
        return None
    symbol_of = {word: symbol for symbol, word in bit_strings(codewords, lengths).items()}
    sizes = sorted({len(word) for word in symbol_of})
    wanted = stream[start // 8 : start // 8 + 4 * SEGMENT * len(segments) + 1]
    bits = "".join([f"{byte:08b}" for byte in wanted])[start % 8 :]
    symbols, position = [], 0
    for count, end in segments:
        for _ in range(count):
            word = next(
                (word for size in sizes if (word := bits[position : position + size]) in symbol_of), ""
            )
            if not word:
                return None
            symbols.append(symbol_of[word])
            position += len(word)
        if (start + position - end) % END_MODULUS:
            return None
    return symbols


def decode(
    stream: bytes,
    index: tuple[Sequence[int], Sequence[int]],
    total: int,
    wanted: range,
    codewords: Sequence[int],
    lengths: Sequence[int],
) -> list[int] | None:
    """The wanted symbols of `total`, or None if their index is wrong or their segments don't decode."""
    tile_starts, ends = index
    symbols = []
    for tile in range(wanted.start // TILE, (wanted.stop - 1) // TILE + 1):
        first, stop = max(wanted.start, tile * TILE) // SEGMENT, min(wanted.stop, (tile + 1) * TILE)
        origin, earlier = tile_starts[tile], tile * TILE // SEGMENT
        own = itertools.pairwise([origin, *ends[earlier : earlier + TILE // SEGMENT]])
        sizes = [(end - begin) % END_MODULUS for begin, end in own]
        misplaced = (origin - ends[earlier - 1]) % END_MODULUS if tile else origin
        if misplaced or origin + sum(sizes) != tile_starts[tile + 1]:
            return None
        start = origin + sum(sizes[: first - earlier])
        segments = [
            (min(SEGMENT, total - at), ends[at // SEGMENT]) for at in range(first * SEGMENT, stop, SEGMENT)
        ]
        decoded = decode_segments(stream, start, segments, codewords, lengths)
        if decoded is None:
            return None
        symbols += decoded
    return symbols[wanted.start % SEGMENT :][: len(wanted)]


def parse(stream: bytes, count: int, codewords: Sequence[int], lengths: Sequence[int]) -> list[int]:
    """The first `count` symbols, with no index. There are fewer if the bits run out or match no codeword."""
    symbol_of = {word: symbol for symbol, word in bit_strings(codewords, lengths).items()}
    symbols: list[int] = []
    word, longest = "", max(lengths)
    for bit in (bit for byte in stream for bit in f"{byte:08b}"):
        if len(symbols) == count or len(word) == longest:
            break
        word += bit
        if word in symbol_of:
            symbols.append(symbol_of[word])
            word = ""
    return symbols


def is_cut_short(stream: bytes, start: int, codewords: Sequence[int], lengths: Sequence[int]) -> bool:
    """Whether the bits from `start` to the stream's end are none, or the beginning of a codeword."""
    rest = "".join([f"{byte:08b}" for byte in stream])[start:]
    return not rest or any(word.startswith(rest) for word in bit_strings(codewords, lengths).values())
