"""What all decoding of a tile starts with: finding its segments, and copying its bits to shared memory."""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.format import SEGMENT
from bitwarp.triton_kernels.vlc.tile import THREADS

# Copies to shared memory go fastest between addresses that are both multiples of this.
LINE = tl.constexpr(128)


class Bits(NamedTuple):
    """A stream, and one tile's index into it. None of it is trusted."""

    ptr: tl.tensor
    size: tl.tensor
    ends_ptr: tl.tensor
    origin: tl.tensor
    """The tile's first bit."""


@triton.jit
def find_segments(bits, indexed, LONGEST: tl.constexpr):
    """Where each thread's segment begins and ends, in bits after the tile's first, and whether all can be so.

    The index covers the tile's first `indexed` symbols.
    """
    thread = tl.arange(0, THREADS)
    live = thread * SEGMENT < indexed
    end = tl.load(bits.ends_ptr + thread, mask=live, other=0).to(tl.int32)
    begin = tl.load(bits.ends_ptr + thread - 1, mask=live & (thread > 0), other=0).to(tl.int32)
    length = tl.where(live, (end - tl.where(thread > 0, begin, bits.origin.to(tl.int32))) & 0xFFFF, 0)
    end = tl.cumsum(length, 0)
    possible = (length <= LONGEST) & (bits.origin >= 0) & (bits.origin <= 8 * bits.size.to(tl.int64) - end)
    return end - length, end, tl.min(possible.to(tl.int32)) > 0


@triton.jit
def copy_in(address, byte_ptr, start, end):
    """Start to copy bytes `start` to `end`, both multiples of 16, to the same offsets in shared memory."""
    first = 0
    while first < end:
        at = first + 16 * tl.arange(0, THREADS)
        ptx.copy_to_shared((at >= start) & (at < end), address + at, byte_ptr + at)
        first += 16 * THREADS
