"""Awkward shapes, each beside its easy twin: as much work, in the shape that suits the op best."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.case import DEVICE, Case, Verdict, describe_bytes, describe_count, noise
from bench.codes import random_elements
from bitwarp import bucket, gf2

_BYTES = 1 << 27


def gf2_cases() -> Iterator[Case]:
    for n in 8, 16, 128, 571:
        yield from _division_cases(gf2.Field(n))
    yield from _matmul_cases(gf2.Field(8), 4096)
    yield from _matmul_cases(gf2.Field(128), 1024)
    a, b = noise(2, 4096, 4096) & 1
    integers = partial(torch._int_mm, a.view(torch.int8), b.view(torch.int8))
    yield _matmul_case(gf2.Field(1), a, b, "4,096 square", {"torch's int8 product": lambda: integers() & 1})
    for n in 1, 8, 16:
        yield from _system_cases(gf2.Field(n), 8192)
    for k, m, size in (10, 4, 64), (10, 4, 33), (4, 2, 16), (223, 32, 1):
        yield from _short_shards_cases(k, m, size)
    yield from (_own_losses_case(stripes) for stripes in (1000, 100_000))


def _case(
    op: str, name: str, run: Callable, check: Callable[[Any], bool], work: int, unit: str, twins: dict
) -> Case:
    return Case(op, name, run, lambda result: Verdict(check(result)), work, unit, None, [], peers=twins)


def _division_cases(field: gf2.Field) -> Iterator[Case]:
    a, b = random_elements(field, 2, count := _BYTES // field.tensor(0).nbytes)
    b[1::100] = 0
    name, twins = f"GF(2^{field.n}), {describe_bytes(_BYTES)}", {"mul": partial(field.mul, a, b)}
    for op, dividend, divisor in ("inv", None, b), ("div", a, b), ("div by one element", a, b[0]):
        call = field.inv if dividend is None else partial(field.div, dividend)

        def check(result: Tensor, divisor: Tensor = divisor, dividend: Tensor | None = dividend) -> bool:
            """Against so few that each is inverted on its own."""
            inverses = field.inv(divisor.expand_as(b)[-1000:].contiguous())
            expected = inverses if dividend is None else field.mul(dividend[-1000:], inverses)
            return torch.equal(result[-1000:], expected)

        yield _case(f"gf2 {op}", name, partial(call, divisor), check, count, "element", twins)


def _matmul_cases(field: gf2.Field, side: int) -> Iterator[Case]:
    """All take the same number of products."""
    a, b = random_elements(field, 2, side, side)
    twins = {"a square one": partial(field.matmul, a, b)}
    yield _matmul_case(field, a, b.transpose(0, 1), f"{side:,} square, b transposed", twins)
    rows = side**3 // 64**2
    tall = random_elements(field, rows, 64), random_elements(field, 64, 64)
    yield _matmul_case(field, *tall, f"{describe_count(rows)} x 64 by 64 x 64", twins)
    for small in side // 16, side // 64:
        left, right = random_elements(field, 2, matrices := (side // small) ** 3, small, small)
        yield _matmul_case(field, left, right, f"{describe_count(matrices)} of {small} square", twins)


def _matmul_case(field: gf2.Field, a: Tensor, b: Tensor, name: str, twins: dict) -> Case:
    limbs = field.tensor(0).ndim

    def check(result: Tensor) -> bool:
        """The last row of each matrix."""
        last = a.select(-2 - limbs, -1).unsqueeze(-1 - limbs)
        return torch.equal(result.select(-2 - limbs, -1), field.dot(last, b, -2))

    work = a.numel() // field.tensor(0).numel() * b.shape[-1 - limbs]
    return _case(
        "gf2 matmul", f"GF(2^{field.n}), {name}", partial(field.matmul, a, b), check, work, "mul", twins
    )


def _system_cases(field: gf2.Field, side: int) -> Iterator[Case]:
    """Triangles with ones on their diagonals have an invertible product. The twin has side^3 / 3 products."""
    square, b = random_elements(field, side, side), random_elements(field, side)
    lower, upper = square.tril().fill_diagonal_(1), square.triu().fill_diagonal_(1)
    a = field.matmul(lower, upper)[torch.randperm(side, device=DEVICE)]
    name, work = f"GF(2^{field.n}), {side:,} square", side**3 // 3
    twins = {"matmul of as many products": partial(field.matmul, a[: side // 3], square)}
    yield _case("gf2 rank", name, partial(field.rank, a), lambda rank: int(rank) == side, work, "mul", twins)

    def solves(x: Tensor) -> bool:
        return not field.add(field.dot(a, x), b).any()

    yield _case("gf2 solve", name, partial(field.solve, a, b), solves, work, "mul", twins)


def _short_shards_cases(k: int, m: int, size: int) -> Iterator[Case]:
    code, data = gf2.ReedSolomon(k, m), noise(stripes := _BYTES // (k * size) & -16, k, size)
    parity = code.encode(data.transpose(0, 1).flatten(1)).view(m, stripes, size).transpose(0, 1)
    shards = torch.cat([data, parity], 1)
    name = f"{k} + {m} shards of {describe_bytes(size)}, {stripes:,} stripes"
    kept, sound = shards[:, m:].contiguous(), torch.arange(stripes, device=DEVICE) > 0
    shards[0, 0, 0] ^= 1
    calls: list[tuple[str, Callable, Tensor, Tensor]] = [
        ("encode", code.encode, data, parity),
        ("decode", partial(code.decode, indices=range(m, k + m)), kept, data),
        ("verify", code.verify, shards, sound),
    ]
    for op, call, given, expected in calls:
        twins = {"one long stripe": partial(call, given.transpose(0, 1).flatten(1).contiguous())}
        run = partial(call, given)
        yield _case(f"gf2 ReedSolomon.{op}", name, run, expected.equal, data.numel(), "B", twins)


def _own_losses_case(stripes: int) -> Case:
    code, data = gf2.ReedSolomon(10, 4), noise(stripes, 10, 1316)
    indices = torch.rand(stripes, 14, device=DEVICE).topk(10).indices
    shards = torch.cat([data, code.encode(data)], 1).take_along_dim(indices[..., None], 1)
    twins = {"the same losses": partial(code.decode, shards, range(4, 14))}
    name, run = (
        f"10 + 4 shards of 1,316 B, {stripes:,} stripes that each lost others",
        partial(code.decode, shards, indices),
    )
    return _case("gf2 ReedSolomon.decode", name, run, data.equal, data.numel(), "B", twins)


def wide_rows_case() -> Case:
    keys = torch.randint(512, (1 << 24,), dtype=torch.int32, device=DEVICE)
    rows = torch.randn(len(keys), 4, device=DEVICE)
    twin = partial(bucket.sort, keys, *rows.T.contiguous())

    def check(result: bucket.Sorted) -> bool:
        return torch.equal(result.payloads[0], torch.stack(twin().payloads, 1))

    name, run = "2^24 rows with a payload of 4 floats", partial(bucket.sort, keys, rows)
    return _case("bucket.sort", name, run, check, len(keys), "row", {"4 payloads": twin})
