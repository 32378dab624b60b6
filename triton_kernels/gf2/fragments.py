"""Matrix products in fields of up to 16 bits, as products of bits on the tensor cores.

An element a is the sum of x^i over its set bits i, so a times a row of b is the sum of x^i times that row.
If each row of b gives way to its multiples by 1, x, x^2 and so on, the product is therefore one over GF(2),
between the bits of a, just as they lie in memory, and the bits of those multiples.

A warp multiplies a *block* of a, which is 16 rows of 256 bits, by a *square* of b, which is 256 such rows.
A row is eight words, and an element takes `BITS` of their bits. Lane 4g + t holds:

    of a block, and of its product    words 2t and 2t + 1 of rows g and g + 8
    of a square                       word g of rows 64t to 64t + 63, transposed
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import lanes
from bitwarp.triton_kernels.gf2.transpose import transpose
from bitwarp.triton_kernels.tuples import add, repeat

BLOCK_ROWS, ROW_WORDS = tl.constexpr(16), tl.constexpr(8)
ROW_BITS = tl.constexpr(32 * ROW_WORDS)


@triton.jit
def own_place():
    """Each lane's g and t."""
    lane = tl.arange(0, ptx.WARP)
    return lane >> 2, lane & 3


@triton.jit
def load_block(pair_ptr, down, rows, live):
    """From the lane's words in row g. Eight rows on is `down` further, and `rows` counts those from g on.

    Wider loads would put the words in other registers than the instruction needs, and ptxas would then move
    them for each use.
    """
    block = ()
    for i in tl.static_range(4):
        word_ptr = (pair_ptr + down * (i % 2)).to(tl.pointer_type(tl.int32)) + i // 2
        block += (ptx.load_word_if(live & (rows > i % 2 * 8), word_ptr).to(tl.uint32),)
    return block


@triton.jit
def store_block(pair_ptr, down, rows, live, block):
    ptx.store_limb_if(live & (rows > 0), pair_ptr, block[2].to(tl.uint64) << 32 | block[0])
    ptx.store_limb_if(live & (rows > 8), pair_ptr + down, block[3].to(tl.uint64) << 32 | block[1])


@triton.jit
def as_square(words, BITS: tl.constexpr, F: tl.constexpr):
    """From the lane's word of 64 / `BITS` rows of b. The bits of an element from n up count as zeros."""
    if BITS == 1:
        rows = words
    else:
        rows = ()
        for row in tl.static_range(len(words)):
            multiple = (words[row] & (F.ones * (2**F.n - 1))) << F.slack
            for _ in tl.static_range(tl.constexpr(F.n)):
                rows += (multiple,)
                multiple = lanes.times_x(multiple, F)
            rows += repeat(tl.zeros_like(multiple), F.slack)
    return transpose(rows[:32]) + transpose(rows[32:])


@triton.jit
def _shift_in(high, low, SHIFT: tl.constexpr):
    shifted = ()
    for i in tl.static_range(len(low)):
        shifted += (ptx.funnel_right(high[i], low[i], tl.full((), SHIFT, tl.uint32)),)
    return shifted


@triton.jit
def multiply(block, square, BITS: tl.constexpr, F: tl.constexpr):
    """Each instruction gives one bit of every word: the lowest of a count, which is shifted in at the top."""
    zeros = repeat(tl.zeros(block[0].shape, tl.uint32), 4)
    product = zeros
    for end in tl.static_range(BITS, 33, BITS):
        for bit in tl.static_range(end - F.n, end):  # the multiples lie at the top of their lanes
            product = _shift_in(ptx.count_common_bits(block, (square[bit], square[bit + 32])), product, 1)
        if F.n < BITS:
            product = _shift_in(zeros, product, BITS - F.n)
    return product[0], product[2], product[1], product[3]


@kernel(any_alignment=["a_ptr", "b_ptr"])
def multiply_blocks(a_ptr, b_ptr, out_ptr, shape, layout, steps, BLOCKS: tl.constexpr, F: tl.constexpr):
    """One program, a single warp, owns `BLOCKS` blocks of one result, one above the other.

    `shape` is (rows, inner, columns, part): each `part` of the inner dimension has a result of its own, and
    the host adds those up. `layout` locates a batch's a and b, and `steps` is the strides of their rows.
    Every row starts and ends on an 8-byte boundary: a's may go on past `inner`, with any values.
    """
    SIDE: tl.constexpr = ROW_BITS // F.bits
    HEIGHT: tl.constexpr = BLOCKS * BLOCK_ROWS
    rows, inner, columns = strided.reveal(shape[0]), strided.reveal(shape[1]), strided.reveal(shape[2])
    across, down = tl.cdiv(columns, SIDE).to(tl.int32), tl.cdiv(rows, HEIGHT).to(tl.int32)
    result, part = tl.program_id(0) // across // down, strided.reveal(shape[3])
    parts = tl.cdiv(inner, part).to(tl.int32)
    matrix, start = (result // parts).to(tl.int64), result % parts * part
    top = (tl.program_id(0) // across % down).to(tl.int64) * HEIGHT
    left, inner = (tl.program_id(0) % across).to(tl.int64) * SIDE, tl.minimum(inner - start, part)
    height, width = tl.minimum(rows - top, HEIGHT).to(tl.int32), tl.minimum(columns - left, SIDE).to(tl.int32)

    g, t = own_place()
    at, down_a, down_b = strided.locate(matrix, layout), strided.reveal(steps[0]), strided.reveal(steps[1])
    first = t * (SIDE // 4)  # of the lane's elements in a row of a block, and so of its rows of b
    a_ptr += at[0] + (top + g) * down_a + start + first
    b_ptr += at[1] + (start + first) * down_b + left + g * F.lanes

    totals = repeat(tl.zeros([ptx.WARP], tl.uint32), 4 * BLOCKS)
    while inner > 0:
        terms, words, row_ptr = tl.minimum(inner, SIDE).to(tl.int32) - first, (), b_ptr
        for row in tl.static_range(SIDE // 4):
            live = (terms > row) & (g * F.lanes < width)
            words += (ptx.load_word_if(live, row_ptr.to(tl.pointer_type(tl.int32))).to(tl.uint32),)
            row_ptr += down_b
        blocks, row_ptr = (), a_ptr
        for i in tl.static_range(BLOCKS):
            blocks += load_block(row_ptr, down_a * 8, height - g - BLOCK_ROWS * i, terms > 0)
            row_ptr += down_a * BLOCK_ROWS
        square = as_square(words, F.bits, F)
        for i in tl.static_range(BLOCKS):
            total = totals[4 * i : 4 * i + 4]
            if height > BLOCK_ROWS * i:
                total = add(total, multiply(blocks[4 * i : 4 * i + 4], square, F.bits, F), 4)
            totals = totals[: 4 * i] + total + totals[4 * i + 4 :]
        a_ptr, b_ptr, inner = a_ptr + SIDE, b_ptr + down_b * SIDE, inner - SIDE

    out_ptr += (result * rows + top + g) * columns + left + first
    for i in tl.static_range(BLOCKS):
        below = height - g - BLOCK_ROWS * i
        store_block(
            out_ptr + columns * (BLOCK_ROWS * i), columns * 8, below, first < width, totals[4 * i : 4 * i + 4]
        )
