"""Compressing tensors of `WIDTH`-byte elements into blobs, once `sample` has chosen the schemes.

A tile's head starts where the one before ends. So each program posts its head's size as soon as it knows it,
and adds up the posts before its own, back to one that tells where its head ends. Then it posts that too. A GPU
starts programs in order, so those that it waits for are running or done.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import blob, checksum, jobs, pack_any, pack_plain, staging
from bitwarp.triton_kernels.vlc.format import (
    BYTE_VALUES,
    CODE_SIZE,
    CODED,
    CONSTANT,
    FORM_BIT,
    MASK_PLANE,
    MOST_PATCHES,
    PATCHES_BIT,
    RUN,
    SCHEME_SIZE,
    STORED,
    TILE,
)
from bitwarp.triton_kernels.vlc.sample import MISSED
from bitwarp.triton_kernels.vlc.tile import THREADS, index_size, pad, symbols_in_tile

_SIZE_POSTED, _END_POSTED = tl.constexpr(1 << 60), tl.constexpr(1 << 61)


@triton.jit
def _choose_form(scheme, count, bits, patches, constant, WIDTH: tl.constexpr):
    """The smallest, and its size."""
    held = WIDTH - blob.size_of(scheme.raw)
    form, size = tl.full((), STORED, tl.int32), held * pad(count)
    if constant & (held * RUN < size):
        form, size = tl.full((), CONSTANT, tl.int32), held * RUN
    coded_size = tl.where(scheme.streamed != 0, index_size(count) + pad(tl.cdiv(bits, 8)), 0)
    coded_size += pad(patches * blob.patch_size(WIDTH))
    pays = (patches <= MOST_PATCHES) & (coded_size < size)
    return tl.where(pays, CODED, form), tl.where(pays, coded_size, size)


@triton.jit
def _find_start(post_ptr, index, size, job, stripes_ptr, WIDTH: tl.constexpr, BASED: tl.constexpr):
    """Where the head of the job's tile `index` starts."""
    if index == 0:
        shape = blob.outline(job.count, job.header_size, BASED)
        kinds_ptr = stripes_ptr + job.first_stripe * blob.STRIPE_PITCH
        start = shape.blocks_start + tl.sum(
            blob.block_sizes(shape, shape.stripes, kinds_ptr, blob.STRIPE_PITCH, WIDTH)
        )
    else:
        tl.atomic_max(post_ptr, size.to(tl.int64) + _SIZE_POSTED, sem="relaxed")
        thread, start, added, found = tl.arange(0, THREADS), tl.zeros((), tl.int64), 0, 0
        while found == 0:
            back = added + 1 + thread
            post = tl.load(post_ptr - back, mask=back <= index, other=0, volatile=True)
            nearest = tl.min(tl.where(post >> 60 == 1, 2 * THREADS, 2 * thread + (post != 0)))
            found = nearest & 1
            taken = (nearest >> 1) + found
            start += tl.sum(tl.where(thread < taken, post & (_SIZE_POSTED - 1), 0))
            added += taken
    tl.atomic_max(post_ptr, start + size + _END_POSTED, sem="relaxed")
    return start


@triton.jit
def _open_tile(job, index, stripes_ptr, entries_ptr, WIDTH: tl.constexpr, BASED: tl.constexpr):
    shape = blob.outline(job.count, job.header_size, BASED)
    stripe, count = index >> shape.shift, symbols_in_tile(job.count, index.to(tl.int64))
    kinds_ptr = stripes_ptr + job.first_stripe * blob.STRIPE_PITCH
    kinds = tl.load(kinds_ptr + stripe * blob.STRIPE_PITCH)
    scheme, first = blob.scheme_of(kinds, kinds, WIDTH), index.to(tl.int64) * (TILE * WIDTH)
    raw = shape.blocks_start + tl.sum(blob.block_sizes(shape, stripe, kinds_ptr, blob.STRIPE_PITCH, WIDTH))
    raw += blob.size_of(scheme.coded) * CODE_SIZE
    raw += (index - (stripe << shape.shift)).to(tl.int64) * TILE * blob.size_of(scheme.raw)
    return staging.Source(
        job.data_ptr + first,
        job.base_ptr + first,
        count,
        job.floats,
        entries_ptr + (job.first_stripe + stripe) * ((WIDTH + 1) * BYTE_VALUES),
        job.blob_ptr + raw,
        tl.where(raw + blob.size_of(scheme.raw) * pad(count) <= job.room, count, 0),
    )


