"""What differs when `TRITON_INTERPRET=1` runs the kernels on the CPU."""

import numpy as np
import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def block_size(on_gpu: int) -> tl.constexpr:
    """Items per program, for a kernel that works with any number. The interpreter pays by the program."""
    return tl.constexpr(on_gpu * 64 if INTERPRETED else on_gpu)


def typed_scalar(value: int, dtype: tl.dtype) -> tl.tensor:
    """The interpreter ignores a parameter's declared type, and would choose one by the value."""
    from triton.runtime.interpreter import TensorHandle

    return tl.tensor(TensorHandle(np.array([value], dtype.name), dtype), dtype)


def _keep_masks_boolean() -> None:
    """The interpreter gives a comparison its operands' type, and so spreads a scalar one out as numbers.

    From Triton 3.9 on it then refuses them as a mask, as in `mask=live & (tile > 0)`.
    """
    from triton.runtime.interpreter import TensorHandle, interpreter_builder

    splat = interpreter_builder.create_splat
    interpreter_builder.create_splat = lambda shape, scalar: splat(
        shape, TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar
    )


if INTERPRETED:
    _keep_masks_boolean()
