"""`torch.ops.bitwarp.gf2_pow`, `gf2_pow_each` and `gf2_div`, and the addition chains that they follow."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp.ops.gf2.arithmetic import Arithmetic, field_arithmetic
from bitwarp.ops.gf2.elementwise import Binary, like_first, map_in_field, mul_op
from bitwarp.ops.gf2.on_cpu import by_table, each_by_table
from bitwarp.ops.gf2.packed import batch_shape, degree_of, from_ints, limb_shape, to_ints
from bitwarp.ops.gf2.strides import describe, in_elements, pair_up
from bitwarp.ops.gf2.tuning import (
    DIVIDING_PROGRAMS,
    INVERTED_FIRST_FROM,
    LEAST_TURNS,
    LONG_DIVIDING_PROGRAMS,
    LONG_DIVISORS,
    MOST_TURNS,
)
from bitwarp.ops.gpu import all_multiprocessors
from bitwarp.ops.memory import new_vector
from bitwarp.ops.register import op
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import aligned, ceil_div, contiguous_like, distinct
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import elementwise, quotients
from bitwarp.triton_kernels.gf2.elementwise import BY_BASE, BY_EARLIER, BY_FACTOR, BY_NOTHING

Chain = tuple[int, ...]


@op("gf2_pow")
def pow_op(a: Tensor, exponent: str, *, modulus: str) -> Tensor:
    """The exponent is in hex, like the modulus."""
    power = _reduced(int(exponent, 16), degree_of(modulus))
    return map_in_field(lambda x, _, poly: reference.power(x, power, poly), a, a, modulus)


@op("gf2_pow_each")
def pow_each_op(a: Tensor, exponents: Tensor, *, modulus: str) -> Tensor:
    """There is an exponent for each element."""
    n, poly = degree_of(modulus), int(modulus, 16)
    pairs = zip(to_ints(a, n), exponents.flatten().tolist(), strict=True)
    return from_ints(
        [reference.power(x, _reduced(k, n), poly) for x, k in pairs], n, exponents.shape, a.device
    )


@op("gf2_div")
def div_op(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    return map_in_field(reference.div, a, b, modulus)


@div_op.shortcut
def _(a: Tensor, b: Tensor, *, modulus: str) -> Tensor | None:
    return by_table(reference.div, a, b, modulus)


@pow_op.shortcut
def _(a: Tensor, exponent: str, *, modulus: str) -> Tensor | None:
    power = _reduced(int(exponent, 16), degree_of(modulus))
    return each_by_table(lambda x, poly: reference.power(x, power, poly), a, modulus)


pow_op.fake(like_first)
pow_each_op.fake(like_first)
div_op.fake(like_first)


@pow_op.planner
def _(a: Tensor, *, modulus: str) -> Callable[[Tensor, str], Tensor]:
    n, arithmetic = degree_of(modulus), field_arithmetic(modulus, a.device)
    follow, divide = plan_chain(arithmetic), _plan_division(arithmetic, a)

    def run(a: Tensor, exponent: str) -> Tensor:
        inverts, steps = _route(exponent, n)
        if not (inverts or steps):
            ones = a.new_zeros(a.shape)
            (ones[..., 0] if limb_shape(n) else ones).fill_(1)
            return ones
        a = divide(a, None) if inverts else a
        return follow(steps, a, a) if steps else a

    return run


@pow_each_op.planner
def _(a: Tensor, exponents: Tensor, *, modulus: str) -> Binary:
    arithmetic = field_arithmetic(modulus, a.device, most_in_lanes=0)
    block, variant = arithmetic.blocks[False], arithmetic.variants(elementwise.power_each)

    def run(a: Tensor, exponents: Tensor) -> Tensor:
        out, count, (a, strides) = contiguous_like(a), exponents.numel(), in_elements(a, arithmetic.n)
        layout, _ = describe(exponents.shape, strides, exponents.stride(), 0)
        variant(block, layout)(ceil_div(count, block), a, exponents, out, count, layout)
        return out

    return run


@div_op.planner
def _(a: Tensor, b: Tensor, *, modulus: str) -> Binary:
    n = degree_of(modulus)
    divide = _plan_division(field_arithmetic(modulus, a.device), b)

    def run(a: Tensor, b: Tensor) -> Tensor:
        if b.numel() >= INVERTED_FIRST_FROM and 0 in b.stride():  # each divisor is inverted just once
            own = distinct(b).expand(*[-1] * len(batch_shape(b, n)), *limb_shape(n))
            if own.numel() < b.numel():
                return mul_op(a, divide(own, None).expand_as(b), modulus=modulus)
        return divide(b, a)

    return run


def _plan_division(arithmetic: Arithmetic, like: Tensor) -> Callable[[Tensor, Tensor | None], Tensor]:
    """Each element is inverted on its own, unless there are enough to give every thread several."""
    n, block, follow = arithmetic.n, arithmetic.blocks[False], plan_chain(arithmetic)
    chains = [_inverse_chain(n, last.value) for last in (BY_FACTOR, BY_NOTHING)]
    programs = min(DIVIDING_PROGRAMS, LONG_DIVIDING_PROGRAMS) if n >= LONG_DIVISORS else DIVIDING_PROGRAMS
    per_turn = all_multiprocessors(like) * programs * block * ceil_div(n, 64)
    variant, from_table = arithmetic.variants(quotients.divide_in_turns), _plan_table(arithmetic)

    def divide(divisors: Tensor, dividends: Tensor | None) -> Tensor:
        inverts, turns = dividends is None, min(divisors.numel() // per_turn, MOST_TURNS)
        other = divisors if dividends is None else dividends
        if turns < LEAST_TURNS:
            return follow(chains[inverts], divisors, other)
        if arithmetic.lanes > 1:
            return from_table(divisors, dividends)
        out = contiguous_like(divisors)
        turns = ceil_div(divisors.numel(), per_turn) if n >= LONG_DIVISORS else turns
        divisors, other, count, layout, _ = pair_up(divisors, other, n, 0)
        launch = variant(block, layout).variant(inverts)
        launch(
            ceil_div(count, turns * block), divisors, None if inverts else other, out, count, layout, turns
        )
        return out

    return divide


def _plan_table(arithmetic: Arithmetic) -> Callable[[Tensor, Tensor | None], Tensor]:
    """Division in a field of up to 16 bits. Each call makes its own table, as a plan holds no tensor."""
    size, block = 1 << arithmetic.n, 128
    tabulate = arithmetic.launches(quotients.tabulate_inverses, lambda spec: {"BLOCK": block})
    launch = arithmetic.launches(quotients.divide_by_table, lambda spec: {})

    def divide(divisors: Tensor, dividends: Tensor | None) -> Tensor:
        out, count, divisors = contiguous_like(divisors), divisors.numel(), aligned(divisors)
        tabulate()(ceil_div(size, block), table := new_vector(out, size, torch.int16))
        other = divisors if dividends is None else aligned(dividends)
        programs = ceil_div(count, quotients.LOOKED_UP.value)
        launch()(programs, divisors, other, out, table, count, int(dividends is not None))
        return out

    return divide


def _reduced(power: int, n: int) -> int:
    """The power modulo the group's order. Its sign stays, and only 0 becomes 0, as zero's powers differ."""
    size = power and (abs(power) - 1) % ((1 << n) - 1) + 1
    return -size if power < 0 else size


@functools.lru_cache(maxsize=256)
def _route(exponent: str, n: int) -> tuple[bool, Chain]:
    """Whether to invert, and the chain to follow then. The powers 0 and -1 have none."""
    power = _reduced(int(exponent, 16), n)
    return power < 0, () if power in (0, -1) else chain_to(abs(power))


def chain_to(exponent: int) -> Chain:
    """Square and multiply, for a positive exponent."""
    *zeros_before_ones, last_zeros = f"{exponent:b}"[1:].split("1")
    steps = [_step(len(zeros) + 1, BY_BASE.value) for zeros in zeros_before_ones]
    return *steps, _step(len(last_zeros), BY_NOTHING.value)


def _inverse_chain(n: int, last: int) -> Chain:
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
    return *steps, _step(1, last)


def _step(squarings: int, by: int) -> int:
    return squarings * elementwise.CHOICES.value + by


def plan_chain(arithmetic: Arithmetic) -> Callable[[Chain, Tensor, Tensor], Tensor]:
    send, variant = Prepare().send, arithmetic.variants(elementwise.power)

    def follow(steps: Chain, base: Tensor, factor: Tensor) -> Tensor:
        out, chain = contiguous_like(base), send(steps, base)
        base, factor, count, layout, _ = pair_up(base, factor, arithmetic.n, arithmetic.run)
        block = arithmetic.blocks[layout is None]
        variant(block, layout)(ceil_div(count, block), base, factor, out, count, layout, chain, len(steps))
        return out

    return follow
