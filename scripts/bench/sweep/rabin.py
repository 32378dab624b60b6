"""Packets and files of any size and content. Most results are checked against those of a part."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bench.case import DEVICE, noise
from bench.sweep.draw import Draw, Job
from bitwarp import rabin
from bitwarp.reference import rabin as reference

_LONGEST = 1 << 40


def _packets(draw: Draw, *sizes: int) -> tuple[Tensor, Tensor]:
    count, size = draw.split("packet bytes", draw.size, *sizes)
    return draw.lay_out(draw.data(count * size)), torch.arange(count + 1, device=DEVICE) * size


def _last_packets(data: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The last quarter of them, as a batch of its own."""
    kept = offsets[(len(offsets) - 1) * 3 // 4 :]
    return data[int(kept[0]) :].clone(), kept - kept[0]


def _fingerprints(draw: Draw) -> Job:
    """A run of equal bytes may hit at every byte, so the twin shares a cap on each packet's hits."""
    batch = _packets(draw, 1460, 100, 9000, 1 << 16)
    call = partial(rabin.fingerprints, window=draw.trait("window", 32, 7, 48, 64), max_per_packet=16)

    def check(result: rabin.Fingerprints) -> bool:
        part = call(*_last_packets(*batch))
        return torch.equal(result.values[int(result.offsets[-len(part.offsets)]) :], part.values)

    return Job(partial(call, *batch), check)


def _chunks(call: Callable[..., Tensor], draw: Draw) -> Job:
    data, offsets = _packets(draw, _LONGEST, 5000, 1 << 20)

    def check(ends: Tensor) -> bool:
        """The first half of the first file has the same cuts, but for its last."""
        cuts = call(data[: int(offsets[1]) // 2].clone())[:-1]
        return torch.equal(ends[: len(cuts)], cuts) and bool(torch.isin(offsets[1:], ends).all())

    return Job(partial(call, data, offsets=offsets if len(offsets) > 2 else None), check)


def _chunk(draw: Draw) -> Job:
    bits = draw.setting("mask_bits", 12, 16, 20)
    return _chunks(partial(rabin.chunk, mask_bits=bits, min_size=1 << bits - 1, max_size=8 << bits), draw)


def _digests(draw: Draw) -> Job:
    batch = _packets(draw, 1 << 16, 64, 1025, 5000, draw.size // 4)
    part = rabin.digests(*_last_packets(*batch))
    return Job(partial(rabin.digests, *batch), lambda found: torch.equal(found[-len(part) :], part))


def _duplicates(draw: Draw) -> Job:
    data, offsets = _packets(draw, 1460, 100, 1 << 16, 1 << 22)

    def check(firsts: Tensor) -> bool:
        return firsts.tolist() == reference.duplicates(data.cpu().numpy().tobytes(), offsets.tolist())

    return Job(partial(rabin.duplicates, data, offsets), check)


def _link(draw: Draw) -> Job:
    """Both ends in turn, each with a store too small to remember the last call."""
    batch, store = _packets(draw, 1460, 40, 9000, 1 << 20), max(64, draw.size >> 10)
    encoder, decoder = rabin.Encoder(store, DEVICE), rabin.Decoder(store, DEVICE)
    return Job(lambda: decoder.decode(*encoder.encode(*batch)), lambda got: all(map(torch.equal, got, batch)))


def _index(draw: Draw) -> Job:
    count = max(1, draw.size // 32)
    distinct = max(1, count // draw.trait("copies", 1, 10, 10_000, _LONGEST))
    digests = draw.lay_out(noise(distinct, 32)[torch.arange(count, device=DEVICE) % distinct])

    def run() -> Tensor:
        (index := rabin.Index(DEVICE)).add(digests)
        return index.find(digests)

    return Job(run, lambda found: torch.equal(found, torch.arange(count, device=DEVICE) % distinct))


JOBS: dict[str, Callable[[Draw], Job]] = {
    "fingerprints": _fingerprints,
    "chunk": _chunk,
    "xet_chunks": partial(_chunks, rabin.xet_chunks),
    "digests": _digests,
    "duplicates": _duplicates,
    "Encoder and Decoder": _link,
    "Index.add and find": _index,
}
