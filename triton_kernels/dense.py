"""Copying a tensor of any strides and alignment into dense memory.

A program owns a *tile*: a box of the tensor, whose sides the host chooses. It reads the tile in the source's
order, a *unit* of 1, 2 or 4 bytes at a time, and puts it into shared memory in the target's order. There the
tile is rows of bytes, each of which is contiguous in the target. A row lies as far from a word's boundary in
both memories, so it leaves by whole words.

To find a unit takes divisions. So a thread finds one in the tile's first *slab*, and reaches others by leaps
along one axis. All their loads are in flight together.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.strided import reveal

TILE_BYTES = tl.constexpr(16 << 10)
MOST_ROWS = tl.constexpr(512)
THREADS = tl.constexpr(256)
_MEMORY = tl.constexpr(TILE_BYTES + 10 * MOST_ROWS + 4)  # `pitch_of` adds up to 10 bytes to a row
_WORDS_AT_ONCE = tl.constexpr(4)


class Axes(NamedTuple):
    """Each field has a hidden int for each axis, from the source's fastest. Strides are in bytes."""

    size: Any
    side: Any
    """Of a tile."""
    tiles: Any
    slab: Any
    """A slab's side. It is the tile's, but on the axis of the leaps."""
    slab_reciprocal: Any
    source_stride: Any
    shared_stride: Any
    target_stride: Any


def reciprocal(divisor: int) -> int:
    """For `_divide`, which is exact while the dividend times the divisor is below 2^31."""
    return -(-(1 << 31) // divisor)


def pitch_of(row_bytes: int, row_stride: int) -> int:
    """From row to row in shared memory. An odd number of words spreads a column over the banks."""
    return 4 * ((row_bytes + 3) // 4 | 1) + row_stride % 4


@triton.jit
def _small(hidden):
    return reveal(hidden).to(tl.int32)


@triton.jit
def _divide(dividend, inverse):
    return tl.umulhi((2 * dividend).to(tl.uint32), inverse.to(tl.uint32)).to(tl.int32)


@triton.jit
def _read_tile(source_ptr, shared, axes, sides, along, UNIT: tl.constexpr, LEAPS: tl.constexpr):
    slab_size, leap, source_leap, shared_leap = 1, 0, 0, 0
    for d in tl.static_range(len(sides)):
        slab_size *= _small(axes.slab[d])
        here = tl.where(along == d, _small(axes.slab[d]), 0)
        leap += here
        source_leap += here * reveal(axes.source_stride[d])
        shared_leap += here * _small(axes.shared_stride[d])

    done = tl.full((), 0, tl.int32)
    while done < slab_size:
        rest, ptr, address = done + tl.arange(0, THREADS), source_ptr, shared
        is_inside, ahead = rest < slab_size, 0
        for d in tl.static_range(len(sides)):
            outer = _divide(rest, reveal(axes.slab_reciprocal[d]))
            at, rest = rest - outer * _small(axes.slab[d]), outer
            ptr += at.to(tl.uint32).to(tl.int64) * reveal(axes.source_stride[d])
            address += at * _small(axes.shared_stride[d])
            is_inside &= at < sides[d]
            ahead = tl.where(along == d, sides[d] - at, ahead)
        ahead, units = tl.where(is_inside, ahead, 0), ()
        for i in tl.static_range(LEAPS):
            units += (ptx.load_low_bytes_if(leap * i < ahead, ptr, UNIT),)
            ptr += source_leap
        for i in tl.static_range(LEAPS):
            ptx.store_shared_low_bytes_if(leap * i < ahead, address + shared_leap * i, units[i], UNIT)
        done += THREADS


@triton.jit
def _write_rows(target_ptr, shared, rows, length, stride, pitch, words, words_reciprocal):
    """`length` is a row's bytes, and `words` the whole words in a row of a full tile."""
    thread, done = tl.arange(0, THREADS), tl.full((), 0, tl.int32)
    while done < rows * words:
        for _ in tl.static_range(_WORDS_AT_ONCE):
            row = _divide(done + thread, words_reciprocal)
            start = shared + row * pitch
            at = (-start & 3) + 4 * (done + thread - row * words)
            is_whole = (row < rows) & (at + 4 <= length)
            ptr = target_ptr + row.to(tl.uint32).to(tl.int64) * stride + at.to(tl.uint32).to(tl.int64)
            ptx.store_low_bytes_if(is_whole, ptr, ptx.load_shared_if(is_whole, start + at), 4)
            done += THREADS

    # What is left lies among a row's first four bytes and its last four.
    edges, first = tl.where((shared | pitch | length) & 3 != 0, 8 * rows, 0), tl.full((), 0, tl.int32)
    while first < edges:
        edge_row, edge = (first + thread) // 8, thread % 8
        byte = tl.where(edge < 4, edge, length - 8 + edge)
        is_left = (edge_row < rows) & tl.where(edge < 4, byte < length, byte >= 4)
        value = ptx.load_shared(shared + tl.where(is_left, edge_row * pitch + byte, 0), 8)
        ptx.store_low_bytes_if(is_left, target_ptr + edge_row * stride + byte, value, 1)
        first += THREADS


@kernel(any_alignment=["source_ptr"])
def copy_tiles(
    source_ptr,
    target_ptr,
    axes,
    along: tl.int32,
    row_stride: tl.int64,
    pitch: tl.int32,
    words: tl.int32,
    words_reciprocal: tl.int64,
    UNIT: tl.constexpr,
    LEAPS: tl.constexpr,
):
    """Both pointers are to bytes. A row spans the axes whose stride in the target is below `row_stride`."""
    shared = ptx.shared_memory(_MEMORY)
    tile, sides, offset, rows, length = tl.program_id(0).to(tl.uint32), (), 0, 1, UNIT
    for d in tl.static_range(len(axes.size)):
        tiles, side, stride = reveal(axes.tiles[d]).to(tl.uint32), reveal(axes.side[d]), axes.target_stride[d]
        corner, tile = (tile % tiles).to(tl.int64) * side, tile // tiles
        source_ptr += corner * reveal(axes.source_stride[d])
        offset += corner * reveal(stride)
        sides += (tl.minimum(side, reveal(axes.size[d]) - corner).to(tl.int32),)
        length *= tl.where(reveal(stride) < row_stride, sides[d], 1)
        rows *= tl.where(reveal(stride) < row_stride, 1, sides[d])
    shared += (offset & 3).to(tl.int32)
    _read_tile(source_ptr, shared, axes, sides, along, UNIT, LEAPS)
    tl.debug_barrier()
    _write_rows(target_ptr + offset, shared, rows, length, row_stride, pitch, words, words_reciprocal)
