"""Decompressing blobs into tensors of `WIDTH`-byte elements, once `opening` has read their headers.

One program owns a tile. It finds the tile's parts from its record, writes the elements, applies the patches,
and only then knows whether the checksum holds.

Nothing in a blob is trusted. `status_ptr` has a status for each job. Where the host asks for an `exact` one,
`WRONG_BASE` stands for a tile that is sound but for its base.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import blob, checksum, jobs, opening, reader, runs, unpack_any, unpack_plain
from bitwarp.triton_kernels.vlc.format import (
    CODED,
    CONSTANT,
    FORM_BIT,
    MOST_PATCHES,
    PATCHES_BIT,
    RUN,
    STORED,
    TILE,
)
from bitwarp.triton_kernels.vlc.tile import THREADS, index_size, is_within, pad, symbols_in_tile

WRONG_BASE = tl.constexpr(4)

_END = tl.constexpr((1 << PATCHES_BIT.value) - 1)


class Tile(NamedTuple):
    """A tile of either version of blob. An *origin* is where a part counts as starting in the checksum."""

    sound: tl.tensor
    """Whether its record can be right, so that the rest lies inside the blob."""
    count: tl.tensor
    kinds: tl.tensor
    constants: tl.tensor
    form: tl.tensor
    head_ptr: tl.tensor
    head_size: tl.tensor
    head_origin: tl.tensor
    bits_size: tl.tensor
    patches: tl.tensor
    raw_ptr: tl.tensor
    raw_origin: tl.tensor
    record_ptr: tl.tensor
    stripe_ptr: tl.tensor
    tables_ptr: tl.tensor


@triton.jit
def _find_tile(job, index, opened_ptr, stripes_ptr, tables_ptr, WIDTH: tl.constexpr, BASED: tl.constexpr):
    records, heads = tl.load(opened_ptr + opening.RECORDS), tl.load(opened_ptr + opening.HEADS)
    size, elements = tl.load(opened_ptr + opening.SIZE), tl.load(opened_ptr + opening.ELEMENTS)
    record_ptr = (job.blob_ptr + records + index * blob.record_size(BASED)).to(opened_ptr.dtype)
    place = tl.load(record_ptr)
    start = tl.load(record_ptr - blob.record_size(BASED) // 8, index > 0, heads) & _END
    shift = blob.stripe_shift(tl.cdiv(elements, TILE))
    count = symbols_in_tile(elements, index)
    end = place & _END
    stripe = job.first_stripe + (index >> shift)
    stripe_ptr = stripes_ptr + stripe * blob.STRIPE_PITCH
    kinds, raw = tl.load(stripe_ptr + blob.KINDS).to(tl.int32), tl.load(stripe_ptr + blob.RAW_START)
    scheme = blob.scheme_of(kinds, WIDTH)
    held, raw_size = WIDTH - blob.size_of(scheme.raw), blob.size_of(scheme.raw) * pad(count)

    sound = (heads <= start) & (start <= end) & (end <= size) & ((start | end) & 15 == 0)
    sound &= kinds != opening.UNSOUND
    sound &= (end - start <= TILE * WIDTH) & ((end == size) | ((index + 1) * TILE < elements))
    head_size, head_origin, raw_origin = (end - start).to(tl.int32), raw_size, 0
    form, patches = (place >> FORM_BIT & 3).to(tl.int32), (place >> PATCHES_BIT & 0x3FFF).to(tl.int32)
    raw += (index & (1 << shift) - 1) * TILE * blob.size_of(scheme.raw)
    if records > job.header_size:  # version 1: the raw planes follow the head, whose size tells its form
        sound &= place == end
        head_size -= raw_size
        head_origin, raw_origin, raw = 0, head_size, start + head_size
        form = tl.where(head_size == pad(count), STORED, tl.where(head_size == RUN, CONSTANT, CODED))

    bits_size = head_size - pad(patches * blob.patch_size(WIDTH))
    bits_size -= tl.where(scheme.streamed != 0, index_size(count), 0)
    if form == CODED:
        sound &= (patches <= MOST_PATCHES) & (head_size < held * pad(count))
        sound &= tl.where(scheme.streamed != 0, bits_size >= 0, bits_size == 0)
    else:
        sound &= (form <= STORED) & (patches == 0)
        sound &= head_size == held * tl.where(form == STORED, pad(count), RUN)
        bits_size = 0
    return Tile(
        sound,
        count,
        kinds,
        tl.load(stripe_ptr + blob.CONSTANTS),
        form,
        job.blob_ptr + start,
        head_size,
        head_origin,
        bits_size,
        patches,
        job.blob_ptr + raw,
        raw_origin,
        record_ptr,
        stripe_ptr,
        tables_ptr + stripe * ((WIDTH + 1) * reader.TABLE_PITCH),
    )


@triton.jit
def _apply_patches(tile, target, WIDTH: tl.constexpr):
    """Return whether their positions ascend, inside the tile."""
    SIZE: tl.constexpr = blob.patch_size(WIDTH)
    first, wrong = 0, tl.zeros([THREADS], tl.int1)
    tl.debug_barrier()
    while first < tile.patches:
        nth = first + tl.arange(0, THREADS)
        live = nth < tile.patches
        patch_ptr = tile.head_ptr + (tile.head_size - pad(tile.patches * SIZE) + nth * SIZE)
        position = tl.load(runs.as_elements(patch_ptr, 2), mask=live, other=0).to(tl.int32)
        earlier = tl.load(runs.as_elements(patch_ptr - SIZE, 2), mask=live & (nth > 0), other=0).to(tl.int32)
        element = tl.load(runs.as_elements(patch_ptr + SIZE // 2, WIDTH), mask=live)
        wrong |= live & ((position >= tile.count) | ((nth > 0) & (position <= earlier)))
        wanted = live & is_within(position, 0, target.low, target.high)
        tl.store(runs.as_elements(target.out_ptr, WIDTH) + position, element, mask=wanted)
        first += THREADS
    return tl.max(wrong.to(tl.int32)) == 0


@triton.jit
def _finish(sound, total, tile, target, WIDTH: tl.constexpr, BASED: tl.constexpr):
    """Apply the patches. Return whether all is sound, the checksum too."""
    place = tl.load(tile.record_ptr)
    stated = tl.load(tile.record_ptr + 1)
    seal = tl.load(tile.stripe_ptr + blob.SEAL)
    base_sum = tl.load(tile.record_ptr + 2) if BASED else tl.zeros_like(place)
    if tile.patches > 0:
        sound &= _apply_patches(tile, target, WIDTH)
    return sound & (checksum.of_tile(total, place, seal, base_sum) == stated)


@triton.jit
def _unpack(
    memory,
    tile,
    target,
    status_ptr,
    exact,
    CAPACITY: tl.constexpr,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
    PART: tl.constexpr,
):
    """Write the target, the whole tile unless `PART`: by `unpack_plain` if it can, or by `unpack_any`."""
    sound, scheme = tile.sound, blob.scheme_of(tile.kinds, WIDTH)
    plain = (
        blob.is_plain(scheme, WIDTH)
        & (tile.form == CODED)
        & (tile.count == TILE)
        & (tile.head_size <= CAPACITY)
    )
    if PART:
        plain &= unpack_any.takes_vectors(target)
    if not BASED and sound & plain:
        sound, total = unpack_plain.write(memory, tile, target, CAPACITY, WIDTH, PART)
        sound = _finish(sound, total, tile, target, WIDTH, BASED)
    elif sound:
        if BASED:
            base_sum = unpack_any.open_base(memory, target, tile.count, WIDTH).to(tl.int64)
        MEMORY: tl.constexpr = unpack_plain.shared_size(WIDTH) + CAPACITY
        sound, total = unpack_any.write(memory, tile, scheme, target, MEMORY, WIDTH, BASED)
        sound = _finish(sound, total, tile, target, WIDTH, BASED)
        if BASED:
            foreign = sound & (base_sum != tl.load(tile.record_ptr + 2))
            status.report(status_ptr, WRONG_BASE, foreign & (exact != 0))
            sound &= ~foreign | (exact != 0)
    status.report(status_ptr, status.BAD_DATA, ~sound)


@kernel(any_alignment=["status_ptr"])
def unpack_tiles(
    jobs_ptr,
    num_jobs: tl.int32,
    pitch: tl.int32,
    opened_ptr,
    stripes_ptr,
    tables_ptr,
    status_ptr,
    exact: tl.int32,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
    CAPACITY: tl.constexpr,
):
    """One program writes one tile. Its shared memory holds a plain head of up to `CAPACITY` bytes."""
    memory = ptx.shared_memory(unpack_plain.shared_size(WIDTH) + CAPACITY)
    table = jobs.Table(jobs_ptr, num_jobs, pitch)
    ptx.wait_for_kernel_ahead()
    number = jobs.of_tile(table)
    job = jobs.read(table, number)
    opened_ptr += number * opening.OPENED_PITCH
    if (tl.load(opened_ptr + opening.RECORDS) > 0) & (job.count > 0):
        index = tl.cdiv(job.count, TILE) - 1 - (tl.program_id(0) - job.first_tile)  # a last tile is slower
        tile = _find_tile(job, index, opened_ptr, stripes_ptr, tables_ptr, WIDTH, BASED)
        first, zero = index * (TILE * WIDTH), tl.zeros_like(tile.count)
        target = unpack_any.Target(job.data_ptr + first, zero, tile.count, job.base_ptr + first, job.floats)
        _unpack(memory, tile, target, status_ptr + job.slot, exact, CAPACITY, WIDTH, BASED, False)


@kernel(any_alignment=["status_ptr", "rows_ptr"])
def unpack_rows(
    jobs_ptr,
    num_jobs: tl.int32,
    pitch: tl.int32,
    opened_ptr,
    stripes_ptr,
    tables_ptr,
    status_ptr,
    exact: tl.int32,
    rows_ptr,
    row_size: tl.int64,
    span: tl.int64,
    parts: tl.int32,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
    CAPACITY: tl.constexpr,
):
    """Write `span` rows of a lone job from each of `rows`. One program writes what one tile has of one span.

    A span lies in up to `parts` tiles. Negative rows count from the end.
    """
    memory = ptx.shared_memory(unpack_plain.shared_size(WIDTH) + CAPACITY)
    ptx.wait_for_kernel_ahead()
    job = jobs.read(jobs.Table(jobs_ptr, num_jobs, pitch), tl.zeros_like(pitch))
    nth, rows = (tl.program_id(0) // parts).to(tl.int64), tl.load(opened_ptr + opening.ROWS)
    row = tl.load(rows_ptr + nth)
    row += tl.where(row < 0, rows, 0)
    if tl.load(opened_ptr + opening.RECORDS) > 0:
        inside = (row >= 0) & (row <= rows - span)
        status.report(status_ptr + job.slot, status.BAD_DATA, ~inside)
        index = row * row_size // TILE + tl.program_id(0) % parts
        ahead = row * row_size - index * TILE  # from the tile's first element to the span's
        if inside & (ahead + span * row_size > 0) & (row_size > 0):
            low = tl.maximum(ahead, 0).to(tl.int32)
            high = tl.minimum(ahead + span * row_size, TILE).to(tl.int32)
            out_ptr = job.data_ptr + (nth * span * row_size - ahead) * WIDTH
            target = unpack_any.Target(out_ptr, low, high, job.base_ptr + index * (TILE * WIDTH), job.floats)
            tile = _find_tile(job, index, opened_ptr, stripes_ptr, tables_ptr, WIDTH, BASED)
            _unpack(memory, tile, target, status_ptr + job.slot, exact, CAPACITY, WIDTH, BASED, True)
