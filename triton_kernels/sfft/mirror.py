"""A real signal's k largest bins, from a list of the largest in its half spectrum.

Each of those is followed by its mirror image, until k are written. The bins at 0 and at half the rate have no
image, so the list needs one more than half of k, rounded up. Silence gets the lowest bins, as all of them
tie.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.sfft import fit, spectrum


@triton.jit
def _energy(value, unit):
    share = (fit.size_of(value[0], value[1]) / unit).to(tl.float64)
    return share * share


@triton.jit
def write_with_images(half_ptr, largest, out, n, k, inverse, LANES: tl.constexpr):
    """One program owns a signal. `largest` and `out` are indices, values and residuals.

    The inverse transform of a real signal is the conjugate of the forward one.
    """
    row, count = tl.program_id(0).to(tl.int64), (k + 1) // 2 + 1
    half_ptr += 2 * row * spectrum.stored_bins(n, True)
    top = fit.size_of(tl.load(largest[1] + 2 * row * count), tl.load(largest[1] + 2 * row * count + 1))
    unit = tl.where(top == 0, 1, top)
    edge = tl.arange(0, 2) * (n // 2)
    is_alone = spectrum.copies(edge, n, True) == 1

    # Energies are in units of the largest bin's.
    listed, kept, dropped = (tl.full((), 0, tl.float64),) * 3
    first, written = tl.zeros_like(k), tl.full((), 0, tl.int64)
    while first < count:
        slot = first + tl.arange(0, LANES)
        at = row * count + tl.minimum(slot, count - 1)
        index, value = tl.load(largest[0] + at), spectrum.load_bin(largest[1], at)
        energy = tl.where(slot < count, _energy(value, unit), 0)
        copies = tl.where(slot < count, spectrum.copies(index, n, True), 0)
        place = written + tl.cumsum(copies, 0) - copies
        for image in tl.static_range(2):
            fits = (copies > image) & (place + image < k)
            own = row * k + place + image
            tl.store(
                out[0] + own, tl.where(top == 0, place + image, n - index if image else index), mask=fits
            )
            tl.store(out[1] + 2 * own, value[0], mask=fits)
            tl.store(out[1] + 2 * own + 1, tl.where(inverse == image, value[1], -value[1]), mask=fits)
            kept += tl.sum(tl.where(fits, energy, 0))
            dropped += tl.sum(tl.where((copies > image) & ~fits, energy, 0))
        is_alone &= tl.max(((index[None, :] == edge[:, None]) & (slot < count)[None, :]).to(tl.int32), 1) == 0
        listed += tl.sum(energy)
        written += tl.sum(copies)
        first += LANES

    # In shares of the half spectrum's energy: what wasn't listed counts twice, but for those with no image.
    unlisted = tl.load(largest[2] + row).to(tl.float64)
    scale = (1 - unlisted) / tl.where(listed == 0, 1, listed)
    alone = tl.sum(tl.where(is_alone, _energy(spectrum.load_bin(half_ptr, edge), unit), 0))
    left = 2 * unlisted + (dropped - alone) * scale
    tl.store(out[2] + row, left / tl.where(top == 0, 1, left + kept * scale))


@kernel
def add_images(half_ptr, largest, out, n: tl.int64, k: tl.int64, inverse: tl.int32):
    """One program owns a signal."""
    write_with_images(half_ptr, largest, out, n, k, inverse, 64)
