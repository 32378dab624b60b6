"""Which bins are heavy. A bin's level is its power in steps of about 1.5 dB.

All loops' bins lie end to end, and a signal's programs take blocks of them in turn.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.sfft.workspace import FULL_SCALE, HISTOGRAMS, LEVELS, SEEDS, peak

BLOCK = tl.constexpr(1024)

# Noise passes 5 levels above its median in about one bin in fifty.
_ABOVE_NOISE = tl.constexpr(5)


@triton.jit
def grade(w, counters, spectrum_ptr, fresh, round_, S: tl.constexpr):
    """Write every bin's level, and count them into this round's histogram, by way of shared `counters`.

    The first round converts the bins to fixed point, into both copies of the residuals.
    """
    every_level, copy = tl.arange(0, LEVELS), 2 * S.loops * w.bins
    ptx.store_shared(counters + 4 * every_level, tl.zeros([LEVELS], tl.int32))
    tl.debug_barrier()
    first = tl.program_id(0) * BLOCK
    while first < S.loops * w.bins:
        both = 2 * first + tl.arange(0, 2 * BLOCK)
        if round_ == 0:
            step = peak(w) * tl.full((), 1 / FULL_SCALE.value, tl.float64) * w.bins
            usable = (step > 0) & (step < float("inf"))
            value = tl.where(usable, tl.load(spectrum_ptr + both) / tl.where(usable, step, 1), 0).to(tl.int64)
            tl.store(w.residuals + both, value)
            tl.store(w.residuals + copy + both, value)
        else:
            value = tl.load(w.residuals + fresh * copy + both)
        power = tl.sum(tl.reshape(value.to(tl.float32) * value.to(tl.float32), (BLOCK, 2)), 1) + 1
        # A float's exponent and first mantissa bit count half doublings. The exponent of 1 is 127.
        level = tl.minimum((power.to(tl.int32, bitcast=True) >> 22) - 2 * 127, LEVELS - 1)
        tl.store(w.levels + first + tl.arange(0, BLOCK), level)
        ptx.increment_shared(counters + 4 * level)
        first += tl.num_programs(0) * BLOCK
    tl.debug_barrier()
    counts = ptx.load_shared(counters + 4 * every_level).to(tl.int64)
    tl.atomic_add(
        w.state + HISTOGRAMS + round_ * LEVELS + every_level, counts, mask=counts > 0, sem="relaxed"
    )


@triton.jit
def summarize(w, round_, heavy, S: tl.constexpr):
    """The least heavy level, the share of the bins that reach it, and the bins' total power to within 1.5 dB.

    At most `heavy` bins a loop reach that level, and neither noise nor rounding does.
    """
    level = tl.arange(0, LEVELS)
    counts = tl.load(w.state + HISTOGRAMS + round_ * LEVELS + level).to(tl.int32)
    reaching = tl.cumsum(counts, 0, reverse=True)
    crowded = reaching > heavy * S.loops
    noisy = reaching > w.bins * S.loops // 2
    strong = tl.load(w.state + HISTOGRAMS + level) > 0
    lowest = tl.maximum(tl.where(noisy, level + _ABOVE_NOISE, 0), tl.where(strong, level - S.depth, 0))
    threshold = tl.max(tl.maximum(tl.where(crowded, level + 1, 0), lowest))
    share = tl.sum(tl.where(level >= threshold, counts, 0)).to(tl.float32) / (w.bins * S.loops)
    return threshold, share, tl.sum(tl.where(level > 0, counts * tl.exp2(0.5 * level - 32), 0))


@triton.jit
def mark(w, round_, threshold, S: tl.constexpr):
    """Set the bits of the location loops' heavy bins, and list those of this round's seed loop."""
    first = tl.program_id(0) * BLOCK
    while first < S.location_loops * w.bins:
        is_heavy = (tl.load(w.levels + first + tl.arange(0, BLOCK)) >= threshold).to(tl.int32)
        words = tl.sum(tl.reshape(is_heavy, (BLOCK // 32, 32)) << tl.arange(0, 32)[None, :], 1)
        tl.store(w.heavy + first // 32 + tl.arange(0, BLOCK // 32), words)
        if first // w.bins == round_ % S.location_loops:
            before = tl.atomic_add(w.state + SEEDS + round_, tl.sum(is_heavy).to(tl.int64), sem="relaxed")
            place = before.to(tl.int32) + tl.cumsum(is_heavy, 0) - 1
            tl.store(w.seeds + place, first % w.bins + tl.arange(0, BLOCK), mask=is_heavy != 0)
        first += tl.num_programs(0) * BLOCK
