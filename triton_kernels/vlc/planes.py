"""Splitting elements of `WIDTH` bytes into planes of one byte each, and joining them again, in registers.

Plane j holds byte j of every element, except that the top bits of the last two planes change places. That
moves a float's sign out of the last plane, and one more bit of its exponent into it.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx


@triton.jit
def _swap_top_bits(words, WIDTH: tl.constexpr):
    PLANE: tl.constexpr = len(words) // WIDTH
    if WIDTH == 1:
        return words
    else:
        lower, upper = (), ()
        for i in tl.static_range(len(words) - PLANE, len(words)):
            lower += (ptx.pick_bits(words[i], words[i - PLANE], 0x7F7F7F7F),)
            upper += (ptx.pick_bits(words[i - PLANE], words[i], 0x7F7F7F7F),)
        return words[: len(words) - 2 * PLANE] + lower + upper


@triton.jit
def split(words, WIDTH: tl.constexpr):
    """From the words of some elements to those of their planes, one plane after another."""
    for _ in tl.static_range((WIDTH > 1) + (WIDTH > 2) + (WIDTH > 4)):
        even, odd = (), ()
        for i in tl.static_range(0, len(words), 2):
            even += (ptx.pick_bytes(words[i], words[i + 1], 0x6420),)
            odd += (ptx.pick_bytes(words[i], words[i + 1], 0x7531),)
        words = even + odd
    return _swap_top_bits(words, WIDTH)


@triton.jit
def join(words, WIDTH: tl.constexpr):
    words = _swap_top_bits(words, WIDTH)
    HALF: tl.constexpr = len(words) // 2
    for _ in tl.static_range((WIDTH > 1) + (WIDTH > 2) + (WIDTH > 4)):
        merged = ()
        for i in tl.static_range(HALF):
            merged += (ptx.pick_bytes(words[i], words[HALF + i], 0x5140),)
            merged += (ptx.pick_bytes(words[i], words[HALF + i], 0x7362),)
        words = merged
    return words
