"""Compressing tensors of `WIDTH`-byte elements into blobs, once `sample` has chosen the schemes.

One program owns a tile, and takes four steps:

1. Tally the tile: count the bits and patches that it would take. This writes its raw planes too.
2. Choose the form in which its head is smallest.
3. Learn from the `posts` where the earlier heads end.
4. Write the head there, and then the tile's record.

`measure_tiles` stops after the third, and writes nothing to the blob. It tells a caller what to allocate.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import posts, ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import blob, checksum, jobs, pack_any, pack_plain, records, staging
from bitwarp.triton_kernels.vlc.format import (
    BYTE_VALUES,
    CODE_SIZE,
    CODED,
    CONSTANT,
    FORM_BIT,
    MOST_PATCHES,
    PATCHES_BIT,
    RUN,
    STORED,
    TILE,
)
from bitwarp.triton_kernels.vlc.tile import THREADS, index_size, pad, symbols_in_tile


class Head(NamedTuple):
    form: tl.tensor
    size: tl.tensor
    patches: tl.tensor


@triton.jit
def _stripe_of(job, index, stripes_ptr):
    stripe = index >> blob.stripe_shift(tl.cdiv(job.count, TILE))
    return stripes_ptr + (job.first_stripe + stripe) * blob.STRIPE_PITCH


@triton.jit
def _block_start(job, shape, stripe, stripes_ptr, WIDTH: tl.constexpr):
    """Where a stripe's block starts. For the stripe after the last, that is where the heads start."""
    kinds_ptr = stripes_ptr + job.first_stripe * blob.STRIPE_PITCH
    return shape.blocks_start + tl.sum(blob.block_sizes(shape, stripe, kinds_ptr, blob.STRIPE_PITCH, WIDTH))


@triton.jit
def _open_tile(job, index, scheme, stripes_ptr, entries_ptr, WIDTH: tl.constexpr, BASED: tl.constexpr):
    shape, first = blob.outline(job.count, job.header_size, BASED), index.to(tl.int64) * (TILE * WIDTH)
    stripe, count = index >> shape.shift, symbols_in_tile(job.count, index.to(tl.int64))
    raw = _block_start(job, shape, stripe, stripes_ptr, WIDTH) + blob.size_of(scheme.coded) * CODE_SIZE
    raw += (index - (stripe << shape.shift)).to(tl.int64) * TILE * blob.size_of(scheme.raw)
    return staging.Source(
        job.data_ptr + first,
        job.base_ptr + first,
        count,
        job.floats,
        entries_ptr + (job.first_stripe + stripe) * ((WIDTH + 1) * BYTE_VALUES),
        job.blob_ptr + raw,
        raw + blob.size_of(scheme.raw) * pad(count) <= job.room,
    )


@triton.jit
def _tally(memory, source, scheme, MEMORY: tl.constexpr, WIDTH: tl.constexpr, BASED: tl.constexpr):
    """Try `pack_plain` on a whole, plain tile with room and no base. Otherwise, or if it fails, measure."""
    no = source.count < 0  # False, as a tensor
    zero = tl.zeros_like(source.count)
    tally = staging.Tally(
        staged=no, constant=no, bits=zero, patches=zero, total=checksum.nothing(), base_sum=zero.to(tl.uint64)
    )
    if not BASED:
        if blob.is_plain(scheme, WIDTH) & (source.count == TILE) & source.raw_fits:
            tally = pack_plain.pack(memory, source, MEMORY - pack_plain.STAGE, WIDTH)
    if ~tally.staged:
        tally = pack_any.measure(memory, source, scheme, WIDTH, BASED)
    return tally


@triton.jit
def _choose_head(scheme, count, tally, WIDTH: tl.constexpr):
    """The form that takes the fewest bytes. In a tie, stored goes before constant, and that before coded."""
    held = WIDTH - blob.size_of(scheme.raw)
    form, size = tl.full((), STORED, tl.int32), held * pad(count)
    if tally.constant & (held * RUN < size):
        form, size = tl.full((), CONSTANT, tl.int32), held * RUN
    coded_size = tl.where(scheme.streamed != 0, index_size(count) + pad(tl.cdiv(tally.bits, 8)), 0)
    coded_size += pad(tally.patches * blob.patch_size(WIDTH))
    pays = (tally.patches <= MOST_PATCHES) & (coded_size < size)
    return Head(
        tl.where(pays, CODED, form), tl.where(pays, coded_size, size), tl.where(pays, tally.patches, 0)
    )


@triton.jit
def _own_tile(posts_ptr, job, job_number, WIDTH: tl.constexpr):
    """Its number within the job. A count of each job's tickets follows the last tile's post.

    Tiles of single bytes are so quick that a ticket would add 3 to 4%. They count on starting in order.
    """
    if WIDTH == 1:
        index = tl.program_id(0) - job.first_tile
    else:
        index = posts.take_ticket(posts_ptr + tl.num_programs(0) + job_number)
    return index


