"""Passing long runs of the shortest chunks, in data that is mostly hits.

Lay the bitmap out in rows as wide as such a chunk, and a run goes down one column until that has a miss. In a
disk image whose blocks each start with a few bytes, thousands of columns never have one. So each *band* of
rows gets a *summary*, the AND of its rows:

    1 1 0 0 1 1 1 1
    1 1 1 0 0 1 1 1     a band
    1 1 1 1 1 1 1 1
    ---------------
    1 1 0 0 0 1 1 1     its summary

Only a dense band gets one: a sparse one isn't worth it, and a full one has no miss. The table has each
band's density, then each summary's first word, each summary's second, and so on.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.rabin.bitmap import DENSE, FULL, SEGMENT, SPARSE, density

_ROWS = tl.constexpr(2 if INTERPRETED else 8)  # at a time
_BANDS = tl.constexpr(4 if INTERPRETED else 128)  # at a time


class Summaries(NamedTuple):
    ptr: tl.tensor
    width: tl.tensor
    band: tl.tensor
    """Its bits, a multiple of the width."""
    bands: tl.tensor
    """Their number. All lie wholly in the buffer."""


@triton.jit
def summarize(table, hits, number):
    """One warp fills in one band's part of the table."""
    bitmap_ptr, ranks_ptr = hits
    start, last_row = number * table.band, (number + 1) * table.band - table.width
    kind = density(ranks_ptr, start // SEGMENT, tl.cdiv(start + table.band, SEGMENT))
    tl.store(table.ptr + number, kind)
    done, words = tl.full((), 0, tl.int64), tl.where(kind == DENSE, tl.cdiv(table.width, 32), 0)
    while done < words:
        word = done + tl.arange(0, ptx.WARP)
        row, kept = start, tl.full([ptx.WARP], 0xFFFFFFFF, tl.uint32)
        while row <= last_row:
            for i in tl.static_range(_ROWS):
                position = tl.minimum(row + i * table.width, last_row)
                at, end = (position >> 5) + word, (position + table.width - 1) >> 5
                low = ptx.load_word_if(at <= end, bitmap_ptr + at).to(tl.uint32)
                high = ptx.load_word_if(at < end, bitmap_ptr + at + 1).to(tl.uint32)
                kept &= ptx.funnel_right(high, low, position.to(tl.int32))
            row += table.width * _ROWS
        tl.store(table.ptr + (word + 1) * table.bands + number, kept.to(tl.int32), mask=word < words)
        done += ptx.WARP


@triton.jit
def count_down(table, position, limit):
    """How many bits from this one down its column are sure to be hits, by the bands that end by `limit`."""
    number, stop, column = position // table.band, limit // table.band, position % table.width
    words_ptr, stop = table.ptr + ((column >> 5) + 1) * table.bands, tl.minimum(stop, table.bands)
    while number < stop:
        later = tl.arange(0, _BANDS)
        live = later < stop - number
        kind = tl.load(table.ptr + number + later, mask=live, other=SPARSE)
        # Only a dense band's word was written. To load just those would mean waiting for `kind` first.
        bit = tl.load(words_ptr + number + later, mask=live, other=0) >> (column & 31).to(tl.int32) & 1
        passed = tl.min(tl.where((kind == FULL) | ((kind == DENSE) & (bit != 0)), _BANDS, later))
        number += passed
        stop = tl.where(passed == _BANDS, stop, number)
    return tl.cdiv(tl.maximum(number * table.band - position, 0), table.width)
