"""Optimal length-limited prefix codes, and the test of whether a code is prefix-free."""

import itertools
from collections.abc import Sequence


def code_lengths(counts: Sequence[int], max_length: int) -> list[int]:
    """Larmore and Hirschberg's package-merge. At most 2^max_length counts may be above zero.

    Each level merges the symbols, rarest first, with the pairs of the level below; a symbol goes before a
    pair of equal weight. With m symbols, the 2m - 2 lightest items of the top level are taken, and taking
    a pair takes its two items. A symbol's length is the number of levels at which it is taken.
    """
    leaves = sorted((count, symbol) for symbol, count in enumerate(counts) if count)
    levels: list[list[tuple[int, bool]]] = [[]]
    for _ in range(max_length):
        pairs = [(a + b, True) for (a, _), (b, _) in zip(levels[-1][::2], levels[-1][1::2], strict=False)]
        levels.append(sorted([(count, False) for count, _ in leaves] + pairs))

    lengths = [0] * len(counts)
    take = max(2 * len(leaves) - 2, len(leaves))  # a lone symbol still needs one bit
    for level in reversed(levels):
        pairs_taken = sum(is_pair for _, is_pair in level[:take])
        for _, symbol in leaves[: take - pairs_taken]:
            lengths[symbol] += 1
        take = 2 * pairs_taken
    return lengths


def canonical_codewords(lengths: Sequence[int]) -> list[int]:
    """Codewords that count upwards in order of length, then of symbol, as in DEFLATE."""
    codewords = [0] * len(lengths)
    codeword = previous = 0
    for length, symbol in sorted((length, symbol) for symbol, length in enumerate(lengths) if length):
        codewords[symbol] = codeword = codeword << (length - previous)
        codeword, previous = codeword + 1, length
    return codewords


def bit_strings(codewords: Sequence[int], lengths: Sequence[int]) -> dict[int, str]:
    """Each symbol that has a codeword, and the codeword in zeros and ones."""
    pairs = enumerate(zip(codewords, lengths, strict=True))
    return {symbol: f"{codeword:0{length}b}" for symbol, (codeword, length) in pairs if length}


def find_prefix(codewords: Sequence[int], lengths: Sequence[int]) -> tuple[int, int] | None:
    """Two symbols of which the first's codeword begins the second's. If any exist, some sort side by side."""
    words = bit_strings(codewords, lengths)
    neighbours = itertools.pairwise(sorted(words, key=words.__getitem__))
    return next(((a, b) for a, b in neighbours if words[b].startswith(words[a])), None)
