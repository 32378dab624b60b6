"""Find the frequencies that land in a heavy bin in every loop.

Bins are held in fixed point, as pairs of int64. Integer atomics add up the same in any order, so peeling
gives the same bits on every run. A bin's level is its power in steps of about 1.5 dB.

`state` is int64: the peak from `fold`, the number of candidates, and that number when this round began.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.sfft.hashing import COLUMNS, INVERSE, LOOPS, STEPS, mulmod

PEAK, FOUND, KNOWN, STATE_SIZE = (tl.constexpr(i) for i in range(4))
LEVELS = tl.constexpr(256)
GRADE_BLOCK = tl.constexpr(1024)
VOTE_BINS = tl.constexpr(32)
VOTE_BLOCK = tl.constexpr(2048)

# No bin starts above 2^56, which leaves room for the sums of wrong estimates.
_FULL_SCALE = tl.constexpr(2.0**56)
# Noise passes 5 levels above its median in about one bin in fifty.
_ABOVE_NOISE = tl.constexpr(5)


@triton.jit
def unit(state_ptr, bins):
    """What 1 in fixed point stands for, over `bins`. No bin exceeds `bins` times the peak."""
    peak = tl.load(state_ptr + PEAK).to(tl.float64, bitcast=True)
    return peak * tl.full((), 1 / _FULL_SCALE.value, tl.float64)


@triton.jit(do_not_specialize=["bins"])
def grade(spectrum_ptr, residuals_ptr, levels_ptr, histogram_ptr, state_ptr, bins, FIRST: tl.constexpr):
    """One program writes the levels of a block of bins, and counts them into the round's histogram.

    The `FIRST` round converts the bins to fixed point, into both copies of `residuals`.
    """
    at = tl.program_id(0) * GRADE_BLOCK + tl.arange(0, GRADE_BLOCK)
    both = 2 * at[:, None] + tl.arange(0, 2)[None, :]
    if FIRST:
        step = unit(state_ptr, bins) * bins
        usable = (step > 0) & (step < float("inf"))
        value = tl.where(usable, tl.load(spectrum_ptr + both) / tl.where(usable, step, 1), 0).to(tl.int64)
        tl.store(residuals_ptr + both, value)
        tl.store(residuals_ptr + 2 * LOOPS.value * bins + both, value)
    else:
        value = tl.load(residuals_ptr + both)
    power = tl.sum(value.to(tl.float32) * value.to(tl.float32), 1) + 1
    level = tl.minimum((power.to(tl.int32, bitcast=True) >> 22) - 2 * 127, LEVELS - 1)
    tl.store(levels_ptr + at, level)

    counters, every_level = ptx.shared_memory(4 * LEVELS), tl.arange(0, LEVELS)
    ptx.store_shared(counters + 4 * every_level, tl.zeros([LEVELS], tl.int32))
    tl.debug_barrier()
    ptx.increment_shared(counters + 4 * level)
    tl.debug_barrier()
    counts = ptx.load_shared(counters + 4 * every_level).to(tl.int64)
    tl.atomic_add(histogram_ptr + every_level, counts, mask=counts > 0, sem="relaxed")
    tl.store(state_ptr + KNOWN, tl.load(state_ptr + FOUND), mask=tl.program_id(0) == 0)


@triton.jit
def _threshold(histograms_ptr, round_index, bins, heavy, DEPTH: tl.constexpr):
    """The least heavy level: at most `heavy` bins a loop reach it, and neither noise nor rounding does."""
    level = tl.arange(0, LEVELS)
    counts = tl.load(histograms_ptr + round_index * LEVELS + level).to(tl.int32)
    reaching = tl.cumsum(counts, 0, reverse=True)
    by_count = tl.sum((reaching > heavy * LOOPS).to(tl.int32))
    median = tl.sum((reaching > bins * (LOOPS // 2)).to(tl.int32)) - 1
    top = tl.max(tl.where(tl.load(histograms_ptr + level) > 0, level, 0))
    return tl.maximum(tl.maximum(by_count, median + _ABOVE_NOISE), top - DEPTH)


@triton.jit
def _nearest_bins(first, step, bins):
    """Where a chunk of positions lands. Within it, 32 bits of the step are good to 2^-22 of the circle."""
    start = ((first * step) >> 32).to(tl.int32) + 2**30 // bins * 2
    fraction = start + tl.arange(0, VOTE_BLOCK) * (((step >> 31) + 1) >> 1).to(tl.int32)
    return tl.umulhi(fraction.to(tl.uint32), bins.to(tl.uint32))


@triton.jit
def _add_candidate(frequency, candidates_ptr, state_ptr, capacity):
    """Append the frequency, unless an earlier round has. The count goes on past `capacity`."""
    known = tl.minimum(tl.load(state_ptr + KNOWN), capacity)
    seen = tl.zeros([VOTE_BLOCK], tl.int1)
    first = 0
    while first < known:
        at = first + tl.arange(0, VOTE_BLOCK)
        seen |= tl.load(candidates_ptr + at, mask=at < known, other=-1) == frequency
        first += VOTE_BLOCK
    if tl.max(seen.to(tl.int32)) == 0:
        slot = tl.atomic_add(state_ptr + FOUND, 1, sem="relaxed")
        tl.store(candidates_ptr + slot, frequency, mask=slot < capacity)


@triton.jit(do_not_specialize=["n", "bins", "heavy", "capacity", "round_index", "chunks"])
def vote(
    levels_ptr,
    histograms_ptr,
    loops_ptr,
    candidates_ptr,
    state_ptr,
    n,
    bins,
    heavy,
    capacity,
    round_index,
    chunks,
    DEPTH: tl.constexpr,
):
    """One program tries one chunk of the n / B positions in each heavy bin of a run of `VOTE_BINS`.

    Each round takes its heavy bins from another loop, the seed. A position there, times a step, is the
    position in another loop, as a 64-bit fraction of the circle. So there is no table of votes.
    """
    seed_ptr = loops_ptr + round_index * COLUMNS
    threshold = _threshold(histograms_ptr, round_index, bins, heavy, DEPTH)
    run = tl.program_id(0) // chunks * VOTE_BINS + tl.arange(0, VOTE_BINS)
    waiting = tl.load(levels_ptr + round_index * bins + run) >= threshold
    lane = tl.arange(0, VOTE_BLOCK)
    seed_bin = tl.max(tl.where(waiting, run, -1))
    while seed_bin >= 0:
        # The positions whose nearest bin this is. One lap is added so that none is negative.
        first = ((2 * (seed_bin + bins) - 1).to(tl.int64) * n + 2 * bins - 1) // (2 * bins)
        end = ((2 * (seed_bin + bins) + 1).to(tl.int64) * n + 2 * bins - 1) // (2 * bins)
        first += tl.program_id(0) % chunks * VOTE_BLOCK
        elected = lane < tl.minimum(end - first, VOTE_BLOCK).to(tl.int32)
        for i in tl.static_range(1, LOOPS):
            loop = (round_index + i) % LOOPS
            nearest = _nearest_bins(first - n, tl.load(seed_ptr + STEPS + loop), bins)
            elected = tl.load(levels_ptr + loop * bins + nearest, mask=elected, other=0) >= threshold

        winner = tl.max(tl.where(elected, lane, -1))
        while winner >= 0:
            frequency = mulmod(first + winner, tl.load(seed_ptr + INVERSE), n)
            _add_candidate(frequency, candidates_ptr, state_ptr, capacity)
            winner = tl.max(tl.where(elected & (lane < winner), lane, -1))
        seed_bin = tl.max(tl.where(waiting & (run < seed_bin), run, -1))
