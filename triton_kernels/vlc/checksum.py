"""A blob's checksums. Each is a sum of one term for each word, so threads add up their parts in any order."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.format import END_FACTOR, KEY_FACTOR, SEAL_WORD
from bitwarp.triton_kernels.vlc.tile import THREADS

_VECTORS = tl.constexpr(4)  # that a thread loads at a time


@triton.jit
def term(word, index, OFFSET: tl.constexpr = 0):
    """What word `index + OFFSET` adds to a checksum."""
    mixed = (2 * index.to(tl.uint32) + 1) * KEY_FACTOR + 2 * OFFSET * KEY_FACTOR % 2**32
    return word.to(tl.uint64) * (mixed ^ ((mixed >> 16) & 0xFFFE)).to(tl.uint64)


@triton.jit
def nothing():
    return tl.zeros([THREADS], tl.uint64)


@triton.jit
def add_words(total, words, at, OFFSET: tl.constexpr = 0):
    """Add to each thread's part the words that count as lying at byte `at + OFFSET`."""
    for i in tl.static_range(len(words)):
        total += term(words[i], at >> 2, OFFSET // 4 + i)
    return total


@triton.jit
def add_memory(total, byte_ptr, size, origin):
    """Add `size` bytes, which count as starting at byte `origin`."""
    STRIDE: tl.constexpr = 16 * THREADS
    first = 0
    while first < size:
        at, vectors = first + 16 * tl.arange(0, THREADS), ()
        for i in tl.static_range(_VECTORS):
            vectors += (ptx.load_vector_if(size - at > i * STRIDE, byte_ptr + at + i * STRIDE),)
        for i in tl.static_range(_VECTORS):
            total = add_words(total, vectors[i], origin + at, i * STRIDE)
        first += STRIDE * _VECTORS
    return total


@triton.jit
def scheme_terms(kinds, constants):
    """What a stripe's record adds to its seal. Its codes follow it."""
    first = tl.full((), SEAL_WORD, tl.int32)
    low, high = constants.to(tl.uint32), (constants >> 32).to(tl.uint32)
    return term(kinds.to(tl.uint32), first) + term(low, first, 2) + term(high, first, 3)


@triton.jit
def code_terms(length, nth):
    """What each symbol's length in a stripe's `nth` code adds to its seal."""
    symbol = tl.arange(0, length.numel)
    return term(length.to(tl.uint32) << (symbol % 8 * 4).to(tl.uint32), 32 * nth + symbol // 8, SEAL_WORD + 4)


@triton.jit
def of_tile(total, place, seal, base_sum):
    """Finish a tile's checksum, which ties it to its record, its stripe and its header."""
    ties = place.to(tl.uint64) * END_FACTOR + seal.to(tl.uint64) + base_sum.to(tl.uint64) * KEY_FACTOR
    return (tl.sum(total) + ties).to(tl.int64)
