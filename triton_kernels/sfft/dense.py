"""The share of the energy outside the k largest of a dense spectrum's magnitudes.

Energies are relative to the largest, so that no square overflows or vanishes.
"""

import triton
import triton.language as tl

PART = tl.constexpr(1 << 14)

_BLOCK = tl.constexpr(2048)


@triton.jit
def _energy(magnitude, largest_ptr):
    top = tl.load(largest_ptr).to(tl.float64)
    relative = magnitude.to(tl.float64) / tl.where(top == 0, 1, top)
    return relative * relative


@triton.jit(do_not_specialize=["k", "parts"])
def add_parts(magnitudes_ptr, largest_ptr, sums_ptr, n, k, parts):
    """One program owns `PART` of one row. It writes their energy below the k-th, and how many reach that."""
    program = tl.program_id(0).to(tl.int64)
    row, first = program // parts, program % parts * PART
    largest_ptr += row * k
    last_kept, top = tl.load(largest_ptr + k - 1), tl.load(largest_ptr)
    below, reaching = tl.zeros([_BLOCK], top.dtype), tl.zeros([_BLOCK], tl.int32)
    for start in range(0, PART, _BLOCK):
        at = first + start + tl.arange(0, _BLOCK)
        magnitude = tl.load(magnitudes_ptr + row * n + at, mask=at < n, other=0)
        relative = tl.where(magnitude < last_kept, magnitude, 0) / tl.where(top == 0, 1, top)
        below += relative * relative
        reaching += magnitude >= last_kept
    tl.store(sums_ptr + 2 * program, tl.sum(below))
    tl.store(sums_ptr + 2 * program + 1, tl.sum(reaching))


@triton.jit(do_not_specialize=["k", "parts"])
def finish(sums_ptr, largest_ptr, residuals_ptr, is_sparse_ptr, k, parts):
    """One program owns one row. Those that tie with the k-th, but weren't kept, count as left out."""
    row = tl.program_id(0).to(tl.int64)
    sums_ptr, largest_ptr = sums_ptr + 2 * row * parts, largest_ptr + row * k
    below, reaching, kept = (tl.zeros([_BLOCK], tl.float64),) * 3
    first = tl.full((), 0, tl.int64)
    while first < tl.maximum(parts, k):
        at = first + tl.arange(0, _BLOCK)
        below += tl.load(sums_ptr + 2 * at, mask=at < parts, other=0)
        reaching += tl.load(sums_ptr + 2 * at + 1, mask=at < parts, other=0)
        kept += _energy(tl.load(largest_ptr + at, mask=at < k, other=0), largest_ptr)
        first += _BLOCK
    rest = tl.sum(below) + (tl.sum(reaching) - k) * _energy(tl.load(largest_ptr + k - 1), largest_ptr)
    tl.store(residuals_ptr + row, rest / tl.maximum(rest + tl.sum(kept), 1) + 0 * tl.sum(kept))
    tl.store(is_sparse_ptr, False)
