"""The additive FFT's tile: 2^`T.bits` elements in shared memory, each in a numbered *slot*.

A pass sees the data as lines of `columns` elements, and its butterflies join elements of one column. A tile
is some whole runs of lines, by 2^`column_bits` neighbouring columns. So a slot's number has three parts:

    | which run of lines | the line in its run: a bit for each level | the column |

Each limb has a plane of its own in shared memory. Elements of up to 32 bits take four bytes there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx

_IN_FLIGHT = tl.constexpr(32)  # elements or limbs that a thread moves at a time, if they go as vectors


@dataclass(frozen=True)
class Tiling:
    bits: int
    radix_bits: int
    """The levels that a thread does in its registers, between two visits to shared memory."""
    threads: int
    run: int
    """How many neighbouring slots lie side by side in memory, and so move as one vector."""


class Place(NamedTuple):
    """Where a tile lies in the data."""

    first_line: tl.tensor
    slots: tl.tensor
    """Those of the lines that there are. The last tile may have fewer."""
    first_column: tl.tensor
    columns: tl.tensor
    column_bits: tl.tensor
    line_bits: tl.tensor
    """One transform has 2^`line_bits` lines."""


@triton.constexpr_function
def _slot_size(n: int) -> int:
    return 4 if n <= 32 else 8


@triton.jit
def declare(T: tl.constexpr, F: tl.constexpr):
    """No spare slot follows the last plane. One plane is then 32 KiB, and Triton may need the other 16."""
    return ptx.shared_memory((triton.next_power_of_2(F.limbs) * (2**T.bits + 1) - 1) * _slot_size(F.n))


@triton.jit
def offset_of(slot, T: tl.constexpr, F: tl.constexpr):
    """A slot's bytes from the start of a plane. It is linear: the offset of a ^ b is that of a ^ that of b.

    A warp's threads differ in the five lowest bits of their slots that lie outside some window of
    `radix_bits`. Wherever the window is, this XOR gives them different banks.
    """
    return (slot ^ (slot >> T.radix_bits & 31)) * _slot_size(F.n)


@triton.jit
def _address(tile, offset, limb, T: tl.constexpr, F: tl.constexpr):
    """A spare slot between planes puts an element's limbs in different banks."""
    return tile + offset + limb * ((2**T.bits + 1) * _slot_size(F.n))


@triton.jit
def read(tile, offset, limb, T: tl.constexpr, F: tl.constexpr):
    return ptx.load_shared(_address(tile, offset, limb, T, F), 8 * _slot_size(F.n)).to(tl.uint64)


@triton.jit
def write(tile, offset, limb, value, T: tl.constexpr, F: tl.constexpr):
    ptx.store_shared(_address(tile, offset, limb, T, F), value.to(tl.uint32) if F.n <= 32 else value)


@triton.jit
def whole_runs(offset, T: tl.constexpr):
    """The same offset, which Triton can then tell is a multiple of `T.run`."""
    return (offset >> (T.run.bit_length() - 1)) * T.run


@triton.jit
def move(data_ptr, gap, tile, place, INWARDS: tl.constexpr, T: tl.constexpr, F: tl.constexpr):
    """Copy a tile from the data or to it. There, `gap` elements lie between one transform and the next."""
    WIDTH: tl.constexpr = triton.next_power_of_2(F.limbs) * T.run
    SLOTS: tl.constexpr = min(2**T.bits, T.threads * _IN_FLIGHT // max(WIDTH, 4) * T.run)
    part = tl.arange(0, WIDTH)[None, :]
    limb, neighbour = part // T.run, part % T.run
    columns_left = tl.minimum(place.columns - place.first_column, 2**T.bits).to(tl.int32)
    first = 0
    while first < place.slots:
        slot = first + tl.arange(0, SLOTS // T.run) * T.run
        down, across = slot >> place.column_bits, slot & ((1 << place.column_bits) - 1)
        line = place.first_line + down
        at = line * place.columns + (line >> place.line_bits) * gap + place.first_column + across
        part_ptr = data_ptr + (whole_runs(at, T) * F.limbs)[:, None] + part
        live = ((slot < place.slots) & (across < columns_left))[:, None]
        if F.limbs * T.run < WIDTH:
            live &= limb < F.limbs
        offset = offset_of(slot[:, None] + neighbour, T, F)
        if INWARDS:  # past the L1 cache, which the twiddles need
            value = tl.load(part_ptr, mask=live, other=0, cache_modifier=".cg").to(tl.uint64)
            if F.slack > 0:
                value = tl.where(limb == F.limbs - 1, value & (2 ** (64 - F.slack) - 1), value)
            write(tile, offset, limb, value, T, F)
        else:
            tl.store(part_ptr, read(tile, offset, limb, T, F).to(data_ptr.dtype.element_ty), mask=live)
        first += SLOTS