@triton.jit
def _find_end(job, index, size, stripes_ptr, posts_ptr, WIDTH: tl.constexpr, BASED: tl.constexpr):
    post_ptr = posts_ptr + job.first_tile + index
    if index == 0:
        shape = blob.outline(job.count, job.header_size, BASED)
        start = _block_start(job, shape, shape.stripes, stripes_ptr, WIDTH)
    else:
        start = posts.find_start(post_ptr, index, size, THREADS)
    posts.post_end(post_ptr, start + size)
    return start + size


@triton.jit
def _write_head(
    memory,
    head_ptr,
    source,
    scheme,
    tally,
    head,
    MEMORY: tl.constexpr,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
):
    """Return each thread's part of the checksum, in which the head follows the raw planes."""
    total, origin = tally.total, blob.size_of(scheme.raw) * pad(source.count)
    if head.form != CODED:
        held, count = scheme.raw ^ (2**WIDTH - 1), tl.where(head.form == STORED, source.count, RUN)
        total = pack_any.write_uncoded(total, memory, source, held, head_ptr, count, origin, WIDTH, BASED)
    elif scheme.streamed != 0:
        total = staging.write_index(total, memory, head_ptr, source.count, origin)
        at, size = index_size(source.count), pad(tl.cdiv(tally.bits, 8))
        if tally.staged:
            total = staging.write_bits(total, memory + pack_plain.STAGE, head_ptr + at, size, origin + at)
        else:
            total = pack_any.write_bits(
                total, memory, source, scheme, head_ptr + at, tally.bits, origin + at, MEMORY, WIDTH, BASED
            )
    if head.patches > 0:
        at = head.size - pad(head.patches * blob.patch_size(WIDTH))
        total = staging.write_patches(total, memory, source, head_ptr + at, head.patches, origin + at, WIDTH)
    return total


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
    room: tl.int64,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
    MEMORY: tl.constexpr,
):
    """One program writes one tile. A job's last also writes the header, and the status unless that is None.

    A lone blob that was allocated after the table was made has its `address` and `room` here.
    """
    memory, table = ptx.shared_memory(MEMORY), jobs.Table(jobs_ptr, num_jobs, pitch)
    tl.static_assert(MEMORY >= staging.TABLES + 4 * MOST_PATCHES)
    ptx.wait_for_kernel_ahead()
    number = jobs.of_tile(table)
    job = jobs.read(table, number, address, room)
    if status_ptr is None:  # an earlier launch has posted every end, so no program waits
        index = tl.program_id(0) - job.first_tile
    else:
        index = _own_tile(posts_ptr, job, number, WIDTH)
    end = job.header_size.to(tl.int64)
    if job.count > 0:
        scheme = blob.scheme_of(tl.load(_stripe_of(job, index, stripes_ptr) + blob.KINDS), WIDTH)
        source = _open_tile(job, index, scheme, stripes_ptr, entries_ptr, WIDTH, BASED)
        staging.start(memory, source, WIDTH, BASED)
        tally = _tally(memory, source, scheme, MEMORY, WIDTH, BASED)
        head = _choose_head(scheme, source.count, tally, WIDTH)
        job = jobs.read(table, number, address, room)  # again, so that it takes no registers while tallying
        end = _find_end(job, index, head.size, stripes_ptr, posts_ptr, WIDTH, BASED)
        if end <= job.room:
            head_ptr = job.blob_ptr + (end - head.size)
            stripe_ptr = _stripe_of(job, index, stripes_ptr)
            total = _write_head(memory, head_ptr, source, scheme, tally, head, MEMORY, WIDTH, BASED)
            place = end | head.patches.to(tl.int64) << PATCHES_BIT | head.form.to(tl.int64) << FORM_BIT
            records.write_tile(
                job, index, stripe_ptr, source, scheme, place, total, tally.base_sum, WIDTH, BASED
            )
    if (index + 1).to(tl.int64) * TILE >= job.count:
        records.write_header(job, end, BASED)
        if status_ptr is not None:
            tl.store(status_ptr + job.slot, tl.where(end > job.room, status.OVERFLOW, 0))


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
    """One program posts where its head would end. A job's last writes the blob's size. No job has room."""
    memory, table = ptx.shared_memory(pack_any.tables_end(WIDTH)), jobs.Table(jobs_ptr, num_jobs, pitch)
    ptx.wait_for_kernel_ahead()
    number = jobs.of_tile(table)
    job = jobs.read(table, number)
    index = _own_tile(posts_ptr, job, number, WIDTH)
    end = job.header_size.to(tl.int64)
    if job.count > 0:
        scheme = blob.scheme_of(tl.load(_stripe_of(job, index, stripes_ptr) + blob.KINDS), WIDTH)
        source = _open_tile(job, index, scheme, stripes_ptr, entries_ptr, WIDTH, BASED)
        staging.start(memory, source, WIDTH, BASED)
        tally = pack_any.measure(memory, source, scheme, WIDTH, BASED)
        head = _choose_head(scheme, source.count, tally, WIDTH)
        end = _find_end(job, index, head.size, stripes_ptr, posts_ptr, WIDTH, BASED)
    if (index + 1).to(tl.int64) * TILE >= job.count:
        tl.store(sizes_ptr + job.slot, end)
