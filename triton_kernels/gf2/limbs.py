"""Polynomials as tuples of uint64 limbs, least significant first. Each thread has whole elements."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import carryless

_UNROLLED = tl.constexpr(4)


@triton.jit
def _shift_up(a, BITS: tl.constexpr):
    if BITS > 0:
        moved = (a[0] << BITS,)
        for i in tl.static_range(1, len(a)):
            moved += ((a[i] << BITS) | (a[i - 1] >> (64 - BITS)),)
        a = moved
    return a


@triton.jit
def _shift_down(a, BITS: tl.constexpr):
    if BITS > 0:
        moved = ()
        for i in tl.static_range(1, len(a)):
            moved += ((a[i - 1] >> BITS) | (a[i] << (64 - BITS)),)
        a = moved + (a[len(a) - 1] >> BITS,)
    return a


@triton.jit
def _add_product(total, a, limb, F: tl.constexpr):
    """total + a * limb, where total is one limb longer than a. It returns a too, as it was.

    Portable products are long, so beyond a few they are a loop. As registers can't be indexed, both
    polynomials then go round once.
    """
    if F.clmad or len(a) <= _UNROLLED:
        for i in tl.static_range(len(a)):
            pair = carryless.multiply_add(a[i], limb, total[i], total[i + 1], F.clmad)
            total = total[:i] + pair + total[i + 2 :]
    else:
        for _ in range(len(a)):
            low, high = carryless.multiply_add(a[0], limb, total[0], total[1], F.clmad)
            total, a = (high,) + total[2:] + (low,), a[1:] + a[:1]
        total = total[1:] + total[:1]
    return total, a


@triton.jit
def _drop_top(total, F: tl.constexpr):
    """Add the multiple of the moved modulus that clears the top limb. Barrett's method finds it."""
    top = total[F.limbs]
    quotient = carryless.scale_add(top, F.inverse, top, top, F.clmad)[1]
    if F.sparse:
        for i in tl.static_range(len(total) - 1):
            if F.tail[i] != 0:
                pair = carryless.scale_add(quotient, F.tail[i], total[i], total[i + 1], F.clmad)
                total = total[:i] + pair + total[i + 2 :]
    else:
        tail = ()
        for i in tl.static_range(len(total) - 1):
            tail += (tl.full(top.shape, F.tail[i], tl.uint64),)
        total = _add_product(total, tail, quotient, F)[0]
    return total[: F.limbs]


@triton.jit
def _multiply_short(a, b, F: tl.constexpr):
    """Up to 32 bits, the whole product fits in a limb. With Barrett's method that takes three `clmad`s."""
    zero = tl.zeros_like(a)
    product = carryless.multiply_add(a, b, zero, zero, F.clmad)[0]
    quotient = carryless.scale_add(product, F.reciprocal, zero, zero, F.clmad)[1]
    return carryless.scale_add(quotient, F.modulus, product, zero, F.clmad)[0]


@triton.jit
def multiply(a, b, F: tl.constexpr):
    """The product in the field, by Horner's rule over the limbs of b, reducing at each step.

    b's limbs move up to its top place in turn, which keeps the code short.
    """
    if F.n <= 32 and F.clmad:
        return (_multiply_short(a[0], b[0], F),)
    else:
        a, total = _shift_up(a, F.slack), (tl.zeros_like(a[0]),) * len(a)
        for _ in range(len(a)):
            longer, a = _add_product((tl.zeros_like(a[0]),) + total, a, b[len(b) - 1], F)
            total, b = _drop_top(longer, F), b[:1] + b[: len(b) - 1]
        return _shift_down(total, F.slack)


@triton.jit
def multiply_unreduced(a, b, F: tl.constexpr):
    """As `multiply`, but each finished limb takes the place that b has just left."""
    total = (tl.zeros_like(a[0]),) * len(a)
    for _ in range(len(a)):
        longer, a = _add_product((tl.zeros_like(a[0]),) + total, a, b[len(b) - 1], F)
        total, b = longer[: len(a)], longer[len(a) :] + b[: len(b) - 1]
    return total + b


@triton.jit
def _square_moved(a, BITS: tl.constexpr, F: tl.constexpr):
    """a^2 x^BITS, modulo the moved modulus."""
    wide = ()
    for i in tl.static_range(len(a)):
        wide += carryless.square(a[i], F.clmad)
    wide = _shift_up(wide, BITS)
    total = wide[len(a) :]
    for i in tl.static_range(len(a)):
        total = _drop_top((wide[len(a) - 1 - i],) + total, F)
    return total


@triton.jit
def square(a, F: tl.constexpr):
    """With a sparse modulus this takes linear time."""
    if F.sparse:
        return _shift_down(_square_moved(a, F.slack, F), F.slack)
    else:
        return multiply(a, a, F)


@triton.jit
def square_often(a, times, F: tl.constexpr):
    """The moved modulus is a multiple of the true one, so only the last square needs shifts to reduce it."""
    while times > 0:
        a, times = _square_moved(a, 0, F), times - 1
    return _shift_down(_drop_top(_shift_up(a + (tl.zeros_like(a[0]),), F.slack), F), F.slack)