@triton.jit
def _stripe_of(job, index, stripes_ptr):
    stripe = index >> blob.stripe_shift(tl.cdiv(job.count, TILE))
    return stripes_ptr + (job.first_stripe + stripe) * blob.STRIPE_PITCH


@triton.jit
def _write_stripe(record_ptr, stripe_ptr, source, scheme, WIDTH: tl.constexpr):
    """Its record, and its codes, which end where its first tile's raw planes start."""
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
def _write_header(job, size, status_ptr, BASED: tl.constexpr):
    """There is always room for that. It also pads the schemes."""
    word, words = tl.arange(0, blob.HEADER_WORDS), blob.header_words(job.header_ptr, job.header_size)
    words_ptr = job.blob_ptr.to(tl.pointer_type(tl.uint32))
    tl.store(words_ptr + word, blob.complete_header(words, size), mask=4 * word < job.header_size)
    shape = blob.outline(job.count, job.header_size, BASED)
    padding = shape.schemes_start + shape.stripes * SCHEME_SIZE + tl.arange(0, THREADS)
    tl.store(job.blob_ptr + padding, 0, mask=(padding < shape.blocks_start) & (size <= job.room))
    if status_ptr is not None:
        tl.store(status_ptr + job.slot, tl.where(size > job.room, status.OVERFLOW, 0))


