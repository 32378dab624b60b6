"""The rolling step, by `clmad`, which multiplies polynomials over GF(2). There, adding is XOR.

P is the polynomial, of degree d. A fingerprint f moves on by one byte as

    f' = f x^8 + new + old L + q P                                                        (1)

`old` is the byte that leaves the window, whose weight by then is L = x^(8 window) mod P. The quotient q is
the one byte that brings the degree below d again. Each q needs the f before it, so (1) alone is a slow chain.

Eight steps at once are the same with 8 bytes in each of new, old and q:

    f'' = T + Q P    where    T = f x^64 + NEW + OLD L,    Q = T div P                    (2)

Barrett's method finds Q with one product. Split T = A x^d + a and x^(d + 64) = M P + m, where a and m have
degrees below d. Then

    T / P = A M / x^64 + A m / (x^64 P) + a / P

As A has a degree below 64, the last two terms have only negative powers of x, and with no carries they can't
change the others. So Q = A M div x^64, exactly. M is x^64 + `R.inverse`, which makes that

    Q = A + (A `R.inverse` div x^64)                                                      (3)

Only (2) and (3) form a chain, a link for each 8 bytes. Writing (1) out eight times gives (2), and a quotient
is unique, so the bytes of Q are the q of the single steps, the first highest. The seven windows in between
then follow from (1) with no division. A product's low bits depend only on its factors' low bits, so these
are worked out only as far as the mask looks. If that is just the lowest byte, f x^8 adds nothing to it:

    f' = new + old L + q P    mod x^8                                                     (4)

Then no window needs the one before, and all eight are worked out side by side.

Below, a *word* has 32 bits. `scale_add(a, K, low, high)` is `a K + high:low`, as its low and high 64 bits.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import carryless, ptx
from bitwarp.triton_kernels.rabin.bitmap import mark_if_hit

_SHORT = tl.constexpr((1 << 24) - 1)  # a byte times this many bits stays within a word
_EVEN_BYTES = tl.constexpr(0x00FF00FF00FF00FF)
_ODD_BYTES = tl.constexpr(_EVEN_BYTES.value << 8)


@triton.jit
def _join(high, low):
    return (high.to(tl.uint64) << 32) | low


@triton.jit
def _big_endian(words, AT: tl.constexpr):
    """The 8 bytes from byte `AT`, first byte highest."""
    ORDER: tl.constexpr = 0x0123 + 0x1111 * (AT % 4)  # four bytes in reverse, from byte AT % 4 of two words
    high = ptx.pick_bytes(words[AT // 4], words[(AT + 3) // 4], ORDER)
    return _join(high, ptx.pick_bytes(words[AT // 4 + 1], words[(AT + 7) // 4], ORDER))


@triton.jit
def _byte_of(number, PLACE: tl.constexpr):
    """Byte `PLACE` of a uint64, counted from the highest."""
    word = (number >> (32 - PLACE // 4 * 32)).to(tl.uint32)
    return ptx.pick_bytes(word, tl.zeros_like(word), 0x4443 - PLACE % 4)  # each 4 picks a zero byte


@triton.jit
def _reduce(high, low, R: tl.constexpr):
    """T mod P and Q, for T = `high:low`. The remainder lies in the low 64 bits, so only those are kept."""
    top = (high << (64 - R.degree)) | (low >> R.degree)  # A
    quotient = carryless.scale_add(top, R.inverse, top, top, True)[1]  # (3)
    return carryless.scale_add(quotient, R.poly, low, high, True)[0], quotient  # (2)


@triton.jit
def append_vector(value, words, SKIP: tl.constexpr, R: tl.constexpr):
    """(2) while the window fills, and no byte leaves. The first `SKIP` of the 16 bytes count as zeros."""
    for at in tl.static_range(SKIP // 8 * 8, 16, 8):
        new = _big_endian(words, at) & (0xFFFFFFFFFFFFFFFF >> 8 * max(SKIP - at, 0))
        value = _reduce(value, new, R)[0]
    return value


@triton.jit
def _step(value, new, NEW: tl.constexpr, old, quotient, R: tl.constexpr, MASK: tl.constexpr):
    """(1), right in the bits of `MASK`. The new byte is byte `NEW` of `new`. `old` and `quotient` are bytes.

    For a short mask one product does for both. With p and l the low 24 bits of P and L,

        (old x^32 + q) (p x^32 + l) = old p x^64 + (old l + q p) x^32 + q l

    and as a byte times 24 bits stays within a word, the second word is just the middle term.
    """
    low = ptx.pick_bytes(value.to(tl.uint32), new, 0x2104 + NEW)  # the low word of f x^8 + new
    if MASK <= _SHORT:
        BOTH: tl.constexpr = (R.poly & _SHORT.value) << 32 | R.leaving & _SHORT.value
        return carryless.scale_add(_join(old, quotient), BOTH, low.to(tl.uint64) << 32, value, True)[0] >> 32
    else:
        value = carryless.scale_add(old.to(tl.uint64), R.leaving, (value >> 24 << 32) | low, value, True)[0]
        return carryless.scale_add(quotient.to(tl.uint64), R.poly, value, value, True)[0]


@triton.jit
def _lowest_bytes(new, old, quotient, R: tl.constexpr):
    """(4) for each of 8 bytes. A product spills into the next byte, so every other byte goes at a time."""
    even = carryless.scale_add(old & _EVEN_BYTES, R.leaving & 0xFF, new, new, True)[0]
    even = carryless.scale_add(quotient & _EVEN_BYTES, R.poly & 0xFF, even, even, True)[0]
    odd = carryless.scale_add(old & _ODD_BYTES, R.leaving & 0xFF, new, new, True)[0]
    odd = carryless.scale_add(quotient & _ODD_BYTES, R.poly & 0xFF, odd, odd, True)[0]
    return odd ^ ((even ^ odd) & _EVEN_BYTES)


@triton.jit
def _clear_bytes(word, MASK: tl.constexpr):
    """The top bit of each byte that has no bit of `MASK`. Adding 127 to a byte's other bits shows any."""
    masked = word & MASK * 0x01010101
    return (((masked & 0x7F7F7F7F) + 0x7F7F7F7F | masked) & 0x80808080) ^ 0x80808080


