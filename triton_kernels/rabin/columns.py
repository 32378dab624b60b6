"""Passing long runs of the shortest chunks, in data that is mostly hits.

Lay the bitmap out in rows as wide as such a chunk, and a run goes down one column until that has a miss. In a
disk image whose blocks each start with a few bytes, thousands of columns never have one. So each *band* of
rows is folded into one row, by AND:

    1 1 0 0 1 1 1 1
    1 1 1 0 0 1 1 1     a band
    1 1 1 1 1 1 1 1
    ---------------
    1 1 0 0 0 1 1 1     its fold

Only a dense band is folded: a sparse one isn't worth it, and a full one has no miss. The table has each
band's density, then each fold's first word, each fold's second, and so on.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.rabin.bitmap import DENSE, FULL, SEGMENT, SPARSE, density

_ROWS = tl.constexpr(2 if INTERPRETED else 8)  # at a time
_BANDS = tl.constexpr(4 if INTERPRETED else 128)  # at a time


class Folds(NamedTuple):
    ptr: tl.tensor
    width: tl.tensor
    band: tl.tensor
    """Its bits, a multiple of the width."""
    bands: tl.tensor
    """Their number. All lie wholly in the buffer."""


@triton.jit
def fold(folds, hits, number):
    """One warp fills in one band's part of the table."""
    bitmap_ptr, ranks_ptr = hits
    start, last_row = number * folds.band, (number + 1) * folds.band - folds.width
    kind = density(ranks_ptr, start // SEGMENT, tl.cdiv(start + folds.band, SEGMENT))
    tl.store(folds.ptr + number, kind)
    done, words = tl.full((), 0, tl.int64), tl.where(kind == DENSE, tl.cdiv(folds.width, 32), 0)
    while done < words:
        word = done + tl.arange(0, ptx.WARP)
        row, kept = start, tl.full([ptx.WARP], 0xFFFFFFFF, tl.uint32)
        while row <= last_row:
            for i in tl.static_range(_ROWS):
                position = tl.minimum(row + i * folds.width, last_row)
                at, end = (position >> 5) + word, (position + folds.width - 1) >> 5
                low = ptx.load_word_if(at <= end, bitmap_ptr + at).to(tl.uint32)
                high = ptx.load_word_if(at < end, bitmap_ptr + at + 1).to(tl.uint32)
                kept &= ptx.funnel_right(high, low, position.to(tl.int32))
            row += folds.width * _ROWS
        tl.store(folds.ptr + (word + 1) * folds.bands + number, kept.to(tl.int32), mask=word < words)
        done += ptx.WARP


@triton.jit
def count_down(folds, position, limit):
    """How many bits from this one down its column are sure to be hits, by the bands that end by `limit`."""
    number, stop, column = position // folds.band, limit // folds.band, position % folds.width
    words_ptr, stop = folds.ptr + ((column >> 5) + 1) * folds.bands, tl.minimum(stop, folds.bands)
    while number < stop:
        later = tl.arange(0, _BANDS)
        live = later < stop - number
        kind = tl.load(folds.ptr + number + later, mask=live, other=SPARSE)
        bit = tl.load(words_ptr + number + later, mask=live, other=0) >> (column & 31).to(tl.int32) & 1
        passed = tl.min(tl.where((kind == FULL) | ((kind == DENSE) & (bit != 0)), _BANDS, later))
        number += passed
        stop = tl.where(passed == _BANDS, stop, number)
    return tl.cdiv(tl.maximum(number * folds.band - position, 0), folds.width)
