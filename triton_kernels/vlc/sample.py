"""Choosing each stripe's scheme and codes from a sample, as `reference.vlc.scheme.choose` defines it.

One program owns a stripe. It counts the symbols of one run in every `stride`, each thread taking a run:

    runs    | . . x . | x . . . | . . . x | . x . . |        a stride of 4; x is sampled

From then on a thread owns a symbol. The counts tell how each plane is best kept, and whether a mask pays.

The program leaves a table for each *slot*: the planes, and then the mask. A table has an entry for each
symbol, as `writer` takes them. A *miss* is a symbol that the scheme can't express. Its element gets a patch.

    | codeword, left-aligned | zeros | MISSED | zeros | length |
      bits 31 to 21                    bit 11           3 to 0

A run has fewer than `MISSED` bits, so a sum of its entries counts its bits, and above them its misses.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import prepare, ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc import blob, byte_code, checksum, difference, jobs, planes, runs, writer
from bitwarp.triton_kernels.vlc.format import (
    BLOB_CODE_BITS,
    BYTE_VALUES,
    CODE_SIZE,
    MASK_PLANE,
    RUN,
    SCHEME_SIZE,
    STORED_BIT,
    TILE,
)
from bitwarp.triton_kernels.vlc.histogram import count_words
from bitwarp.triton_kernels.vlc.tile import index_size
from bitwarp.triton_kernels.vlc.writer import TABLE_SIZE

MISSED = tl.constexpr(1 << 11)

# These decide the bytes that are stored. They aren't tuning, and never change.
_SAMPLED_RUNS = tl.constexpr(1024)  # in a stripe, unless that needs more than the longest stride
_LONGEST_STRIDE = tl.constexpr(128)
_JITTER = tl.constexpr(0x9E3779B1)  # about 2^32 / golden ratio, so rows of any length are sampled all along
_LOG_BEND = tl.constexpr(89)  # in 256ths: log2(1 + f) is close to f + 0.347 f (1 - f)
_LOWER_SAVING = tl.constexpr(5)  # coding a lower plane slows the kernels, so it must save 2^-5 of its size
_LAST_SAVING = tl.constexpr(7)  # coding the last plane or the mask need only pay for the index
_MASK_SAVING = tl.constexpr(5)  # a mask must save 2^-5 of all the planes' size
_LEAST_ZEROS = tl.constexpr(1)  # the sixteenths of the sample that must be zeros for a mask to be tried
_LEAST_ZERO_BYTES = tl.constexpr(12)  # the same for a width of 1, where a zero takes just one bit anyway
_FAMILY, _MANY, _RARE = map(tl.constexpr, (16, 16, 16))  # see `_is_likely`


class Sample(NamedTuple):
    runs: tl.tensor
    elements: tl.tensor
    counted_runs: tl.tensor
    """The runs, and those past the stripe's end. Whatever lies there was counted as zeros."""


