"""Arithmetic on random elements of the default fields, and GHASH. `codes` has the jobs built on it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench import codes, twins
from bench.case import DEVICE, ON_GPU, Case, Options, Verdict, describe_bytes, noise, on_each_path
from bitwarp import clmad, gf2
from bitwarp.ops.gf2.tuning import PACKED_FROM
from bitwarp.reference.gf2 import field as reference
from bitwarp.reference.gf2 import hashes

_CHECKED = 128
_PAGE_SIZES = 1 << 16, 1 << 20, 1 << 24, 1 << 28


def cases(options: Options) -> Iterator[Case]:
    (size,) = options.sizes([1 << 30], 4096)
    fields = (
        [8, 32, 64, 128, *([163, 233, 256, 512, 571, 1024, 2048] if options.thorough else [])]
        if ON_GPU
        else [32]
    )
    for n in options.fields or fields:
        yield from _field_cases(gf2.Field(n), size, options.thorough)
    for small in _PAGE_SIZES if options.page else ():
        packed = next(case for case in _field_cases(gf2.Field(128), small, False) if "packed" in case.op)
        yield replace(packed, no_sync=packed.run)
    if not options.fields:
        yield from on_each_path(_ghash_case(size))
        yield from codes.cases(options, size)
    if options.page:
        yield from twins.gf2_cases()


def _sample(count: int) -> Tensor:
    return torch.cat([torch.randint(count, (_CHECKED,)), torch.tensor([0, count - 1])]).to(DEVICE)


def _field_cases(field: gf2.Field, size: int, thorough: bool) -> Iterator[Case]:
    count = max(1, size // field.tensor(0).nbytes)
    a, b = codes.random_elements(field, 2, count)
    x, y, sample = field.bitslice(a), field.bitslice(b), _sample(count)
    firsts, seconds = field.tolist(a[sample]), field.tolist(b[sample])
    products = [reference.mul(*pair, field.modulus) for pair in zip(firsts, seconds, strict=True)]

    def case(op: str, run: Callable[[], Any], expected: list[int], unit: str, inputs: list[Tensor]) -> Case:
        def check(result: Tensor | gf2.Bitsliced) -> Verdict:
            packed = field.unbitslice(result) if isinstance(result, gf2.Bitsliced) else result
            return Verdict(field.tolist(packed[sample]) == expected)

        name = f"GF(2^{field.n}), {describe_bytes(max(size, a.nbytes))}"  # elements may not divide the size
        traffic = (len(inputs) + 1) * inputs[0].nbytes
        return Case(f"gf2 {op}", name, run, check, count, unit, traffic, inputs)

    sliced = case("mul, bitsliced", lambda: field.mul(x, y), products, "mul", [x.planes, y.planes])
    yield replace(sliced, portable=True)
    if field.n >= PACKED_FROM and clmad.is_used():
        yield replace(sliced, op=f"{sliced.op}, clmad")
    packed = case("mul, packed", lambda: field.mul(a, b), products, "mul", [a, b])
    packed = replace(packed, shortened=lambda cut: partial(field.mul, a[: count - cut], b[: count - cut]))
    yield from on_each_path(packed) if field.n > 16 else [packed]
    if thorough:
        one = field.bitslice(b[0])
        squares = [reference.mul(each, each, field.modulus) for each in firsts]
        multiples = [reference.mul(each, field.tolist(b[0]), field.modulus) for each in firsts]
        yield case("square, bitsliced", lambda: field.square(x), squares, "element", [x.planes])
        yield case("mul by one element, bitsliced", lambda: field.mul(x, one), multiples, "mul", [x.planes])
        yield case("bitslice", lambda: field.bitslice(a), firsts, "element", [a])
        yield case("unbitslice", lambda: field.unbitslice(x), firsts, "element", [x.planes])


def _ghash_case(size: int) -> Case:
    key, message = noise(16), noise(size)

    def check(result: Tensor) -> Verdict:
        """The reference takes over for the last 4 KiB, from the state after three other pieces."""
        cut = max(0, size - 4096) // 48 * 16
        state = gf2.ghash(key, *message[: 3 * cut].chunk(3))
        expected = hashes.ghash(*(bytes(each.tolist()) for each in (key, message[3 * cut :], state)))
        return Verdict(bytes(result.tolist()) == expected)

    def run() -> Tensor:
        return gf2.ghash(key, message)

    return Case("gf2.ghash", describe_bytes(size), run, check, size, "B", size, [message], no_sync=run)
