"""Reading samples of any dtype and strides where they lie, and the windows that go over them.

`signals` is a pointer, the hidden strides between signals and between samples, and the offset of a sample's
imaginary part: 1, or None if it is real.
"""

import math

import triton
import triton.language as tl

from bitwarp.triton_kernels import strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size

WINDOW_SIGMAS = tl.constexpr(9)  # the deviations of `tones`' Gaussian window that the signal spans
COPIED = block_size(1024)


@triton.jit
def pointer_to(signals, signal, time):
    return signals[0] + signal * strided.reveal(signals[1][0]) + time * strided.reveal(signals[1][1])


@triton.jit
def window_at(time, n, DTYPE: tl.constexpr):
    sigmas = ((time.to(tl.float64) * (1 / n.to(tl.float64)) - 0.5) * WINDOW_SIGMAS).to(DTYPE)
    return tl.exp(-0.5 * sigmas * sigmas)


@triton.jit
def _copy_weighted(out_ptr, sample_ptr, weight, live, PARTS: tl.constexpr):
    part = tl.arange(0, PARTS)[None, :]
    value = tl.load(sample_ptr[:, None] + part, mask=live[:, None], other=0).to(weight.dtype)
    tl.store(out_ptr[:, None] + part, value * weight[:, None], mask=live[:, None])


@kernel
def apply_window(signals, out_ptr, rows: tl.int64, n: tl.int64, time_bits: tl.int32):
    """One program owns `COPIED` samples: 2^`time_bits` in a row, of as many signals as fit."""
    PARTS: tl.constexpr = 1 if signals[2] is None else 2
    at, across = tl.arange(0, COPIED), (((n - 1) >> time_bits) + 1).to(tl.int32)
    signal = (tl.program_id(0) // across).to(tl.int64) * (COPIED.value >> time_bits) + (at >> time_bits)
    time = ((tl.program_id(0) % across).to(tl.int64) << time_bits) + (at & ((1 << time_bits) - 1))
    weight, live = window_at(time, n, out_ptr.dtype.element_ty), (signal < rows) & (time < n)
    _copy_weighted(
        out_ptr + (signal * n + time) * PARTS, pointer_to(signals, signal, time), weight, live, PARTS
    )


@kernel
def gather_blocks(signals, starts_ptr, out_ptr, length: tl.int32):
    """Copy blocks of one signal, each under a Hann window. The grid's second index is the block's."""
    PARTS: tl.constexpr = 1 if signals[2] is None else 2
    block, at = tl.program_id(1), tl.program_id(0) * COPIED + tl.arange(0, COPIED)
    sine = tl.sin(at.to(tl.float32) * (math.pi / length))
    sample_ptr = pointer_to(signals, 0, tl.load(starts_ptr + block) + at)
    _copy_weighted(out_ptr + (block * length + at) * PARTS, sample_ptr, sine * sine, at < length, PARTS)
