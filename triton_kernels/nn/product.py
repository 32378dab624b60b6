"""y = x @ weight.T + bias, with the plain weight in registers alone.

A program owns `STACK` blocks of 32 rows of the weight, and `GROUPS` groups of 8 tokens. Its warps share out the
columns. Their sums are added in a fixed order, so every run gives the same bits.

             warp 0          warp 1
    block 0  | tile  tile  | tile  tile  |  ...
    block 1  | tile  tile  | tile  tile  |  ...
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.nn import layout, reader
from bitwarp.triton_kernels.nn.layout import COLUMNS, PAIRS, PLANE, ROWS
from bitwarp.triton_kernels.tuples import repeat

GROUP = tl.constexpr(8)


@dataclass(frozen=True)
class Tiling:
    groups: int
    stack: int
    down: int
    across: int
    ahead: bool
    """Whether a warp loads its next tiles while it works on these. That takes a register for each word."""
    pdl: int


@triton.jit
def _fetch_stack(weight, firsts, column, starts):
    tiles, ends = (), ()
    for i in tl.static_range(len(firsts)):
        tile = reader.fetch(weight, firsts[i] + column, starts[i])
        tiles, ends = tiles + (tile,), ends + (tile.ends,)
    return tiles, ends


@triton.jit
def _load_x(x_ptrs, column):
    vectors = ()
    for group in tl.static_range(len(x_ptrs)):
        vectors += (ptx.load_vector(x_ptrs[group] + column),)
    return vectors


@triton.jit
def _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, T: tl.constexpr):
    """`sums` has a fragment for each 16 rows and each group.

    The order of the columns in a product doesn't matter, so a lane's 8 weights meet 8 neighbours in x.
    """
    x = _load_x(x_ptrs, column * COLUMNS)
    if T.groups * T.stack < 16:
        x += _load_x(x_ptrs, column * COLUMNS + 32)
    for i in tl.static_range(tl.constexpr(T.stack)):  # a tuple inside another loses its names
        reader.scatter_patches(planes + i * PLANE, weight, reader.Tile(*tiles[i]))
    for half in tl.static_range(2):
        new = ()
        if T.groups * T.stack >= 16 and half == 1:
            x += _load_x(x_ptrs, column * COLUMNS + 32)
        for i in tl.static_range(tl.constexpr(T.stack)):
            w = reader.decode_half(planes + i * PLANE, reader.Tile(*tiles[i]).words[half], bases[i], half)
            for top in tl.static_range(0, PAIRS, 8):
                for group in tl.static_range(tl.constexpr(T.groups)):
                    total = sums[len(new)]
                    for j in tl.static_range(0, 4, 2):
                        a = w[top + j], w[top + j + 4], w[top + j + 1], w[top + j + 5]
                        total = ptx.multiply_fragments(total, a, x[half * T.groups + group][j : j + 2])
                    new += (total,)
        sums = new
    return sums


@triton.jit
def _sum_share(weight, x_ptrs, first_block, warp, planes, T: tl.constexpr):
    """One warp's sums. Blocks past the end repeat the last."""
    column, end = warp % T.across * weight.across // T.across, (warp % T.across + 1) * weight.across // T.across
    firsts, bases, starts = (), (), ()
    for i in tl.static_range(tl.constexpr(T.stack)):
        block = tl.minimum(first_block + warp // T.across * T.stack + i, weight.blocks - 1)
        firsts += (block.to(tl.int64) * weight.across,)
        starts += (reader.bounds_of(weight, firsts[i] + column),)
        bases += (reader.bases_of(weight, block),)
        reader.clear(planes + i * PLANE)
    sums = repeat(repeat(tl.zeros([ptx.WARP], tl.float32), 4), 2 * T.stack * T.groups)
    if not T.ahead:
        while column < end:
            tiles, starts = _fetch_stack(weight, firsts, column, starts)
            sums = _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, T)
            column += 1
    elif column < end:
        tiles, starts = _fetch_stack(weight, firsts, column, starts)
        while column + 1 < end:
            following, starts = _fetch_stack(weight, firsts, column + 1, starts)
            sums = _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, T)
            tiles, column = following, column + 1
        sums = _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, T)
    return sums


