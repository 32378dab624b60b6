"""Estimate each candidate's value from what is left in its bins, and take that away from them."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.sfft.hashing import SHIFT, STRIDE, loop_row, mulmod, response, turn
from bitwarp.triton_kernels.sfft.workspace import THREADS


@triton.jit
def _median(values, S: tl.constexpr):
    """The median of the first `S.loops` of each row."""
    loop = tl.arange(0, values.shape[1])
    mine, other = values[:, :, None], values[:, None, :]
    smaller = (other < mine) | ((other == mine) & (loop[None, :] < loop[:, None])[None])
    rank = tl.where(
        loop[None, :] < S.loops, tl.sum((smaller & (loop < S.loops)[None, None, :]).to(tl.int32), 2), -1
    )
    middle = tl.where(rank == S.loops // 2, values, 0) + tl.where(rank == (S.loops - 1) // 2, values, 0)
    return 0.5 * tl.sum(middle, 1)


@triton.jit
def refine(w, fresh, found, S: tl.constexpr):
    """One row of lanes refines one candidate, a lane per loop. Values are in the bins' fixed-point unit.

    Estimates read the `fresh` copy of the bins while peeling writes the other. That lacks the last pass's
    changes too, so it gets both, and is the fresh one for the next pass.
    """
    DTYPE: tl.constexpr = w.estimates.dtype.element_ty
    WIDTH: tl.constexpr = triton.next_power_of_2(S.loops)
    fresh_ptr = w.residuals + fresh * (2 * S.loops) * w.bins
    stale_ptr = w.residuals + (1 - fresh) * (2 * S.loops) * w.bins
    first = tl.program_id(0) * (THREADS // WIDTH)
    while first < found:
        slot, lane = first + tl.arange(0, THREADS // WIDTH), tl.arange(0, WIDTH)[None, :]
        live, loop = slot < found, tl.minimum(lane, S.loops - 1)
        frequency = tl.load(w.candidates + slot, mask=live, other=0)[:, None]
        permuted = mulmod(frequency, tl.load(loop_row(w.table, loop, S) + STRIDE), w.n)
        position = permuted.to(tl.float64) * w.bins / w.n
        nearest = (position + 0.5).to(tl.int32)
        offset = (position - nearest).to(DTYPE)
        cos, sin = turn(frequency, tl.load(loop_row(w.table, loop, S) + SHIFT), w.n, DTYPE)

        at = 2 * (loop * w.bins + (nearest & (w.bins - 1)))
        left_real, left_imag = tl.load(fresh_ptr + at).to(DTYPE), tl.load(fresh_ptr + at + 1).to(DTYPE)
        real = _median((left_real * cos + left_imag * sin) / response(offset, S), S)
        imag = _median((left_imag * cos - left_real * sin) / response(offset, S), S)

        peel_real = (real + tl.load(w.changes + 2 * slot, mask=live, other=0))[:, None]
        peel_imag = (imag + tl.load(w.changes + 2 * slot + 1, mask=live, other=0))[:, None]
        peels = live[:, None] & (lane < S.loops)
        for side in tl.static_range(-1, 2):
            at = 2 * (loop * w.bins + ((nearest + side) & (w.bins - 1)))
            gain = -response(offset - side, S)
            change_real = gain * (peel_real * cos - peel_imag * sin)
            change_imag = gain * (peel_real * sin + peel_imag * cos)
            tl.atomic_add(stale_ptr + at, change_real.to(tl.int64), mask=peels, sem="relaxed")
            tl.atomic_add(stale_ptr + at + 1, change_imag.to(tl.int64), mask=peels, sem="relaxed")

        total_real = real + tl.load(w.estimates + 2 * slot, mask=live, other=0)
        total_imag = imag + tl.load(w.estimates + 2 * slot + 1, mask=live, other=0)
        tl.debug_barrier()  # a row's lanes have all read what one of them now writes
        tl.store(w.changes + 2 * slot, real, mask=live)
        tl.store(w.changes + 2 * slot + 1, imag, mask=live)
        tl.store(w.estimates + 2 * slot, total_real, mask=live)
        tl.store(w.estimates + 2 * slot + 1, total_imag, mask=live)
        first += tl.num_programs(0) * (THREADS // WIDTH)
