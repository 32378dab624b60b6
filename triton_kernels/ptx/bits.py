"""Bit tricks that take an instruction or a few."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED


@triton.jit
def popcount(word):
    if INTERPRETED:
        word -= (word >> 1) & 0x55555555
        word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
        return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)
    else:
        return tl.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [word], tl.int32, True, 1)


@triton.jit
def trailing_zeros(word):
    """The place of the lowest set bit of a signed word, or 32."""
    return popcount(((word & -word) - 1).to(tl.uint32))


@triton.jit
def funnel_left(high, low, shift):
    """The upper word of `high:low << (shift % 32)`."""
    if INTERPRETED:
        return ((((high.to(tl.uint64) << 32) | low) << (shift & 31).to(tl.uint64)) >> 32).to(tl.uint32)
    else:
        asm: tl.constexpr = "shf.l.wrap.b32 $0, $2, $1, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,r", [high, low, shift], tl.uint32, True, 1)


@triton.jit
def funnel_right(high, low, shift):
    """The lower word of `high:low >> (shift % 32)`."""
    if INTERPRETED:
        return (((high.to(tl.uint64) << 32) | low) >> (shift & 31).to(tl.uint64)).to(tl.uint32)
    else:
        asm: tl.constexpr = "shf.r.wrap.b32 $0, $2, $1, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,r", [high, low, shift], tl.uint32, True, 1)


@triton.jit
def crosses_word(position, moved):
    """Whether two bit positions, at most a word apart, lie in different words.

    ptxas makes one instruction of it. It would of a `lop3` too, but may then read a stale register.
    """
    if INTERPRETED:
        return ((position ^ moved) & 32) != 0
    else:
        asm: tl.constexpr = "{ .reg .b32 t; xor.b32 t, $1, $2; and.b32 t, t, 32; setp.ne.u32 $0, t, 0; }"
        return tl.inline_asm_elementwise(asm, "=b,r,r", [position, moved], tl.int1, True, 1)


@triton.jit
def add_if_clear(total, word, MASK: tl.constexpr, AMOUNT: tl.constexpr):
    """`total`, plus `AMOUNT` where the word has no bit of `MASK`, in two instructions."""
    if INTERPRETED:
        return tl.where((word & MASK) == 0, total + AMOUNT, total)
    else:
        asm: tl.constexpr = """{
            .reg .pred clear;
            .reg .b32 bits;
            and.b32 bits, $2, $3;
            setp.eq.u32 clear, bits, 0;
            @clear add.u32 $0, $0, $4;
        }"""
        return tl.inline_asm_elementwise(asm, "=r,0,r,n,n", [total, word, MASK, AMOUNT], tl.uint32, True, 1)


@triton.jit
def pick_bytes(a, b, ORDER: tl.constexpr):
    """The word whose byte i is named by hex digit i of `ORDER`: 0 to 3 are `a`'s bytes, 4 to 7 are `b`'s."""
    if INTERPRETED:
        word = 0
        for i in tl.static_range(4):
            source = b if ORDER >> 4 * i & 4 else a
            word = (source >> 8 * (ORDER >> 4 * i & 3) & 255) << 8 * i | word
        return word
    else:
        asm: tl.constexpr = "prmt.b32 $0, $1, $2, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,n", [a, b, ORDER], tl.uint32, True, 1)


@triton.jit
def xor_and(a, b, c):
    """`a ^ (b & c)` in one instruction. Left to itself, the compiler regroups long sums and needs more."""
    if INTERPRETED:
        return a ^ (b & c)
    else:
        return tl.inline_asm_elementwise(
            "lop3.b32 $0, $1, $2, $3, 0x78;", "=r,r,r,r", [a, b, c], a.dtype, True, 1
        )


@triton.jit
def pick_bits(a, b, MASK: tl.constexpr):
    """`b`'s bits where `MASK` is set and `a`'s elsewhere, in one instruction."""
    if INTERPRETED:
        return a ^ ((a ^ b) & MASK)
    else:
        asm: tl.constexpr = "lop3.b32 $0, $1, $2, $3, 0xD8;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,n", [a, b, MASK], tl.uint32, True, 1)


@triton.jit
def swap_bytes(word):
    return pick_bytes(word, word, 0x0123)


@triton.jit
def spread_signs(word, BITS: tl.constexpr):
    """Fill each 8- or 16-bit lane of the word with its top bit."""
    if INTERPRETED:
        return ((word >> (BITS - 1)) & (0x01010101 if BITS == 8 else 0x00010001)) * ((1 << BITS) - 1)
    else:
        return pick_bytes(word, word, 0xBA98 if BITS == 8 else 0xBB99)


@triton.jit
def reflect_bytes(word):
    """Reverse the bits within each byte."""
    if INTERPRETED:
        word = ((word & 0x55555555) << 1) | ((word >> 1) & 0x55555555)
        word = ((word & 0x33333333) << 2) | ((word >> 2) & 0x33333333)
        return ((word & 0x0F0F0F0F) << 4) | ((word >> 4) & 0x0F0F0F0F)
    else:
        return swap_bytes(tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [word], tl.uint32, True, 1))


@triton.jit
def index_by_byte(table, word, BYTE: tl.constexpr, STRIDE: tl.constexpr):
    """`table + STRIDE * (byte BYTE of word)`, in one instruction that leaves the integer pipe free."""
    if INTERPRETED:
        return table + ((word >> (8 * BYTE)) & 255).to(tl.int32) * STRIDE
    else:
        asm: tl.constexpr = "dp4a.u32.u32 $0, $1, $2, $3;"
        return tl.inline_asm_elementwise(
            asm, "=r,r,n,r", [word, STRIDE << (8 * BYTE), table], tl.int32, True, 1
        )


@triton.jit
def index_by(table, index, STRIDE: tl.constexpr):
    """`table + STRIDE * index` for a 16-bit index, likewise."""
    if INTERPRETED:
        return table + index.to(tl.int32) * STRIDE
    else:
        asm: tl.constexpr = "dp2a.lo.u32.u32 $0, $1, $2, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,n,r", [index, STRIDE, table], tl.int32, True, 1)


@triton.jit
def add_even_bytes(total, word):
    """`total` plus bytes 0 and 2 of the word, likewise."""
    if INTERPRETED:
        return total + (word & 255) + ((word >> 16) & 255)
    else:
        return tl.inline_asm_elementwise(
            "dp4a.u32.u32 $0, $1, 0x10001, $2;", "=r,r,r", [word, total], tl.uint32, True, 1
        )


@triton.jit
def multiply_wide(a, b):
    """The uint64 product of two words. Left to itself, the compiler may widen them first."""
    if INTERPRETED:
        return a.to(tl.uint64) * b
    else:
        return tl.inline_asm_elementwise("mul.wide.u32 $0, $1, $2;", "=l,r,r", [a, b], tl.uint64, True, 1)


@triton.jit
def clmad(a, b, low, high):
    """`high:low` XOR the carry-less product of two uint64s. Its portable twin is in `carryless`."""
    lower: tl.constexpr = "clmad.lo.u64 $0, $1, $2, $3;"
    upper: tl.constexpr = "clmad.hi.u64 $0, $1, $2, $3;"
    return (
        tl.inline_asm_elementwise(lower, "=l,l,l,l", [a, b, low], tl.uint64, True, 1),
        tl.inline_asm_elementwise(upper, "=l,l,l,l", [a, b, high], tl.uint64, True, 1),
    )