@triton.jit
def _hits_among(lowest, MASK: tl.constexpr):
    """In the top byte of a word, a bit for each of the 8 windows whose lowest bytes these are."""
    first, last = _clear_bytes((lowest >> 32).to(tl.uint32), MASK), _clear_bytes(lowest.to(tl.uint32), MASK)
    # This moves bits 0 and 4 of byte k to bits 27 - k and 31 - k. Its other terms meet nowhere.
    return ((first >> 7) + (last >> 3)) * 0x08040201


@triton.jit
def roll(value, new, old, R: tl.constexpr, MASK: tl.constexpr):
    """Move on by the 32 bytes of `new`. Those that leave start `R.skew` into `old`. Return the hits too."""
    hits, zero = tl.zeros(value.shape, tl.uint32), tl.zeros(value.shape, tl.int32)
    for at in tl.static_range(0, 32, 8):
        between, entering, leaving = value, _big_endian(new, at), _big_endian(old, at + R.skew)
        low, high = carryless.scale_add(leaving, R.leaving, entering, value, True)  # T
        value, quotient = _reduce(high, low, R)
        if MASK <= 0xFF:
            found = _hits_among(_lowest_bytes(entering, leaving, quotient, R), MASK)
            hits = ptx.pick_bytes(hits, found, 0x7321)  # each step's byte enters from the top
        else:
            for i in tl.static_range(at, at + 7):
                # This picks its byte out on another unit than `_byte_of` does, so the two run side by side.
                byte = ptx.index_by_byte(zero, old[(i + R.skew) // 4], (i + R.skew) % 4, 1).to(tl.uint32)
                between = _step(between, new[i // 4], i % 4, byte, _byte_of(quotient, i - at), R, MASK)
                hits = mark_if_hit(hits, i, between, MASK)
            hits = mark_if_hit(hits, at + 7, value, MASK)
    return value, hits
