"""A pass of the additive FFT: several levels of butterflies, for one read and one write of the data.

Level b joins each point u whose bit b is clear with the point v that has it set. With their twiddle t, which
`reference/gf2/additive.py` derives:

    forwards, from the top level down    u += t * v, then v += u
    inverse, from the bottom level up    v += u, then u += t * v

One program owns a `tile`. It takes the levels in *rounds*. In each, a thread reads the slots that differ only
in a `window` of `T.radix_bits` bits, does those levels in its registers, and writes the slots back.

A twiddle is linear in the point's bits above b. So it is a sum of entries from a small table, one for each
hex digit of those bits. The table's shape is (levels, digits, 16, limbs).
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import limbs
from bitwarp.triton_kernels.gf2 import tile as tiles
from bitwarp.triton_kernels.tuples import add

DIGIT_BITS = tl.constexpr(4)
_DIGIT_VALUES = tl.constexpr(2**DIGIT_BITS.value)


class Twiddles(NamedTuple):
    table_ptr: tl.tensor
    """From the pass's lowest level."""
    digits: tl.tensor
    coset: tl.tensor
    """The points are those from `coset` times the transform's length."""


@triton.jit
def _entry(table_ptr, index, F: tl.constexpr):
    value = ()
    for limb in tl.static_range(tl.constexpr(F.limbs)):
        value += (tl.load(table_ptr + index * F.limbs + limb).to(tl.uint64),)
    return value


@triton.jit
def _twiddles_of(slot, level, twiddles, place, SPARE: tl.constexpr, F: tl.constexpr):
    """Those of a thread's butterflies, end to end. The window has `SPARE` bits above this level's.

    The level counts from the pass's lowest, and `slot` is the thread's first.
    """
    table_ptr = twiddles.table_ptr + level * twiddles.digits * (_DIGIT_VALUES * F.limbs)
    bits_above = place.line_bits - level - 1  # within the transform
    line = place.first_line + (slot >> place.column_bits)
    above = ((line >> (level + 1)).to(tl.int32) & ((1 << bits_above) - 1)) | (twiddles.coset << bits_above)

    found = _entry(table_ptr, above & (_DIGIT_VALUES - 1), F)
    digit_ptr, last = table_ptr, ((twiddles.coset + 1) << bits_above) - 1
    while last >= _DIGIT_VALUES:
        digit_ptr, above, last = digit_ptr + _DIGIT_VALUES * F.limbs, above >> DIGIT_BITS, last >> DIGIT_BITS
        found = add(found, _entry(digit_ptr, above & (_DIGIT_VALUES - 1), F), F.limbs)

    for bit in tl.static_range(SPARE):  # each doubles the list
        step = _entry(table_ptr, tl.where(bit < bits_above, 2**bit, 0), F)
        for i in tl.static_range(len(found)):
            found += (found[i] ^ step[i % F.limbs],)
    return found


