"""Carry-less products of uint64s: by the `clmad` instruction, or from integer multiplies."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import INTERPRETED

_FEW_BITS = tl.constexpr(16)  # up to here, a shift for each bit costs less than the integer multiplies


@triton.jit
def _multiply_words(a, b):
    """32 x 32 bits. With every fourth bit kept, at most 8 meet in a column, so carries stay in the gaps."""
    product = tl.full((), 0, tl.uint64)
    for column in tl.static_range(4):
        terms = tl.full((), 0, tl.uint64)
        for i in tl.static_range(4):
            terms ^= ptx.multiply_wide(a & (0x11111111 << i), b & (0x11111111 << (4 + column - i) % 4))
        product |= terms & (0x1111111111111111 << column)
    return product


@triton.jit
def multiply_add(a, b, low, high, CLMAD: tl.constexpr):
    """`high:low` XOR the product of a and b, as (low, high)."""
    if CLMAD and not INTERPRETED:
        return ptx.clmad(a, b, low, high)
    else:
        a0, a1, b0, b1 = a.to(tl.uint32), (a >> 32).to(tl.uint32), b.to(tl.uint32), (b >> 32).to(tl.uint32)
        lower, upper = _multiply_words(a0, b0), _multiply_words(a1, b1)
        middle = _multiply_words(a0 ^ a1, b0 ^ b1) ^ lower ^ upper  # Karatsuba
        return low ^ lower ^ (middle << 32), high ^ upper ^ (middle >> 32)


@triton.constexpr_function
def _exponents(constant: int) -> tuple[int, ...]:
    return tuple(i for i in range(64) if constant >> i & 1)


@triton.jit
def scale_add(a, CONSTANT: tl.constexpr, low, high, CLMAD: tl.constexpr):
    """`multiply_add` by a constant."""
    EXPONENTS: tl.constexpr = _exponents(CONSTANT)
    if CONSTANT > 1 and (len(EXPONENTS) > _FEW_BITS or (CLMAD and not INTERPRETED)):
        low, high = multiply_add(a, tl.full(a.shape, CONSTANT, tl.uint64), low, high, CLMAD)
    else:
        for i in tl.static_range(len(EXPONENTS)):
            low ^= a << EXPONENTS[i]
            if EXPONENTS[i] > 0:
                high ^= a >> (64 - EXPONENTS[i])
    return low, high


@triton.jit
def _spread(word):
    """Move bit i of the low 32 to bit 2i."""
    for step in tl.static_range(5):
        word = (word | (word << (16 >> step))) & (0xFFFFFFFFFFFFFFFF // ((1 << (16 >> step)) + 1))
    return word


@triton.jit
def square(a, CLMAD: tl.constexpr):
    """a times a, as (low, high). The cross terms cancel, so the bits only spread out."""
    if CLMAD and not INTERPRETED:
        return ptx.clmad(a, a, tl.zeros_like(a), tl.zeros_like(a))
    else:
        return _spread(a & 0xFFFFFFFF), _spread(a >> 32)


@kernel
def try_clmad(words_ptr):
    """One warp reads 32 rows of (a, b, low, high), and writes `multiply_add` over low and high."""
    row = words_ptr.to(tl.pointer_type(tl.uint64)) + tl.arange(0, ptx.WARP) * 4
    low, high = multiply_add(tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), True)
    tl.store(row + 2, low)
    tl.store(row + 3, high)
