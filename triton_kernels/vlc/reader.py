"""Reading short codes from a bitstream in shared memory, one segment per thread.

The table has an entry for each value of the next `TABLE_BITS` bits: the symbol in byte 1 and the length
in byte 0. Where no codeword matches, the length is 0 and the reader stalls for good.

A reader is a tuple: the word being read, the next one, one more still in memory order, the address of
the first, the position, and the last entry read. Only the position's low six bits mean anything.
"""

import os

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, SEGMENT, THREADS

TABLE_BITS = tl.constexpr(11)
TABLE_ENTRIES = tl.constexpr(1 << TABLE_BITS.value)
TABLE_SIZE = tl.constexpr(2 * TABLE_ENTRIES)
TABLE_PITCH = tl.constexpr(TABLE_ENTRIES + 8)
_TABLE_ROWS = block_size(32)
TABLE_PARTS = tl.constexpr(max(1, TABLE_ENTRIES.value // _TABLE_ROWS.value // 4))
LONGEST_SEGMENT = tl.constexpr(SEGMENT * TABLE_BITS)
# How far past its start a reader can get, in bytes, whatever the stream holds.
REACH = tl.constexpr(LONGEST_SEGMENT // 8 + 16)

# Symbols leave through a row per thread. 16 bytes of padding put neighbouring rows in different banks.
ROW = tl.constexpr(64)
_TRICK = tl.constexpr(int(os.environ.get("TRICK", 1)))
_SHORT_BITS = tl.constexpr(int(os.environ.get("SB", 6)))
_SPREAD = tl.constexpr(1 << (TABLE_BITS.value - _SHORT_BITS.value))
ROW_PITCH = tl.constexpr(ROW + 16)
ROWS_SIZE = tl.constexpr(THREADS * ROW_PITCH)


@triton.jit
def build_table_part(table_ptr, part, codeword, length):
    """Write one of the table's `TABLE_PARTS`, by matching its entries against every byte's codeword."""
    symbol = tl.arange(0, BYTE_VALUES)
    first_long = tl.min(
        tl.where(length > _SHORT_BITS, codeword << _SHORT_BITS >> length, 1 << _SHORT_BITS.value)
    )
    tl.store(table_ptr + TABLE_ENTRIES, first_long * (_SPREAD - 1))
    entry = tl.where(length > 0, symbol << 8 | length, 0)
    for first in range(0, TABLE_ENTRIES // TABLE_PARTS, _TABLE_ROWS):
        index = part * (TABLE_ENTRIES // TABLE_PARTS) + first + tl.arange(0, _TABLE_ROWS)
        bits = index
        if _TRICK:
            bits = tl.where(
                index < first_long * _SPREAD, (index - first_long * (_SPREAD - 1)) * _SPREAD, index
            )
        matches = (bits[:, None] << length[None, :] >> TABLE_BITS) == codeword[None, :]
        tl.store(table_ptr + index, tl.max(tl.where(matches, entry[None, :], 0), 1))


@triton.jit
def copy_in(address, byte_ptr, start, end):
    """Start to copy bytes `start` to `end`, the first a multiple of 16, to the same offsets in shared memory."""
    first = 0
    while first < end:
        at = first + 16 * tl.arange(0, THREADS)
        ptx.copy_to_shared((at >= start) & (at < end), address + at, byte_ptr + at, -at + end)
        first += 16 * THREADS


@triton.jit
def start_at(stage, position):
    address = stage + (position >> 5) * 4 + 8
    word, next_word = (
        ptx.swap_bytes(ptx.load_shared(address - 8)),
        ptx.swap_bytes(ptx.load_shared(address - 4)),
    )
    return word, next_word, ptx.load_shared(address), address, position.to(tl.uint32), tl.zeros_like(word)


@triton.jit
def ends_at(reader, position):
    """Whether the reader has got to this bit, and through codewords alone."""
    return (reader[4].to(tl.int32) == position) & (reader[5] != 0)


@triton.jit
def _look_up(table, window):
    address, shift = table
    index = window >> (32 - TABLE_BITS)
    if _TRICK == 1:
        index = tl.maximum(index, (window >> (32 - _SHORT_BITS)) + shift)
    return ptx.load_shared(ptx.index_by(address, index, 2), 16)


@triton.jit
def _advance(reader, entries, last):
    """Move past one or two entries, 16 bits apart. A word read ahead keeps that load out of the chain."""
    word, next_word, ahead, address, position, _ = reader
    moved = ptx.add_even_bytes(position, entries)
    crossed = ptx.crosses_word(position, moved)
    return ptx.shift_queue_if(crossed, word, next_word, ahead, address) + (moved, last)


@triton.jit
def _read_pair(table, reader):
    window = ptx.funnel_left(reader[0], reader[1], reader[4])
    first = _look_up(table, window)
    second = _look_up(table, ptx.funnel_left(window, window, first))
    both = second * 0x10000 + first
    return _advance(reader, both, second), both


@triton.jit
def skip(table, reader, count):
    """Move past `count` symbols, a scalar."""
    while count > 0:
        entry = _look_up(table, ptx.funnel_left(reader[0], reader[1], reader[4]))
        reader = _advance(reader, entry, entry)
        count -= 1
    return reader


@triton.jit
def fill_rows(table, reader, rows):
    """Decode each thread's next `ROW` symbols into its row. Its warp may then read them."""
    ptx.sync_warp()
    for vector in tl.static_range(ROW // 16):
        words = ()
        for _ in tl.static_range(4):
            reader, low = _read_pair(table, reader)
            reader, high = _read_pair(table, reader)
            words += (ptx.pick_bytes(low, high, 0x7531),)
        ptx.store_shared_vector(True, rows + tl.arange(0, THREADS) * ROW_PITCH + 16 * vector, words)
    ptx.sync_warp()
    return reader


@triton.jit
def first_piece(SIZE: tl.constexpr):
    """A warp shares out its rows in pieces of `SIZE` symbols. This is the row and column of a thread's first.

    Rows that are read together lie four apart, which puts them in different banks.
    """
    thread = tl.arange(0, THREADS)
    PER_ROW: tl.constexpr = ROW // SIZE
    return (thread & -ptx.WARP) + thread % ptx.WARP // PER_ROW * 4, thread % PER_ROW * SIZE


@triton.constexpr_function
def row_of_piece(i, size):
    """How many rows after its first a thread's i-th piece lies."""
    return i % 4 + i // 4 * 4 * (ptx.WARP.value * size // ROW.value)


@triton.jit
def is_within(at, OFFSET: tl.constexpr, low, high):
    return (at - low + OFFSET).to(tl.uint32) < (high - low).to(tl.uint32)
