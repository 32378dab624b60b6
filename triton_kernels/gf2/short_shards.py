"""Reed-Solomon for a batch of stripes whose shards are too short to fill a warp's span.

The code treats each column of bytes alike, so stripes that lie side by side are one longer stripe. One
program owns a *tile*: the same columns of several stripes, which it joins in shared memory.

    global memory   | a0 a1 a2 | b0 b1 b2 | c0 c1 c2 |      shared memory   | a0 b0 c0 |
                                                                            | a1 b1 c1 |
                                                                            | a2 b2 c2 |

Each warp then takes *jobs*: `WORDS` words a thread of four sums of those rows, by `nibbles`. A `recipe` has,
for each group of four sums, a word of weights for each row that is read.

Global memory is touched `UNIT` bytes at a time: 4 if all sizes, strides and addresses allow it, and else 1.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import nibbles
from bitwarp.triton_kernels.tuples import repeat

AT_ONCE = tl.constexpr(8)  # stripes in which a thread moves the same bytes, and so finds their place once
_UNROLLED = tl.constexpr(4)  # rows. A table takes a long chain of steps, which overlaps with the others'
_SECTOR = tl.constexpr(32)


class Tile(NamedTuple):
    first: tl.tensor
    stripes: tl.tensor
    """The first stripe, and how many there are."""
    start: tl.tensor
    width: tl.tensor
    """The first column of each, and how many there are."""
    memory: tl.tensor
    pitch: tl.tensor
    """The address of the first joined row, and the bytes from one to the next."""
    bundle: tl.tensor
    """The stripes between those that a thread moves at once."""


@triton.jit
def _own_tile(memory, stripes, size, per_tile, width, pitch):
    parts = tl.cdiv(size, width)
    first, start = (tl.program_id(0) // parts).to(tl.int64) * per_tile, tl.program_id(0) % parts * width
    own = tl.minimum(stripes - first, per_tile).to(tl.int32)
    return Tile(first, own, start, tl.minimum(width, size - start), memory, pitch, tl.cdiv(own, AT_ONCE))


@triton.jit
def divide(a, b):
    """Without signs, it takes fewer instructions."""
    quotient = (a.to(tl.uint32) // b.to(tl.uint32)).to(tl.int32)
    return quotient, a - quotient * b


@triton.jit
def _locate(tile, byte, lines, length):
    """A byte's stripe, line and place in that, and the stripes from there on, or 0 past the first bundle."""
    line, place = divide(byte, length)
    stripe, line = divide(line, lines)
    return stripe, line, place, tl.where(stripe < tile.bundle, tile.stripes - stripe, 0)


@triton.jit
def _locate_source(tile, byte, rows, strides, UNIT: tl.constexpr):
    """The same with a row and a column, and then its offset. Bytes are counted in the order of memory."""
    if UNIT == 4:
        stripe, row, column, left = _locate(tile, byte, rows, tile.width)
        return stripe, row, column, left, stripe * strides[0] + row * strides[1] + column
    else:
        by_rows = strides[2] <= tl.maximum(strides[1], 1)
        lines, length = tl.where(by_rows, rows, tile.width), tl.where(by_rows, tile.width, rows)
        stripe, line, place, left = _locate(tile, byte, lines, length)
        row, column = tl.where(by_rows, line, place), tl.where(by_rows, place, line)
        return stripe, row, column, left, stripe * strides[0] + row * strides[1] + column * strides[2]


