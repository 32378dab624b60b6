"""Fingerprinting packets of 32 to 1,459 bytes, chunking, and finding duplicates."""

import bisect
import importlib.util
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench import captures, digests, files, link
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
from bitwarp import rabin
from bitwarp.reference import rabin as reference

_POLY, _WINDOW, _MASK_BITS = 0xBFE6B8A5BF378D83, 32, 8
_CHUNK_POLY, _CHUNK_WINDOW = 0x3DA3358B4DC173, 64
_CHUNK_SIZES = {"restic's sizes": (20, 512 << 10, 8 << 20), "8 KiB average": (12, 4 << 10, 64 << 10)}
_PACKETS_PER_BATCH = 1 << 16
_CHECK_BYTES = 1 << 26


def cases(options: Options) -> Iterator[Case]:
    if options.file:
        yield from _file_cases(options.file)
        return
    powers = range(8, 21, 3) if options.page else (14, 20)
    for packets in options.sizes([1 << power for power in powers], 32):
        offsets = _offsets(packets)
        data, name = noise(int(offsets[-1])), f"{describe_count(packets)} packets"
        yield from on_each_path(_fingerprints_case(data, offsets, name))
    if ON_GPU:
        yield from _pipeline_cases(data, offsets, name)
    if ON_GPU or options.thorough:
        twice = torch.cat([offsets, len(data) + offsets[1:]])
        yield _duplicates_case(data.repeat(2), twice, f"{name}, twice")
        data = noise(1 << 30) if ON_GPU and not options.size else data
        yield from _chunk_cases(data, describe_bytes(len(data)))
    if ON_GPU and options.thorough and not options.size:
        yield from _regular_chunk_cases(data[: 1 << 28])
    for packets in options.sizes([1 << 10, 1 << 14, 1 << 18] if options.page else [1 << 18], 8):
        yield from link.cases(_offsets(packets), describe_count(packets))
    if options.page and ON_GPU:
        yield from link.chain_cases()
    if ON_GPU and options.thorough and not options.size:
        yield from captures.cases()
    yield from digests.cases(options)


