"""The warps that multiply. Each owns a *strip* of 16 outputs in one square or both. The first asks for x.

The weight is the products' left operand, and goes through registers. A batch of over `_WIDEST` tokens takes
two products, which then read it from shared memory only once.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.nn.batched import results, shares
from bitwarp.triton_kernels.nn.batched import ring as rings
from bitwarp.triton_kernels.nn.batched.ring import TILE_BYTES
from bitwarp.triton_kernels.nn.batched.shares import SIDE
from bitwarp.triton_kernels.nn.layout import ROWS
from bitwarp.triton_kernels.tuples import repeat

_WIDEST = tl.constexpr(192)  # the assembler holds one instruction to the registers that a thread starts with


@triton.jit
def _request_x(map_ptr, share, ring, first_turn, step, warp, T: tl.constexpr):
    if (warp == 0) & (step < share.steps):
        rings.request_x(
            ring, first_turn + step, map_ptr, share.first_token, (share.first_step + step) * SIDE, T
        )


@triton.jit
def _open(map_ptr, work, schedule_ptr, index, ring, first_turn, warp, T: tl.constexpr):
    """Find a share, and ask for its first steps of x. Past the last one there is nothing to ask for."""
    share = shares.find(work, schedule_ptr, tl.minimum(index, work.shares - 1))
    if index < work.shares:
        for step in range(T.slots - 1):
            _request_x(map_ptr, share, ring, first_turn, step, warp, T)
    return share


@triton.jit
def _load_strip(square, warp, DEPTH: tl.constexpr, T: tl.constexpr):
    """This warp's operand for 16 of the step's depth, from `DEPTH` on."""
    lane, output = tl.arange(0, ptx.WARP), warp % 4 * 16
    if T.transposed:
        row, column = DEPTH + lane // 16 * 8 + lane % 8, output + lane // 8 % 2 * 8
    else:
        row, column = output + lane % 16, DEPTH + lane // 16 * 8
    address = square + row // ROWS * TILE_BYTES + rings.vector_at(row % ROWS, column // 8)
    return ptx.load_fragments(address, T.transposed)


@triton.jit
def _start_step(sums, ring, turn, is_first, warp, T: tl.constexpr):
    """`sums` has those of each product. With a branch in here, the assembler would wait for each round."""
    SQUARES: tl.constexpr = 2 // T.multipliers
    PIECES: tl.constexpr = len(sums) // SQUARES
    tiles, x = rings.tiles_of(ring, turn, T) + warp // 4 * 2 * TILE_BYTES, rings.x_of(ring, turn, T)
    for depth in tl.static_range(0, SIDE, 16):
        ptx.wait_for_rounds(1)
        if depth == 16:  # the last round of the step before has now ended
            rings.report_done_if(not is_first, ring, turn - 1, T)
        strips, new = (), ()
        for square in tl.static_range(SQUARES):
            strips += (_load_strip(tiles + square * 2 * TILE_BYTES, warp, depth, T),)
        ptx.begin_products()
        for i in tl.static_range(len(sums)):
            new += (
                ptx.start_product(sums[i], strips[i // PIECES], x, i % PIECES * T.batch // PIECES, depth),
            )
        ptx.end_products()
        sums = new
    return sums


@triton.jit
def multiply_shares(map_ptr, destination, work, schedule_ptr, ring, warp, T: tl.constexpr):
    SQUARES: tl.constexpr = 2 // T.multipliers
    PIECES: tl.constexpr = 2 if T.batch > _WIDEST else 1
    index, turn = tl.program_id(0), tl.zeros((), tl.int32)
    share = _open(map_ptr, work, schedule_ptr, index, ring, turn, warp, T)
    while index < work.shares:
        pending = repeat(repeat(tl.zeros([ptx.WARP], tl.float32), T.batch // PIECES // 2), SQUARES * PIECES)
        for step in range(share.steps):
            rings.wait_until_ready(ring, turn + step, T)
            pending = _start_step(pending, ring, turn + step, step == 0, warp, T)
            _request_x(map_ptr, share, ring, turn, step + T.slots - 1, warp, T)
        sums = ()
        for i in tl.static_range(len(pending)):
            sums += ptx.finished(pending[i])
        turn += share.steps
        rings.report_done_if(True, ring, turn - 1, T)
        following = _open(map_ptr, work, schedule_ptr, index + tl.num_programs(0), ring, turn, warp, T)
        for square in tl.static_range(SQUARES):
            own = sums[square * T.batch // 2 : (square + 1) * T.batch // 2]
            results.store_strip(destination, own, work, share, index, warp + 4 * square)
        share, index = following, index + tl.num_programs(0)
