"""The bitmap of hits: bit p says whether the window that ends at byte p is one.

A hit's rank is the number of hits before it in the whole buffer. `ranks[s]` is the rank at the start of
segment s. Both reach past the buffer's end, where the bits are arbitrary.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx

SEGMENT = tl.constexpr(256)
WORDS_PER_SEGMENT = tl.constexpr(SEGMENT // 32)
SPARSE, DENSE, FULL = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)

_PROBES = tl.constexpr(256)  # the loads that a warp makes at once in a search


@triton.jit
def mark_if_hit(hits, BIT: tl.constexpr, fingerprint, MASK: tl.constexpr):
    if MASK >> 31 == 0:
        return ptx.add_if_clear(hits, fingerprint.to(tl.uint32), MASK, 1 << BIT)
    else:
        return tl.where((fingerprint & MASK) == 0, hits | (1 << BIT), hits)


@triton.jit
def is_hit(bitmap_ptr, position):
    return tl.load(bitmap_ptr + (position >> 5)) >> (position & 31).to(tl.int32) & 1 != 0


@triton.jit
def density(ranks_ptr, first, last):
    """Of the segments from `first` up to `last`."""
    count, bits = tl.load(ranks_ptr + last) - tl.load(ranks_ptr + first), (last - first) * SEGMENT
    return tl.where(count == bits, FULL, tl.where(4 * count < bits, SPARSE, DENSE))


@triton.jit
def _segment_bits(bitmap_ptr, segment):
    ptr = bitmap_ptr + segment * WORDS_PER_SEGMENT
    return ptx.load_vector(ptr) + ptx.load_vector(ptr + 4)


@triton.jit
def rank(bitmap_ptr, ranks_ptr, position):
    """How many hits lie before this position."""
    words = _segment_bits(bitmap_ptr, position // SEGMENT)
    within = (position % SEGMENT).to(tl.int32)
    count = tl.zeros(position.shape, tl.int32)
    for i in tl.static_range(WORDS_PER_SEGMENT):
        earlier = tl.where(within >= 32 * i + 32, words[i], words[i] & ((1 << (within & 31)) - 1))
        count += tl.where(within >= 32 * i, ptx.popcount(earlier), 0)
    return tl.load(ranks_ptr + position // SEGMENT) + count


@triton.jit
def select(bitmap_ptr, segment, skip):
    """The position of the hit in this segment that has `skip` others before it."""
    return segment * SEGMENT + select_among(_segment_bits(bitmap_ptr, segment), skip)


@triton.jit
def select_among(words, skip):
    """`select` within a segment, given its words."""
    word, bit = words[0], tl.zeros(skip.shape, tl.int32)
    for i in tl.static_range(1, WORDS_PER_SEGMENT):
        count = ptx.popcount(word)
        later = skip >= count
        word, bit, skip = tl.where(later, words[i], word), bit + 32 * later, skip - count * later
    for step in tl.static_range(5):
        count = ptx.popcount(word & ((1 << (16 >> step)) - 1))
        later = skip >= count
        word = tl.where(later, word >> (16 >> step), word)
        bit = bit + (16 >> step) * later
        skip = skip - count * later
    return bit


@triton.jit
def _first_nearby(bitmap_ptr, size, position, HIT: tl.constexpr):
    """How far past the start of `position`'s word the next such bit lies, within `_PROBES` words."""
    word = tl.arange(0, _PROBES)
    bits = tl.load(bitmap_ptr + (position >> 5) + word, mask=word <= (size >> 5) - (position >> 5), other=0)
    bits = (bits if HIT else ~bits) & tl.where(word == 0, -1 << (position & 31).to(tl.int32), -1)
    return tl.min(tl.where(bits != 0, 32 * word + ptx.trailing_zeros(bits), 32 * _PROBES))


@triton.jit
def _first_segment(ranks_ptr, segment, last, HIT: tl.constexpr):
    """The next segment with such a bit, or the one before `last`. The probes widen, then close in.

    An int32 stride reaches a TiB. An int64 would make the walks spill registers.
    """
    probe, stride = tl.arange(0, _PROBES), tl.full((), 1, tl.int32)
    while stride > 0:
        end = tl.minimum(segment + (probe + 1).to(tl.int64) * stride, last)
        hits = tl.load(ranks_ptr + end) - tl.load(ranks_ptr + segment)
        none = (hits == (0 if HIT else (end - segment) * SEGMENT)) & (end < last)
        passed = tl.sum(none.to(tl.int32))
        segment += passed.to(tl.int64) * stride
        stride = tl.where(passed == _PROBES, stride * _PROBES, stride // _PROBES)
    return segment


@triton.jit
def find_next(bitmap_ptr, ranks_ptr, size, position, HIT: tl.constexpr):
    """The first hit from a scalar position on, or with `HIT` false the first miss, or else `size`."""
    position = tl.minimum(position, size)
    distance = _first_nearby(bitmap_ptr, size, position, HIT)
    if distance == 32 * _PROBES:
        last = size // SEGMENT + 1
        segment = tl.minimum(position // SEGMENT + 1, last - 1)
        position = tl.maximum(position, _first_segment(ranks_ptr, segment, last, HIT) * SEGMENT)
        distance = _first_nearby(bitmap_ptr, size, position, HIT)
    return tl.minimum((position & -32) + distance, size)
