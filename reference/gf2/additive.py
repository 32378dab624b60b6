"""The additive FFT, in the basis of Lin, Chung and Han.

W_b(x) is the product of x + i over the elements i < 2^b, and V_b(x) is W_b(x) / W_b(2^b). Coefficient j
multiplies the product of V_b(x) over the bits b set in j. The transform is the values at 0, 1, 2 and so on.

The elements below 2^b are a subspace, so V_b is linear: V_b(x + y) = V_b(x) + V_b(y). It is zero on that
subspace and one at 2^b. Take 2^(b + 1) points from `first`, and write a polynomial as low + V_b * high. V_b
is V_b(first) on the first half of the points and one more on the second, so each half has a polynomial of
half the size. V_b(first) is called the *twiddle*.
"""

import functools

from bitwarp.reference.gf2.field import element, inverse, mul, total


@functools.lru_cache(maxsize=64)
def basis(bits: int, modulus: int) -> list[list[int]]:
    """V_b(2^i) at [b][i], for b and i below `bits`."""
    rows, products = [], [1 << i for i in range(bits)]
    for b in range(bits):
        scale = inverse(products[b], modulus)
        rows.append([mul(w, scale, modulus) for w in products])
        products = [mul(w, w ^ products[b], modulus) for w in products]  # W_b(x) * W_b(x + 2^b)
    return rows


def _twiddle(count: int, first: int, modulus: int) -> int:
    """For `count` points from `first`."""
    if first == 0:
        return 0
    row = basis(first.bit_length(), modulus)[count.bit_length() - 2]
    return total((value for i, value in enumerate(row) if first >> i & 1), modulus.bit_length() - 1)


def fft(coefficients: list[int], modulus: int, first: int = 0) -> list[int]:
    """The values at as many points as there are coefficients. `first` is a multiple of that number."""
    if len(coefficients) == 1:
        return [element(coefficients[0], modulus)]
    half, twiddle = len(coefficients) // 2, _twiddle(len(coefficients), first, modulus)
    low, high = coefficients[:half], coefficients[half:]
    left = [u ^ mul(twiddle, v, modulus) for u, v in zip(low, high, strict=True)]
    right = [u ^ v for u, v in zip(left, high, strict=True)]
    return fft(left, modulus, first) + fft(right, modulus, first + half)


def ifft(values: list[int], modulus: int, first: int = 0) -> list[int]:
    if len(values) == 1:
        return [element(values[0], modulus)]
    half, twiddle = len(values) // 2, _twiddle(len(values), first, modulus)
    left, right = ifft(values[:half], modulus, first), ifft(values[half:], modulus, first + half)
    high = [u ^ v for u, v in zip(left, right, strict=True)]
    return [u ^ mul(twiddle, v, modulus) for u, v in zip(left, high, strict=True)] + high


def extend(values: list[int], modulus: int, factor: int) -> list[int]:
    """The same polynomial's values at `factor` times as many points."""
    coefficients = ifft(values, modulus)
    return [value for i in range(factor) for value in fft(coefficients, modulus, i * len(values))]
