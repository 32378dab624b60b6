"""Spare Triton's interpreter three costs that change no result. The tests use this too."""

import dataclasses
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from bitwarp.triton_kernels import carryless


def speed_up() -> None:
    # It checks every sum for overflow, and outside debug mode ignores the verdict.
    interpreter_builder.options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)

    # It sets the language up again for each helper call. For our helpers, the launch has done that.
    call = InterpretedFunction.__call__

    def call_helper(helper: InterpretedFunction, *args: Any, **kwargs: Any) -> Any:
        if helper.fn.__module__.startswith("bitwarp."):
            return helper.rewrite()(*args, **kwargs)
        return call(helper, *args, **kwargs)

    InterpretedFunction.__call__ = call_helper

    # It has no `clmad`, and would take the portable product's hundreds of steps for each. NumPy stands in.
    portable = carryless.multiply_add
    if isinstance(portable, InterpretedFunction):
        carryless.multiply_add = lambda *args: _clmad(*args[:4]) if args[4] else portable(*args)


def _clmad(a: tl.tensor, b: tl.tensor, low: tl.tensor, high: tl.tensor) -> tuple[tl.tensor, ...]:
    shift = np.arange(64, dtype=np.uint64)[:, None]
    terms = a.handle.data * (b.handle.data >> shift & 1)
    halves = (terms << shift, low), (terms >> 1 >> (63 - shift), high)
    sums = [np.bitwise_xor.reduce(half) ^ addend.handle.data for half, addend in halves]
    return tuple(tl.tensor(TensorHandle(each, tl.uint64), a.type) for each in sums)
