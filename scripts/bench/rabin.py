"""Fingerprinting packets of 32 to 1,459 bytes, with the default polynomial, window and mask."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bench import files
from bench.case import DEVICE, Case, Options, Verdict, describe_bytes, describe_count
from bitwarp import rabin
from bitwarp.reference import rabin as reference

_POLY, _WINDOW, _MASK = 0xBFE6B8A5BF378D83, 32, 0xFF
_CHECK_BYTES = 1 << 26


def cases(options: Options) -> Iterator[Case]:
    if options.file:
        data, name = files.read_bytes(options.file)
        offsets = _offsets(len(data) // 32 + 1)
        offsets = offsets[: int((offsets < len(data)).sum()) + 1].clamp(max=len(data))
        yield _case(data, offsets, f"{name}, {describe_bytes(len(data))}")
        return
    for packets in options.sizes([1 << 14, 1 << 20], 32):
        offsets = _offsets(packets)
        data = torch.randint(256, (int(offsets[-1]),), dtype=torch.uint8, device=DEVICE)
        yield _case(data, offsets, f"{describe_count(packets)} packets")


def _offsets(packets: int) -> Tensor:
    return torch.nn.functional.pad(torch.randint(32, 1460, (packets,), device=DEVICE).cumsum(0), (1, 0))


def _case(data: Tensor, offsets: Tensor, name: str) -> Case:
    values, ends = _every_hit(data)
    packet = torch.searchsorted(offsets, ends, right=True) - 1
    positions = ends - offsets[packet]
    inside = positions >= _WINDOW - 1
    shares = torch.searchsorted(packet[inside], torch.arange(len(offsets), device=DEVICE))
    expected = rabin.Fingerprints(values[inside], positions[inside], shares)
    out = rabin.Fingerprints(*map(torch.empty_like, expected))
    return Case(
        "rabin.fingerprints",
        name,
        lambda: rabin.fingerprints(data, offsets),
        lambda result: Verdict(all(map(torch.equal, result, expected)), f"{len(result.values):,} kept"),
        work=len(data),
        unit="B",
        traffic=len(data) + offsets.nbytes + sum(part.nbytes for part in expected),
        inputs=[data, offsets],
        no_sync=lambda: rabin.fingerprints_into(out, data, offsets),
    )


def _every_hit(data: Tensor) -> tuple[Tensor, Tensor]:
    """The fingerprint and last byte of each hit, in plain torch: a window is the sum of its bytes' terms."""
    terms = [
        [reference.fingerprint(bytes([b]) + bytes(age), _POLY) for b in range(256)] for age in range(_WINDOW)
    ]
    padded, tables = torch.nn.functional.pad(data, (_WINDOW - 1, 0)), torch.tensor(terms[::-1], device=DEVICE)
    values, ends = [], []
    for first in range(0, len(data), _CHECK_BYTES):
        windows = padded[first : first + _CHECK_BYTES + _WINDOW - 1].int().unfold(0, _WINDOW, 1)
        value = tables.new_zeros(len(windows))
        for table, column in zip(tables, windows.T, strict=True):
            value ^= table[column]
        hits = ((value & _MASK) == 0).nonzero()[:, 0]
        values.append(value[hits])
        ends.append(first + hits)
    return torch.cat(values), torch.cat(ends)
