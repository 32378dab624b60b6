"""Compressing tensors of `WIDTH`-byte elements into blobs.

Each tile's histogram is kept, so once the code is known its size follows without another pass over the data.
`starts` is the running total of those sizes over the whole launch.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.vlc import blob, histogram, planes, writer
from bitwarp.triton_kernels.vlc.reader import TABLE_BITS
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, SEGMENT, THREADS, TILE, load_vectors, pad


@triton.jit(do_not_specialize=["num_jobs", "stride", "copies"])
def count_tiles(jobs_ptr, num_jobs, stride, tile_counts_ptr, counts_ptr, copies, WIDTH: tl.constexpr):
    """One program writes one tile's histogram, and adds it to its job's."""
    tile = tl.program_id(0).to(tl.int64)
    job, row_ptr, index, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    counts = histogram.count_tile(blob.address(row_ptr, blob.DATA) + index * TILE * WIDTH, count, WIDTH)
    tl.store(tile_counts_ptr + tile * BYTE_VALUES + tl.arange(0, BYTE_VALUES), counts)
    histogram.add_counts(counts_ptr + job * copies * BYTE_VALUES, copies, counts)


@triton.jit(do_not_specialize=["num_jobs", "stride"])
def measure_tiles(
    jobs_ptr, num_jobs, stride, tile_counts_ptr, lengths_ptr, bits_ptr, starts_ptr, WIDTH: tl.constexpr
):
    """One warp writes a tile's number of bits, and to `starts[tile + 1]` its size in its smallest form."""
    tile, value = tl.program_id(0).to(tl.int64), tl.arange(0, BYTE_VALUES)
    job, _, _, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    counts = tl.load(tile_counts_ptr + tile * BYTE_VALUES + value).to(tl.int32)
    bits = tl.sum(counts * tl.load(lengths_ptr + job * BYTE_VALUES + value))
    coded = pad(2 * tl.cdiv(count, SEGMENT)) + pad(tl.cdiv(bits, 8))
    size = tl.where(tl.max(counts) == count, 16, tl.minimum(coded, pad(count)))
    tl.store(bits_ptr + tile, bits)
    tl.store(starts_ptr + tile + 1, size + (WIDTH - 1) * pad(count))
    tl.store(starts_ptr, 0, mask=tile == 0)


@triton.jit
def _blob_size(jobs_ptr, job, row_ptr, starts_ptr):
    first, last = tl.load(jobs_ptr + job), tl.load(jobs_ptr + job + 1)
    some = last > first
    return (
        blob.tiles_offset(row_ptr)
        + tl.load(starts_ptr + last, some, 0)
        - tl.load(starts_ptr + first, some, 0)
    )


@triton.jit(do_not_specialize=["num_jobs", "stride"])
def write_headers(jobs_ptr, num_jobs, stride, lengths_ptr, starts_ptr, status_ptr):
    """One program writes one header. There is always room for that."""
    job = tl.program_id(0).to(tl.int64)
    row_ptr = blob.job_row((jobs_ptr, num_jobs, stride), job)
    size = _blob_size(jobs_ptr, job, row_ptr, starts_ptr)
    status.report(status_ptr, status.OVERFLOW, size > tl.load(row_ptr + blob.ROOM))
    index = blob.lengths_index(row_ptr)
    inside = index < blob.LENGTHS_SIZE // 4
    nibbles = tl.zeros(index.shape, tl.uint32)
    for i in tl.static_range(8):
        length = tl.load(lengths_ptr + job * BYTE_VALUES + 8 * index + i, mask=inside & (index >= 0), other=0)
        nibbles |= length.to(tl.uint32) << 4 * i
    words_ptr = blob.address(row_ptr, blob.BLOB).to(tl.pointer_type(tl.uint32)) + tl.arange(
        0, blob.HEADER_WORDS
    )
    tl.store(words_ptr, blob.complete_header(row_ptr, nibbles, size), mask=inside)


