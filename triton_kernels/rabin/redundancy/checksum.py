"""A batch's checksum: a sum of terms, for the last batch's checksum, each 8 bytes and each packet's end."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import unaligned
from bitwarp.triton_kernels.rabin.redundancy import store
from bitwarp.triton_kernels.rabin.redundancy.format import HEADER_SIZE
from bitwarp.triton_kernels.scramble import GOLDEN, scramble

SUMMED = tl.constexpr(128)  # words of the wire at a time, and as many packets


@triton.jit
def _term(value, key):
    return scramble(value.to(tl.uint64) + key.to(tl.uint64) * GOLDEN)


@triton.jit
def own_share(wire_ptr, offsets_ptr, state_ptr, origin, stop, num_packets, programs):
    """Of the wire from `origin` to `stop`. The first `programs`, each a warp, take its terms in turn."""
    body_ptr, size = wire_ptr + origin + HEADER_SIZE, stop - origin - HEADER_SIZE
    total, first = tl.zeros([SUMMED], tl.uint64), tl.program_id(0).to(tl.int64) * SUMMED
    while first < num_packets:
        own = first + tl.arange(0, SUMMED)
        ends = tl.load(offsets_ptr + own + 1, mask=own < num_packets) - origin
        total += tl.where(own < num_packets, _term(ends, 2 * own + 3), 0)
        first += programs.to(tl.int64) * SUMMED

    # The header is longer than a word, so the aligned word in which it ends lies inside the wire.
    first = tl.program_id(0).to(tl.int64) * SUMMED
    if 8 * first < size:
        skew = body_ptr.to(tl.int64) & 7
        aligned_ptr, end = body_ptr - skew, size + skew
        last = unaligned.last_word(aligned_ptr, end)
        while 8 * first < size:
            own = first + tl.arange(0, SUMMED)
            low = unaligned.word_at(aligned_ptr, end, own, last)
            high = unaligned.word_at(aligned_ptr, end, own + 1, last)
            word = unaligned.straddling(low, high, (8 * skew).to(tl.uint64))
            total += tl.where(8 * own < size, _term(word, 2 * own + 2), 0)
            first += programs.to(tl.int64) * SUMMED

    previous = _term(tl.load(state_ptr + store.CHECKSUM), tl.full((), 1, tl.int64))
    return (tl.sum(total) + tl.where(tl.program_id(0) == 0, previous, 0)).to(tl.int64)
