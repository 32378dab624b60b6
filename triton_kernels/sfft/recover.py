"""From the bins to the result, in one launch. A signal's programs share each phase, and wait after it.

The names on the right are parts of the `workspace`. Its `residuals` are what is left in the bins.

    phase             does                                             reads            writes
    grade.grade       gives each bin a level, and counts the levels    residuals        levels, histogram
    grade.mark        picks out the heavy bins                         levels           heavy, seeds
    locate.vote       finds the frequencies that are heavy in          heavy, seeds     candidates
                      enough loops
    estimate.refine   values the candidates, and peels them from       residuals,       estimates, changes,
                      the bins; three times over                       candidates       residuals
    rank              writes the best k in order                       estimates        the result, changes
    probe             compares those with samples not yet used         probes, changes  probes

The first four make a *round*. Tones that collide can cancel, and strong ones hide weak ones. Peeling what a
round found uncovers them for the next, so rounds go on for as long as they gain something. Every program
works out the same decisions from the histogram, so they all leave the loop together.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.barrier import wait_for_all
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.sfft import estimate, grade, locate, probe, rank, workspace
from bitwarp.triton_kernels.sfft.workspace import ARRIVED, FOUND, FULL_SCALE

_REFINEMENTS = tl.constexpr(3)
_PATIENCE = tl.constexpr(2)  # rounds with no gain. The second has another seed loop


@triton.jit
def _wait(w):
    wait_for_all(w.state + ARRIVED)


@triton.jit
def _spare_votes(w, round_, share, heavy, S: tl.constexpr):
    """How many loops a frequency may miss: after the first round one, if few would then pass by chance."""
    if S.votes > 0:
        return tl.full((), S.location_loops - S.votes, tl.int32)
    else:
        by_chance = w.n.to(tl.float32) * S.location_loops * tl.exp2(tl.log2(share) * (S.location_loops - 1))
        return ((round_ > 0) & (8 * by_chance < heavy)).to(tl.int32)


@triton.jit
def _find_and_peel(w, shared, spectrum_ptr, residues, heavy, rounds, S: tl.constexpr):
    """Run the rounds. Returns the number of candidates, and the share of the bins' power that is left."""
    round_, found = (tl.full((), 0, tl.int32),) * 2
    fresh = tl.full((), 0, tl.int32)  # which copy of the residuals is up to date
    known = found - 1  # the candidates there were before the last vote
    idle = tl.full((), 0, tl.int32)  # rounds in a row that found none, and didn't halve the power
    first_power, power = (tl.full((), 0, tl.float32),) * 2
    going = round_ == 0
    while going:
        grade.grade(w, shared, spectrum_ptr, fresh, round_, S)
        _wait(w)

        before = power
        threshold, heavy_share, power = grade.summarize(w, round_, heavy, S)
        first_power = tl.where(round_ == 0, power, first_power)
        idle = tl.where((found > known) | (power < 0.5 * before), 0, idle + 1)
        known = found
        going = (heavy_share > 0) & (idle < _PATIENCE) & (round_ < rounds) & (found <= w.capacity)

        if going:
            if found + 2 * heavy <= w.capacity:  # or there may be no room for what a vote finds
                grade.mark(w, round_, threshold, S)
                _wait(w)
                locate.vote(
                    w, shared, residues, round_, _spare_votes(w, round_, heavy_share, heavy, S), known, S
                )
                _wait(w)
                found = tl.minimum(tl.load(w.state + FOUND), w.capacity + 1).to(tl.int32)
            for _ in range(_REFINEMENTS):
                estimate.refine(w, fresh, tl.minimum(found, w.capacity), S)
                _wait(w)
                fresh = 1 - fresh
            round_ += 1
    return found, power / tl.where(first_power > 0, first_power, 1)


@kernel
def recover(
    spectrum_ptr,
    memory,
    residues,
    out,
    pitch,
    n: tl.int64,
    k: tl.int32,
    bins,
    heavy: tl.int32,
    capacity,
    rounds: tl.int32,
    roots: tl.int32,
    inverse: tl.int32,
    S: tl.constexpr,
):
    """The grid's second index is the signal's. `spectrum_ptr` has each loop's bins, and `memory` is as for
    `hashing.fold_samples`, with `pitch` between signals' scratch. `locate.vote` says what `residues` is.

    Values are divided by the square root of n `roots` times. If a sample was NaN or infinite, all are NaN.
    The residual is infinite if candidates were lost for lack of room. The probes are few, and can miss a
    burst that the loops read, so it is at least what peeling left in the bins, less a margin of 1.5 dB.
    """
    shared, signal = ptx.shared_memory(locate.SHARED_BYTES), tl.program_id(1).to(tl.int64)
    DTYPE: tl.constexpr = spectrum_ptr.dtype.element_ty
    w = workspace.of_signal(memory[0], memory[1], memory[2], pitch, n, bins, capacity, DTYPE, S)
    spectrum_ptr += signal * (2 * S.loops) * bins
    found, left = _find_and_peel(w, shared, spectrum_ptr, residues, heavy, rounds, S)
    kept = tl.minimum(found, capacity)

    indices_ptr, values_ptr, residuals_ptr, is_sparse_ptr = out
    factor = tl.where(roots == 0, n.to(tl.float64), tl.where(roots == 1, tl.sqrt(n.to(tl.float64)), 1))
    scale = workspace.peak(w) * (factor / FULL_SCALE)
    result = indices_ptr + signal * k, values_ptr + 2 * signal * k, scale, inverse
    rank.rank(w, result, kept, k)
    rank.fill_up(w, result, kept, k)
    _wait(w)
    probe.probe(w, kept, S)
    _wait(w)

    if tl.program_id(0) == 0:
        residual = probe.share_left(w)
        residual = tl.where(0.7 * left > residual, 0.7 * left, residual)
        tl.store(residuals_ptr + signal, tl.where(found > capacity, float("inf"), residual) + 0 * scale)
        tl.store(is_sparse_ptr, True)