@triton.jit
def _store_plane(plane_ptr, size, at, words):
    for i in tl.static_range(0, len(words), 4):
        ptx.store_vector(at + 4 * i < size, plane_ptr + at + 4 * i, words[i : i + 4])


@triton.jit(do_not_specialize=["num_jobs", "stride"])
def pack_tiles(jobs_ptr, num_jobs, stride, book, bits_ptr, starts_ptr, WIDTH: tl.constexpr):
    """One program writes one tile and its record: the last plane coded or as it is, then the other planes."""
    RUN: tl.constexpr = 32 if WIDTH == 1 else 16
    VECTORS: tl.constexpr = RUN * WIDTH // 16
    tile = tl.num_programs(0) - 1 - tl.program_id(0).to(tl.int64)  # the last tiles counted are still cached
    job, row_ptr, index, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    data_ptr, blob_ptr = (
        blob.address(row_ptr, blob.DATA) + index * TILE * WIDTH,
        blob.address(row_ptr, blob.BLOB),
    )
    run = tl.arange(0, THREADS) * RUN
    words = load_vectors(data_ptr, count * WIDTH, count == TILE, run * WIDTH, VECTORS, 16)

    table = ptx.shared_memory(writer.TABLE_SIZE + writer.stage_size(RUN * TABLE_BITS))
    value = tl.arange(0, BYTE_VALUES)
    codeword, length = (
        tl.load(book[0] + job * BYTE_VALUES + value),
        tl.load(book[1] + job * BYTE_VALUES + value),
    )
    ptx.store_shared(table + 4 * value, writer.make_entry(codeword, length.to(tl.int32)))
    origin = blob.tiles_offset(row_ptr) - tl.load(starts_ptr + tile - index)
    start, end = origin + tl.load(starts_ptr + tile), origin + tl.load(starts_ptr + tile + 1)
    limit = tl.load(bits_ptr + tile)
    tl.debug_barrier()

    if end <= tl.load(row_ptr + blob.ROOM):
        head_size = (end - start).to(tl.int32) - (WIDTH - 1) * pad(count)
        coded, index_size = (head_size > 16) & (head_size < count), pad(2 * tl.cdiv(count, SEGMENT))
        ends_ptr = (blob_ptr + start).to(tl.pointer_type(tl.int16))
        words_ptr = (blob_ptr + start + index_size).to(tl.pointer_type(tl.uint32))
        first, position, recent = 0, 0, tl.full((), 0, tl.uint32)
        checksum = tl.zeros([THREADS], tl.uint64)
        while first < count:
            split = planes.split(words, WIDTH)
            upcoming = tl.minimum(first + THREADS * RUN, TILE - THREADS * RUN)
            words = load_vectors(
                data_ptr, count * WIDTH, count == TILE, (upcoming + run) * WIDTH, VECTORS, 16
            )
            for plane in tl.static_range(WIDTH - 1):
                plane_start, raw = (
                    head_size + pad(count) * plane,
                    split[RUN // 4 * plane : RUN // 4 * (plane + 1)],
                )
                _store_plane(blob_ptr + start + plane_start, count, first + run, raw)
                checksum = blob.add_terms(checksum, raw, plane_start + first + run)
            symbols = split[RUN // 4 * (WIDTH - 1) :]
            if coded:
                entries = writer.look_up_bytes(table, symbols)
                position, recent, ends = writer.write_step(
                    table + writer.TABLE_SIZE, entries, words_ptr, position, recent, limit, TABLE_BITS
                )
                writer.store_segment_ends(ends_ptr, index_size // 2, first, ends, RUN)
            else:
                _store_plane(blob_ptr + start, head_size, first + run, symbols)
            first += THREADS * RUN
        if coded:
            writer.write_last_bytes(words_ptr, position, recent, 16)

        tl.debug_barrier()
        checksum = blob.add_head(checksum, blob_ptr + start, head_size)
        tl.store(blob.record_ptr(row_ptr, index), end)
        tl.store(blob.record_ptr(row_ptr, index) + 1, blob.tile_checksum(checksum, end))
