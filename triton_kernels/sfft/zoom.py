"""One pass over all of a signal, which measures it at a few frequencies.

The signal is cut into *segments* of nearly equal length. For each frequency, each segment gives the sum of
its samples turned back by that frequency. The total of those sums is the bin at that frequency, and their FFT
is the bins around it.

A segment is up to `STEPS` steps of `STEP` samples. Within a step the turns are always the same, so the sums
are a matrix product, which the tensor cores do. One program owns `SEGMENTS` segments, side by side:

                  a step's floats      frequencies
    segment 0   | . . . . . . . . |   | c  c  c |
    segment 1   | . . . . . . . . | x | .  .  . |  x the turn at the step's start
    ...                               | .  .  . |
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.sfft.hashing import turn
from bitwarp.triton_kernels.sfft.samples import window_at

STEP = tl.constexpr(32)
STEPS = tl.constexpr(16)
SEGMENTS = block_size(64)


@triton.jit
def _turned_back(real, imag, cos, sin):
    return real * cos + imag * sin, imag * cos - real * sin


@triton.jit
def _add_step(sums, floats, basis, phasor):
    """`sums` is the real and imaginary parts for each frequency, and the squares of the floats."""
    floats = floats.to(tl.float32)
    real = tl.dot(floats, basis[0], input_precision="tf32x3")
    imag = tl.dot(floats, basis[1], input_precision="tf32x3")
    real, imag = _turned_back(real, imag, phasor[0], phasor[1])
    return sums[0] + real, sums[1] + imag, sums[2] + floats * floats


@kernel
def sum_segments(
    x_ptr,
    spacing,
    frequencies_ptr,
    sums_ptr,
    energies_ptr,
    n: tl.int64,
    segments: tl.int32,
    count: tl.int32,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOWED: tl.constexpr,
    STAGES: tl.constexpr = 1,
):
    """Write `count` rows of complex sums, and this program's energy. `WIDTH` is at least `count`.

    `spacing` is the hidden stride between samples, or None if they lie side by side. The window is taken to
    be level within a segment. The last program also adds the samples after the last whole step.
    """
    column, at = tl.arange(0, WIDTH)[None, :], tl.arange(0, STEP * PARTS)
    frequency = tl.load(frequencies_ptr + column, mask=column < count, other=0)
    cos, sin = turn(frequency, (at // PARTS)[:, None], n, tl.float32)
    is_imag = (at % PARTS == 1)[:, None]
    basis = tl.where(is_imag, sin, cos), tl.where(is_imag, cos, -sin)
    stride = PARTS if spacing is None else strided.reveal(spacing[0])
    offset = at if spacing is None else at // PARTS * stride + at % PARTS

    segment, steps = tl.program_id(0).to(tl.int64) * SEGMENTS + tl.arange(0, SEGMENTS)[:, None], n // STEP
    first, end = segment * steps // segments, (segment + 1) * steps // segments
    length = tl.where(segment < segments, end - first, 0).to(tl.int32)
    step_ptr = x_ptr + first * (STEP * stride) + offset[None, :]
    none = tl.zeros([SEGMENTS, WIDTH], tl.float32)
    sums = none, none, tl.zeros([SEGMENTS, STEP * PARTS], tl.float32)
    phasor = turn(frequency, tl.zeros_like(n), n, tl.float32)
    onwards = turn(frequency, tl.zeros_like(n) + STEP, n, tl.float32)
    for step in tl.range(STEPS, num_stages=STAGES):
        sums = _add_step(sums, tl.load(step_ptr, mask=step < length, other=0), basis, phasor)
        step_ptr, phasor = (
            step_ptr + STEP * stride,
            _turned_back(phasor[0], phasor[1], onwards[0], -onwards[1]),
        )

    if (tl.program_id(0) == tl.num_programs(0) - 1) & (n % STEP > 0):
        live = (segment == segments - 1) & (at // PARTS < n % STEP)[None, :]
        tail = tl.load(x_ptr + (segment * 0 + steps) * (STEP * stride) + offset[None, :], mask=live, other=0)
        sums = _add_step(sums, tail, basis, turn(frequency, length * STEP, n, tl.float32))

    cos, sin = turn(frequency, first * STEP, n, tl.float32)
    real, imag = _turned_back(sums[0], sums[1], cos, sin)
    energy = tl.sum(sums[2], 1, keep_dims=True)
    if WINDOWED:
        weight = window_at((first + end) * (STEP // 2), n, tl.float32)
        real, imag, energy = real * weight, imag * weight, energy * weight * weight
    pair_ptr = sums_ptr + 2 * (column.to(tl.int64) * segments + segment)
    wanted = (column < count) & (segment < segments)
    tl.store(pair_ptr[:, :, None] + tl.arange(0, 2), tl.join(real, imag), mask=wanted[:, :, None])
    tl.store(energies_ptr + tl.program_id(0), tl.sum(energy.to(tl.float64)))
