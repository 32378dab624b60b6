"""Launching the kernels for packed elements, on the `clmad` path or the portable one."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._launch import launch
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.clmad._choice import assembler
from bitwarp.ops.gf2._packed import batch_shape, degree_of, element_size
from bitwarp.ops.gf2._strides import Layout, Steps, describe, if_aligned, in_elements
from bitwarp.reference import polynomial
from bitwarp.triton_kernels.gf2.spec import Spec

_WARPS = 2  # more would not have the shared memory to stage the widest products
_BYTES_PER_THREAD = 32
_MOST_LOADS = 8  # by a thread, of single elements. Each takes registers for an address of its own
_MOST_IN_LANES = 16


class Pairs(NamedTuple):
    a: Tensor
    b: Tensor
    number: int
    layout: Layout
    steps: Steps


class Arithmetic(NamedTuple):
    spec: Spec
    ptxas: str | None

    @property
    def n(self) -> int:
        return self.spec.n

    def block(self, side_by_side: bool) -> int:
        """The elements that one program owns. Those that lie side by side share their address."""
        per_thread = max(1, _BYTES_PER_THREAD // element_size(self.n))
        return 32 * _WARPS * (per_thread if side_by_side else min(per_thread, _MOST_LOADS))

    def launch(self, kernel: Any, programs: int, block: int, *args: Any, **constants: Any) -> None:
        launch(
            kernel, programs, *args, num_warps=_WARPS, ptxas=self.ptxas, **constants, F=self.spec, BLOCK=block
        )

    def launch_each(self, kernel: Any, count: int, side_by_side: bool, *args: Any, **constants: Any) -> None:
        """For a kernel whose programs share out `count` results."""
        block = self.block(side_by_side)
        self.launch(kernel, ceil_div(count, block), block, *args, **constants)

    def pair_up(self, a: Tensor, b: Tensor) -> Pairs:
        """Describe operands of one shape, and any strides."""
        shape = batch_shape(a, self.n)
        (a, a_strides), (b, b_strides) = in_elements(a, self.n), in_elements(b, self.n)
        layout, steps = describe(shape, a_strides, b_strides, self.spec.run)
        return Pairs(a, b, shape.numel(), layout, if_aligned(steps, a, b))


def field_arithmetic(modulus: str, device: torch.device, reflected: bool = False) -> Arithmetic:
    n = degree_of(modulus)
    in_lanes = n <= _MOST_IN_LANES
    ptxas = None if in_lanes else assembler(device)
    return Arithmetic(_spec(n, modulus, in_lanes, ptxas is not None, reflected), ptxas)


def addition(n: int) -> Arithmetic:
    return Arithmetic(_spec(n, "0", n <= _MOST_IN_LANES, False, False), None)


def unreduced_arithmetic(n: int, device: torch.device) -> Arithmetic:
    ptxas = assembler(device)
    return Arithmetic(_spec(n, "0", False, ptxas is not None, False), ptxas)


@functools.cache
def _spec(n: int, modulus: str, in_lanes: bool, clmad: bool, reflected: bool) -> Spec:
    bits, limbs = 8 * element_size(n) if in_lanes else 64, ceil_div(n, 64)
    size = element_size(n)
    lanes, slack = max(1, 32 // bits), limbs * bits - n
    moved = int(modulus, 16) % (1 << n) << slack
    tail = tuple((moved >> 64 * i) % (1 << 64) for i in range(limbs))
    inverse = polynomial.divide(1 << 128, 1 << 64 | tail[-1])[0] & (1 << 64) - 2
    return Spec(
        n,
        bits,
        lanes,
        limbs,
        run=1 if size % 16 == 0 else 16 // size,
        slack=slack,
        ones=sum(1 << lane * bits for lane in range(lanes)),
        tail=tail,
        inverse=inverse,
        sparse=moved.bit_count() <= 8 and (limbs <= 2 or inverse.bit_count() <= 8),
        clmad=clmad,
        reflected=reflected,
    )
