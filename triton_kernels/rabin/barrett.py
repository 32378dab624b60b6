"""The rolling step, by `clmad`.

One Barrett reduction moves the fingerprint on by 8 bytes. The bytes of its quotient are those that 8 single
steps would have found. With them, each window in between costs one more product, of its low bits alone.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import carryless, ptx
from bitwarp.triton_kernels.rabin.bitmap import mark_if_hit

_SHORT = tl.constexpr((1 << 24) - 1)  # a byte times this many bits stays within a word


@triton.jit
def _join(high, low):
    return (high.to(tl.uint64) << 32) | low


@triton.jit
def _big_endian(words, AT: tl.constexpr):
    """The 8 bytes from byte `AT`, first byte highest."""
    ORDER: tl.constexpr = 0x0123 + 0x1111 * (AT % 4)
    high = ptx.pick_bytes(words[AT // 4], words[(AT + 3) // 4], ORDER)
    return _join(high, ptx.pick_bytes(words[AT // 4 + 1], words[(AT + 7) // 4], ORDER))


@triton.jit
def _reduce(high, low, R: tl.constexpr):
    """The remainder and the quotient of `high:low`, where `high` has a lower degree than the polynomial."""
    top = (high << (64 - R.degree)) | (low >> R.degree)
    quotient = carryless.scale_add(top, R.inverse, top, top, True)[1]
    return carryless.scale_add(quotient, R.poly, low, high, True)[0], quotient


@triton.jit
def append_vector(value, words, SKIP: tl.constexpr, R: tl.constexpr):
    for at in tl.static_range(SKIP // 8 * 8, 16, 8):
        value = _reduce(value, _big_endian(words, at) & (0xFFFFFFFFFFFFFFFF >> 8 * max(SKIP - at, 0)), R)[0]
    return value


@triton.jit
def _step(value, new, NEW: tl.constexpr, old, quotient, R: tl.constexpr, MASK: tl.constexpr):
    """The fingerprint a byte on, right in the bits of `MASK`. `old` and `quotient` are bytes."""
    low = ptx.pick_bytes(value.to(tl.uint32), new, 0x2104 + NEW)
    if MASK <= _SHORT:  # both products then fit side by side in one
        BOTH: tl.constexpr = (R.poly & _SHORT.value) << 32 | R.leaving & _SHORT.value
        return carryless.scale_add(_join(old, quotient), BOTH, _join(low, low), value, True)[0] >> 32
    else:
        value = carryless.scale_add(old.to(tl.uint64), R.leaving, (value >> 24 << 32) | low, value, True)[0]
        return carryless.scale_add(quotient.to(tl.uint64), R.poly, value, value, True)[0]


@triton.jit
def roll(value, new, old, R: tl.constexpr, MASK: tl.constexpr):
    """As `tables.roll`."""
    hits, zero = tl.zeros(value.shape, tl.uint32), tl.zeros(value.shape, tl.int32)
    for at in tl.static_range(0, 32, 8):
        between = value
        low, high = carryless.scale_add(
            _big_endian(old, at + R.skew), R.leaving, _big_endian(new, at), value, True
        )
        value, quotient = _reduce(high, low, R)
        for i in tl.static_range(at, at + 7):
            # Two instructions that pick out a byte, as they run on different units.
            leaving = ptx.index_by_byte(zero, old[(i + R.skew) // 4], (i + R.skew) % 4, 1).to(tl.uint32)
            multiple = ptx.pick_bytes(
                (quotient >> (32 - i % 8 // 4 * 32)).to(tl.uint32), zero.to(tl.uint32), 0x4443 - i % 4
            )
            between = _step(between, new[i // 4], i % 4, leaving, multiple, R, MASK)
            hits = mark_if_hit(hits, i, between, MASK)
        hits = mark_if_hit(hits, at + 7, value, MASK)
    return value, hits
