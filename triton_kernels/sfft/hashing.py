"""How a loop hashes the spectrum into bins.

A loop reads the samples x[shift + stride * j] for j around 0. That moves the tone at frequency f to
f * stride mod n, and turns it by f * shift / n of a circle. Multiplying by the filter, folding to B points
and taking their FFT then gives

    bin[b] = B / n * sum over f of X[f] * turn(f) * response(b - B * (f * stride mod n) / n).

The filter is a sinc times a Gaussian, so its response is a box one bin wide with edges of erf. Both have
closed forms, and neither needs a table. A tone reaches its own bin and the two next to it.

The table has a row per loop: stride, shift, the stride's inverse mod n, then the steps that `locate` uses.
"""

import math

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.sfft.samples import pointer_to, window_at
from bitwarp.triton_kernels.sfft.workspace import PEAK, PROBES, STATE_SIZE

STRIDE, SHIFT, INVERSE, STEPS = (tl.constexpr(column) for column in range(4))
BLOCK = tl.constexpr(1024 if INTERPRETED else 128)

_PI = tl.constexpr(math.pi)


@triton.jit
def loop_row(table_ptr, loop, S: tl.constexpr):
    return table_ptr + loop * (STEPS + S.loops)


@triton.jit
def probe_times(table_ptr, S: tl.constexpr):
    return loop_row(table_ptr, S.loops, S)


@triton.jit
def mulmod(a, b, n):
    """a * b mod n, if the quotient is below 2^50. Doubles give it to within one; the rest wraps exactly."""
    a, b = a.to(tl.int64), b.to(tl.int64)
    rest = a * b - (a.to(tl.float64) * b.to(tl.float64) * (1 / n.to(tl.float64)) + 0.5).to(tl.int64) * n
    rest = tl.where(rest < 0, rest + n, rest)
    return tl.where(rest < 0, rest + n, tl.where(rest >= n, rest - n, rest))


@triton.jit
def turn(frequency, time, n, DTYPE: tl.constexpr):
    """The real and imaginary parts of exp(2 pi i * frequency * time / n)."""
    share = mulmod(frequency, time, n).to(tl.float64) * (1 / n.to(tl.float64))
    angle = (tl.where(share > 0.5, share - 1, share) * tl.full((), 2 * _PI, tl.float64)).to(DTYPE)
    return tl.cos(angle), tl.sin(angle)


@triton.jit
def response(distance, S: tl.constexpr):
    scale = tl.full((), 1 / S.edge, distance.dtype)
    return 0.5 * (tl.erf((distance + 0.5) * scale) - tl.erf((distance - 0.5) * scale))


@triton.jit
def _load_sample(signals, time, n, DTYPE: tl.constexpr, WINDOWED: tl.constexpr):
    ptr = pointer_to(signals, tl.program_id(1), time)
    real = tl.load(ptr).to(DTYPE)
    imag = tl.zeros_like(real) if signals[2] is None else tl.load(ptr + 1)
    if WINDOWED:
        real, imag = real * window_at(time, n, DTYPE), imag * window_at(time, n, DTYPE)
    return real, imag


@kernel
def fold_samples(
    signals, memory, folded_ptr, pitch, n: tl.int64, bins, S: tl.constexpr, WINDOWED: tl.constexpr
):
    """A lane owns one of the B points of one loop, and sums its filtered samples. The grid's second index is
    the signal's. `samples` describes `signals`. `memory` is the table, and the state and scratch that
    `workspace` lays out.

    The first lanes also fetch the probes' samples. The state's peak gets the bits of the largest sum as a
    double: those order as integers do, with NaN on top.
    """
    DTYPE: tl.constexpr = folded_ptr.dtype.element_ty
    TAPS: tl.constexpr = S.taps
    table_ptr, state_ptr, scratch_ptr = memory
    signal, first = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK
    lane = first + tl.arange(0, BLOCK)
    if first < PROBES:
        probe = _load_sample(signals, tl.load(probe_times(table_ptr, S) + lane), n, DTYPE, WINDOWED)
        probes_ptr = (scratch_ptr + signal * pitch).to(tl.pointer_type(tl.float64))
        tl.store(probes_ptr + 2 * lane, probe[0])
        tl.store(probes_ptr + 2 * lane + 1, probe[1])

    row_ptr, point = loop_row(table_ptr, first // bins, S), lane & (bins - 1)
    stride = tl.load(row_ptr + STRIDE)
    time = mulmod(point - bins * (TAPS // 2), stride, n) + tl.load(row_ptr + SHIFT)
    samples = ()
    for _ in tl.static_range(TAPS):
        time = tl.where(time >= n, time - n, time)
        samples += (_load_sample(signals, time, n, DTYPE, WINDOWED),)
        time += mulmod(bins, stride, n)

    pi = tl.full((), _PI, DTYPE)
    fraction = point.to(DTYPE) / bins
    sine = tl.sin(pi * tl.minimum(fraction, 1 - fraction))
    real, imag = tl.zeros([BLOCK], DTYPE), tl.zeros([BLOCK], DTYPE)
    for tap in tl.static_range(TAPS):
        angle = pi * (fraction + (tap - TAPS // 2))
        sinc = tl.where(
            angle == 0, 1, (-sine if (tap - TAPS // 2) % 2 else sine) / tl.where(angle == 0, 1, angle)
        )
        weight = sinc * tl.exp(angle * angle * tl.full((), -S.edge * S.edge, DTYPE))
        real += samples[tap][0] * weight
        imag += samples[tap][1] * weight

    folded_ptr += 2 * (signal * S.loops * bins + lane)
    tl.store(folded_ptr, real)
    tl.store(folded_ptr + 1, imag)
    size = tl.abs((tl.abs(real) + tl.abs(imag)).to(tl.float64))
    tl.atomic_max(
        state_ptr + signal * STATE_SIZE + PEAK, tl.max(size.to(tl.int64, bitcast=True)), sem="relaxed"
    )
