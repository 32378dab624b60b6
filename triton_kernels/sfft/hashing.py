"""How a loop hashes the spectrum into bins.

A loop reads the samples x[shift + stride * j] for j around 0. That moves the tone at frequency f to
f * stride mod n, and turns it by f * shift / n of a circle. Multiplying by the filter, folding to B points
and taking their FFT then gives

    bin[b] = B / n * sum over f of X[f] * turn(f) * response(b - B * (f * stride mod n) / n).

The filter is a sinc times a Gaussian, so its response is a box one bin wide with edges of erf. Both have
closed forms, and neither needs a table. A tone reaches its own bin and the two next to it.

`loops` has a row per loop: stride, shift, the stride's inverse mod n, then the steps that `vote` uses.
"""

import math

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED

LOOPS = tl.constexpr(8)
STRIDE, SHIFT, INVERSE, STEPS = (tl.constexpr(column) for column in range(4))
COLUMNS = tl.constexpr(STEPS + LOOPS)
BLOCK = tl.constexpr(512 if INTERPRETED else 128)

_PI = tl.constexpr(math.pi)


@triton.constexpr_function
def edge(dtype):
    """The width of the response's edge, in bins. Two bins away, a tone leaks 1e-6 or 6e-11 of itself."""
    return 0.22 if dtype == tl.float64 else 0.3


@triton.constexpr_function
def taps(dtype):
    """Samples folded into each bin: enough for the Gaussian to fall as low as the leak."""
    return 14 if dtype == tl.float64 else 8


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
def response(distance):
    scale = tl.full((), 1 / edge(distance.dtype), distance.dtype)
    return 0.5 * (tl.erf((distance + 0.5) * scale) - tl.erf((distance - 0.5) * scale))


@triton.jit
def load_sample(signal, time, DTYPE: tl.constexpr):
    """`signal` is (pointer, the distance between samples, and the offset of the imaginary part or None)."""
    ptr, spacing, imaginary = signal
    if imaginary is None:
        real = tl.load(ptr + time * spacing).to(DTYPE)
        return real, tl.zeros_like(real)
    else:
        return tl.load(ptr + time * spacing), tl.load(ptr + time * spacing + imaginary)


@triton.jit(do_not_specialize=["n", "bins"])
def fold(signal, loops_ptr, folded_ptr, peak_ptr, n, bins):
    """One lane gathers, filters and sums the samples of one of one loop's B points.

    `peak` gets the bits of the largest sum as a double. Those order as integers do, with NaN on top.
    """
    DTYPE: tl.constexpr = folded_ptr.dtype.element_ty
    TAPS: tl.constexpr = taps(DTYPE)
    loop, point = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    stride = tl.load(loops_ptr + loop * COLUMNS + STRIDE)
    time = mulmod(point - TAPS // 2 * bins, stride, n) + tl.load(loops_ptr + loop * COLUMNS + SHIFT)
    samples = ()
    for _ in tl.static_range(TAPS):
        time = tl.where(time >= n, time - n, time)
        samples += (load_sample(signal, time, DTYPE),)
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
        weight = sinc * tl.exp(angle * angle * tl.full((), -edge(DTYPE) * edge(DTYPE), DTYPE))
        real += samples[tap][0] * weight
        imag += samples[tap][1] * weight

    tl.store(folded_ptr + 2 * (loop * bins + point), real)
    tl.store(folded_ptr + 2 * (loop * bins + point) + 1, imag)
    size = tl.abs((tl.abs(real) + tl.abs(imag)).to(tl.float64))
    tl.atomic_max(peak_ptr, tl.max(size.to(tl.int64, bitcast=True)), sem="relaxed")
