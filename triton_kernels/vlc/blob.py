"""The blob format on the device: jobs, checksums and headers. docs/blob-format.md is the specification.

One launch serves many tensors. `jobs` is int64: each job's first tile and then the number of tiles, and
after those one row of `stride` numbers per job. A row ends in the header that the blob has, or is to get,
as far as the host knows it: everything before the code lengths, with zeros for the size and the checksum.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.search import last_at_most
from bitwarp.triton_kernels.vlc.format import (
    CHECKSUM_WORD,
    END_FACTOR,
    KEY_FACTOR,
    LENGTHS_SIZE,
    RECORD_SIZE,
    SIZE_WORD,
    TILE,
)
from bitwarp.triton_kernels.vlc.tile import THREADS, symbols_in_tile

# A job's columns: the tensor's address and element count, the blob's address and room, its header's size.
DATA, COUNT, BLOB, ROOM, HEADER_SIZE, HEADER = (tl.constexpr(column) for column in range(6))

HEADER_WORDS = tl.constexpr(256)  # the power of two that holds the longest header
_CHECKSUM_VECTORS = tl.constexpr(6)


@triton.jit
def job_row(jobs, job):
    jobs_ptr, num_jobs, stride = jobs
    return jobs_ptr + num_jobs + 1 + job.to(tl.int64) * stride


@triton.jit
def find_job(jobs, tile):
    """The job that one of the launch's tiles belongs to, its row, and the tile's index and element count."""
    jobs_ptr, num_jobs, _ = jobs
    job = last_at_most(jobs_ptr, tl.zeros_like(num_jobs), num_jobs, tile, num_jobs)
    row_ptr, index = job_row(jobs, job), tile - tl.load(jobs_ptr + job)
    return job.to(tl.int64), row_ptr, index, symbols_in_tile(tl.load(row_ptr + COUNT), index)


@triton.jit
def address(row_ptr, COLUMN: tl.constexpr):
    return tl.load(row_ptr + COLUMN).to(tl.pointer_type(tl.uint8))


@triton.jit
def record_ptr(row_ptr, index):
    """A tile's record: where it ends, then its checksum."""
    offset = tl.load(row_ptr + HEADER_SIZE) + index * RECORD_SIZE
    return (address(row_ptr, BLOB) + offset).to(tl.pointer_type(tl.int64))


@triton.jit
def tiles_offset(row_ptr):
    """Where the first tile starts."""
    return tl.load(row_ptr + HEADER_SIZE) + tl.cdiv(tl.load(row_ptr + COUNT), TILE) * RECORD_SIZE


@triton.jit
def _term(word, index, OFFSET: tl.constexpr = 0):
    """What word `index + OFFSET` adds to a checksum."""
    mixed = (2 * index.to(tl.uint32) + 1) * KEY_FACTOR + 2 * OFFSET * KEY_FACTOR % 2**32
    return word.to(tl.uint64) * (mixed ^ ((mixed >> 16) & 0xFFFE)).to(tl.uint64)


@triton.jit
def add_terms(total, words, at, OFFSET: tl.constexpr = 0):
    """Add to each thread's part of a checksum the words that lie at byte `at + OFFSET` of the tile."""
    for i in tl.static_range(len(words)):
        total += _term(words[i], at >> 2, OFFSET // 4 + i)
    return total


@triton.jit
def add_head(total, tile_ptr, size):
    """Add the terms of the tile's first `size` bytes."""
    STRIDE: tl.constexpr = 16 * THREADS
    first = 0
    while first < size:
        at = first + 16 * tl.arange(0, THREADS)
        vectors = ()
        for i in tl.static_range(_CHECKSUM_VECTORS):
            vectors += (ptx.load_vector_if(size - at > i * STRIDE, tile_ptr + at + i * STRIDE),)
        for i in tl.static_range(_CHECKSUM_VECTORS):
            total = add_terms(total, vectors[i], at, i * STRIDE)
        first += STRIDE * _CHECKSUM_VECTORS
    return total


@triton.jit
def tile_checksum(total, end, row_ptr):
    """Finish a tile's checksum, which ties it to its place and to its header."""
    header_sum = tl.load((address(row_ptr, BLOB) + 4 * CHECKSUM_WORD.value).to(tl.pointer_type(tl.uint64)))
    return (tl.sum(total) + end.to(tl.uint64) * END_FACTOR + header_sum).to(tl.int64)


@triton.jit
def _with_field(words, WORD: tl.constexpr, value):
    index = tl.arange(0, HEADER_WORDS)
    return tl.where(
        index == WORD, value.to(tl.uint32), tl.where(index == WORD + 1, (value >> 32).to(tl.uint32), words)
    )


@triton.jit
def lengths_index(row_ptr):
    """For each word of the header, which word of the code lengths it is. Those before them are negative."""
    return tl.arange(0, HEADER_WORDS) - (tl.load(row_ptr + HEADER_SIZE) - LENGTHS_SIZE).to(tl.int32) // 4


@triton.jit
def complete_header(row_ptr, lengths_words, size):
    """The header's words, given those of the code lengths in their places, and zeros after them."""
    index = tl.arange(0, HEADER_WORDS)
    known = lengths_index(row_ptr) < 0
    words = tl.load((row_ptr + HEADER).to(tl.pointer_type(tl.uint32)) + index, mask=known, other=0)
    words = _with_field(tl.where(known, words, lengths_words), SIZE_WORD, size)
    return _with_field(words, CHECKSUM_WORD, tl.sum(_term(words, index)))
