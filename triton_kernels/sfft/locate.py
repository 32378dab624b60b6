"""Find the frequencies that land in a heavy bin in enough loops.

Each round takes its heavy bins from another loop, the seed, and tries the n / B positions in each. A position
there, times a step, is the position in another loop, as a 64-bit fraction of the circle. So there is no table
of votes. One thread tries a run of 32 positions.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.sfft.hashing import INVERSE, STEPS, loop_row, mulmod
from bitwarp.triton_kernels.sfft.workspace import FOUND, SEEDS, THREADS

_RUN = tl.constexpr(32)
_GROUP = tl.constexpr(8)  # positions whose loads are in flight together
_SIEVES = tl.constexpr(3)  # loops that every position meets. About one in a thousand passes them

MAX_STAGED_BINS = tl.constexpr(1 << 16)
SHARED_BYTES = tl.constexpr(_SIEVES.value * MAX_STAGED_BINS.value // 8)


@triton.jit
def _voter(w, round_, i, S: tl.constexpr):
    """The bits of the i-th loop after the seed, and its step."""
    loop = (round_ + i) % S.location_loops
    step = tl.load(loop_row(w.table, round_ % S.location_loops, S) + STEPS + loop)
    return w.heavy + loop * (w.bins // 32), step


@triton.jit
def _fraction(w, position, step):
    """Where a position lands, in 32 bits of the circle, moved on by half a bin so as to round."""
    return ((position * step) >> 32).to(tl.int32) + 2**30 // w.bins * 2


@triton.jit
def _is_heavy(w, bits, fraction, live):
    """The lowest bit says whether the bin there is. `bits` is a pointer, or an address in shared memory."""
    fraction, shift = fraction.to(tl.uint32), (32 - ptx.popcount((w.bins - 1).to(tl.uint32))).to(tl.uint32)
    if bits.dtype.is_ptr():
        word = ptx.load_word_if(live, bits + (fraction >> (shift + 5))).to(tl.uint32)
    else:
        word = ptx.load_shared_if(live, ptx.index_by(bits, fraction >> (shift + 5), 4))
    return word >> ((fraction >> shift) & 31)


@triton.jit
def _stage(w, shared, round_, S: tl.constexpr):
    """Copy the sieves' bits to shared memory, which serves scattered words several times as fast as L1."""
    for i in tl.static_range(min(_SIEVES, S.location_loops - 1)):
        bits_ptr, first = _voter(w, round_, 1 + i, S)[0], tl.full((), 0, tl.int32)
        while first < w.bins // 32:
            at = first + tl.arange(0, THREADS)
            word = tl.load(bits_ptr + at, mask=at < w.bins // 32)
            ptx.store_shared(shared + i * (MAX_STAGED_BINS // 8) + 4 * at, word)
            first += THREADS
    tl.debug_barrier()


@triton.jit
def _hits(w, bits, first, step, wanted):
    """Of the `wanted` bits of a run, those whose positions land in a heavy bin."""
    fraction, short_step = _fraction(w, first, step), (((step >> 31) + 1) >> 1).to(tl.int32)
    hits = tl.zeros([THREADS], tl.uint32)
    for _ in range(_RUN // _GROUP):
        for j in tl.static_range(_GROUP):
            hits = (hits >> 1) | (_is_heavy(w, bits, fraction, (wanted & (1 << j)) != 0) << 31)
            fraction += short_step
        wanted >>= _GROUP
    return hits.to(tl.int32)


@triton.jit
def _sieve(w, shared, round_, first, count, spare, S: tl.constexpr):
    """A bit for each of `count` positions from `first`, unless it misses more than `spare` of a few loops."""
    inside = ((tl.full((), 1, tl.int64) << tl.minimum(tl.maximum(count, 0), _RUN)) - 1).to(tl.int32)
    no_miss, up_to_one, passed = inside, inside, inside
    for i in tl.static_range(min(_SIEVES, S.location_loops - 1)):
        bits, step = _voter(w, round_, 1 + i, S)
        if S.staged:
            bits = shared + i * (MAX_STAGED_BINS // 8)
        hits = _hits(w, bits, first, step, passed)
        no_miss, up_to_one = no_miss & hits, no_miss | (up_to_one & hits)
        passed = tl.where(spare == 0, no_miss, tl.where(spare == 1, up_to_one, inside))
    return passed


@triton.jit
def _drop_known(w, frequency, elected, known):
    """Clear the lanes whose frequency is among the first `known` candidates."""
    tried = tl.max(tl.where(elected, frequency, -1))
    while tried >= 0:
        seen = tl.zeros([4 * THREADS], tl.int1)
        first = 0
        while first < known:
            at = first + tl.arange(0, 4 * THREADS)
            seen |= tl.load(w.candidates + at, mask=at < known, other=-1) == tried
            first += 4 * THREADS
        elected &= (frequency != tried) | (tl.max(seen.to(tl.int32)) == 0)
        tried = tl.max(tl.where(elected & (frequency < tried), frequency, -1))
    return elected


@triton.jit
def _elect(w, residues, round_, position, live, spare, known, S: tl.constexpr):
    """Put one position for each thread to all the loops. The count of candidates goes on past `capacity`."""
    left = tl.where(live, spare, -1)
    for i in tl.static_range(1, tl.constexpr(S.location_loops)):
        bits_ptr, step = _voter(w, round_, i, S)
        left -= 1 - (_is_heavy(w, bits_ptr, _fraction(w, position, step), live).to(tl.int32) & 1)
    frequency = mulmod(position, tl.load(loop_row(w.table, round_ % S.location_loops, S) + INVERSE), w.n)
    elected = left >= 0
    if residues is not None:
        mask_ptr, modulus = residues
        row_ptr = mask_ptr + tl.program_id(1).to(tl.int64) * modulus
        elected &= tl.load(row_ptr + frequency % modulus, mask=elected & (round_ == 0), other=1) != 0
    if known > 0:
        elected = _drop_known(w, frequency, elected, known)
    slot = tl.atomic_add(w.state + FOUND + tl.zeros([THREADS], tl.int32), 1, mask=elected, sem="relaxed")
    kept = elected & (slot < w.capacity)
    tl.store(w.candidates + slot, frequency, mask=kept)
    for part in tl.static_range(2):
        tl.store(w.estimates + 2 * slot + part, 0, mask=kept)
        tl.store(w.changes + 2 * slot + part, 0, mask=kept)


@triton.jit
def vote(w, shared, residues, round_, spare, known, S: tl.constexpr):
    """Add the frequencies that miss at most `spare` loops to the candidates.

    `residues` is None, or the pre-filter's (mask, modulus). It holds in the first round alone: tones that
    share a residue can cancel, and are then found in the second.
    """
    n, shift = w.n.to(tl.int64), ptx.popcount((2 * w.bins - 1).to(tl.uint32))
    runs_per_bin = ((n >> (shift - 1)) // _RUN + 1).to(tl.int32)
    runs = tl.load(w.state + SEEDS + round_) * runs_per_bin
    if S.staged:
        _stage(w, shared, round_, S)
    first_run = tl.program_id(0).to(tl.int64) * THREADS
    while first_run < runs:
        run = (first_run % runs_per_bin).to(tl.int32) + tl.arange(0, THREADS)
        live = tl.arange(0, THREADS) < runs - first_run
        seed = tl.load(w.seeds + first_run // runs_per_bin + run // runs_per_bin, mask=live, other=0)
        # The positions whose nearest bin this is, from (seed - 1/2) n / B, rounded up.
        first = -((n * (1 - 2 * seed)) >> shift) + run % runs_per_bin * _RUN
        count = tl.where(live, (-((n * (-1 - 2 * seed)) >> shift) - first).to(tl.int32), 0)

        passed = _sieve(w, shared, round_, first, count, spare, S)
        while tl.max((passed != 0).to(tl.int32)) > 0:
            _elect(w, residues, round_, first + ptx.trailing_zeros(passed), passed != 0, spare, known, S)
            passed &= passed - 1
        first_run += tl.num_programs(0) * THREADS