@triton.jit
def _staged(planes, token, row, T: tl.constexpr):
    """Where a warp leaves a sum for the others. Four words of padding spread the tokens over the banks."""
    return planes + 4 * (token * (T.stack * ROWS + 4) + row)


@triton.jit
def _stage_group(planes, sums, GROUP_INDEX: tl.constexpr, T: tl.constexpr):
    lane = tl.arange(0, ptx.WARP)
    for i in tl.static_range(tl.constexpr(2 * T.stack)):
        for j in tl.static_range(4):
            address = _staged(planes, lane % 4 * 2 + j % 2, 16 * i + j // 2 * 8 + lane // 4, T)
            ptx.store_shared(address, sums[i * T.groups + GROUP_INDEX][j].to(tl.int32, bitcast=True))


@kernel(any_alignment=["bias_ptr"])
def multiply_packed(
    x_ptr,
    packed_ptr,
    bias_ptr,
    y_ptr,
    size: tl.int64,
    tokens: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    T: tl.constexpr,
):
    """x has whole tiles of columns. Programs with the same rows are neighbours, and share them in the L2."""
    PLANES: tl.constexpr = T.stack * PLANE  # a warp's shared memory
    HEIGHT: tl.constexpr = T.stack * ROWS
    memory, weight = ptx.shared_memory(T.down * T.across * PLANES), layout.split(packed_ptr, size, rows, columns)
    batches, lane = tl.cdiv(tokens, T.groups * GROUP), tl.arange(0, ptx.WARP)
    first_token = tl.program_id(0) % batches * (T.groups * GROUP)
    first_block = tl.program_id(0) // batches * (T.down * T.stack)
    x_ptrs = ()
    for group in tl.static_range(tl.constexpr(T.groups)):
        token = tl.minimum(first_token + group * GROUP + lane // 4, tokens - 1)
        x_ptrs += (x_ptr + token.to(tl.int64) * (weight.across * COLUMNS) + lane % 4 * 8,)

    if T.pdl == 3:
        tl.extra.cuda.gdc_launch_dependents()
    if T.pdl:
        tl.extra.cuda.gdc_wait()
    warp, sums = ptx.warp_index(), ()
    for i in tl.static_range(tl.constexpr(ptx.turns(T.down * T.across))):
        sums += (_sum_share(weight, x_ptrs, first_block, warp + i, memory + (warp + i) * PLANES, T),)
    if T.pdl == 2:
        tl.extra.cuda.gdc_launch_dependents()

    at = tl.arange(0, GROUP * T.down * HEIGHT)
    own_token, own_row = at // (T.down * HEIGHT), at % (T.down * HEIGHT)
    staged = _staged(memory + own_row // HEIGHT * (T.across * PLANES), own_token, own_row % HEIGHT, T)
    row = first_block * ROWS + own_row
    bias = 0.0 if bias_ptr is None else tl.load(bias_ptr + row, mask=row < rows).to(tl.float32)
    for group in tl.static_range(tl.constexpr(T.groups)):
        tl.debug_barrier()
        for i in tl.static_range(len(sums)):
            _stage_group(memory + (warp + i) * PLANES, sums[i], group, T)
        tl.debug_barrier()
        total = ptx.load_shared(staged).to(tl.float32, bitcast=True)
        for i in tl.static_range(1, tl.constexpr(T.across)):
            total += ptx.load_shared(staged + i * PLANES).to(tl.float32, bitcast=True)
        token = first_token + group * GROUP + own_token
        y = ptx.round_to_bfloat16(total + bias)
        tl.store(y_ptr + token.to(tl.int64) * rows + row, y, mask=(token < tokens) & (row < rows))