@kernel(any_alignment=["status_ptr"])
def pack_tiles(
    jobs_ptr,
    num_jobs: tl.int32,
    pitch: tl.int32,
    stripes_ptr,
    entries_ptr,
    posts_ptr,
    status_ptr,
    address: tl.int64,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
    MEMORY: tl.constexpr,
):
    """One program writes one tile and its record. A stripe's first writes its scheme, and the last the header.

    A lone blob that was allocated after the table was made has its `address` here, and fits. The status may be None.
    """
    memory, table = ptx.shared_memory(MEMORY), jobs.Table(jobs_ptr, num_jobs, pitch)
    tl.static_assert(MEMORY >= staging.TABLES + 4 * MOST_PATCHES)
    ptx.wait_for_kernel_ahead()
    number = jobs.of_tile(table)
    job = jobs.read(table, number, address)
    index, end = tl.program_id(0) - job.first_tile, job.header_size.to(tl.int64)
    if job.count > 0:
        source = _open_tile(job, index, stripes_ptr, entries_ptr, WIDTH, BASED)
        kinds, count = tl.load(_stripe_of(job, index, stripes_ptr) + blob.KINDS).to(tl.int32), source.count
        staging.start(memory, source, WIDTH, BASED)
        zero = tl.zeros_like(count)
        staged, constant, bits, patches, total = count < 0, count < 0, zero, zero, checksum.nothing()
        if not BASED:
            if (kinds == blob.plain_kinds(WIDTH)) & (source.raw_count == TILE):
                staged, bits, patches, total = pack_plain.pack(
                    memory, source, MEMORY - pack_plain.STAGE, WIDTH
                )
        scheme, base_sum = blob.scheme_of(kinds, kinds, WIDTH), tl.zeros((), tl.uint64)
        if ~staged:
            bits, patches, constant, total, base_sum = pack_any.measure(memory, source, scheme, WIDTH, BASED)
        form, size = _choose_form(scheme, count, bits, patches, constant, WIDTH)
        job = jobs.read(table, number, address)
        start = _find_start(posts_ptr + tl.program_id(0), index, size, job, stripes_ptr, WIDTH, BASED)

        end, blob_ptr, patches = start + size, job.blob_ptr, tl.where(form == CODED, patches, 0)
        if end <= job.room:
            head_ptr, origin = blob_ptr + start, blob.size_of(scheme.raw) * pad(count)
            if form != CODED:
                held, length = scheme.raw ^ (2**WIDTH - 1), tl.where(form == STORED, count, RUN)
                total = pack_any.write_uncoded(
                    total, memory, source, held, head_ptr, length, origin, WIDTH, BASED
                )
            elif scheme.streamed != 0:
                total = staging.write_index(total, memory, head_ptr, count, origin)
                bits_ptr, at = head_ptr + index_size(count), origin + index_size(count)
                if staged:
                    total = staging.write_bits(
                        total, memory + pack_plain.STAGE, bits_ptr, pad(tl.cdiv(bits, 8)), at
                    )
                else:
                    total = pack_any.write_bits(
                        total, memory, source, scheme, bits_ptr, bits, at, MEMORY, WIDTH, BASED
                    )
            if patches > 0:
                at = size - pad(patches * blob.patch_size(WIDTH))
                total = staging.write_patches(
                    total, memory, source, head_ptr + at, patches, origin + at, WIDTH
                )

            place = end | patches.to(tl.int64) << PATCHES_BIT | form.to(tl.int64) << FORM_BIT
            shape, stripe_ptr = (
                blob.outline(job.count, job.header_size, BASED),
                _stripe_of(job, index, stripes_ptr),
            )
            record_ptr = (blob_ptr + job.header_size + index.to(tl.int64) * blob.record_size(BASED)).to(
                posts_ptr.dtype
            )
            tl.store(record_ptr, place)
            tl.store(
                record_ptr + 1, checksum.of_tile(total, place, tl.load(stripe_ptr + blob.SEAL), base_sum)
            )
            if BASED:
                tl.store(record_ptr + 2, base_sum)
            if index & (1 << shape.shift) - 1 == 0:
                scheme_ptr = blob_ptr + shape.schemes_start + (index >> shape.shift) * SCHEME_SIZE
                _write_stripe(scheme_ptr, stripe_ptr, source, scheme, WIDTH)
    if (index + 1).to(tl.int64) * TILE >= job.count:
        _write_header(job, end, status_ptr, BASED)


@kernel(any_alignment=["sizes_ptr"])
def measure_tiles(
    jobs_ptr,
    num_jobs: tl.int32,
    pitch: tl.int32,
    stripes_ptr,
    entries_ptr,
    posts_ptr,
    sizes_ptr,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
):
    """One program posts where its head would end. A job's last writes the blob's size. No job has any room."""
    memory, table = ptx.shared_memory(pack_any.tables_end(WIDTH)), jobs.Table(jobs_ptr, num_jobs, pitch)
    ptx.wait_for_kernel_ahead()
    job = jobs.read(table, jobs.of_tile(table))
    index, end = tl.program_id(0) - job.first_tile, job.header_size.to(tl.int64)
    if job.count > 0:
        source = _open_tile(job, index, stripes_ptr, entries_ptr, WIDTH, BASED)
        kinds = tl.load(_stripe_of(job, index, stripes_ptr) + blob.KINDS)
        scheme = blob.scheme_of(kinds, kinds, WIDTH)
        staging.start(memory, source, WIDTH, BASED)
        bits, patches, constant, _, _ = pack_any.measure(memory, source, scheme, WIDTH, BASED)
        _, size = _choose_form(scheme, source.count, bits, patches, constant, WIDTH)
        end = size + _find_start(posts_ptr + tl.program_id(0), index, size, job, stripes_ptr, WIDTH, BASED)
    if (index + 1).to(tl.int64) * TILE >= job.count:
        tl.store(sizes_ptr + job.slot, end)
