"""A thread's run of 16 elements of `WIDTH` bytes, as words in registers.

A *set* of a run's elements is 16 bits, the first element's lowest.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc.format import RUN

LAST_SIZE = tl.constexpr(8 * RUN.value)  # the shared memory for `keep_last`

# Times this, a word is added to itself moved up 7, 14 and 21 bits. Bits 8 apart become neighbours, or back.
_GATHER = tl.constexpr(0x00204081)


@triton.jit
def as_elements(ptr, WIDTH: tl.constexpr):
    return ptr.to(tl.pointer_type(tl.core.get_int_dtype(8 * WIDTH, False)))


@triton.jit
def keep_last(last, data_ptr, count, byte, WIDTH: tl.constexpr):
    """Copy a last run that isn't whole to shared memory, filled up with zeros, a `byte` for each thread.

    A barrier must follow.
    """
    inside = byte < (count & RUN - 1) * WIDTH
    value = tl.load(data_ptr + (count & -RUN) * WIDTH + byte, mask=inside, other=0)
    ptx.store_shared_byte_if(byte < RUN * WIDTH, last + byte, value.to(tl.int32))


@triton.jit
def load(data_ptr, last, at, count, whole, WIDTH: tl.constexpr):
    """The run at element `at`. Elements from `count` on read as zeros. `whole` promises none."""
    run_ptr = data_ptr + at * WIDTH
    if whole:
        words = ()
        for i in tl.static_range(WIDTH):
            words += ptx.load_vector(run_ptr + 16 * i)
    else:
        words, is_last = (), (at < count) & (at + RUN > count)
        for i in tl.static_range(WIDTH):
            vector = ptx.load_vector_if(at + RUN <= count, run_ptr + 16 * i)
            kept = ptx.load_shared_vector(last + 16 * i)
            for j in tl.static_range(4):
                words += (tl.where(is_last, kept[j], vector[j]),)
    return words


@triton.jit
def store(data_ptr, at, wanted, words, by_vectors, WIDTH: tl.constexpr):
    """Store the set `wanted`. `by_vectors` promises that it is all or none, and that the run is aligned."""
    run_ptr = data_ptr + at * WIDTH
    if by_vectors:
        for i in tl.static_range(WIDTH):
            ptx.store_vector(wanted != 0, run_ptr + 16 * i, words[4 * i : 4 * i + 4])
    else:
        for byte in tl.static_range(0, RUN * WIDTH, min(WIDTH, 4)):
            piece = words[byte // 4] >> 8 * (byte % 4)
            ptx.store_low_bytes_if((wanted & 1 << byte // WIDTH) != 0, run_ptr + byte, piece, min(WIDTH, 4))


@triton.jit
def before(at, count):
    """The set of the elements that lie before `count`."""
    return ((1 << tl.minimum(tl.maximum(count - at, 0), RUN).to(tl.int32)) - 1).to(tl.uint32)


@triton.jit
def nonzero(planes):
    """The set of the elements with a byte that isn't zero in any of these planes, of four words each."""
    found = tl.zeros_like(planes[0])
    for i in tl.static_range(4):
        word = planes[i]
        for j in tl.static_range(i + 4, len(planes), 4):
            word |= planes[j]
        tops = ((word & 0x7F7F7F7F) + 0x7F7F7F7F | word) & 0x80808080
        found |= tops * _GATHER >> 28 << 4 * i
    return found


@triton.jit
def filled(members, byte):
    """A plane with this byte for each element of a set, and zeros for the others."""
    words = ()
    for i in tl.static_range(4):
        words += (((members >> 4 * i & 15) * _GATHER & 0x01010101) * byte.to(tl.uint32),)
    return words
