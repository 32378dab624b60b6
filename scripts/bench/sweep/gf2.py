"""Fields of any degree, on operands of any shape. A result is checked against that of a small, dense part."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bench.case import noise
from bench.codes import random_elements
from bench.sweep.draw import Draw, Job
from bitwarp import gf2
from bitwarp.ops.tensors import ceil_div


def _field(draw: Draw) -> tuple[gf2.Field, int, int]:
    """A field, the number of its elements in an operand, and the dimensions of one."""
    field = gf2.Field(draw.setting("n", 8, 13, 16, 32, 64, 128, 163, 256))
    zero = field.tensor(0)
    return field, max(1, draw.size // zero.nbytes), zero.ndim


def _by_rows(call: Callable[..., Tensor], *operands: Tensor) -> Job:
    """For a call whose last row of results depends on the operands' last rows alone.

    The check has that row twice, so that it isn't the same call even if there is only one.
    """
    last = [torch.cat([each[-1:]] * 2).contiguous() for each in operands]
    return Job(partial(call, *operands), lambda result: torch.equal(result[-1], call(*last)[0]))


def _unary(name: str, draw: Draw) -> Job:
    field, count, limbs = _field(draw)
    a = random_elements(field, *draw.split("columns", count, 4096, 3, 33, 1001))
    call = partial(field.pow, exponent=0x1234) if name == "pow" else getattr(field, name)
    return _by_rows(call, draw.lay_out(a, limbs))


def _binary(name: str, draw: Draw) -> Job:
    field, count, limbs = _field(draw)
    a, b = random_elements(field, 2, *draw.split("columns", count, 4096, 3, 33, 1001))
    parts = {"whole": b, "a row": b[:1], "a column": b[:, :1], "one element": b[:1, :1]}
    call = partial(gf2.clmul, n=field.n) if name == "clmul" else getattr(field, name)
    return _by_rows(call, draw.lay_out(a, limbs), parts[draw.trait("b", *parts)].contiguous())


def _bitsliced(draw: Draw) -> Job:
    """There and back, with a product between."""
    field, count, limbs = _field(draw)
    a, b = random_elements(field, 2, *draw.split("columns", count, 4096, 3, 33, 1001))
    a = draw.lay_out(a, limbs)

    def run() -> Tensor:
        return field.unbitslice(field.mul(field.bitslice(a), field.bitslice(b)))

    return Job(run, lambda result: torch.equal(result, field.mul(a, b)))


def _fold(name: str, draw: Draw) -> Job:
    field, count, limbs = _field(draw)
    a, b = random_elements(field, 2, *draw.split("terms", count, 4096, 2, 7, 100, count // 4))
    calls: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "sum": lambda a, b: field.sum(a, 1),
        "dot": partial(field.dot, dim=1),
        "evaluate": lambda a, b: field.evaluate(a, b[:, 0]),
    }
    return _by_rows(calls[name], draw.lay_out(a, limbs), b)


def _transform(name: str, draw: Draw) -> Job:
    """Its work grows with the logarithm of the length, which the twin therefore shares."""
    field, count, limbs = _field(draw)
    length = 1 << min(draw.setting("levels", 2, 6, 12, 20), field.n - 1, count.bit_length() - 1)
    call = partial(field.extend, factor=2) if name == "extend" else getattr(field, name)
    return _by_rows(call, draw.lay_out(random_elements(field, count // length, length), limbs))


def _matmul(draw: Draw) -> Job:
    """Every shape takes the products of the square one."""
    field, count, limbs = _field(draw)
    side = 1 << max(0, count.bit_length() - 5) // 2
    small, long = min(side, 64), side**3 // min(side, 64) ** 2
    shapes = {
        "square": (1, side, side, side),
        "odd": (1, side + 1, side + 1, side + 1),
        "tall": (1, long, small, small),
        "wide": (1, small, small, long),
        "deep": (1, small, long, small),
        "batched": (long // small, small, small, small),
    }
    batch, rows, depth, columns = shapes[draw.trait("shape", *shapes)]
    a = random_elements(field, batch, rows, depth)
    b = draw.lay_out(random_elements(field, batch, depth, columns), limbs)
    return Job(
        partial(field.matmul, a, b), lambda y: torch.equal(y[-1, -1], field.dot(a[-1, -1, :, None], b[-1], 0))
    )


def _system(name: str, draw: Draw) -> Job:
    """Triangles with ones on their diagonals have a product that is invertible."""
    field, count, limbs = _field(draw)
    largest = 1 << max(0, count.bit_length() - 7) // 2
    _, side = draw.split("side", largest, largest, 50, 200)
    factor = random_elements(field, round((largest / side) ** 3), side, side)
    places = torch.arange(side, device=factor.device)
    factor[:, places[:, None] < places] = 0
    factor[:, places, places] = field.tensor(1, factor.device)
    a, rank = field.matmul(factor, factor.transpose(1, 2)), side
    if name == "rank" and draw.trait("columns", "independent", "each twice") == "each twice":
        a, rank = a[:, :, places // 2], ceil_div(side, 2)
    a, b = draw.lay_out(a, limbs), field.square(random_elements(field, len(a), side, 1))
    if name == "rank":
        return Job(partial(field.rank, a), lambda ranks: bool((ranks == rank).all()))
    return Job(partial(field.solve, a, b), lambda x: torch.equal(field.matmul(a, x), b))


def _erasures(name: str, draw: Draw) -> Job:
    code = gf2.ReedSolomon(*draw.setting("k, m", (10, 4), (4, 2), (17, 3), (223, 32)))
    stripes, length = draw.split("shard bytes", draw.size // code.k, 1 << 16, 1, 16, 100, 1316, 65537)
    data = noise(stripes, code.k, length)
    if name == "encode":
        return _by_rows(code.encode, draw.lay_out(data))
    shards = draw.lay_out(torch.cat([data, code.encode(data)], 1))
    if name == "verify":
        (damaged := shards[-1].clone())[0, -1] ^= 1
        return Job(partial(code.verify, shards), lambda sound: bool(sound.all() and not code.verify(damaged)))
    if draw.trait("losses", "the same", "each stripe's own") == "the same":
        return Job(partial(code.decode, shards[:, code.m :], range(code.m, code.k + code.m)), data.equal)
    kept = torch.rand(shards.shape[:2], device=data.device).topk(code.k).indices
    return Job(partial(code.decode, shards.take_along_dim(kept[..., None], 1), kept), data.equal)


def _hash(call: Callable[..., Tensor], draw: Draw) -> Job:
    key, message = noise(16), draw.data(draw.size)
    parts = draw.lay_out(message).split(16 * ceil_div(draw.size, 16 * draw.trait("parts", 1, 3, 16)))
    first, second = message.tensor_split([16 * ceil_div(draw.size, 32)])  # as no draw splits it
    return Job(
        partial(call, key, *parts), lambda result: result.equal(call(key, second, state=call(key, first)))
    )


JOBS: dict[str, Callable[[Draw], Job]] = {
    **{name: partial(_unary, name) for name in ("square", "inv", "pow")},
    **{name: partial(_binary, name) for name in ("add", "mul", "div", "clmul")},
    "bitslice, mul and unbitslice": _bitsliced,
    **{name: partial(_fold, name) for name in ("sum", "dot", "evaluate")},
    **{name: partial(_transform, name) for name in ("fft", "ifft", "extend")},
    "matmul": _matmul,
    **{name: partial(_system, name) for name in ("rank", "solve")},
    **{f"ReedSolomon.{name}": partial(_erasures, name) for name in ("encode", "verify", "decode")},
    **{call.__name__: partial(_hash, call) for call in (gf2.ghash, gf2.polyval)},
}