@triton.jit
def _join(tile, shards_ptr, rows, strides, UNIT: tl.constexpr, WARPS: tl.constexpr):
    """Fill the first `rows` rows. The strides are a stripe's, shard's and byte's. It ends with a barrier."""
    THREADS: tl.constexpr = WARPS * ptx.WARP
    thread, end = tl.arange(0, THREADS), tile.bundle * rows * tile.width
    shards_ptr += tile.first * strides[0] + tile.start * strides[2]

    done = tl.zeros_like(end)
    while done < end:  # the loads alone would have too few bytes on their way
        stripe, row, column, left, at = _locate_source(tile, done + thread * _SECTOR, rows, strides, UNIT)
        for i in tl.static_range(AT_ONCE):
            ptx.prefetch(shards_ptr + tl.where(left > tile.bundle * i, at + tile.bundle * i * strides[0], 0))
        done += THREADS * _SECTOR

    done = tl.zeros_like(end)
    while done < end:
        stripe, row, column, left, at = _locate_source(tile, done + thread * UNIT, rows, strides, UNIT)
        source_ptr, values = shards_ptr + at, ()
        for i in tl.static_range(AT_ONCE):
            values += (ptx.load_low_bytes_if(left > tile.bundle * i, source_ptr, UNIT),)
            source_ptr += tile.bundle * strides[0]
        ptx.sync_warp()  # or ptxas would wait for some loads before it starts the others
        target = tile.memory + row * tile.pitch + stripe * tile.width + column
        for i in tl.static_range(AT_ONCE):
            ptx.store_shared_low_bytes_if(left > tile.bundle * i, target, values[i], UNIT)
            target += tile.bundle * tile.width
        done += THREADS * UNIT
    tl.debug_barrier()


@triton.jit
def _part(tile, out_ptr, sources_ptr, rows, size, UNIT: tl.constexpr, WARPS: tl.constexpr):
    """The reverse of `_join`, into contiguous stripes. `sources` names a joined row for each of theirs."""
    THREADS: tl.constexpr = WARPS * ptx.WARP
    thread, end = tl.arange(0, THREADS), tile.bundle * rows * tile.width
    out_ptr += tile.first * rows * size + tile.start
    done = tl.zeros_like(end)
    while done < end:
        stripe, row, column, left = _locate(tile, done + thread * UNIT, rows, tile.width)
        source, values = tile.memory + ptx.load_word(sources_ptr + row) * tile.pitch + column, ()
        for i in tl.static_range(AT_ONCE):
            inside = tl.minimum(stripe + tile.bundle * i, tile.stripes - 1)
            values += (ptx.load_shared(source + inside * tile.width, 8 * UNIT),)
        target_ptr = out_ptr + ((stripe * rows + row) * size + column)
        for i in tl.static_range(AT_ONCE):
            ptx.store_low_bytes_if(left > tile.bundle * i, target_ptr, values[i], UNIT)
            target_ptr += tile.bundle * rows * size
        done += THREADS * UNIT


