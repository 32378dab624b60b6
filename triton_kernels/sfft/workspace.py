"""The memory that one signal's programs share.

Bins are held in fixed point, as pairs of int64. Integer atomics add up the same in any order, so peeling
gives the same bits on every run.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

THREADS = tl.constexpr(512)
MAX_ROUNDS = tl.constexpr(16)
PROBES = tl.constexpr(1024)
LEVELS = tl.constexpr(256)
# No bin starts above 2^56, which leaves room for the sums of wrong estimates.
FULL_SCALE = tl.constexpr(2.0**56)

# `state` is int64 and starts as zeros: these counters, a line apart, then a histogram for each round.
PEAK, FOUND, ARRIVED, SEEDS, HISTOGRAMS = (tl.constexpr(at) for at in (0, 16, 32, 48, 48 + MAX_ROUNDS.value))
STATE_SIZE = tl.constexpr(HISTOGRAMS.value + (MAX_ROUNDS.value + 1) * LEVELS.value)


class Workspace(NamedTuple):
    n: Any
    bins: Any
    capacity: Any
    table: Any
    """The loops, as `hashing` describes, and the probes' times."""
    state: Any
    probes: Any
    """Each probe's sample, and later the energies of its error and of itself."""
    candidates: Any
    """Their frequencies."""
    estimates: Any
    """Their values."""
    changes: Any
    """What the last refinement added to each value."""
    residuals: Any
    """Two copies of what is left in every loop's bins."""
    seeds: Any
    """The heavy bins of the loop that proposes candidates."""
    levels: Any
    heavy: Any
    """A bit for each bin."""


def scratch_size(loops: int, bins: int, capacity: int) -> int:
    """The int64s from `probes` on."""
    return (
        2 * PROBES.value
        + 5 * capacity
        + 4 * loops * bins
        + bins // 2
        + loops * bins // 8
        + loops * bins // 64
    )


@triton.jit
def of_signal(
    table_ptr, state_ptr, scratch_ptr, pitch, n, bins, capacity, DTYPE: tl.constexpr, S: tl.constexpr
):
    """The second index of the grid is the signal's."""
    signal = tl.program_id(1).to(tl.int64)
    probes = scratch_ptr + signal * pitch
    candidates = probes + 2 * PROBES
    residuals = candidates + 5 * capacity
    seeds = residuals + 4 * S.loops * bins
    levels = seeds + bins // 2
    return Workspace(
        n,
        bins,
        capacity,
        table_ptr,
        state_ptr + signal * STATE_SIZE,
        probes.to(tl.pointer_type(tl.float64)),
        candidates,
        (candidates + capacity).to(tl.pointer_type(DTYPE)),
        (candidates + 3 * capacity).to(tl.pointer_type(DTYPE)),
        residuals,
        seeds.to(tl.pointer_type(tl.int32)),
        levels.to(tl.pointer_type(tl.uint8)),
        (levels + S.loops * bins // 8).to(tl.pointer_type(tl.int32)),
    )


@triton.jit
def peak(w):
    """The largest folded sum. No bin exceeds `bins` times this."""
    return tl.load(w.state + PEAK).to(tl.float64, bitcast=True)
