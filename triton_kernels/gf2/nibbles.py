"""A warp multiplies a span of a row by a few constants at once, in fields of up to 16 bits.

The constants are the lanes of one word, a `column`. Multiplying by them is linear, so an element's product
is the sum of those of its nibbles. A nibble has 16 values, so a table of its products fits in one register of
16 threads, and a shuffle looks it up:

    thread             0    1        2             3                   ...
    low nibble's       0    column   column * x    column * (x + 1)
    next nibble's      0    column * x^4 ...

`totals` has a word for each element of the span, whose lanes are that element's sums for the constants.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.gf2 import lanes
from bitwarp.triton_kernels.gf2.spans import WORDS
from bitwarp.triton_kernels.tuples import repeat

_ENTRIES = tl.constexpr(16)


@triton.jit
def no_totals(F: tl.constexpr):
    return repeat(tl.zeros([ptx.WARP], tl.uint32), WORDS * F.lanes)


@triton.jit
def _tables(column, F: tl.constexpr):
    """One for each nibble. An element's bits from n up add nothing."""
    thread, multiple, tables = tl.arange(0, ptx.WARP), column << F.slack, ()
    for nibble in tl.static_range(tl.constexpr((F.n + 3) // 4)):
        table = tl.zeros([ptx.WARP], tl.uint32)
        for bit in tl.static_range(min(4, F.n - 4 * nibble)):
            table = ptx.xor_and(table, multiple, (-(thread >> bit & 1)).to(tl.uint32))
            multiple = lanes.times_x(multiple, F)
        tables += (table >> F.slack,)
    return tables


@triton.jit
def add_products(totals, column, words, F: tl.constexpr):
    tables, updated = _tables(column, F), ()
    for i in tl.static_range(len(totals)):
        total = totals[i]
        for nibble in tl.static_range(len(tables)):
            index = words[i // F.lanes] >> (i % F.lanes * F.bits + 4 * nibble)
            total ^= ptx.from_lane(tables[nibble], index, _ENTRIES)
        updated += (total,)
    return updated


@triton.jit
def span_of(totals, LANE: tl.constexpr, F: tl.constexpr):
    """The sums for one of the constants, laid out as the elements were."""
    HALVES: tl.constexpr = 0x7632 if LANE * F.bits >= 16 else 0x5410
    words = ()
    for i in tl.static_range(0, len(totals), tl.constexpr(F.lanes)):
        if F.lanes == 2:
            words += (ptx.pick_bytes(totals[i], totals[i + 1], HALVES),)
        else:  # two lanes share the first step
            front = ptx.pick_bytes(totals[i], totals[i + 1], HALVES)
            back = ptx.pick_bytes(totals[i + 2], totals[i + 3], HALVES)
            words += (ptx.pick_bytes(front, back, 0x7531 if LANE % 2 else 0x6420),)
    return words
