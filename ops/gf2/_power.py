"""`torch.ops.bitwarp.gf2_pow` and `gf2_div`, and the addition chains that they follow."""

import functools

import torch
from torch import Tensor

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import upload
from bitwarp.ops.gf2._arithmetic import Arithmetic, field_arithmetic
from bitwarp.ops.gf2._elementwise import like_first, map_in_field
from bitwarp.ops.gf2._packed import degree_of, limb_shape
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import elementwise
from bitwarp.triton_kernels.gf2.elementwise import BY_BASE, BY_EARLIER, BY_FACTOR, BY_NOTHING


@op("gf2_pow")
def pow_op(a: Tensor, exponent: str, modulus: str) -> Tensor:
    """The exponent is in hex, like the modulus."""
    n, power = degree_of(modulus), int(exponent, 16)
    size = power and (abs(power) - 1) % ((1 << n) - 1) + 1  # the group's order, but zero must stay zero
    if not runs_kernels(a):
        signed = -size if power < 0 else size
        return map_in_field(lambda x, _, poly: reference.power(x, signed, poly), a, a, modulus)
    if power == 0:
        ones = a.new_zeros(a.shape)
        (ones[..., 0] if limb_shape(n) else ones).fill_(1)
        return ones
    arithmetic = field_arithmetic(modulus, a.device)
    if power < 0:
        a = _follow(_inverse_chain(n, BY_NOTHING.value), a, a, arithmetic)
    return a if power == -1 else raise_to(size, a, arithmetic)


@op("gf2_div")
def div_op(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    if not runs_kernels(a):
        return map_in_field(reference.div, a, b, modulus)
    return _follow(
        _inverse_chain(degree_of(modulus), BY_FACTOR.value), b, a, field_arithmetic(modulus, a.device)
    )


fake(pow_op, div_op)(like_first)


def raise_to(exponent: int, base: Tensor, arithmetic: Arithmetic) -> Tensor:
    """Square and multiply, for a positive exponent."""
    *zeros_before_ones, last_zeros = f"{exponent:b}"[1:].split("1")
    steps = [_step(len(zeros) + 1, BY_BASE.value) for zeros in zeros_before_ones]
    return _follow([*steps, _step(len(last_zeros), BY_NOTHING.value)], base, base, arithmetic)


@functools.cache
def _inverse_chain(n: int, last: int) -> list[int]:
    """Itoh and Tsujii's chain to a^(2^n - 2), which takes under 2 log2(n) products.

    It grows an exponent of k ones, in binary, to one of 2k ones or of k + 1, until there are n - 1.
    """
    steps, ones = [], 1
    for bit in f"{n - 1:b}"[1:]:
        steps.append(_step(ones, BY_EARLIER.value))
        ones *= 2
        if bit == "1":
            steps.append(_step(1, BY_BASE.value))
            ones += 1
    return [*steps, _step(1, last)]


def _step(squarings: int, by: int) -> int:
    return squarings * elementwise.CHOICES.value + by


def _follow(steps: list[int], base: Tensor, factor: Tensor, arithmetic: Arithmetic) -> Tensor:
    out, chain = like_first(base), upload(steps, torch.int32, base)
    base, factor, count, layout, _ = arithmetic.pair_up(base, factor)
    arithmetic.launch_each(
        elementwise.power, count, layout is None, base, factor, out, count, layout, chain, len(steps)
    )
    return out