@triton.jit
def _level(values, twiddles, BIT: tl.constexpr, INVERSE: tl.constexpr, F: tl.constexpr):
    """The butterflies across one bit of the window. Both tuples are elements, limb by limb."""
    L: tl.constexpr = F.limbs
    joined = ()
    for block in tl.static_range(len(twiddles) // L):
        twiddle, us, vs = twiddles[block * L : (block + 1) * L], (), ()
        for i in tl.static_range(2 * block * 2**BIT, (2 * block + 1) * 2**BIT):
            u, v = values[i * L : (i + 1) * L], values[(i + 2**BIT) * L : (i + 2**BIT + 1) * L]
            if INVERSE:
                v = add(v, u, L)
            u = add(u, limbs.multiply(twiddle, v, F), L)
            if not INVERSE:
                v = add(v, u, L)
            us, vs = us + u, vs + v
        joined += us + vs
    return joined


@triton.jit
def _round(tile, bottom, top, twiddles, place, INVERSE: tl.constexpr, T: tl.constexpr, F: tl.constexpr):
    """Do the pass's levels from `bottom` to below `top`.

        a slot's bits   | the thread's | the window | the thread's |
                                       ^ top        ^ `window`

    The window ends at `top`'s bit, so a short round has idle bits at its low end. A thread's number fills
    the bits on both sides.
    """
    FIRST_BIT: tl.constexpr = 0 if INVERSE else T.radix_bits - 1
    ONWARDS: tl.constexpr = 1 if INVERSE else -1
    window = tl.maximum(place.column_bits + top - T.radix_bits, 0)
    first = 0
    while first << T.radix_bits < place.slots:
        rest = first + tl.arange(0, T.threads)
        slot = (rest >> window << (window + T.radix_bits)) | (rest & ((1 << window) - 1))
        offsets, values = (), ()
        for i in tl.static_range(2**T.radix_bits):
            offsets += (tiles.offset_of(slot, T, F) ^ tiles.offset_of((1 << window) * i, T, F),)
            for limb in tl.static_range(tl.constexpr(F.limbs)):
                values += (tiles.read(tile, offsets[i], limb, T, F),)

        for bit in tl.static_range(FIRST_BIT, FIRST_BIT + ONWARDS * T.radix_bits, ONWARDS):
            level = window + bit - place.column_bits
            if (level >= bottom) & (level < top):
                own = _twiddles_of(slot, level, twiddles, place, T.radix_bits - 1 - bit, F)
                values = _level(values, own, bit, INVERSE, F)

        for i in tl.static_range(len(values)):
            tiles.write(tile, offsets[i // F.limbs], i % F.limbs, values[i], T, F)
        first += T.threads
    tl.debug_barrier()


@kernel
def butterflies(
    source_ptr,
    target_ptr,
    table_ptr,
    lines: tl.int64,
    columns: tl.int64,
    column_bits: tl.int32,
    line_bits: tl.int32,
    first_level: tl.int32,
    levels: tl.int32,
    digits: tl.int32,
    source_cosets: tl.int64,
    target_cosets: tl.int64,
    INVERSE: tl.constexpr,
    T: tl.constexpr,
    F: tl.constexpr,
):
    """Do `levels` from `first_level` up. The source and the target may be the same.

    The data is `lines` of `columns`, where a column is a point's bits below `first_level`, with any
    dimensions after the transform's. `tile.Place` explains the next two sizes, and `digits` is the table's.

    To extend, the target has several *cosets* for each transform: its values at the next points, and the
    next. The first is left alone, as the caller has it. A source with one coset serves them all. Programs
    count through the cosets, then along the columns, then down the lines.
    """
    tile = tiles.declare(T, F)
    made = tl.maximum(target_cosets - 1, 1).to(tl.int32)
    coset, number = tl.program_id(0) % made + (target_cosets > 1).to(tl.int32), tl.program_id(0) // made
    across = (((columns - 1) >> column_bits) + 1).to(tl.int32)
    first_line = (number // across).to(tl.int64) << (T.bits - column_bits)
    first_column = (number % across).to(tl.int64) << column_bits
    slots = (tl.minimum(lines - first_line, 2**T.bits >> column_bits) << column_bits).to(tl.int32)
    place = tiles.Place(first_line, slots, first_column, columns, column_bits, line_bits)
    twiddles = Twiddles(table_ptr + first_level * digits * (_DIGIT_VALUES * F.limbs), digits, coset)

    size = tiles.whole_runs(columns << line_bits, T)
    source_ptr += tl.where(source_cosets > 1, coset, 0) * size * F.limbs
    tiles.move(source_ptr, (source_cosets - 1) * size, tile, place, True, T, F)
    tl.debug_barrier()
    done = 0
    while done < levels:
        bottom = done if INVERSE else tl.maximum(levels - done - T.radix_bits, 0)
        top = tl.minimum(done + T.radix_bits, levels) if INVERSE else levels - done
        _round(tile, bottom, top, twiddles, place, INVERSE, T, F)
        done += T.radix_bits
    target_ptr += coset * size * F.limbs
    tiles.move(target_ptr, (target_cosets - 1) * size, tile, place, False, T, F)
