"""The working copy of a matrix that is being eliminated.

Its rows are *words*: an element each, or in fields of up to 8 bits four neighbouring ones. Each limb has a
plane of its own. A program owns a band of rows, and goes over it in tiles of a word for each thread.

          a's words     b's words
        +-------------+-----------+
        | tile | tile | ...       |   one program's band
        | tile | tile |           |
        +-------------+-----------+
        |                         |   the next program's, if a team shares the matrix
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx


class Work(NamedTuple):
    ptr: tl.tensor
    rows: tl.tensor
    width: tl.tensor
    """The words in a row."""
    first_row: tl.tensor
    end_row: tl.tensor
    """This program's band."""
    down: tl.tensor
    across: tl.tensor
    """Each thread's place in a tile."""
    tile_rows: tl.tensor
    tile_words: tl.tensor


@triton.jit
def own_band(ptr, rows, width, word_bits, TEAM: tl.constexpr, THREADS: tl.constexpr):
    band = tl.cdiv(rows, tl.num_programs(0)) if TEAM else rows
    first_row = band * (tl.program_id(0) if TEAM else 0)
    end_row, thread, words = tl.minimum(first_row + band, rows), tl.arange(0, THREADS), 1 << word_bits
    down, across = thread >> word_bits, thread & (words - 1)
    return Work(ptr, rows, width, first_row, end_row, down, across, THREADS // words, words)


@triton.jit
def load_limbs(ptr, limb_step, live, F: tl.constexpr):
    """A word, or zero where not `live`. Bits from n up are dropped."""
    word = ()
    for i in tl.static_range(tl.constexpr(F.limbs)):
        if F.n > 32:
            limb = ptx.load_limb_if(live, ptr + limb_step * i)
        else:
            limb = tl.load(ptr, mask=live, other=0).to(tl.uint32 if F.lanes > 1 else tl.uint64)
        word += (limb & (F.ones * (2 ** (F.bits - F.slack) - 1)) if i == F.limbs - 1 else limb,)
    return word


@triton.jit
def store_limbs(ptr, limb_step, live, word):
    for i in tl.static_range(len(word)):
        if ptr.dtype.element_ty == tl.int64:
            ptx.store_limb_if(live, ptr + limb_step * i, word[i])
        else:
            tl.store(ptr, word[i].to(ptr.dtype.element_ty), mask=live)


@triton.jit
def load(work, row, word, live, F: tl.constexpr):
    return load_limbs(work.ptr + row * work.width + word, work.rows * work.width, live, F)


@triton.jit
def store(work, row, word, live, value):
    store_limbs(work.ptr + row * work.width + word, work.rows * work.width, live, value)


@triton.jit
def entry(work, row, column, live, F: tl.constexpr):
    """One element, in every lane."""
    word = load(work, row, column // F.lanes, live, F)
    if F.lanes > 1:
        word = ((word[0] >> (column % F.lanes * F.bits).to(tl.uint32) & (2**F.bits - 1)) * F.ones,)
    return word


@triton.jit
def copy_in(work, first_word, matrix_ptr, columns, row_step, column_step, F: tl.constexpr):
    """Fill this program's band from a matrix of the caller's, whose steps are in elements."""
    words, top = tl.cdiv(columns, F.lanes), work.first_row
    while top < work.end_row:
        row, left = top + work.down, tl.zeros_like(words)
        while left < words:
            word = left + work.across
            live, at = (row < work.end_row) & (word < words), row * row_step + word * F.lanes * column_step
            value = load_limbs(matrix_ptr + at * F.limbs, 1, live, F)
            for lane in tl.static_range(1, tl.constexpr(F.lanes)):
                at += column_step
                more = load_limbs(matrix_ptr + at, 1, live & (word * F.lanes + lane < columns), F)
                value = (value[0] | more[0] << lane * F.bits,)
            store(work, row, first_word + word, live, value)
            left += work.tile_words
        top += work.tile_rows


@triton.jit
def copy_out(row_ptr, word, columns, live, value, F: tl.constexpr):
    """Store a word in a contiguous row of the caller's."""
    for lane in tl.static_range(tl.constexpr(F.lanes)):
        column = word * F.lanes + lane
        store_limbs(row_ptr + column * F.limbs, 1, live & (column < columns), value)
        if F.lanes > 1:
            value = (value[0] >> F.bits,)