@triton.jit
def _count_sample(counters, job, first, count, stride, WIDTH: tl.constexpr, BASED: tl.constexpr):
    """Count each slot's symbols, in a sample of the `count` elements from `first`."""
    AT_ONCE: tl.constexpr = max(1, min(4, 8 // WIDTH // (1 + BASED)))  # a thread's runs: about 32 registers
    thread = tl.arange(0, BYTE_VALUES)
    counted = tl.zeros_like(count)
    seen = tl.zeros([BYTE_VALUES], tl.int64)  # one sum counts the elements, and from bit 32 the runs
    for slot in tl.static_range(WIDTH + 1):
        ptx.store_shared(counters + slot * TABLE_SIZE + 4 * thread, tl.zeros_like(thread))
    last = counters + (WIDTH + 1) * TABLE_SIZE
    runs.keep_last(last, job.data_ptr + first * WIDTH, count, thread, WIDTH)
    if BASED:
        runs.keep_last(last + runs.LAST_SIZE, job.base_ptr + first * WIDTH, count, thread, WIDTH)
    tl.debug_barrier()
    while counted * stride * RUN < count:
        # Load all of a thread's runs before counting any, so that the loads overlap.
        loaded = ()
        for i in tl.static_range(AT_ONCE):
            nth = counted + i * BYTE_VALUES + thread
            at = (nth * stride + ((nth.to(tl.uint32) * _JITTER).to(tl.int64) * stride >> 32)) * RUN
            words = runs.load(job.data_ptr + first * WIDTH, last, at, count, False, WIDTH)
            if BASED:
                base = runs.load(job.base_ptr + first * WIDTH, last + runs.LAST_SIZE, at, count, False, WIDTH)
                words = difference.subtract(words, base, job.floats, WIDTH)
            loaded += (planes.split(words, WIDTH),)
            seen += tl.where(at < count, tl.minimum(count - at, RUN) + (1 << 32), 0)
        for i in tl.static_range(AT_ONCE):
            for plane in tl.static_range(WIDTH):
                count_words(counters + plane * TABLE_SIZE, loaded[i][4 * plane : 4 * plane + 4])
            present = runs.nonzero(loaded[i])  # its two bytes are the mask's symbols
            for byte in tl.static_range(2):
                ptx.increment_shared(ptx.index_by_byte(counters + WIDTH * TABLE_SIZE, present, byte, 4))
        counted += AT_ONCE * BYTE_VALUES
    all_seen = tl.sum(seen)
    tl.debug_barrier()
    return Sample(runs=all_seen >> 32, elements=all_seen & 0xFFFFFFFF, counted_runs=counted)


@triton.jit
def _counts(counters, slot, left_out):
    """How often each symbol occurs in a slot, not counting `left_out` of its zeros."""
    symbol = tl.arange(0, BYTE_VALUES)
    counts = ptx.load_shared(counters + slot * TABLE_SIZE + 4 * symbol).to(tl.int64)
    return counts - tl.where(symbol == 0, left_out, 0)


@triton.jit
def _log2(number):
    """The logarithm in 256ths. For 2^e (1 + f), a double's exponent and next 8 bits are 1023 + e + f."""
    linear = (number.to(tl.float64).to(tl.int64, bitcast=True) >> 52 - 8).to(tl.int32) - (1023 << 8)
    fraction = linear & 255
    return linear + (fraction * (256 - fraction) * _LOG_BEND >> 16)


@triton.jit
def _judge(counts, total, stride, plane, is_lower):
    """About how many bytes a plane would take, and its bit among a scheme's kinds: zeros, if constant."""
    USED_BITS: tl.constexpr = 9  # one sum counts the symbols in use, up to 256, and above them the entropy
    entropy = counts * tl.maximum(_log2(total) - _log2(counts), 256)  # in 256ths; no codeword is under a bit
    summed = tl.sum(tl.where(counts > 0, entropy << USED_BITS | 1, 0))
    coded_size = (summed >> USED_BITS) * stride // (8 * 256) + CODE_SIZE
    stored_size = total * stride
    pays = coded_size < stored_size - (stored_size >> tl.where(is_lower, _LOWER_SAVING, _LAST_SAVING))
    varies = ((summed & 2**USED_BITS - 1) > 1) | (plane == MASK_PLANE)
    size = tl.where(pays, coded_size, stored_size)
    kind = tl.where(pays, 1, 2**STORED_BIT) << plane
    return tl.where(varies, size, 0), tl.where(varies, kind, 0)


@triton.jit
def _judge_planes(counters, total, left_out, stride, WIDTH: tl.constexpr):
    size, kinds = tl.zeros_like(total), 0
    for plane in range(WIDTH):
        plane_size, kind = _judge(_counts(counters, plane, left_out), total, stride, plane, plane < WIDTH - 1)
        size += plane_size
        kinds |= kind
    return size, kinds


@triton.jit
def _in_family(condition):
    """The set of the symbols in each one's family for which the condition holds. A warp has two families."""
    alike = ptx.same_bit(condition.to(tl.int32), 0)
    first = (tl.arange(0, BYTE_VALUES) & (ptx.WARP - _FAMILY)).to(tl.uint32)
    return tl.where(condition, alike, alike ^ 0xFFFFFFFF) >> first & (2**_FAMILY - 1)


@triton.jit
def _is_likely(counts):
    """Whether a symbol is likely to occur even if the sample missed it.

    That is so if `_MANY` were seen just once. It is also so if its *family*, the `_FAMILY` symbols that share
    its high bits, has one seen at most `_RARE` times just below two others that were seen, as exponents do.
    """
    seen, rare = _in_family(counts > 0), _in_family(counts <= _RARE)
    return (tl.sum((counts == 1).to(tl.int32)) >= _MANY) | (rare & seen & seen >> 1 & seen >> 2 != 0)


@triton.jit
def _guess_size(scheme, count, sample, bits, BASED: tl.constexpr):
    """The bytes that the stripe would add to the blob, if it went on as its sample, which takes `bits`."""
    coded = (bits.to(tl.float64) * count / (8 * sample.elements)).to(tl.int64)
    padding = 8  # a head is whole vectors of 16 bytes
    for_tile = blob.record_size(BASED) + padding + tl.where(scheme.streamed != 0, index_size(TILE), 0)
    return coded + tl.cdiv(count, TILE) * for_tile + SCHEME_SIZE + blob.size_of(scheme.coded) * CODE_SIZE


@kernel
def choose_schemes(
    jobs_ptr,
    num_jobs: tl.int32,
    pitch: tl.int32,
    words,
    stripes_ptr,
    entries_ptr,
    posts_ptr,
    guesses_ptr,
    WIDTH: tl.constexpr,
    BASED: tl.constexpr,
):
    """Leave each stripe's scheme, tables and seal. The programs also clear the posts and the tickets.

    Unless `guesses_ptr` is None, each stripe leaves there about how many bytes it will take.
    """
    counters = ptx.shared_memory((WIDTH + 1) * TABLE_SIZE + byte_code.shared_size(BLOB_CODE_BITS))
    jobs.begin(jobs_ptr, words)
    table = jobs.Table(jobs_ptr, num_jobs, pitch)
    symbol = tl.arange(0, BYTE_VALUES)
    job = jobs.read(table, jobs.of_stripe(table))
    prepare.fill(posts_ptr, 0, tl.load(jobs_ptr + num_jobs) + num_jobs, 0)  # one for each tile and each job

    # Count the sample.
    length = tl.full((), TILE, tl.int64) << blob.stripe_shift(tl.cdiv(job.count, TILE))
    first = (tl.program_id(0) - job.first_stripe) * length
    count = tl.minimum(job.count - first, length)
    stride = tl.minimum(tl.cdiv(count, RUN * _SAMPLED_RUNS), _LONGEST_STRIDE)
    sample = _count_sample(counters, job, first, count, stride, WIDTH, BASED)
    left_out = sample.counted_runs * RUN - sample.elements
    mask_counts = _counts(counters, WIDTH, 2 * (sample.counted_runs - sample.runs))

    # Choose the planes' kinds. If many elements are zeros, try again with a mask that leaves them out.
    size, kinds = _judge_planes(counters, sample.elements, left_out, stride, WIDTH)
    zeros = sample.elements - tl.sum(mask_counts * blob.size_of(symbol))
    if 16 * zeros >= sample.elements * (_LEAST_ZERO_BYTES if WIDTH == 1 else _LEAST_ZEROS):
        kept_size, kept_kinds = _judge_planes(
            counters, sample.elements - zeros, left_out + zeros, stride, WIDTH
        )
        mask_size, mask_kind = _judge(mask_counts, 2 * sample.runs, stride, MASK_PLANE, is_lower=False)
        if kept_size + mask_size < size - (size >> _MASK_SAVING):
            kinds = kept_kinds | mask_kind
            left_out += zeros

    # Make each slot's table.
    scheme = blob.scheme_of(kinds, WIDTH)
    memory = counters + (WIDTH + 1) * TABLE_SIZE
    seal = blob.header_terms(blob.header_words(job.header_ptr, job.header_size))
    constants, sampled_bits = tl.zeros_like(size), tl.zeros_like(mask_counts)
    for slot in range(WIDTH + 1):
        plane = tl.where(slot < WIDTH, slot, MASK_PLANE)
        entry = writer.make_entry(symbol, tl.full([BYTE_VALUES], 8, tl.int32))  # if stored: its own 8 bits
        counts = tl.where(slot < WIDTH, _counts(counters, slot, left_out), mask_counts)
        if blob.has(scheme.coded, plane):
            # No patch can mend a mask, so a sampled one gets a codeword for every symbol.
            weights = tl.maximum(counts, (stride > 1) & ((slot == WIDTH) | _is_likely(counts)))
            bits, _ = byte_code.code_lengths(memory, weights, BLOB_CODE_BITS)
            # The first codeword, a shortest one and all zeros, stands in for the symbols that have none.
            stand_in = (tl.min(tl.where(bits > 0, bits, BLOB_CODE_BITS)) | MISSED).to(tl.uint32)
            entry = tl.where(bits > 0, writer.make_entry(byte_code.number(memory, bits), bits), stand_in)
            seal += checksum.code_terms(bits, blob.rank_in(scheme.coded, plane))
        elif (slot < WIDTH) & ~blob.has(kinds >> STORED_BIT, plane):
            # A constant plane has no bits, and can express only the symbol that was seen.
            entry = tl.where(counts > 0, 0, MISSED).to(tl.uint32)
            constants |= tl.max(tl.where(counts > 0, symbol, 0)).to(tl.int64) << 8 * slot
        tl.store(entries_ptr + (tl.program_id(0) * (WIDTH + 1) + slot) * BYTE_VALUES + symbol, entry)
        if (slot < WIDTH) | blob.has(scheme.streamed, MASK_PLANE):
            sampled_bits += counts * (entry & 15)

    stripe_ptr = stripes_ptr + tl.program_id(0) * blob.STRIPE_PITCH
    tl.store(stripe_ptr + blob.KINDS, kinds)
    tl.store(stripe_ptr + blob.CONSTANTS, constants)
    tl.store(stripe_ptr + blob.SEAL, tl.sum(seal) + checksum.scheme_terms(kinds, constants))
    if guesses_ptr is not None:
        tl.store(
            guesses_ptr + tl.program_id(0), _guess_size(scheme, count, sample, tl.sum(sampled_bits), BASED)
        )
