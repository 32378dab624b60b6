"""Multiplying random elements of the default fields, bitsliced and packed."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bench.case import DEVICE, ON_GPU, Case, Options, Verdict, describe_bytes
from bitwarp import gf2
from bitwarp.reference.gf2 import field as reference

_CHECKED = 512


def cases(options: Options) -> Iterator[Case]:
    (size,) = options.sizes([1 << 28], 4096)
    for field in [gf2.Field(n) for n in options.fields or ([32, 64, 128] if ON_GPU else [32])]:
        yield from _field_cases(field, size)


def _field_cases(field: gf2.Field, size: int) -> Iterator[Case]:
    zero = field.tensor(0)
    count = max(1, size // zero.nbytes)
    noise = torch.randint(256, (2, count * zero.nbytes), dtype=torch.uint8, device=DEVICE)
    a, b = noise.view(field.dtype).view(2, count, *zero.shape)
    sample = torch.cat([torch.randint(count, (_CHECKED,)), torch.tensor([0, count - 1])]).to(DEVICE)
    pairs = zip(field.tolist(a[sample]), field.tolist(b[sample]), strict=True)
    expected = [reference.mul(x, y, field.modulus) for x, y in pairs]

    def check(product: Tensor | gf2.Bitsliced) -> Verdict:
        packed = field.unbitslice(product) if isinstance(product, gf2.Bitsliced) else product
        return Verdict(field.tolist(packed[sample]) == expected)

    name = f"GF(2^{field.n}), {describe_bytes(a.nbytes)}"
    x, y = field.bitslice(a), field.bitslice(b)
    yield Case(
        "gf2 mul, bitsliced",
        name,
        lambda: field.mul(x, y),
        check,
        count,
        "mul",
        3 * x.planes.nbytes,
        [x.planes, y.planes],
    )
    yield Case("gf2 mul, packed", name, lambda: field.mul(a, b), check, count, "mul", 3 * a.nbytes, [a, b])
