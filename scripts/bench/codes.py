"""The jobs that fields are used for: erasure codes, the additive FFT and linear systems."""

import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bench.case import (
    DEVICE,
    ON_GPU,
    Case,
    Options,
    Verdict,
    describe_bytes,
    describe_count,
    noise,
    on_each_path,
)
from bench.report import duration
from bitwarp import gf2
from bitwarp.reference.gf2 import additive, erasure
from bitwarp.reference.gf2.field import total

_CODE = gf2.ReedSolomon(10, 4)
_KEPT = [1, 2, 4, 5, 6, 8, 10, 11, 12, 13]
_CHECKED = 1100  # bytes at each end of a shard


def cases(options: Options, size: int) -> Iterator[Case]:
    length = -(-size // (_CODE.k * 16)) * 16
    yield from itertools.islice(_erasure_cases(length), None if ON_GPU else 1)
    if not ON_GPU:
        yield _solve_case(gf2.Field(8), 4, False)
        yield next(_transform_cases(gf2.Field(8), 1, 64))
        return
    if options.thorough:
        yield from _erasure_cases(length + 1)
    for small in (1 << 16, 1 << 20) if options.page else ():
        yield from _erasure_cases(small)

    for field in gf2.Field(32), gf2.Field(128):
        for case in _transform_cases(field, 1, 1 << 24):
            yield from on_each_path(case) if options.thorough and case.op != "gf2 extend" else [case]
        for shape in [(1 << 12, 1 << 12), (1, 1 << 16)] if options.thorough else []:
            yield next(_transform_cases(field, *shape))
    yield _solve_case(gf2.Field(8), 10, options.thorough)
    yield _solve_case(gf2.Field(16), 1024, options.thorough)
    if options.thorough:
        yield _conversion_case()


def random_elements(field: gf2.Field, *shape: int) -> Tensor:
    zero = field.tensor(0)
    return noise(*shape[:-1], shape[-1] * zero.nbytes).view(field.dtype).view(*shape, *zero.shape)


def _erasure_cases(length: int) -> Iterator[Case]:
    data = noise(_CODE.k, length)
    name = f"{_CODE.k} + {_CODE.m} shards of {describe_bytes(length)}{', an odd length' * (length % 2)}"

    def ends(shards: Tensor) -> Tensor:
        return torch.cat([shards[:, :_CHECKED], shards[:, -_CHECKED:]], 1).cpu()

    def check(parity: Tensor) -> Verdict:
        given = dict(enumerate(map(bytes, ends(data).tolist())))
        rows = erasure.rebuild(given, range(_CODE.k, _CODE.k + _CODE.m), _CODE.k, _CODE.matrix)
        return Verdict(ends(parity).tolist() == list(map(list, rows)))

    encode, traffic = partial(_CODE.encode, data), (_CODE.k + _CODE.m) * length
    yield Case("gf2 ReedSolomon.encode", name, encode, check, data.nbytes, "B", traffic, [data], encode)

    shards = torch.cat([data, encode()])

    def finds_damage(sound: Tensor) -> Verdict:
        shards[-1, -1] ^= 1
        is_found = not _CODE.verify(shards)
        shards[-1, -1] ^= 1
        return Verdict(bool(sound) and is_found)

    verify = partial(_CODE.verify, shards)
    yield Case(
        "gf2 ReedSolomon.verify", name, verify, finds_damage, data.nbytes, "B", traffic, [shards], verify
    )

    kept = shards[_KEPT]
    decode = partial(_CODE.decode, kept, _KEPT)
    name, size = f"{name}, 4 of the data lost", data.nbytes
    yield Case("gf2 ReedSolomon.decode", name, decode, _equals(data), size, "B", 2 * size, [kept], decode)


def _equals(expected: Tensor) -> Callable[[Tensor], Verdict]:
    return lambda result: Verdict(torch.equal(result, expected))


def _value_at(field: gf2.Field, coefficients: Tensor, x: int) -> int:
    """Of the last polynomial, with a product for each coefficient and no butterfly."""
    folded, levels = coefficients[-1], coefficients.shape[1].bit_length() - 1
    for row in reversed(additive.basis(max(levels, x.bit_length()), field.modulus)[:levels]):
        scale = total((value for i, value in enumerate(row) if x >> i & 1), field.n)
        low, high = folded.chunk(2)
        folded = low ^ field.mul(high, field.tensor(scale, DEVICE))
    return field.tolist(folded[0])


def _transform_cases(field: gf2.Field, rows: int, length: int) -> Iterator[Case]:
    a = random_elements(field, rows, length)
    name = f"GF(2^{field.n}), {f'{rows:,} transforms of ' * (rows > 1)}{describe_count(length)} points"

    def check(coefficients: Tensor, values: Tensor) -> Verdict:
        points = [values.shape[1] - 1, *torch.randint(values.shape[1], (2,)).tolist()]
        return Verdict(
            [_value_at(field, coefficients, x) for x in points] == field.tolist(values[-1, points])
        )

    fft, ifft, extend = partial(field.fft, a), partial(field.ifft, a), partial(field.extend, a, 2)
    forwards = Case("gf2 fft", name, fft, partial(check, a), rows * length, "point", 2 * a.nbytes, [a], fft)
    yield forwards
    yield replace(forwards, op="gf2 ifft", run=ifft, no_sync=ifft, check=partial(check, values=a))
    longer = replace(forwards, op="gf2 extend", input=f"{name}, to twice as many", traffic=3 * a.nbytes)
    yield replace(longer, run=extend, no_sync=extend, check=lambda values: check(ifft(), values))


def _solve_case(field: gf2.Field, size: int, with_peer: bool) -> Case:
    a, x = random_elements(field, size, size), random_elements(field, size)
    while field.rank(a) < size:
        a = random_elements(field, size, size)
    b, out = field.matmul(a, x), torch.empty_like(x)

    def check(result: Tensor) -> Verdict:
        has_peer = with_peer and importlib.util.find_spec("galois") is not None
        note = f"galois takes {duration(_time_galois(field, a, b))}" if has_peer else ""
        return Verdict(torch.equal(result, x), note)

    name, solve = f"GF(2^{field.n}), {size:,} x {size:,}", partial(field.solve, a, b)
    return Case(
        "gf2 solve",
        name,
        solve,
        check,
        size**3 // 3,
        "mul",
        None,
        [a, b],
        partial(field.solve_into, out, a, b),
    )


def _time_galois(field: gf2.Field, a: Tensor, b: Tensor) -> float:
    """Its best of a few calls, once it has compiled. A large system takes it seconds, and gets one."""
    theirs = importlib.import_module("galois").GF(2**field.n, irreducible_poly=field.modulus)
    matrix, vector, times = theirs(field.tolist(a)), theirs(field.tolist(b)), [0.0]
    np.linalg.solve(theirs([[1, 2], [3, 4]]), vector[:2])
    while sum(times) < 0.2:
        start = time.perf_counter()
        np.linalg.solve(matrix, vector)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def _conversion_case() -> Case:
    field = gf2.Field(64)
    packed = random_elements(field, 10**6)
    run = partial(field.tensor, field.tolist(packed), DEVICE)
    return Case(
        "gf2 tensor", "GF(2^64), a list of a million ints", run, _equals(packed), 10**6, "element", None, []
    )
