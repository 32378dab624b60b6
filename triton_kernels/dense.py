"""Copying a tensor of any strides and alignment into dense memory.

A program owns a *tile*: a box of the tensor, whose sides the host chooses. It reads the tile in the source's
order, a *unit* of 1, 2 or 4 bytes at a time, and puts it into shared memory in the target's order. There the
tile is rows of bytes, each of which is contiguous in the target. A row lies as far from a word's boundary in
both memories, so it leaves by whole words, four to a *vector*.

To find a unit takes divisions. So a thread finds one in the tile's first *slab*, and reaches others by leaps
along one axis. All their loads are in flight together.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.strided import reveal

TILE_BYTES = tl.constexpr(16 << 10)
LEAPS = tl.constexpr(32)
MOST_ROWS = tl.constexpr(512)
THREADS = tl.constexpr(128)
_MEMORY = tl.constexpr(TILE_BYTES + 10 * MOST_ROWS + 4)  # `pitch_of` adds up to 10 bytes to a row
_VECTORS_AT_ONCE = tl.constexpr(2)


def inverse_of(divisor: int) -> int:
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
def _read_tile(
    source_ptr, shared, sides, slab, inverses, source_strides, shared_strides, leap, UNIT: tl.constexpr
):
    along, length, inverse = _small(leap[0]), _small(leap[1]), _small(leap[2])
    source_leap, shared_leap, slab_size = _small(leap[3]).to(tl.uint32).to(tl.int64), _small(leap[4]), 1
    for d in tl.static_range(len(sides)):
        slab_size *= _small(slab[d])

    done = tl.full((), 0, tl.int32)
    while done < slab_size:
        rest, ptr, address = done + tl.arange(0, THREADS), source_ptr, shared
        is_inside, ahead = rest < slab_size, 0
        for d in tl.static_range(len(sides)):
            outer = _divide(rest, _small(inverses[d])) if d + 1 < len(sides) else 0
            at, rest = rest - outer * _small(slab[d]), outer
            ptr += at.to(tl.uint32).to(tl.int64) * reveal(source_strides[d])
            address += at * _small(shared_strides[d])
            is_inside &= at < sides[d]
            ahead = tl.where(along == d, sides[d] - at, ahead)
        leaps, units = tl.where(is_inside, _divide(ahead + length - 1, inverse), 0), ()
        for i in tl.static_range(LEAPS):
            units += (ptx.load_low_bytes_if(i < leaps, ptr, UNIT),)
            ptr += source_leap
        ptx.sync_warp()  # or ptxas would store each unit before it has loaded many more
        end = address + leaps * shared_leap
        for i in tl.static_range(LEAPS):
            ptx.store_shared_low_bytes_if(address < end, address, units[i], UNIT)
            address += shared_leap
        done += THREADS


@triton.jit
def _write_rows(target_ptr, shared, rows, length, stride, pitch, vectors, inverse):
    """`length` is a row's bytes. A full tile's row has up to `vectors`, by which `inverse` divides."""
    thread, done = tl.arange(0, THREADS), tl.full((), 0, tl.int32)
    while done < rows * vectors:
        for _ in tl.static_range(_VECTORS_AT_ONCE):
            row = _divide(done + thread, inverse)
            row_ptr = target_ptr + row.to(tl.uint32).to(tl.int64) * stride
            at = (-row_ptr.to(tl.int64).to(tl.int32) & 15) + 16 * (done + thread - row * vectors)
            is_whole = (row < rows) & (at + 16 <= length)
            address, words = tl.where(is_whole, shared + row * pitch + at, shared & -4), ()
            for i in tl.static_range(4):
                words += (ptx.load_shared(address + 4 * i),)
            ptx.store_vector(is_whole, row_ptr + at.to(tl.uint32).to(tl.int64), words)
            done += THREADS

    # What is left lies among a row's first 16 bytes and its last 16. A warp takes a row.
    is_ragged = (target_ptr.to(tl.int64) | tl.where(rows > 1, stride, 0) | length) & 15 != 0
    lane, first = thread % ptx.WARP, tl.where(is_ragged, 0, rows)
    byte = tl.where(lane < 16, lane, length - ptx.WARP + lane)
    is_edge = tl.where(lane < 16, byte < length, byte >= 16)
    while first < rows:
        own = first + thread // ptx.WARP
        is_left = is_edge & (own < rows)
        value = ptx.load_shared(shared + tl.where(is_left, own * pitch + byte, 0), 8)
        ptx.store_low_bytes_if(is_left, target_ptr + byte + own.to(tl.uint32).to(tl.int64) * stride, value, 1)
        first += THREADS // ptx.WARP


@kernel(any_alignment=["source_ptr"])
def copy_tiles(
    source_ptr,
    target_ptr,
    sizes,
    tile_counts,
    full_sides,
    slab,
    slab_inverses,
    source_strides,
    shared_strides,
    target_strides,
    leap,
    row_stride: tl.int64,
    pitch: tl.int32,
    vectors: tl.int32,
    vectors_inverse: tl.int64,
    UNIT: tl.constexpr,
):
    """The first tuples have a hidden int for each axis, from the source's fastest. Strides count bytes.

    `leap` has its axis, its length in units, the inverse of that, and its bytes in the source and in
    shared memory. A row spans the axes whose stride in the target is below `row_stride`.
    """
    shared = ptx.shared_memory(_MEMORY)
    tile, sides, rows, length = tl.program_id(0).to(tl.uint32), (), 1, UNIT
    for d in tl.static_range(len(sizes)):
        count, side, stride = (
            _small(tile_counts[d]).to(tl.uint32),
            _small(full_sides[d]),
            reveal(target_strides[d]),
        )
        outer = tile // count if d + 1 < len(sizes) else 0
        corner, tile = (tile - outer * count).to(tl.int64) * side.to(tl.uint32).to(tl.int64), outer
        source_ptr += corner * reveal(source_strides[d])
        target_ptr += corner * stride
        sides += (tl.minimum(side, reveal(sizes[d]) - corner).to(tl.int32),)
        length *= tl.where(stride < row_stride, sides[d], 1)
        rows *= tl.where(stride < row_stride, 1, sides[d])
    shared += (target_ptr.to(tl.int64) & 3).to(tl.int32)
    _read_tile(source_ptr, shared, sides, slab, slab_inverses, source_strides, shared_strides, leap, UNIT)
    tl.debug_barrier()
    _write_rows(target_ptr, shared, rows, length, row_stride, pitch, vectors, vectors_inverse)
