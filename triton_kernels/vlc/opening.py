"""The first kernel of decompressing. It checks the headers, and tells the second how to read either version.

A job's blob has room for a version 2 header. Nothing in it is trusted. To the second kernel, a blob of
version 1 has stripes too: each is of the plain scheme, with the header's one code.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import blob, checksum, jobs, reader
from bitwarp.triton_kernels.vlc.format import (
    BLOB_CODE_BITS,
    BYTE_VALUES,
    CHECKSUM_WORD,
    CODE_SIZE,
    DATA_SIZE_WORD,
    FIXED_SIZE,
    MOST_STRIPES,
    RECORD_SIZE,
    SCHEME_SIZE,
    SIZE_WORD,
    VERSION_WORD,
    WIDTH_BYTE,
)

# What it leaves in int64s for each job: where the records and the heads start, the blob's size, the elements
# and the rows. The first is 0 if the blob must not be read.
RECORDS, HEADS, SIZE, ELEMENTS, ROWS, OPENED_PITCH = map(tl.constexpr, range(6))
UNSOUND = tl.constexpr(-1)  # a stripe's kinds


@triton.jit
def _expected_header(job, found, old, count, rows, any_rows, WIDTH: tl.constexpr):
    """The job's header, with what only the blob can tell: the version, its code, and perhaps the rows."""
    word, words = tl.arange(0, blob.HEADER_WORDS), blob.header_words(job.header_ptr, job.header_size)
    words = tl.where(old & (word == VERSION_WORD), words & 0xFFFF0000 | 1, words)
    words = tl.where(4 * word < job.header_size, words, found)
    if any_rows:
        words = blob.with_field(blob.with_field(words, DATA_SIZE_WORD, count * WIDTH), FIXED_SIZE // 4, rows)
    return words


@triton.jit
def _build_tables(tables_ptr, memory, codes_ptr, num_codes):
    """Return whether they are all prefix codes, and their terms of the seal."""
    tl.static_assert(reader.TABLE_BITS == BLOB_CODE_BITS)
    symbol = tl.arange(0, BYTE_VALUES)
    nth = 0
    possible = num_codes >= 0
    terms = tl.zeros([BYTE_VALUES], tl.uint64)
    while nth < num_codes:
        length = tl.load(codes_ptr + nth * CODE_SIZE + symbol // 2).to(tl.int32) >> symbol % 2 * 4 & 15
        possible &= reader.build_canonical_table(tables_ptr + nth * reader.TABLE_PITCH, memory, length)
        terms += checksum.code_terms(length, nth)
        nth += 1
    return possible, terms


@kernel(any_alignment=["status_ptr"])
def open_stripes(
    jobs_ptr,
    num_jobs: tl.int32,
    pitch: tl.int32,
    words,
    opened_ptr,
    stripes_ptr,
    tables_ptr,
    status_ptr,
    row_size: tl.int64,
    exact: tl.int32,
    second: tl.int32,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
):
    """One program builds a stripe's decoding tables. A job's first also sets its status.

    With a `row_size` that isn't negative, the blob may have any number of rows of that many elements. `exact`
    refuses bytes after its end. A `second` job reads the same blob with another width: it sets the status
    only if that is the blob's.
    """
    memory = ptx.shared_memory(reader.BUILDING_SIZE)
    jobs.begin(jobs_ptr, words)
    table = jobs.Table(jobs_ptr, num_jobs, pitch)
    number = jobs.of_stripe(table)
    job = jobs.read(table, number)
    stripe, fields_ptr = tl.program_id(0) - job.first_stripe, job.blob_ptr.to(jobs_ptr.dtype)
    old = tl.load(job.blob_ptr + 4 * VERSION_WORD) == 1
    size = tl.load(fields_ptr + SIZE_WORD // 2)
    rows = tl.load(fields_ptr + FIXED_SIZE // 8, mask=job.header_size > FIXED_SIZE, other=0)
    count, sound = job.count, (size <= job.room) & ((size == job.room) | (exact == 0))
    if row_size >= 0:
        sound &= (rows >= 0) & ((row_size == 0) | (rows <= (1 << 59) // tl.maximum(row_size, 1)))
        count = tl.where(sound, rows * row_size, 0)

    # Load this stripe's scheme and find its codes, before the version is known, so that the loads overlap.
    shape = blob.outline(count, job.header_size, BASED)
    inside, live = shape.blocks_start <= job.room, stripe < shape.stripes
    schemes_ptr = (job.blob_ptr + shape.schemes_start).to(jobs_ptr.dtype)
    kinds = tl.load(schemes_ptr + 2 * stripe, mask=inside & live, other=0)
    constants = tl.load(schemes_ptr + 2 * stripe + 1, mask=inside & live, other=0)
    at = shape.schemes_start + shape.stripes * SCHEME_SIZE + tl.arange(0, blob.HEADER_WORDS)
    padding = tl.load(job.blob_ptr + at, mask=inside & (at < shape.blocks_start), other=0)
    found = blob.header_words(job.blob_ptr, tl.minimum(job.header_size + CODE_SIZE, job.room & -16))
    sizes = blob.block_sizes(shape, tl.where(inside, shape.stripes, 0), schemes_ptr, 2, WIDTH)
    codes = shape.blocks_start + tl.sum(tl.where(tl.arange(0, MOST_STRIPES) < stripe, sizes, 0))
    header_size, heads = job.header_size, shape.blocks_start + tl.sum(sizes)
    if old:
        kinds, constants = tl.full((), blob.plain_kinds(WIDTH), tl.int64), tl.zeros_like(size)
        codes, header_size = job.header_size.to(tl.int64), job.header_size + CODE_SIZE
        heads = header_size + shape.tiles * RECORD_SIZE

    # Check the header, word for word.
    found = tl.where(4 * tl.arange(0, blob.HEADER_WORDS) < header_size, found, 0)
    expected = _expected_header(job, found, old, count, rows, row_size >= 0, WIDTH)
    right = (found == blob.complete_header(expected, size)) & (old | (padding == 0))
    sound &= (tl.min(right.to(tl.int32)) > 0) & (heads <= size)
    if BASED:
        sound &= ~old
    sound &= (count > 0) | (heads == size)

    # Leave the stripe's tables, and what is known of it and of the job, for the second kernel.
    if sound & live:
        coded, stored = blob.split_kinds(kinds, WIDTH)
        own_ptr = tables_ptr + tl.program_id(0) * ((WIDTH + 1) * reader.TABLE_PITCH)
        possible, terms = _build_tables(own_ptr, memory, job.blob_ptr + codes, blob.size_of(coded))
        seal = tl.sum(terms + blob.header_terms(expected)) + checksum.scheme_terms(kinds, constants)
        stripe_ptr = stripes_ptr + tl.program_id(0) * blob.STRIPE_PITCH
        tl.store(
            stripe_ptr + blob.KINDS, tl.where(possible & (kinds == (coded | stored << 16)), kinds, UNSOUND)
        )
        tl.store(stripe_ptr + blob.CONSTANTS, constants)
        tl.store(
            stripe_ptr + blob.SEAL, tl.where(old, tl.load(fields_ptr + CHECKSUM_WORD // 2), seal.to(tl.int64))
        )
        tl.store(stripe_ptr + blob.RAW_START, codes + blob.size_of(coded) * CODE_SIZE)
    if stripe == 0:
        opened_ptr += number * OPENED_PITCH
        tl.store(opened_ptr + RECORDS, tl.where(sound, header_size, 0))
        tl.store(opened_ptr + HEADS, heads)
        tl.store(opened_ptr + SIZE, size)
        tl.store(opened_ptr + ELEMENTS, count)
        tl.store(opened_ptr + ROWS, rows)
        if (second == 0) | (tl.load(job.blob_ptr + WIDTH_BYTE) == WIDTH):
            tl.store(status_ptr + job.slot, tl.where(sound, 0, status.BAD_DATA))
