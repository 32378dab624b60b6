"""What differs when `TRITON_INTERPRET=1` runs the kernels on the CPU."""

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def block_size(on_gpu: int) -> tl.constexpr:
    """Items per program, for a kernel that works with any number. The interpreter pays by the program."""
    return tl.constexpr(on_gpu * 64 if INTERPRETED else on_gpu)


@triton.jit
def trips(count):
    """A runtime scalar for `range`. The interpreter of Triton 3.6 takes only a Python int there."""
    return count.handle.data.item() if INTERPRETED else count