@triton.jit
def _first_job(WARPS: tl.constexpr):
    """With few jobs, programs give them to different warps, and so to different schedulers."""
    return (ptx.warp_index() + tl.program_id(0)) % (WARPS // ptx.turns(WARPS))


@triton.jit
def _count_jobs(tile, groups, WORDS: tl.constexpr):
    return tl.cdiv(tile.stripes * tile.width, 4 * WORDS * ptx.WARP) * groups


@triton.jit
def _add_rows(totals, recipe_ptr, address, pitch, ROWS: tl.constexpr, F: tl.constexpr):
    weights = ()
    for row in tl.static_range(ROWS):
        weights += (ptx.load_word(recipe_ptr + row).to(tl.uint32),)
    for row in tl.static_range(ROWS):
        words = ()
        for i in tl.static_range(len(totals) // F.lanes):
            words += (ptx.load_shared(address + pitch * row + 4 * ptx.WARP * i),)
        totals = nibbles.add_products(totals, weights[row], words, F)
    return totals


@triton.jit
def _sum_rows(tile, job, recipe_ptr, rows, groups, WORDS: tl.constexpr, F: tl.constexpr):
    """A job's group, each thread's first column, and the `totals` of the first `rows` rows."""
    span, group = divide(job, groups)
    column = (span * (WORDS * ptx.WARP) + tl.arange(0, ptx.WARP)) * 4
    address, totals = tile.memory + column, repeat(tl.zeros([ptx.WARP], tl.uint32), WORDS * F.lanes)
    recipe_ptr += group * rows
    while rows >= _UNROLLED:
        totals = _add_rows(totals, recipe_ptr, address, tile.pitch, _UNROLLED, F)
        address, recipe_ptr, rows = address + tile.pitch * _UNROLLED, recipe_ptr + _UNROLLED, rows - _UNROLLED
    while rows > 0:
        totals = _add_rows(totals, recipe_ptr, address, tile.pitch, 1, F)
        address, recipe_ptr, rows = address + tile.pitch, recipe_ptr + 1, rows - 1
    return group, column, totals


@kernel(any_alignment=["shards_ptr"])
def rebuild_short_shards(
    shards_ptr,
    out_ptr,
    recipe_ptr,
    given: tl.int32,
    wanted: tl.int32,
    groups: tl.int32,
    stripes: tl.int64,
    size: tl.int32,
    stripe_stride: tl.int32,
    shard_stride: tl.int32,
    byte_stride: tl.int32,
    per_tile: tl.int32,
    width: tl.int32,
    pitch: tl.int32,
    UNIT: tl.constexpr,
    WORDS: tl.constexpr,
    WARPS: tl.constexpr,
    MEMORY: tl.constexpr,
    F: tl.constexpr,
):
    """The sums become joined rows after the `given` ones. The recipe ends with each wanted shard's row."""
    tile = _own_tile(ptx.shared_of_any_size(MEMORY), stripes, size, per_tile, width, pitch)
    _join(tile, shards_ptr, given, (stripe_stride, shard_stride, byte_stride), UNIT, WARPS)
    job = _first_job(WARPS)
    while job < _count_jobs(tile, groups, WORDS):
        group, column, totals = _sum_rows(tile, job, recipe_ptr, given, groups, WORDS, F)
        for lane in tl.static_range(tl.constexpr(F.lanes)):
            address = tile.memory + (given + group * F.lanes + lane) * pitch + column
            words = nibbles.span_of(totals, lane, F)
            for i in tl.static_range(WORDS):
                ptx.store_shared(address + 4 * ptx.WARP * i, words[i])
        job += WARPS // ptx.turns(WARPS)
    tl.debug_barrier()
    _part(tile, out_ptr, recipe_ptr + groups * given, wanted, size, UNIT, WARPS)


@kernel(any_alignment=["shards_ptr"])
def verify_short_shards(
    shards_ptr,
    sound_ptr,
    recipe_ptr,
    k: tl.int32,
    spares: tl.int32,
    groups: tl.int32,
    stripes: tl.int64,
    size: tl.int32,
    stripe_stride: tl.int32,
    shard_stride: tl.int32,
    byte_stride: tl.int32,
    per_tile: tl.int32,
    width: tl.int32,
    pitch: tl.int32,
    UNIT: tl.constexpr,
    WORDS: tl.constexpr,
    WARPS: tl.constexpr,
    MEMORY: tl.constexpr,
    F: tl.constexpr,
):
    """A stripe's byte of `sound` is cleared if the sums of its first k shards aren't its spare ones."""
    tile = _own_tile(ptx.shared_of_any_size(MEMORY), stripes, size, per_tile, width, pitch)
    _join(tile, shards_ptr, k + spares, (stripe_stride, shard_stride, byte_stride), UNIT, WARPS)
    job = _first_job(WARPS)
    while job < _count_jobs(tile, groups, WORDS):
        group, column, totals = _sum_rows(tile, job, recipe_ptr, k, groups, WORDS, F)
        wrong = repeat(tl.zeros([ptx.WARP], tl.uint32), WORDS)
        for lane in tl.static_range(tl.constexpr(F.lanes)):
            spare = group * F.lanes + lane
            if spare < spares:
                address, more = tile.memory + (k + spare) * pitch + column, ()
                words = nibbles.span_of(totals, lane, F)
                for i in tl.static_range(WORDS):
                    more += (wrong[i] | words[i] ^ ptx.load_shared(address + 4 * ptx.WARP * i),)
                wrong = more
        for i in tl.static_range(WORDS):
            for byte in tl.static_range(0, 4, UNIT):
                stripe = divide(column + (4 * ptx.WARP * i + byte), tile.width)[0]
                differs = wrong[i] >> 8 * byte << 32 - 8 * UNIT != 0
                verdict_ptr = sound_ptr + tile.first + stripe
                ptx.store_low_bytes_if(differs & (stripe < tile.stripes), verdict_ptr, stripe * 0, 1)
        job += WARPS // ptx.turns(WARPS)
