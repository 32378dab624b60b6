"""y = x @ weight.T + bias, with the plain weight in registers alone.

A program owns `STACK` blocks of 32 rows of the weight, and `GROUPS` groups of 8 tokens. Its warps share out the
columns. Their sums are added in a fixed order, so every run gives the same bits.

             warp 0          warp 1
    block 0  | tile  tile  | tile  tile  |  ...
    block 1  | tile  tile  | tile  tile  |  ...
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.nn import layout, reader
from bitwarp.triton_kernels.nn.layout import COLUMNS, PLANE, ROWS, TILE_WORDS
from bitwarp.triton_kernels.tuples import repeat

GROUP = tl.constexpr(8)


@triton.jit
def _fetch_stack(weight, firsts, column, starts):
    tiles = ()
    for i in tl.static_range(len(firsts)):
        tiles += (reader.fetch(weight, firsts[i] + column, starts[i]),)
    return tiles


@triton.jit
def _ends(tiles):
    ends = ()
    for i in tl.static_range(len(tiles)):
        ends += (reader.Tile(*tiles[i]).ends,)
    return ends


@triton.jit
def _load_x(x_ptrs, column):
    vectors = ()
    for group in tl.static_range(len(x_ptrs)):
        vectors += (ptx.load_vector(x_ptrs[group] + column),)
    return vectors


@triton.jit
def _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, STACK: tl.constexpr, GROUPS: tl.constexpr, EARLY: tl.constexpr):
    """`sums` has a fragment for each 16 rows and each group.

    The order of the columns in a product doesn't matter, so a lane's 8 weights meet 8 neighbours in x.
    """
    if EARLY:
        both = _load_x(x_ptrs, column * COLUMNS), _load_x(x_ptrs, column * COLUMNS + 32)
    for i in tl.static_range(STACK):
        reader.scatter_patches(planes + i * PLANE, weight, reader.Tile(*tiles[i]))
    for half in tl.static_range(2):
        if EARLY:
            x = both[half]
        else:
            x = _load_x(x_ptrs, column * COLUMNS + 32 * half)
        new = ()
        for i in tl.static_range(STACK):
            w = reader.decode_half(planes + i * PLANE, reader.Tile(*tiles[i]).words[half], bases[i], half)
            for top in tl.static_range(0, 16, 8):
                for group in tl.static_range(GROUPS):
                    total = sums[len(new)]
                    for j in tl.static_range(0, 4, 2):
                        a = w[top + j], w[top + j + 4], w[top + j + 1], w[top + j + 5]
                        total = ptx.multiply_fragments(total, a, x[group][j : j + 2])
                    new += (total,)
        sums = new
    return sums


@triton.jit
def _prefetch(weight, firsts, column, end, BULK: tl.constexpr):
    for i in tl.static_range(len(firsts)):
        ptr = weight.words_ptr + (firsts[i] + column) * TILE_WORDS
        lane = tl.arange(0, 32)
        if BULK:
            tl.inline_asm_elementwise("@$1 cp.async.bulk.prefetch.L2.global [$2], 2816;", "=r,b,l", [(lane == 0) & (column < end), ptr + lane * 0], tl.int32, False, 1)
        else:
            tl.inline_asm_elementwise("@$1 prefetch.global.L2 [$2];", "=r,b,l", [(lane < 22) & (column < end), ptr + lane * 32], tl.int32, False, 1)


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
    GROUPS: tl.constexpr,
    STACK: tl.constexpr,
    WARPS: tl.constexpr,
    DOWN: tl.constexpr,
    AHEAD: tl.constexpr,
    FAR: tl.constexpr,
    BULK: tl.constexpr,
    EARLY: tl.constexpr,
    PDL: tl.constexpr,
):
    """x has whole tiles of columns. The programs for the same rows are neighbours, to share them in the L2."""
    HEIGHT: tl.constexpr = STACK * ROWS
    KW: tl.constexpr = WARPS // DOWN
    memory, weight = ptx.shared_memory(WARPS * STACK * PLANE), layout.split(packed_ptr, size, rows, columns)
    batches, lane = tl.cdiv(tokens, GROUPS * GROUP), tl.arange(0, ptx.WARP)
    first_token, first_block = tl.program_id(0) % batches * (GROUPS * GROUP), tl.program_id(0) // batches * (STACK * DOWN)
    warp = ptx.warp_index()
    planes = memory + warp * (STACK * PLANE)
    column, end = warp % KW * weight.across // KW, (warp % KW + 1) * weight.across // KW
    x_ptrs, firsts, bases, starts, blocks = (), (), (), (), ()
    for group in tl.static_range(GROUPS):
        token = tl.minimum(first_token + group * GROUP + lane // 4, tokens - 1).to(tl.int64)
        x_ptrs += (x_ptr + token * (weight.across * COLUMNS) + lane % 4 * 8,)
    for i in tl.static_range(STACK):
        blocks += (tl.minimum(first_block + warp // KW * STACK + i, weight.blocks - 1),)
        firsts += (blocks[i].to(tl.int64) * weight.across,)
        reader.clear(planes + i * PLANE)
    for i in tl.static_range(max(FAR, PDL)):
        _prefetch(weight, firsts, column + i, end, BULK)
    if PDL:
        ptx.prefetch(weight.bounds_ptr + 2 * (firsts[0] + column))
        tl.extra.cuda.gdc_launch_dependents()
        tl.extra.cuda.gdc_wait()
    for i in tl.static_range(STACK):
        starts += (reader.bounds_of(weight, firsts[i] + column),)
        bases += (reader.bases_of(weight, blocks[i]),)
    sums = repeat(repeat(tl.zeros([ptx.WARP], tl.float32), 4), 2 * STACK * GROUPS)
    if AHEAD:
        if column < end:
            tiles = _fetch_stack(weight, firsts, column, starts)
            while column + 1 < end:
                following = _fetch_stack(weight, firsts, column + 1, _ends(tiles))
                if FAR:
                    _prefetch(weight, firsts, column + FAR, end, BULK)
                sums = _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, STACK, GROUPS, EARLY)
                tiles, column = following, column + 1
            sums = _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, STACK, GROUPS, EARLY)
    else:
        while column < end:
            tiles = _fetch_stack(weight, firsts, column, starts)
            if FAR:
                _prefetch(weight, firsts, column + FAR, end, BULK)
            sums = _add_stack(sums, tiles, planes, weight, bases, x_ptrs, column, STACK, GROUPS, EARLY)
            starts, column = _ends(tiles), column + 1

    PITCH: tl.constexpr = 4 * (HEIGHT + 4)
    at = tl.arange(0, GROUP * HEIGHT * DOWN)
    own, down, token = at % HEIGHT, at // HEIGHT % DOWN, at // (HEIGHT * DOWN)
    row = first_block * ROWS + at % (HEIGHT * DOWN)
    bias = 0.0 if bias_ptr is None else tl.load(bias_ptr + row, mask=row < rows).to(tl.float32)
    for group in tl.static_range(GROUPS):
        if group > 0:
            tl.debug_barrier()
        else:
            ptx.sync_warp()
        for i in tl.static_range(2 * STACK):
            for j in tl.static_range(4):
                place = (lane % 4 * 2 + j % 2) * PITCH + 4 * (16 * i + j // 2 * 8 + lane // 4)
                ptx.store_shared(planes + place, sums[i * GROUPS + group][j].to(tl.int32, bitcast=True))
        tl.debug_barrier()
        total = tl.zeros(at.shape, tl.float32)
        for w in tl.static_range(KW):
            total += ptx.load_shared(memory + (down * KW + w) * (STACK * PLANE) + token * PITCH + 4 * own).to(tl.float32, bitcast=True)
        t = first_token + group * GROUP + token
        tl.store(y_ptr + t.to(tl.int64) * rows + row, (total + bias).to(tl.bfloat16), mask=(t < tokens) & (row < rows))
