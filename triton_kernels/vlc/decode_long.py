"""Decoding bytes `start` to `stop` of one contiguous bitstream whose code is too long for `decode_bytes`."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import cursor, lookup
from bitwarp.triton_kernels.vlc.cursor import BURST, RING_PITCH
from bitwarp.triton_kernels.vlc.decode import BATCH, ROWS_SIZE, check_starts, write_batch
from bitwarp.triton_kernels.vlc.encode import MAX_LENGTH
from bitwarp.triton_kernels.vlc.format import SEGMENT, TILE
from bitwarp.triton_kernels.vlc.tile import THREADS, symbols_in_tile
from bitwarp.triton_kernels.vlc.unpack import Bits, find_segments


@triton.jit
def _read_burst(code, place, last, left, LEVELS: tl.constexpr):
    """Read up to `left` symbols. Return the cursor, the last entry read, and the symbols, four to a word."""
    words = ()
    for first in tl.static_range(0, BURST, 4):
        four = ()
        for i in tl.static_range(first, first + 4):
            entry = lookup.entry_of(code, cursor.window(place), LEVELS)
            place = cursor.move_to(place, place.position + tl.where(left > i, entry & 255, 0).to(tl.int32))
            last = tl.where(left > i, entry, last)
            four += (last,)
        low, high = ptx.pick_bytes(four[0], four[1], 0x51), ptx.pick_bytes(four[2], four[3], 0x51)
        words += (ptx.pick_bytes(low, high, 0x5410),)
    return place, last, words


@kernel
def decode_long_bytes(
    encoded,
    out_ptr,
    status_ptr,
    tables_ptr,
    ranges_ptr,
    alphabet: tl.int32,
    longest: tl.int32,
    stream_size: tl.int64,
    num_symbols: tl.int64,
    start: tl.int64,
    stop: tl.int64,
    LEVELS: tl.constexpr,
):
    """One program decodes one tile, and each thread one segment of it.

    `encoded` is (stream, tile starts, segment ends). None of it is trusted. Shared memory holds:

        | a row of symbols for each thread | the narrow table | a ring of the stream for each thread |
    """
    stream_ptr, starts_ptr, ends_ptr = encoded
    rows = ptx.shared_memory(ROWS_SIZE + lookup.NARROW_SIZE + THREADS * RING_PITCH)
    tile, thread = start // TILE + tl.program_id(0), tl.arange(0, THREADS)
    code = lookup.load_code(rows + ROWS_SIZE, tables_ptr, ranges_ptr, alphabet, longest, thread)

    origin, count = tl.load(starts_ptr + tile), symbols_in_tile(num_symbols, tile)
    source = Bits(stream_ptr, stream_size, ends_ptr + tile * THREADS, origin)
    begins, ends, possible = find_segments(source, count, SEGMENT * MAX_LENGTH)
    check_starts(status_ptr, source, tile, ends, tl.load(starts_ptr + tile + 1))

    low, high = tl.maximum(start - tile * TILE, 0).to(tl.int32), symbols_in_tile(stop, tile)
    out_ptr += tile * TILE - start
    whole_vectors = ((out_ptr.to(tl.int64) | low | high) & 15) == 0
    active = possible & (thread >= low // SEGMENT) & (thread * SEGMENT < high)
    left = tl.where(active, count - thread * SEGMENT, 0)

    lead = ((origin + begins) & 127).to(tl.int32)  # the bits before the segment in its first vector
    end = lead + ends - begins
    span = cursor.span_at(
        stream_ptr, stream_size, (origin + begins >> 7) * 16, tl.where(active, tl.cdiv(end, 8), 0)
    )
    place = cursor.start(span, rows + ROWS_SIZE + lookup.NARROW_SIZE + thread * RING_PITCH, lead)
    last = tl.zeros([THREADS], tl.uint32)
    for offset in range(0, SEGMENT, BATCH):
        symbols = ()  # a queue, as a loop can't lengthen a tuple
        for _ in tl.static_range(BATCH // 4):
            symbols += (last,)
        for _burst in range(BATCH // BURST):
            place, last, words = _read_burst(code, cursor.refill(span, place), last, left, LEVELS)
            symbols = symbols[BURST // 4 :] + words
            left -= BURST
        write_batch(out_ptr, rows, symbols, offset, low, high, whole_vectors)
    # A cursor that meets no codeword stays there, so the last entry speaks for all.
    wrong = active & ((last == 0) | (place.position != end))
    status.report(status_ptr, status.BAD_DATA, ~possible | (tl.max(wrong.to(tl.int32)) > 0))
