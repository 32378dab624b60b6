"""y = x @ weight.T + bias, with the plain weight in registers alone.

A program owns a block of 32 rows of the weight, and a *batch* of tokens: a few groups of 8. Its warps share
out the block's tiles. Their sums are added in a fixed order, so every run gives the same bits.

              warp 0             warp 1
    block   | tile  tile  tile | tile  tile  tile | ...
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.nn import layout, reader, schedule
from bitwarp.triton_kernels.nn.layout import COLUMNS, HALF, PAIRS, PLANE, ROWS
from bitwarp.triton_kernels.tuples import repeat

GROUP = tl.constexpr(8)


@dataclass(frozen=True, eq=False)
class Tiling:
    """What the kernel knows when it is compiled. It calls it `T`."""

    groups: int
    warps: int
    tile_ahead: bool
    """Whether a warp loads its next tile while it works on this one. That takes 27 registers."""
    x_ahead: bool
    """Whether it then loads that tile's part of x too, which takes 8 for each group."""
    arranged: bool
    """Whether x comes from `arrange_tokens`."""


@kernel
def arrange_tokens(x_ptr, out_ptr, tokens: tl.int32, across: tl.int32, BATCH: tl.constexpr):
    """Reorder x as [batch][half of a tile][token][column], so that a warp's load takes whole cache lines.

    One program owns one batch's columns of one tile.
    """
    at = tl.arange(0, BATCH * COLUMNS)
    token = tl.minimum(tl.program_id(0) // across * BATCH + at // HALF % BATCH, tokens - 1)
    column = tl.program_id(0) % across * COLUMNS + at // (HALF * BATCH) * HALF + at % HALF
    ptx.wait_for_kernel_ahead()
    values = tl.load(x_ptr + token.to(tl.int64) * (across * COLUMNS) + column)
    tl.store(out_ptr + tl.program_id(0).to(tl.int64) * (BATCH * COLUMNS) + at, values)


@triton.jit
def _point_at_x(x_ptr, first_token, tokens, across, T: tl.constexpr):
    """For each group, this lane's first 8 columns. Tokens past the end repeat the last."""
    lane, x_ptrs = tl.arange(0, ptx.WARP), ()
    for group in tl.static_range(tl.constexpr(T.groups)):
        if T.arranged:
            x_ptrs += (
                x_ptr + first_token.to(tl.int64) * (across * COLUMNS) + lane * 8 + group * GROUP * HALF,
            )
        else:
            token = tl.minimum(first_token + group * GROUP + lane // 4, tokens - 1)
            x_ptrs += (x_ptr + token.to(tl.int64) * (across * COLUMNS) + lane % 4 * 8,)
    return x_ptrs


@triton.jit
def _load_x(x_ptrs, column, T: tl.constexpr):
    """What meets this column of tiles: a vector for each half and each group."""
    vectors = ()
    for half in tl.static_range(2):
        at = column.to(tl.int64) * COLUMNS + half * HALF
        for group in tl.static_range(len(x_ptrs)):
            vectors += (ptx.load_vector(x_ptrs[group] + at * (T.groups * GROUP if T.arranged else 1)),)
    return vectors


@triton.jit
def _add_tile(sums, tile, x, weight, bases, plane, T: tl.constexpr):
    """`sums` has a fragment for each 16 rows and each group.

    The order of the columns in a product doesn't matter, so a lane's 8 weights meet 8 neighbours in x.
    """
    reader.scatter_patches(plane, weight, tile)
    for half in tl.static_range(2):
        w, new = reader.decode_half(plane, tile.words[half], bases, half), ()
        for top in tl.static_range(0, PAIRS, 8):
            for group in tl.static_range(tl.constexpr(T.groups)):
                total = sums[len(new)]
                for i in tl.static_range(0, 4, 2):
                    a = w[top + i], w[top + i + 4], w[top + i + 1], w[top + i + 5]
                    total = ptx.multiply_fragments(total, a, x[half * T.groups + group][i : i + 2])
                new += (total,)
        sums = new
    return sums


@triton.jit
def _sum_share(weight, x_ptrs, block, warp, plane, T: tl.constexpr):
    column, end = warp * weight.across // T.warps, (warp + 1) * weight.across // T.warps
    first = block.to(tl.int64) * weight.across
    starts, bases = reader.bounds_of(weight, first + column), reader.bases_of(weight, block)
    reader.clear(plane)
    sums = repeat(repeat(tl.zeros([ptx.WARP], tl.float32), 4), 2 * T.groups)
    if not T.tile_ahead:
        while column < end:
            tile = reader.fetch(weight, first + column, starts)
            sums = _add_tile(sums, tile, _load_x(x_ptrs, column, T), weight, bases, plane, T)
            starts, column = tile.ends, column + 1
    elif column < end:
        tile = reader.fetch(weight, first + column, starts)
        early_x = _load_x(x_ptrs, column, T) if T.x_ahead else ()
        while column + 1 < end:
            following = reader.fetch(weight, first + column + 1, tile.ends)
            x = early_x if T.x_ahead else _load_x(x_ptrs, column, T)
            if T.x_ahead:
                early_x = _load_x(x_ptrs, column + 1, T)
            sums = _add_tile(sums, tile, x, weight, bases, plane, T)
            tile, column = following, column + 1
        sums = _add_tile(
            sums, tile, early_x if T.x_ahead else _load_x(x_ptrs, column, T), weight, bases, plane, T
        )
    return sums


@triton.jit
def _staged(plane, token, row):
    """Where a warp leaves a sum of one group. Four words of padding spread the tokens over the banks."""
    return plane + 4 * (token * (ROWS + 4) + row)


@triton.jit
def _stage_group(plane, top, bottom):
    lane, sums = tl.arange(0, ptx.WARP), top + bottom
    for i in tl.static_range(8):
        address = _staged(plane, lane % 4 * 2 + i % 2, i // 2 * 8 + lane // 4)
        ptx.store_shared(address, sums[i].to(tl.int32, bitcast=True))


@kernel(any_alignment=["bias_ptr"])
def multiply_packed(
    x_ptr,
    packed_ptr,
    bias_ptr,
    y_ptr,
    schedule_ptr,
    tokens: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    experts: tl.int32,
    T: tl.constexpr,
):
    """x has whole tiles of columns, and each expert `rows` rows. There may be more programs than units."""
    planes, blocks = ptx.shared_memory(T.warps * PLANE), tl.cdiv(rows, ROWS)
    if schedule_ptr is not None:
        ptx.wait_for_kernel_ahead()
        if tl.program_id(0) >= schedule.count_batches(schedule_ptr, tokens, 0) * blocks:
            return
    expert, block, first_token, tokens = schedule.find_unit(
        schedule_ptr, tl.program_id(0), blocks, tokens, T.groups * GROUP
    )
    x_ptrs, warp = _point_at_x(x_ptr, first_token, tokens, tl.cdiv(columns, COLUMNS), T), ptx.warp_index()
    ptx.wait_for_kernel_ahead()
    weight = layout.split(packed_ptr, rows if schedule_ptr is None else experts * blocks * ROWS, columns)
    sums = ()
    for i in tl.static_range(tl.constexpr(ptx.turns(T.warps))):
        sums += (
            _sum_share(weight, x_ptrs, expert * blocks + block, warp + i, planes + (warp + i) * PLANE, T),
        )

    at = tl.arange(0, GROUP * ROWS)
    staged, row = _staged(planes, at // ROWS, at % ROWS), block * ROWS + at % ROWS
    bias = (
        0.0 if bias_ptr is None else tl.load(bias_ptr + expert * rows + row, mask=row < rows).to(tl.float32)
    )
    for group in tl.static_range(tl.constexpr(T.groups)):
        tl.debug_barrier()
        for i in tl.static_range(len(sums)):
            _stage_group(planes + (warp + i) * PLANE, sums[i][group], sums[i][T.groups + group])
        tl.debug_barrier()
        total = ptx.load_shared(staged).to(tl.float32, bitcast=True)
        for i in tl.static_range(1, tl.constexpr(T.warps)):
            total += ptx.load_shared(staged + i * PLANE).to(tl.float32, bitcast=True)
        token, y = first_token + group * GROUP + at // ROWS, ptx.round_to_bfloat16(total + bias)
        tl.store(y_ptr + token.to(tl.int64) * rows + row, y, mask=(token < tokens) & (row < rows))
