"""Compressing tensors of `WIDTH`-byte elements into blobs.

Each tile's histogram is kept, so once the code is known its size follows without another pass over the data.
`starts` is the running total of those sizes over the whole launch.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import blob, histogram, planes, writer
from bitwarp.triton_kernels.vlc.format import BLOB_CODE_BITS, BYTE_VALUES, LENGTHS_SIZE, RUN, SEGMENT, TILE
from bitwarp.triton_kernels.vlc.tile import LAP, THREADS, dealt_place, index_size, load_vectors, pad


@kernel
def count_tiles(
    jobs_ptr,
    num_jobs: tl.int32,
    stride: tl.int32,
    tile_counts_ptr,
    counts_ptr,
    copies: tl.int32,
    WIDTH: tl.constexpr,
):
    """One program writes one tile's histogram, and adds it to its job's."""
    tile = tl.program_id(0).to(tl.int64)
    job, row_ptr, index, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    counts = histogram.count_tile(blob.address(row_ptr, blob.DATA) + index * TILE * WIDTH, count, WIDTH)
    tl.store(tile_counts_ptr + tile * BYTE_VALUES + tl.arange(0, BYTE_VALUES), counts)
    histogram.add_counts(counts_ptr + job * copies * BYTE_VALUES, copies, counts)


@kernel
def measure_tiles(
    jobs_ptr,
    num_jobs: tl.int32,
    stride: tl.int32,
    tile_counts_ptr,
    lengths_ptr,
    starts_ptr,
    state_ptr,
    WIDTH: tl.constexpr,
):
    """One warp writes to `starts[tile + 1]` the size of a tile in its smallest form, for `running_totals`."""
    tile, value = tl.program_id(0).to(tl.int64), tl.arange(0, BYTE_VALUES)
    job, _, _, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    counts = tl.load(tile_counts_ptr + tile * BYTE_VALUES + value).to(tl.int32)
    bits = tl.sum(counts * tl.load(lengths_ptr + job * BYTE_VALUES + value))
    coded = index_size(count) + pad(tl.cdiv(bits, 8))
    size = tl.where(tl.max(counts) == count, 16, tl.minimum(coded, pad(count)))
    tl.store(starts_ptr + tile + 1, size + (WIDTH - 1) * pad(count))
    tl.store(starts_ptr, 0, mask=tile == 0)
    totals.clear_state(state_ptr)


@triton.jit
def _blob_size(jobs_ptr, job, row_ptr, starts_ptr):
    first, last = tl.load(jobs_ptr + job), tl.load(jobs_ptr + job + 1)
    return blob.tiles_offset(row_ptr) + tl.load(starts_ptr + last) - tl.load(starts_ptr + first)


@kernel
def write_headers(
    jobs_ptr, num_jobs: tl.int32, stride: tl.int32, lengths_ptr, starts_ptr, status_ptr, address: tl.int64
):
    """One program writes one header. There is always room for that.

    A lone blob that was allocated after the table was made has its `address` here, and fits. One that
    wasn't has a status.
    """
    job = tl.program_id(0).to(tl.int64)
    row_ptr = blob.job_row((jobs_ptr, num_jobs, stride), job)
    size = _blob_size(jobs_ptr, job, row_ptr, starts_ptr)
    if address != 0:
        tl.store(row_ptr + blob.BLOB, address)
        tl.store(row_ptr + blob.ROOM, size)
    if status_ptr is not None:
        tl.store(status_ptr, tl.where(size > tl.load(row_ptr + blob.ROOM), status.OVERFLOW, 0))
    tl.debug_barrier()
    index = blob.lengths_index(row_ptr)
    inside = index < LENGTHS_SIZE // 4
    nibbles = tl.zeros(index.shape, tl.uint32)
    for i in tl.static_range(8):
        length = tl.load(lengths_ptr + job * BYTE_VALUES + 8 * index + i, mask=inside & (index >= 0), other=0)
        nibbles |= length.to(tl.uint32) << 4 * i
    words_ptr = blob.address(row_ptr, blob.BLOB).to(tl.pointer_type(tl.uint32))
    tl.store(
        words_ptr + tl.arange(0, blob.HEADER_WORDS), blob.complete_header(row_ptr, nibbles, size), mask=inside
    )


@triton.jit
def _load_runs(data_ptr, count, at, RUNS: tl.constexpr, WIDTH: tl.constexpr):
    """A thread's elements for one step: `RUNS` runs of its segment, the first of which is at `at`."""
    words = ()
    for i in tl.static_range(RUNS):
        words += load_vectors(data_ptr, count * WIDTH, count == TILE, (at + i * LAP) * WIDTH, WIDTH, 16)
    return words


