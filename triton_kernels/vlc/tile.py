"""The unit of work. A program owns a tile of symbols; in decoding, each thread owns one segment of it."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.format import GROUP_SEGMENTS, RUN, SEGMENT, TILE

# These follow from the format.
THREADS = tl.constexpr(TILE // SEGMENT)
GROUP = tl.constexpr(GROUP_SEGMENTS * SEGMENT)
LAP = tl.constexpr(GROUP_SEGMENTS * RUN)  # from one of a segment's runs to its next


@triton.jit
def symbols_in_tile(num_symbols, tile):
    return tl.minimum(num_symbols - tile * TILE, TILE).to(tl.int32)


@triton.jit
def dealt_place(segment, offset):
    """Where in its tile a blob's segment has the run that starts `offset` symbols into it."""
    return (
        (segment & -GROUP_SEGMENTS) * SEGMENT
        + offset * GROUP_SEGMENTS
        + (segment & (GROUP_SEGMENTS - 1)) * RUN
    )


@triton.jit
def index_size(count):
    """The bytes that a blob's tile spends on its segments' ends."""
    return tl.cdiv(count, GROUP) * (2 * GROUP_SEGMENTS)


@triton.jit
def pad(size):
    """Round up to whole vectors."""
    return (size + 15) & -16


@triton.jit
def is_within(at, OFFSET: tl.constexpr, low, high):
    """Whether `at + OFFSET` is from `low` up to `high`, in one comparison."""
    return (at - low + OFFSET).to(tl.uint32) < (high - low).to(tl.uint32)


@triton.jit
def load_vectors(byte_ptr, size, whole, at, COUNT: tl.constexpr, STRIDE: tl.constexpr):
    """Load `COUNT` vectors of 16 bytes from offset `at`, as one tuple of words.

    Bytes from `size` on are not touched, and read as zeros. `whole` is a scalar promise that there are none.
    """
    if whole:
        words = ()
        for i in tl.static_range(COUNT):
            words += ptx.load_vector(byte_ptr + at + i * STRIDE)
    else:
        byte = tl.arange(0, 16)
        ending = tl.load(byte_ptr + (size & -16) + byte, mask=byte < (size & 15), other=0).to(tl.uint32)
        words, last = (), ()
        for j in tl.static_range(4):
            last += (tl.sum(tl.where(byte // 4 == j, ending << (byte % 4 * 8), 0)),)
        for i in tl.static_range(COUNT):
            left = size - at - i * STRIDE
            vector = ptx.load_vector_if(left >= 16, byte_ptr + at + i * STRIDE)
            for j in tl.static_range(4):
                words += (tl.where((left > 0) & (left < 16), last[j], vector[j]),)
    return words
