"""After `zoom`'s pass: the signal's bins in a band about each frequency, and how well tones fit them."""

import math

import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.sfft import fit
from bitwarp.triton_kernels.sfft.choose import REACH

UNPACKED = block_size(512)
MOST_LISTED = tl.constexpr(1024)
REPORTED = tl.constexpr(3)


@kernel
def unpack_bands(
    spectra_ptr, centres_ptr, indices_ptr, values_ptr, n: tl.int64, segments: tl.int32, half_width: tl.int32
):
    """One program lists `UNPACKED` bins of one band. The grid's second index is the band's.

    Row b of `spectra` is the FFT of the sums about centre b. The centres are in order. Where two bands
    overlap, a bin goes to the nearer, and is zero in the other.
    """
    band, bands, width = tl.program_id(1), tl.num_programs(1), 2 * half_width + 1
    centre = tl.load(centres_ptr + band)
    above = (tl.load(centres_ptr + (band + 1) % bands) - centre + n - 1) % n + 1
    below = (centre - tl.load(centres_ptr + (band + bands - 1) % bands) + n - 1) % n + 1
    at = tl.program_id(0) * UNPACKED + tl.arange(0, UNPACKED)
    offset = at - half_width
    is_own = (at < width) & (2 * offset > -below) & (2 * offset <= above)
    pair_ptr = spectra_ptr + 2 * (
        band.to(tl.int64) * segments + tl.where(offset < 0, offset + segments, offset)
    )
    real, imag = tl.load(pair_ptr, mask=is_own, other=0), tl.load(pair_ptr + 1, mask=is_own, other=0)

    # A segment's sum stands at its middle, and a tone that turns within it is weakened by a sinc.
    angle = offset.to(tl.float32) * (math.pi / segments)
    cos, sin, gain = tl.cos(angle), tl.sin(angle), 1 + angle * angle * (1 / 6)
    at += band * width
    tl.store(values_ptr + 2 * at, (real * cos + imag * sin) * gain, mask=offset <= half_width)
    tl.store(values_ptr + 2 * at + 1, (imag * cos - real * sin) * gain, mask=offset <= half_width)
    tl.store(indices_ptr + at, (centre + offset + n) % n, mask=offset <= half_width)


@kernel
def weigh_tones(
    listed,
    energies_ptr,
    out,
    report_ptr,
    n: tl.int64,
    count: tl.int32,
    k: tl.int32,
    stretches: tl.int32,
    REAL: tl.constexpr,
):
    """One program writes the residual and the flag for the path, and reports doubles to the host.

    `listed` is the indices and values of the largest bins. `energies` is `zoom`'s two rows, summed to some
    `stretches` of the signal. The report is the residual; the greatest ratio of the energy near a tone to
    that of a steady one; the range of the stretches' power; and then each tone's peak bin and amplitude.
    """
    cycles_ptr, amplitudes_ptr, _, residual_ptr, is_sparse_ptr = out
    slot = tl.arange(0, MOST_LISTED)
    index = tl.load(listed[0] + slot, mask=slot < count, other=0)
    real = tl.load(listed[1] + 2 * slot, mask=slot < count, other=0).to(tl.float64)
    imag = tl.load(listed[1] + 2 * slot + 1, mask=slot < count, other=0).to(tl.float64)
    energy = real * real + imag * imag
    if REAL:  # a bin counts for its mirror image too
        energy *= tl.where(2 * index > n, 0, tl.where((index == 0) | (2 * index == n), 1, 2))

    is_kept, spread, tone = slot < 0, tl.full((), 0, tl.float64), 0
    while tone < k:
        peak = tl.floor(tl.load(cycles_ptr + tone) * n + 0.5).to(tl.int64)
        distance = tl.abs(index - tl.where(peak < 0, peak + n, peak))
        is_near = tl.minimum(distance, n - distance) <= REACH
        amplitude = tl.load(amplitudes_ptr + tone).to(tl.float64)
        tl.store(report_ptr + REPORTED + 2 * tone, peak)
        tl.store(report_ptr + REPORTED + 2 * tone + 1, amplitude)
        steady = fit.energy_of_tone(amplitude, n, REAL)
        if REAL:  # near an edge, the tone and its image may add up
            steady *= tl.where(tl.minimum(2 * peak, n - 2 * peak) <= 2 * fit.NEAR_EDGE, 2, 1)
        spread = tl.maximum(spread, tl.sum(tl.where(is_near, energy, 0)) / tl.where(steady > 0, steady, 1))
        is_kept, tone = is_kept | is_near, tone + 1

    total = tl.sum(tl.load(energies_ptr + slot, mask=slot < stretches, other=0)) * n
    power = tl.load(energies_ptr + stretches + tl.minimum(slot, stretches - 1)) * stretches / n
    residual = 1 - tl.sum(tl.where(is_kept, energy, 0)) / total
    tl.store(residual_ptr, residual)
    tl.store(is_sparse_ptr, True)
    report = residual, spread, tl.max(power) - tl.min(power)
    for i in tl.static_range(REPORTED):
        tl.store(report_ptr + i, report[i])
