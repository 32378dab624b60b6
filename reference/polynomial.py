"""Polynomials over GF(2), as ints: bit i is the coefficient of x^i."""


def degree(a: int) -> int:
    return a.bit_length() - 1


def exponents(a: int) -> list[int]:
    """The powers of x that are present, lowest first."""
    return [i for i in range(a.bit_length()) if a >> i & 1]


def multiply(a: int, b: int) -> int:
    product = 0
    for i in exponents(b):
        product ^= a << i
    return product


def square(a: int) -> int:
    """Cross terms cancel, so squaring spreads the bits out: binary digits read in base four."""
    return int(f"{a:b}", 4)


def divide(a: int, b: int) -> tuple[int, int]:
    """The quotient and the remainder."""
    quotient = 0
    while (shift := a.bit_length() - b.bit_length()) >= 0:
        quotient |= 1 << shift
        a ^= b << shift
    return quotient, a


def remainder(a: int, b: int) -> int:
    return divide(a, b)[1]


def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, remainder(a, b)
    return a


def is_irreducible(p: int) -> bool:
    """Rabin's test. x^(2^d) - x is the product of the irreducibles whose degree divides d.

    So p of degree n must divide it for d = n, and share no factor with it for any other d that divides n.
    """
    n = degree(p)
    if n < 1:
        return False
    power = x = remainder(0b10, p)
    for d in range(1, n + 1):
        power = remainder(square(power), p)
        if d < n and n % d == 0 and gcd(p, power ^ x) != 1:
            return False
    return power == x
