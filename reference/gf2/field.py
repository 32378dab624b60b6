"""Arithmetic modulo an irreducible polynomial."""

import functools
from importlib import resources

from bitwarp.reference import polynomial


@functools.cache
def default_moduli() -> dict[int, int]:
    """For each n, the irreducible polynomial of fewest terms that is the smallest as a number."""
    lines = resources.files(__package__).joinpath("moduli.txt").read_text().splitlines()
    rows = [[int(word) for word in line.split()] for line in lines if not line.startswith("#")]
    return {row[0]: sum(1 << exponent for exponent in row) for row in rows}


def element(bits: int, modulus: int) -> int:
    """What stored bits stand for: those from bit n up are ignored."""
    return bits % (1 << polynomial.degree(modulus))


def mul(a: int, b: int, modulus: int) -> int:
    return polynomial.remainder(polynomial.multiply(element(a, modulus), element(b, modulus)), modulus)