def _file_cases(path: Path) -> Iterator[Case]:
    """A capture gives its payloads. Any other file is cut into packets, and into chunks."""
    if capture := files.read_capture(path):
        data, offsets, name = capture
    else:
        data, name = files.read_bytes(path)
        offsets, name = _offsets(len(data) // 32 + 1), f"{name}, {describe_bytes(len(data))}"
        offsets = offsets[: int((offsets < len(data)).sum()) + 1].clamp(max=len(data))
    yield from on_each_path(_fingerprints_case(data, offsets, name))
    if capture:
        yield _duplicates_case(data, offsets, name)
        yield from link.capture_cases(data, offsets, name)
    else:
        yield from _chunk_cases(data, name)


def _offsets(packets: int) -> Tensor:
    return torch.nn.functional.pad(torch.randint(32, 1460, (packets,), device=DEVICE).cumsum(0), (1, 0))


def _fingerprints_case(data: Tensor, offsets: Tensor, name: str) -> Case:
    values, ends = _every_hit(data, _POLY, _WINDOW, _MASK_BITS)
    packet = torch.searchsorted(offsets, ends, right=True) - 1
    positions = ends - offsets[packet]
    inside = positions >= _WINDOW - 1
    shares = torch.searchsorted(packet[inside], torch.arange(len(offsets), device=DEVICE))
    expected = rabin.Fingerprints(values[inside], positions[inside], shares)
    out = rabin.Fingerprints(*map(torch.empty_like, expected))

    def shortened(cut: int) -> Callable[[], rabin.Fingerprints]:
        kept = offsets[: len(offsets) - cut % (len(offsets) // 4 + 1)]
        return partial(rabin.fingerprints, data[: int(kept[-1])], kept)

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
        shortened=shortened,
    )


def _pipeline_cases(data: Tensor, offsets: Tensor, name: str) -> Iterator[Case]:
    bounds = [
        offsets[i : i + _PACKETS_PER_BATCH + 1].cpu() for i in range(0, len(offsets) - 1, _PACKETS_PER_BATCH)
    ]
    batches = [
        (data[each[0] : each[-1]].cpu().pin_memory(), (each - each[0]).pin_memory()) for each in bounds
    ]
    expected = rabin.fingerprints(data, offsets)

    def check(results: Sequence[rabin.Fingerprints]) -> Verdict:
        """The results are those of the last batches."""
        first = int(expected.offsets[(len(batches) - len(results)) * _PACKETS_PER_BATCH])
        parts = (torch.cat([result[i] for result in results]).to(DEVICE) for i in range(2))
        return Verdict(all(torch.equal(part, expected[i][first:]) for i, part in enumerate(parts)))

    copy = {"host-to-device copy": lambda: [each.to(DEVICE, non_blocking=True) for each, _ in batches]}
    for fate, kept in {"used in turn": 1, "all kept": None}.items():
        yield Case(
            f"rabin.pipeline, results {fate}",
            f"{name} in {len(batches)} pinned batches",
            lambda kept=kept: deque(rabin.pipeline(batches), kept),  # type: ignore[misc]
            check,
            *(len(data), "B", None, []),
            peers=copy,
        )


def _duplicates_case(data: Tensor, offsets: Tensor, name: str) -> Case:
    expected = reference.duplicates(data.cpu().numpy().tobytes(), offsets.tolist())
    note, out = f"{len(set(expected)):,} distinct", torch.empty_like(offsets[1:])
    return Case(
        "rabin.duplicates",
        name,
        lambda: rabin.duplicates(data, offsets),
        lambda firsts: Verdict(firsts.tolist() == expected, note),
        *(len(data), "B", len(data), [data, offsets]),
        no_sync=lambda: rabin.duplicates_into(out, data, offsets),
    )


def _regular_chunk_cases(random: Tensor) -> Iterator[Case]:
    """Data in which chains of cuts from different starts don't soon meet, beside as many random bytes."""
    record, image = noise(1500), random.clone()
    while not len(_every_hit(record, _CHUNK_POLY, _CHUNK_WINDOW, 12)[0]):  # with none, it is easy
        record = noise(1500)
    image.view(-1, 1 << 20)[:, 64 << 10 :] = 0
    records = record.repeat(len(random) // len(record) + 1)[: len(random)]
    for kind, data in {"a record of 1,500 B repeated": records, "64 KiB in each MiB of zeros": image}.items():
        yield from _chunk_cases(data, f"{describe_bytes(len(data))}, {kind}", random)


def _chunk_cases(data: Tensor, name: str, twin: Tensor | None = None) -> Iterator[Case]:
    values, places = _every_hit(
        data, _CHUNK_POLY, _CHUNK_WINDOW, min(each[0] for each in _CHUNK_SIZES.values())
    )
    for label, (mask_bits, shortest, longest) in _CHUNK_SIZES.items():
        hits = places[values % (1 << mask_bits) == 0].cpu().numpy() + 1
        ends = [0]
        while ends[-1] < len(data):
            i = bisect.bisect_left(hits, ends[-1] + shortest)
            ends.append(int(min(*hits[i : i + 1], ends[-1] + longest, len(data))))
        case = _chunk_case(data, ends[1:], f"{name}, {label}", mask_bits, shortest, longest)
        if twin is None:
            yield from on_each_path(case)
        else:
            easy = partial(rabin.chunk, twin, mask_bits=mask_bits, min_size=shortest, max_size=longest)
            yield replace(case, peers={"random bytes": easy})


def _chunk_case(
    data: Tensor, expected: list[int], name: str, mask_bits: int, shortest: int, longest: int
) -> Case:
    options: dict[str, Any] = {"mask_bits": mask_bits, "min_size": shortest, "max_size": longest}
    out, count = torch.tensor(expected, device=DEVICE), torch.tensor(0, device=DEVICE)
    peers = {}
    if ON_GPU and importlib.util.find_spec("pyfastcdc"):
        average, on_host = shortest + (1 << mask_bits), data.cpu().numpy().data
        # Its package would fall back to plain Python. The strongest normalization skips the most bytes.
        compiled = importlib.import_module("pyfastcdc.cy").FastCDC
        chunker = compiled(average, min_size=shortest, max_size=longest, normalized_chunking=3)
        peers["pyfastcdc, one core"] = lambda: [each.length for each in chunker.cut_buf(on_host)]
    return Case(
        "rabin.chunk",
        name,
        lambda: rabin.chunk(data, **options),
        lambda ends: Verdict(ends.tolist() == expected, f"{len(expected):,} chunks"),
        *(len(data), "B", len(data), [data]),
        no_sync=lambda: rabin.chunk_into(out, count, data, **options),
        peers=peers,
    )


def _every_hit(data: Tensor, poly: int, window: int, mask_bits: int) -> tuple[Tensor, Tensor]:
    """The fingerprint and last byte of each hit, in plain torch: a window is the sum of its bytes' terms."""
    terms = [
        [reference.fingerprint(bytes([b]) + bytes(age), poly) for b in range(256)] for age in range(window)
    ]
    padded, tables = torch.nn.functional.pad(data, (window - 1, 0)), torch.tensor(terms[::-1], device=DEVICE)
    values, ends = [], []
    for first in range(0, len(data), _CHECK_BYTES):
        windows = padded[first : first + _CHECK_BYTES + window - 1].int().unfold(0, window, 1)
        value = tables.new_zeros(len(windows))
        for table, column in zip(tables, windows.T, strict=True):
            value ^= table[column]
        hits = (value % (1 << mask_bits) == 0).nonzero()[:, 0]
        values.append(value[hits])
        ends.append(first + hits)
    return torch.cat(values), torch.cat(ends)
