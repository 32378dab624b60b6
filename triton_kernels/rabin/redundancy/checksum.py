"""A batch's checksum: a sum of terms, for the last batch's checksum, each 8 bytes and each packet's end."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import unaligned
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.rabin.redundancy import store
from bitwarp.triton_kernels.rabin.redundancy.format import HEADER_SIZE
from bitwarp.triton_kernels.rabin.redundancy.notes import EARLIER, SUM
from bitwarp.triton_kernels.scramble import GOLDEN, scramble

SUMMED = tl.constexpr(2048)


@triton.jit
def _term(value, key):
    return scramble(value.to(tl.uint64) + key.to(tl.uint64) * GOLDEN)


@kernel(any_alignment=["wire_ptr", "offsets_ptr"])
def sum_wire(wire_ptr, offsets_ptr, state_ptr, notes_ptr, status_ptr, num_packets: tl.int64):
    """One program owns `SUMMED` words, and as many packets. The first also notes the traffic so far."""
    if tl.load(status_ptr) == 0:
        own = tl.program_id(0).to(tl.int64) * SUMMED + tl.arange(0, SUMMED)
        origin = tl.load(offsets_ptr)
        ends = tl.load(offsets_ptr + own + 1, mask=own < num_packets) - origin
        total = tl.where(own < num_packets, _term(ends, 2 * own + 3), 0)

        # The header is longer than a word, so the aligned word in which it ends lies inside the wire.
        body_ptr = wire_ptr + origin + HEADER_SIZE
        size = tl.load(offsets_ptr + num_packets) - origin - HEADER_SIZE
        if size > 0:
            skew = body_ptr.to(tl.int64) & 7
            aligned_ptr, end = body_ptr - skew, size + skew
            last = unaligned.last_word(aligned_ptr, end)
            low = unaligned.word_at(aligned_ptr, end, own, last)
            high = unaligned.word_at(aligned_ptr, end, own + 1, last)
            word = unaligned.straddling(low, high, (8 * skew).to(tl.uint64))
            total += tl.where(8 * own < size, _term(word, 2 * own + 2), 0)

        previous = _term(tl.load(state_ptr + store.CHECKSUM), tl.full((), 1, tl.int64))
        share = tl.sum(total) + tl.where(tl.program_id(0) == 0, previous, 0)
        tl.atomic_add(notes_ptr + SUM, share.to(tl.int64), sem="relaxed")
        if tl.program_id(0) == 0:
            tl.store(notes_ptr + EARLIER, tl.load(state_ptr + store.SEEN))
