"""Reading short codes from a bitstream in shared memory, one segment per thread.

The table has an entry for each value of the next `TABLE_BITS` bits: the symbol in byte 1 and the length
in byte 0. Where no codeword matches, the length is 0 and the reader stalls for good.

A reader is a tuple: the word being read, the next one, one more still in memory order, the address of
the first, the position, and the last entry read. Only the position's low six bits mean anything.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.tile import SEGMENT, THREADS

TABLE_BITS = tl.constexpr(11)
TABLE_ENTRIES = tl.constexpr(1 << TABLE_BITS.value)
TABLE_SIZE = tl.constexpr(2 * TABLE_ENTRIES)
LONGEST_SEGMENT = tl.constexpr(SEGMENT * TABLE_BITS)
# How far past its start a reader can get, in bytes, whatever the stream holds.
REACH = tl.constexpr(LONGEST_SEGMENT // 8 + 16)

# Symbols leave through a row per thread. 16 bytes of padding put neighbouring rows in different banks.
ROW = tl.constexpr(64)
ROW_PITCH = tl.constexpr(ROW + 16)
ROWS_SIZE = tl.constexpr(THREADS * ROW_PITCH)


@triton.jit
def table_entries(bits, codeword, length, symbol):
    """The entries for these values of the next bits, given every symbol's codeword."""
    matches = (bits[:, None] << length[None, :] >> TABLE_BITS) == codeword[None, :]
    return tl.max(tl.where(matches & (length > 0)[None, :], (symbol << 8 | length)[None, :], 0), 1)


@triton.jit
def copy_in(address, byte_ptr, size):
    """Start to copy `size` bytes to shared memory."""
    first = 0
    while first < size:
        at = first + 16 * tl.arange(0, THREADS)
        ptx.copy_to_shared(at < size, address + at, byte_ptr + at, -at + size)
        first += 16 * THREADS


@triton.jit
def start_at(stage, position):
    address = stage + (position >> 5) * 4
    word, next_word = ptx.swap_bytes(ptx.load_shared(address)), ptx.swap_bytes(ptx.load_shared(address + 4))
    return word, next_word, ptx.load_shared(address + 8), address, position.to(tl.uint32), tl.zeros_like(word)


@triton.jit
def ends_at(stage, reader, position):
    """Whether the reader has got to this bit, and through codewords alone."""
    return ((reader[3] - stage) * 8 + (reader[4] & 31).to(tl.int32) == position) & (reader[5] != 0)


@triton.jit
def _look_up(table, window):
    return ptx.load_shared(table + 2 * (window >> (32 - TABLE_BITS)).to(tl.int32), 16)


@triton.jit
def _advance(reader, bits, last):
    """Move on by `bits`, less than a word. Reading a word ahead keeps the load out of the symbols' chain."""
    word, next_word, ahead, address, position, _ = reader
    crossed = ((position ^ (position + bits)) & 32) != 0
    return (
        tl.where(crossed, next_word, word),
        tl.where(crossed, ptx.swap_bytes(ahead), next_word),
        ptx.load_shared_if(crossed, address + 12, ahead),
        tl.where(crossed, address + 4, address),
        position + bits,
        last,
    )


@triton.jit
def _read_pair(table, reader):
    window = ptx.funnel_left(reader[0], reader[1], reader[4])
    first = _look_up(table, window)
    second = _look_up(table, ptx.funnel_left(window, window, first))
    return _advance(reader, first + second, second), ptx.pick_bytes(first, second, 0x51)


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
            words += (ptx.pick_bytes(low, high, 0x5410),)
        ptx.store_shared_vector(rows + tl.arange(0, THREADS) * ROW_PITCH + 16 * vector, words)
    ptx.sync_warp()
    return reader


@triton.jit
def piece_of_rows(i, SIZE: tl.constexpr):
    """The row and column of each thread's i-th piece, as a warp shares out its rows in pieces of `SIZE`."""
    thread = tl.arange(0, THREADS)
    PER_ROW: tl.constexpr = ROW // SIZE
    return (thread & -ptx.WARP) + thread % ptx.WARP // PER_ROW + i * (
        ptx.WARP // PER_ROW
    ), thread % PER_ROW * SIZE
