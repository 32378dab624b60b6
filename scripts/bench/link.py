"""Both ends of a link: on generated traffic of which half was seen before, on chains, and on a capture."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from bench.case import DEVICE, ON_GPU, Case, Verdict, describe_bytes, describe_count, noise
from bitwarp import rabin
from bitwarp.reference import redundancy as reference

Batch = tuple[Tensor, Tensor]

_BATCHES = 8 if ON_GPU else 2
_STORE_SIZES = (1 << 20, 1 << 24, 1 << 28) if ON_GPU else (1 << 10, 1 << 16)
_CAPTURE_BATCHES = 256 if ON_GPU else 3
"""At most. The repeats within a batch are found whatever the store's size."""


def cases(offsets: Tensor, count: str) -> Iterator[Case]:
    """Each batch has packets of these sizes. Every other one comes from the batch before, or from its own.

    The store holds two batches, so it wraps. The first batch can only repeat itself.
    """
    size = int(offsets[-1])
    for source, own in ("an earlier batch", False), ("their own batch", True):
        batches = [_half_seen(offsets, None)]
        while len(batches) < _BATCHES:
            batches.append(_half_seen(offsets, None if own else batches[-1]))
        yield from _link_cases(batches, 2 * size, f"{count} packets a batch, half seen in {source}")
        if not ON_GPU:
            return


def _half_seen(offsets: Tensor, earlier: Batch | None) -> Batch:
    """The packets with even numbers are new. Each is followed by one of those, or of an earlier batch's."""
    fresh = offsets.diff()[::2]
    data = noise(int(fresh.sum()))
    starts = fresh.cumsum(0) - fresh
    if earlier is None:
        chosen = (torch.rand(len(fresh), device=DEVICE) * torch.arange(len(fresh), device=DEVICE)).long()
        old_starts, old_sizes = starts[chosen], fresh[chosen]
    else:
        chosen = 2 * torch.randperm(len(fresh), device=DEVICE)
        old_starts, old_sizes = len(data) + earlier[1][chosen], earlier[1].diff()[chosen]
        data = torch.cat([data, earlier[0]])
    starts, sizes = (torch.stack(pair, 1).flatten() for pair in ((starts, old_starts), (fresh, old_sizes)))
    bounds = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    shifts = (starts - bounds[:-1]).repeat_interleave(sizes)
    return data[shifts + torch.arange(len(shifts), device=DEVICE)], bounds


def chain_cases(packets: int = 1 << 14, size: int = 1400) -> Iterator[Case]:
    """Each packet is the one before with a byte changed. Its twin is as many random packets."""
    offsets, changed = torch.arange(packets + 1, device=DEVICE) * size, torch.randint(size, (packets,))
    steps = torch.zeros(packets, size, dtype=torch.uint8, device=DEVICE)
    steps[0] = noise(size)
    steps[torch.arange(packets), changed] += 1
    batch = steps.cumsum(0, dtype=torch.uint8).flatten(), offsets
    decoder = rabin.Decoder(len(batch[0]), DEVICE)

    def encode(data: Tensor) -> Batch:
        return rabin.Encoder(decoder.store_bytes, DEVICE).encode(data, offsets)

    def decode(wire: Batch) -> Batch:
        decoder.reset(0)
        return decoder.decode(*wire)

    def check(got: Batch) -> Verdict:
        return Verdict(all(map(torch.equal, got, batch)))

    twins: dict = {"random packets": partial(decode, encode(noise(packets * size)))}
    wires = {"as encoded": encode(batch[0]), "copied from the last": _deepest(batch[0], changed.tolist())}
    for how, wire in wires.items():
        name = f"{describe_count(packets)} packets, each the last with a byte changed, {how}"
        run = partial(decode, wire)
        yield Case("rabin.Decoder.decode", name, run, check, packets * size, "B", None, [], peers=twins)


def _deepest(data: Tensor, changed: list[int]) -> Batch:
    """The wire in which all but the changed byte comes from the packet before."""
    packets = [row.tobytes() for row in data.view(len(changed), -1).cpu().numpy()]
    size = len(packets[0])
    matches = [
        [reference.Match(start, stop, size) for start, stop in ((0, at), (at + 1, size)) if start < stop]
        for at in changed[1:]
    ]
    wire = reference.write(packets, [[], *matches], reference.End(bytearray(1), [0, 0, 0, 0]))
    offsets = torch.tensor([0, *itertools.accumulate(map(len, wire))], device=DEVICE)
    return torch.frombuffer(bytearray().join(wire), dtype=torch.uint8).to(DEVICE), offsets


def capture_cases(data: Tensor, offsets: Tensor, name: str) -> Iterator[Case]:
    step = -(-(len(offsets) - 1) // _CAPTURE_BATCHES)
    bounds = [offsets[first : first + step + 1] for first in range(0, len(offsets) - 1, step)]
    batches = [(data[each[0] : each[-1]].clone(), each - each[0]) for each in bounds]
    for store_bytes in _STORE_SIZES:
        yield from _link_cases(batches, store_bytes, f"{name}, store of {describe_bytes(store_bytes)}")


def _link_cases(batches: list[Batch], store_bytes: int, name: str) -> Iterator[Case]:
    """A run resets its end and takes every batch in turn. The time is that of one."""
    encoder, decoder = rabin.Encoder(store_bytes, DEVICE), rabin.Decoder(store_bytes, DEVICE)

    def run(end: rabin.Encoder | rabin.Decoder, inputs: list[Batch]) -> list[Batch]:
        end.reset(0)
        return list(itertools.starmap(end.encode if isinstance(end, rabin.Encoder) else end.decode, inputs))

    def same(results: list[Batch], expected: list[Batch]) -> bool:
        return all(map(torch.equal, itertools.chain(*results), itertools.chain(*expected)))

    wires = run(encoder, batches)
    plain, sent = (sum(len(data) for data, _ in each) for each in (batches, wires))
    saved = f"{plain - sent:,} of {plain:,} bytes saved ({1 - sent / plain:.1%})"
    for op, call, check in (
        ("Encoder.encode", partial(run, encoder, batches), lambda got: Verdict(same(got, wires), saved)),
        ("Decoder.decode", partial(run, decoder, wires), lambda got: Verdict(same(got, batches))),
    ):
        size, traffic = (
            plain // len(batches),
            (plain + min(plain, len(batches) * store_bytes) + sent) // len(batches),
        )
        yield Case(f"rabin.{op}", name, call, check, size, "B", traffic, [], calls=len(batches))
