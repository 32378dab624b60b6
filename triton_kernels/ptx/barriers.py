"""Barriers in shared memory, at which some warps wait for others. They have no twins, as `warpgroup` says.

A barrier takes 8 bytes, and counts in *phases*. A phase ends when all whom it expects have arrived.
"""

import triton
import triton.language as tl


@triton.jit
def set_up_barrier_if(mask, barrier, ARRIVALS: tl.constexpr):
    """A `tl.debug_barrier` must follow before any thread uses it."""
    asm: tl.constexpr = "@$1 mbarrier.init.shared.b64 [$2], $3; fence.proxy.async.shared::cta;"
    tl.inline_asm_elementwise(asm, "=r,b,r,n", [mask, barrier, ARRIVALS], tl.int32, False, 1)


@triton.jit
def arrive_if(mask, barrier):
    asm: tl.constexpr = "@$1 mbarrier.arrive.shared.b64 _, [$2];"
    tl.inline_asm_elementwise(asm, "=r,b,r", [mask, barrier], tl.int32, False, 1)


@triton.jit
def wait_for_phase(barrier, phase):
    """Wait for the end of a phase, which is the current one or the one before. Phase -1 has ended."""
    asm: tl.constexpr = """{
        .reg .pred ended;
    again:
        mbarrier.try_wait.parity.shared.b64 ended, [$1], $2;
        @!ended bra.uni again;
    }"""
    tl.inline_asm_elementwise(asm, "=r,r,r", [barrier, phase & 1], tl.int32, False, 1)
