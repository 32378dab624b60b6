"""Tensors of any type, content and number, and streams of symbols. Each is checked by a round trip."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bench.sweep.draw import Draw, Job
from bitwarp import vlc


def _bytes_of(tensors: list[Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in tensors]).view(torch.uint8)


def _blobs(name: str, draw: Draw) -> Job:
    dtype = draw.trait(
        "dtype", torch.bfloat16, torch.uint8, torch.half, torch.float, torch.long, torch.cfloat
    )
    rows, columns = draw.split("columns", draw.size // dtype.itemsize, 4096, 3, 1001)
    values = (draw.data(rows * columns) * 0.37).to(dtype).view(rows, columns)
    tensors = [draw.lay_out(each) for each in values.chunk(draw.trait("tensors", 1, 16, 256))]
    if name == "compress":
        run = partial(vlc.compress, tensors)
        return Job(run, lambda blobs: torch.equal(_bytes_of(vlc.decompress(blobs)), _bytes_of([values])))
    run = partial(vlc.decompress, vlc.compress(tensors))
    return Job(run, lambda found: torch.equal(_bytes_of(found), _bytes_of([values])))


def _stream(name: str, draw: Draw) -> Job:
    dtype = draw.setting("dtype", torch.uint8, torch.int16, torch.int32, torch.int64)
    symbols = draw.lay_out(draw.data(max(1, draw.size // dtype.itemsize)).to(dtype))
    build = partial(vlc.Codebook.from_data, symbols, max_length=draw.trait("max_length", 11, 8, 15))
    encoded = vlc.encode(symbols, book := build())

    def decodes(encoded: vlc.Encoded, book: vlc.Codebook = book) -> bool:
        return torch.equal(vlc.decode(encoded, book).to(dtype), symbols)

    return {
        "Codebook.from_data": Job(build, lambda found: decodes(vlc.encode(symbols, found), found)),
        "encode": Job(partial(vlc.encode, symbols, book), decodes),
        "decode": Job(partial(vlc.decode, encoded, book), symbols.equal),
        "Encoded.from_stream": Job(
            partial(vlc.Encoded.from_stream, encoded.stream, book, len(symbols)), decodes
        ),
    }[name]


JOBS: dict[str, Callable[[Draw], Job]] = {
    **{name: partial(_blobs, name) for name in ("compress", "decompress")},
    **{
        name: partial(_stream, name)
        for name in ("Codebook.from_data", "encode", "decode", "Encoded.from_stream")
    },
}
