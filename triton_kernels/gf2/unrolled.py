"""Bitsliced multiplication in fields small enough that both operands and their product fit in registers."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2.transpose import WORDS
from bitwarp.triton_kernels.tuples import add

MAX_DEGREE = tl.constexpr(64)

# One instruction does an AND and an XOR, so splitting saves nothing below this size.
_SCHOOLBOOK = tl.constexpr(16)


@triton.jit
def _schoolbook(a, b):
    product = ()
    for k in tl.static_range(len(a) + len(b) - 1):
        plane = a[min(k, len(a) - 1)] & b[k - min(k, len(a) - 1)]
        for i in tl.static_range(max(0, k - len(b) + 1), min(k, len(a) - 1)):
            plane = ptx.xor_and(plane, a[i], b[k - i])
        product += (plane,)
    return product


@triton.jit
def _join_halves(low, middle, high, HALF: tl.constexpr):
    """A product from Karatsuba's three: of the low halves, of the halves' sums, and of the high halves."""
    middle = add(add(middle, low, len(low)), high, len(low))
    return add(low + (tl.zeros_like(low[0]),) + high, middle, 2 * HALF + len(high), HALF)


@triton.jit
def multiply(a, b):
    """The unreduced product of two polynomials of one length, by Karatsuba's three half-size products."""
    if len(a) <= _SCHOOLBOOK:
        return _schoolbook(a, b)
    else:
        HALF: tl.constexpr = (len(a) + 1) // 2
        low = multiply(a[:HALF], b[:HALF])
        high = multiply(a[HALF:], b[HALF:])
        middle = multiply(add(a[:HALF], a[HALF:], HALF), add(b[:HALF], b[HALF:], HALF))
        return _join_halves(low, middle, high, HALF)


@triton.jit
def reduce(product, N: tl.constexpr, TAPS: tl.constexpr, INVERSE_TAPS: tl.constexpr):
    """Barrett reduction, which needs no correction step over GF(2).

    The modulus is x^N plus x^t for each t in `TAPS`. `INVERSE_TAPS` gives x^2N div the modulus likewise.
    """
    quotient = product[N:]
    for i in tl.static_range(len(INVERSE_TAPS)):
        quotient = add(quotient, product[2 * N - INVERSE_TAPS[i] :], N - 1)
    rest = product[:N]
    for i in tl.static_range(len(TAPS)):
        rest = add(rest, quotient, N, TAPS[i])
    return rest


@kernel
def mul_unrolled(
    a_ptr, b_ptr, out_ptr, b_step: tl.int32, N: tl.constexpr, TAPS: tl.constexpr, INVERSE_TAPS: tl.constexpr
):
    """One program, a single warp, multiplies one tile. If `TAPS` is None it leaves all 2N planes.

    b's tiles lie `b_step` words apart.
    """
    start, word = tl.program_id(0).to(tl.int64) * (N * WORDS), tl.arange(0, WORDS)
    a_ptr, b_ptr = a_ptr + start + word, b_ptr + tl.program_id(0).to(tl.int64) * b_step + word
    a, b = (), ()
    for i in tl.static_range(N):
        a += (ptx.load_word(a_ptr + WORDS * i),)
        b += (ptx.load_word(b_ptr + WORDS * i),)
    if TAPS is None:
        result = multiply(a, b) + (tl.zeros_like(a[0]),)
    else:
        result = reduce(multiply(a, b), N, TAPS, INVERSE_TAPS)
    out_ptr += start * (len(result) // N) + word
    for i in tl.static_range(len(result)):
        ptx.store_word(out_ptr + WORDS * i, result[i])
