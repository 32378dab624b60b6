"""What `dense` does, for rows short enough that one program holds one in its registers.

It takes the largest magnitude out k times over, so a row is read once.
"""

import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.sfft.dense import load_sizes

MOST_TAKEN = tl.constexpr(64)


@kernel
def take_largest(spectrum_ptr, out, n: tl.int32, k: tl.int32, LENGTH: tl.constexpr, PARTS: tl.constexpr):
    """One program owns a row of n bins, at most `LENGTH`. `out` is as for `dense.select_largest`."""
    indices_ptr, values_ptr, residuals_ptr, is_sparse_ptr = out
    row, at, slot = tl.program_id(0).to(tl.int64), tl.arange(0, LENGTH), tl.arange(0, MOST_TAKEN)
    spectrum_ptr += row * n * PARTS
    bits = load_sizes(spectrum_ptr, n, LENGTH, PARTS)[1]
    DTYPE: tl.constexpr = spectrum_ptr.dtype.element_ty
    largest = tl.max(bits).to(DTYPE, bitcast=True)
    unit = tl.where(largest == 0, 1, largest)  # energies are relative to it, so that none overflows

    indices, taken, kept = tl.zeros_like(slot), 0, tl.full((), 0, DTYPE)
    while taken < k:
        top = tl.max(bits)
        index = tl.min(tl.where(bits == top, at, LENGTH))
        bits, indices = tl.where(at == index, -1, bits), tl.where(slot == taken, index, indices)
        share = top.to(DTYPE, bitcast=True) / unit
        kept, taken = kept + share * share, taken + 1

    shares = tl.where(bits < 0, 0, bits.to(DTYPE, bitcast=True)) / unit
    left = tl.sum(shares * shares)
    tl.store(residuals_ptr + row, left / tl.where(largest == 0, 1, left + kept))
    tl.store(is_sparse_ptr, False)
    tl.store(indices_ptr + row * k + slot, indices, mask=slot < k)
    for part in tl.static_range(PARTS):
        value = tl.load(spectrum_ptr + indices * PARTS + part, mask=slot < k)
        tl.store(values_ptr + (row * k + slot) * PARTS + part, value, mask=slot < k)
