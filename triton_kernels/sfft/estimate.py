"""Estimate each candidate's value from what is left in its bins, and take that away from them."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.sfft.hashing import COLUMNS, LOOPS, SHIFT, STRIDE, mulmod, response, turn
from bitwarp.triton_kernels.sfft.locate import FOUND

BLOCK = block_size(16)


@triton.jit
def _median(values):
    """The median of each row: the mean of the two that have half the row on either side."""
    loop = tl.arange(0, LOOPS)
    mine, other = values[:, :, None], values[:, None, :]
    rank = tl.sum(
        ((other < mine) | ((other == mine) & (loop[None, :] < loop[:, None])[None])).to(tl.int32), 2
    )
    return 0.5 * tl.sum(tl.where((rank == LOOPS // 2) | (rank == LOOPS // 2 - 1), values, 0), 1)


@triton.jit(do_not_specialize=["n", "bins", "capacity"])
def refine(
    fresh_ptr, stale_ptr, loops_ptr, candidates_ptr, values_ptr, changes_ptr, state_ptr, n, bins, capacity
):
    """One row of lanes refines one candidate, a lane per loop. Values are in the bins' fixed-point unit.

    Estimates read the `fresh` copy of the bins while peeling writes the `stale` one. That lacks the last
    launch's changes too, so it gets both, and is the fresh one for the next launch.
    """
    DTYPE: tl.constexpr = changes_ptr.dtype.element_ty
    found = tl.minimum(tl.load(state_ptr + FOUND), capacity)
    if tl.program_id(0) * BLOCK < found:
        slot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        live, loop = slot < found, tl.arange(0, LOOPS)[None, :]
        frequency = tl.load(candidates_ptr + slot, mask=live, other=0)[:, None]
        permuted = mulmod(frequency, tl.load(loops_ptr + loop * COLUMNS + STRIDE), n)
        position = permuted.to(tl.float64) * bins / n
        nearest = (position + 0.5).to(tl.int32)
        offset = (position - nearest).to(DTYPE)
        cos, sin = turn(frequency, tl.load(loops_ptr + loop * COLUMNS + SHIFT), n, DTYPE)

        at = 2 * (loop * bins + (nearest & (bins - 1)))
        left_real, left_imag = tl.load(fresh_ptr + at).to(DTYPE), tl.load(fresh_ptr + at + 1).to(DTYPE)
        real = _median((left_real * cos + left_imag * sin) / response(offset))
        imag = _median((left_imag * cos - left_real * sin) / response(offset))

        peel_real = (real + tl.load(changes_ptr + 2 * slot, mask=live))[:, None]
        peel_imag = (imag + tl.load(changes_ptr + 2 * slot + 1, mask=live))[:, None]
        for side in tl.static_range(-1, 2):
            at = 2 * (loop * bins + ((nearest + side) & (bins - 1)))
            gain = -response(offset - side)
            change_real = gain * (peel_real * cos - peel_imag * sin)
            change_imag = gain * (peel_real * sin + peel_imag * cos)
            tl.atomic_add(stale_ptr + at, change_real.to(tl.int64), mask=live[:, None], sem="relaxed")
            tl.atomic_add(stale_ptr + at + 1, change_imag.to(tl.int64), mask=live[:, None], sem="relaxed")

        total_real = real + tl.load(values_ptr + 2 * slot, mask=live)
        total_imag = imag + tl.load(values_ptr + 2 * slot + 1, mask=live)
        tl.debug_barrier()  # a row's lanes have all read what one of them now writes
        tl.store(changes_ptr + 2 * slot, real, mask=live)
        tl.store(changes_ptr + 2 * slot + 1, imag, mask=live)
        tl.store(values_ptr + 2 * slot, total_real, mask=live)
        tl.store(values_ptr + 2 * slot + 1, total_imag, mask=live)
