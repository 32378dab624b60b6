"""The rolling step, by table.

A step multiplies the fingerprint by x^8 and adds a byte. Two more bytes then need a table: the one pushed
past x^degree and the one that leaves the window. Both maps are linear, so each is looked up a nibble at a
time. A table of 16 entries spans the 32 banks once, and no lookup ever meets a bank conflict.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.rabin.bitmap import mark_if_hit

_TABLE = tl.constexpr(16 * 8)
SIZE = tl.constexpr(4 * _TABLE)


@triton.jit
def build(tables, thread, R: tl.constexpr):
    entry = tl.zeros(thread.shape, tl.uint64)
    for bit in tl.static_range(16):
        present = ((thread >> 4) == bit // 4) & ((thread & (1 << bit % 4)) != 0)
        entry = tl.where(present, entry ^ tl.full((), R.images[bit], tl.uint64), entry)
    ptx.store_shared_if(thread < 64, tables + 8 * thread, entry.to(tl.uint32))
    ptx.store_shared_if(thread < 64, tables + 8 * thread + 4, (entry >> 32).to(tl.uint32))


@triton.jit
def append_byte(tables, value, word, BYTE: tl.constexpr, R: tl.constexpr):
    """The fingerprint of the same bytes followed by byte `BYTE` of `word`."""
    overflow = (value >> (R.degree - 8)).to(tl.int32)
    low_nibble = ptx.load_shared(tables + 8 * (overflow & 15), 64)
    high_nibble = ptx.load_shared(tables + _TABLE + 8 * (overflow >> 4), 64)
    low = ptx.pick_bytes(value.to(tl.uint32), word, 0x2104 + BYTE)
    return ((value >> 24 << 32) | low) ^ low_nibble ^ high_nibble


@triton.jit
def _leaving_term(tables, word, BYTE: tl.constexpr):
    """What to XOR in when byte `BYTE` of `word` leaves the window."""
    low_nibble = ptx.index_by_byte(tables + 2 * _TABLE, word & 0x0F0F0F0F, BYTE, 8)
    high_nibble = ptx.index_by_byte(tables + 3 * _TABLE, (word >> 4) & 0x0F0F0F0F, BYTE, 8)
    return ptx.load_shared(low_nibble, 64) ^ ptx.load_shared(high_nibble, 64)


@triton.jit
def roll(tables, value, new, old, R: tl.constexpr, MASK: tl.constexpr):
    """Move on by the 32 bytes of `new`. Those that leave start `R.skew` into `old`. Return the hits too."""
    hits = tl.zeros(value.shape, tl.uint32)
    for i in tl.static_range(32):
        value = append_byte(tables, value, new[i // 4], i % 4, R)
        value ^= _leaving_term(tables, old[(i + R.skew) // 4], (i + R.skew) % 4)
        hits = mark_if_hit(hits, i, value, MASK)
    return value, hits
