"""Writing what a blob has before its blocks, and its codes."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.vlc import blob, checksum
from bitwarp.triton_kernels.vlc.format import BYTE_VALUES, CODE_SIZE, MASK_PLANE, SCHEME_SIZE
from bitwarp.triton_kernels.vlc.sample import MISSED
from bitwarp.triton_kernels.vlc.tile import THREADS


@triton.jit
def _write_stripe(record_ptr, stripe_ptr, source, scheme, WIDTH: tl.constexpr):
    """Write a stripe's scheme, and its codes, which end where its first tile's raw planes start."""
    tl.store(record_ptr.to(stripe_ptr.dtype), tl.load(stripe_ptr + blob.KINDS))
    tl.store(record_ptr.to(stripe_ptr.dtype) + 1, tl.load(stripe_ptr + blob.CONSTANTS))
    byte, codes_ptr = tl.arange(0, CODE_SIZE), source.raw_ptr - blob.size_of(scheme.coded) * CODE_SIZE
    for slot in range(WIDTH + 1):
        plane = tl.where(slot < WIDTH, slot, MASK_PLANE)
        if blob.has(scheme.coded, plane):
            lengths = tl.zeros_like(byte)
            for i in tl.static_range(2):
                entry = tl.load(source.entries_ptr + slot * BYTE_VALUES + 2 * byte + i)
                lengths |= tl.where(entry & MISSED == 0, entry & 15, 0) << 4 * i
            tl.store(codes_ptr + blob.rank_in(scheme.coded, plane) * CODE_SIZE + byte, lengths)


@triton.jit
def write_tile(
    job, index, stripe_ptr, source, scheme, place, total, base_sum, WIDTH: tl.constexpr, BASED: tl.constexpr
):
    """Write a tile's record. A stripe's first tile also writes the scheme."""
    record_ptr = job.blob_ptr + job.header_size + index.to(tl.int64) * blob.record_size(BASED)
    words_ptr, shape = record_ptr.to(stripe_ptr.dtype), blob.outline(job.count, job.header_size, BASED)
    tl.store(words_ptr, place)
    tl.store(words_ptr + 1, checksum.of_tile(total, place, tl.load(stripe_ptr + blob.SEAL), base_sum))
    if BASED:
        tl.store(words_ptr + 2, base_sum)
    if index & (1 << shape.shift) - 1 == 0:
        scheme_ptr = job.blob_ptr + shape.schemes_start + (index >> shape.shift) * SCHEME_SIZE
        _write_stripe(scheme_ptr, stripe_ptr, source, scheme, WIDTH)


@triton.jit
def write_header(job, size, BASED: tl.constexpr):
    """Write the header, which even a blob that overflows has room for, and the zeros after the schemes."""
    word, words = tl.arange(0, blob.HEADER_WORDS), blob.header_words(job.header_ptr, job.header_size)
    words_ptr = job.blob_ptr.to(tl.pointer_type(tl.uint32))
    tl.store(words_ptr + word, blob.complete_header(words, size), mask=4 * word < job.header_size)
    shape = blob.outline(job.count, job.header_size, BASED)
    padding = shape.schemes_start + shape.stripes * SCHEME_SIZE + tl.arange(0, THREADS)
    tl.store(job.blob_ptr + padding, 0, mask=(padding < shape.blocks_start) & (size <= job.room))
