"""Packing a whole tile of the plain scheme, in one pass over its elements.

The threads go through it in steps, each with its own runs. Raw planes go straight to the blob. The last
plane's codewords gather on the stage, where they wait until the head's place is known.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.vlc import checksum, planes, staging, writer
from bitwarp.triton_kernels.vlc.format import BLOB_CODE_BITS, RUN, SEGMENT, TILE
from bitwarp.triton_kernels.vlc.sample import MISSED
from bitwarp.triton_kernels.vlc.tile import LAP, THREADS, dealt_place

STAGE = tl.constexpr(staging.TABLES + writer.TABLE_SIZE)


@triton.jit
def _load_runs(run_ptr, RUNS: tl.constexpr, WIDTH: tl.constexpr):
    """A thread's elements for one step: `RUNS` runs of its segment."""
    words = ()
    for i in tl.static_range(RUNS * WIDTH):
        words += ptx.load_vector(run_ptr + (i // WIDTH * LAP * WIDTH + i % WIDTH * 16))
    return words


@triton.jit
def _write_raw(total, raw_ptr, at, split, RUNS: tl.constexpr, WIDTH: tl.constexpr):
    for i in tl.static_range(RUNS * (WIDTH - 1)):
        ptx.store_vector(True, raw_ptr + at + (i // RUNS * TILE + i % RUNS * LAP), split[4 * i : 4 * i + 4])
        total = checksum.add_words(total, split[4 * i : 4 * i + 4], at, i // RUNS * TILE + i % RUNS * LAP)
    return total


@triton.jit
def _note_missed(memory, entries, at):
    for first in tl.static_range(0, len(entries), RUN):
        missed = tl.zeros_like(entries[0])
        for i in tl.static_range(RUN):
            missed += (entries[first + i] & MISSED) * (1 << i)
        staging.note_missed(memory, at + first // RUN * LAP, missed // MISSED)


@triton.jit
def pack(memory, source, CAPACITY: tl.constexpr, WIDTH: tl.constexpr):
    """Stage the tile's bits. Give up if they overflow `CAPACITY` bytes, or if the tile may be constant.

    A thread stores the words that it fills, with zeros where earlier threads' bits belong. Its last, partial
    word is filled in this step or the next, so it ORs that in two steps later. A step then needs one barrier.
    """
    RUNS: tl.constexpr = 2 if WIDTH <= 2 else 1  # per thread and step
    ABREAST: tl.constexpr = ptx.WARP * RUNS * RUN // SEGMENT  # so neighbouring threads read neighbouring runs
    STEP: tl.constexpr = THREADS * RUNS * RUN
    in_order, stage = writer.place_in_step(RUNS * RUN, ABREAST), memory + STAGE
    place = dealt_place(in_order // SEGMENT, in_order % SEGMENT)
    words = _load_runs(source.data_ptr + place * WIDTH, RUNS, WIDTH)
    staging.copy_table(memory + staging.TABLES, source, WIDTH - 1)
    four = planes.split(words, WIDTH)[4 * RUNS * (WIDTH - 1)]
    going = tl.max((four != ptx.pick_bytes(four, four, 0)).to(tl.int32)) > 0
    tl.debug_barrier()

    total, first = checksum.nothing(), tl.zeros_like(source.count)
    position, patches = first, first
    older, older_bits = memory + 4 * tl.arange(0, THREADS), tl.zeros([THREADS], tl.uint32)
    newer, newer_bits = older + 4, older_bits >> 1  # as the same values, Triton wouldn't carry both
    while going & (first < TILE):
        split = planes.split(words, WIDTH)
        total = _write_raw(total, source.raw_ptr, first + place, split, RUNS, WIDTH)
        words = _load_runs(
            source.data_ptr + (place + tl.minimum(first + STEP, TILE - STEP)) * WIDTH, RUNS, WIDTH
        )
        entries = writer.look_up_bytes(memory + staging.TABLES, split[4 * RUNS * (WIDTH - 1) :])

        sums = writer.pair_up(entries)
        both = writer.low_sum(sums, 32 - BLOB_CODE_BITS)
        bits = both & (MISSED - 1)
        totals = memory + staging.TOTALS + (first // STEP & 1) * 16
        running, summed = writer.scan(totals, bits | (both // MISSED) << 16, ABREAST)  # misses above bits
        if summed >= 2**16:
            _note_missed(memory, entries, first + place)
        end = position + (running & 0xFFFF)
        position, patches = position + (summed & 0xFFFF), patches + (summed >> 16)
        going = position <= 8 * (CAPACITY - 16)
        if going:
            ptx.or_shared(older, older_bits)
            older, older_bits, start = newer, newer_bits, (end - bits).to(tl.uint32)
            newer, stop, recent = writer.append(
                entries, sums, stage + (start >> 5).to(tl.int32) * 4, start, tl.zeros_like(start)
            )
            newer_bits, after = writer.partial_word(stop, recent), first + in_order + RUNS * RUN
            ptx.store_shared_if(after % SEGMENT == 0, memory + staging.ENDS + after // SEGMENT * 4 - 4, end)
        first += STEP
    if going:
        staging.end_with_zeros(stage, position, CAPACITY)
        tl.debug_barrier()
        ptx.or_shared(older, older_bits)
        ptx.or_shared(newer, newer_bits)
    tl.debug_barrier()
    return staging.Tally(going, position < 0, position, patches, total, tl.zeros((), tl.uint64))
