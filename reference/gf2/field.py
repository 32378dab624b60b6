"""Arithmetic modulo an irreducible polynomial."""

import functools
import operator
from collections.abc import Iterable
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


def add(a: int, b: int, n: int) -> int:
    return (a ^ b) % (1 << n)


def clmul(a: int, b: int, n: int) -> int:
    """The product of two polynomials of n bits, not reduced."""
    return polynomial.multiply(a % (1 << n), b % (1 << n))


def inverse(a: int, modulus: int) -> int:
    """By the extended Euclidean algorithm. The inverse of zero is zero."""
    (before, factor_before), (rest, factor) = (modulus, 0), (element(a, modulus), 1)
    while rest:  # factor * a = rest, modulo the modulus
        quotient, smaller = polynomial.divide(before, rest)
        before, rest = rest, smaller
        factor_before, factor = factor, factor_before ^ polynomial.multiply(quotient, factor)
    return factor_before


def div(a: int, b: int, modulus: int) -> int:
    return mul(a, inverse(b, modulus), modulus)


def power(a: int, exponent: int, modulus: int) -> int:
    """Anything to the power of zero is one."""
    base, result = inverse(a, modulus) if exponent < 0 else a, 1
    for bit in f"{abs(exponent):b}":
        result = polynomial.remainder(polynomial.square(result), modulus)
        if bit == "1":
            result = mul(result, base, modulus)
    return result


def total(terms: Iterable[int], n: int) -> int:
    return functools.reduce(operator.xor, terms, 0) % (1 << n)


def dot(a: Iterable[int], b: Iterable[int], modulus: int) -> int:
    return total((mul(x, y, modulus) for x, y in zip(a, b, strict=True)), polynomial.degree(modulus))


def evaluate(coefficients: Iterable[int], x: int, modulus: int) -> int:
    """The polynomial with these coefficients, highest power first, at x."""
    value = 0
    for coefficient in coefficients:
        value = mul(value, x, modulus) ^ element(coefficient, modulus)
    return value