@triton.jit
def _store_runs(plane_ptr, size, at, words):
    for i in tl.static_range(len(words) // 4):
        run = at + i * LAP
        ptx.store_vector(run < size, plane_ptr + run, words[4 * i : 4 * i + 4])


@triton.jit
def _drop_missing(entries, at, count):
    """Symbols past the end of a tensor take no bits."""
    kept = ()
    for i in tl.static_range(len(entries)):
        kept += (tl.where(count - at > i // RUN * LAP + i % RUN.value, entries[i], 0),)
    return kept


@triton.jit
def _pack_steps(table, data_ptr, tile_ptr, count, head_size, WIDTH: tl.constexpr, WHOLE: tl.constexpr):
    """Write a tile: its last plane coded or as it is, then the others. Return their terms of the checksum."""
    RUNS: tl.constexpr = 2 if WIDTH <= 2 else 1  # per thread and step
    ABREAST: tl.constexpr = ptx.WARP * RUNS * RUN // SEGMENT  # so neighbouring threads read neighbouring runs
    STEP: tl.constexpr = THREADS * RUNS * RUN
    in_order = writer.place_in_step(RUNS * RUN, ABREAST)
    place = dealt_place(in_order // SEGMENT, in_order % SEGMENT)
    coded = (head_size > 16) & (head_size < count)
    ends_ptr = tile_ptr.to(tl.pointer_type(tl.int16))
    words_ptr = (tile_ptr + index_size(count)).to(tl.pointer_type(tl.uint32))
    words, checksum = _load_runs(data_ptr, count, place, RUNS, WIDTH), tl.zeros([THREADS], tl.uint64)
    first, position, recent = 0, 0, tl.full((), 0, tl.uint32)
    tl.debug_barrier()
    while first < count:
        split = planes.split(words, WIDTH)
        for plane in tl.static_range(WIDTH - 1):
            plane_start = head_size + pad(count) * plane
            raw = split[4 * RUNS * plane : 4 * RUNS * (plane + 1)]
            _store_runs(tile_ptr + plane_start, count, first + place, raw)
            for i in tl.static_range(RUNS):
                checksum = blob.add_terms(
                    checksum, raw[4 * i : 4 * i + 4], plane_start + first + place, i * LAP
                )
        words = _load_runs(data_ptr, count, place + tl.minimum(first + STEP, TILE - STEP), RUNS, WIDTH)
        symbols = split[4 * RUNS * (WIDTH - 1) :]
        if coded:
            entries = writer.look_up_bytes(table, symbols)
            if not WHOLE:
                entries = _drop_missing(entries, first + place, count)
            position, recent, ends = writer.write_step(
                table + writer.TABLE_SIZE,
                entries,
                words_ptr,
                position,
                recent,
                8 * TILE,
                BLOB_CODE_BITS,
                ABREAST,
            )
            writer.store_segment_ends(ends_ptr, index_size(count) // 2, first + in_order + RUNS * RUN, ends)
        else:
            _store_runs(tile_ptr, head_size, first + place, symbols)
        first += STEP
    if coded:
        writer.write_last_bytes(words_ptr, position, recent, 16)
    return checksum


@kernel
def pack_tiles(jobs_ptr, num_jobs: tl.int32, stride: tl.int32, book, starts_ptr, WIDTH: tl.constexpr):
    """One program writes one tile and its record, once the header is there.

    Its threads go through the tile in steps, each with its own runs of elements. Shared memory holds the
    code's 256 entries, then the stage in which `writer` joins the threads' bits.
    """
    table = ptx.shared_memory(writer.TABLE_SIZE + writer.stage_size(2 * RUN * BLOB_CODE_BITS))
    tile = tl.num_programs(0) - 1 - tl.program_id(0).to(tl.int64)  # the last tiles counted are still cached
    job, row_ptr, index, count = blob.find_job((jobs_ptr, num_jobs, stride), tile)
    value = tl.arange(0, BYTE_VALUES)
    codeword = tl.load(book[0] + job * BYTE_VALUES + value)
    length = tl.load(book[1] + job * BYTE_VALUES + value)
    ptx.store_shared(table + 4 * value, writer.make_entry(codeword, length.to(tl.int32)))

    origin = blob.tiles_offset(row_ptr) - tl.load(starts_ptr + tile - index)
    start, end = origin + tl.load(starts_ptr + tile), origin + tl.load(starts_ptr + tile + 1)
    if end <= tl.load(row_ptr + blob.ROOM):
        data_ptr = blob.address(row_ptr, blob.DATA) + index * TILE * WIDTH
        tile_ptr = blob.address(row_ptr, blob.BLOB) + start
        head_size = (end - start).to(tl.int32) - (WIDTH - 1) * pad(count)
        if count == TILE:
            checksum = _pack_steps(
                table, data_ptr, tile_ptr, tl.full((), TILE, tl.int32), head_size, WIDTH, True
            )
        else:
            checksum = _pack_steps(table, data_ptr, tile_ptr, count, head_size, WIDTH, False)
        tl.debug_barrier()
        checksum = blob.add_head(checksum, tile_ptr, head_size)
        tl.store(blob.record_ptr(row_ptr, index), end)
        tl.store(blob.record_ptr(row_ptr, index) + 1, blob.tile_checksum(checksum, end, row_ptr))
