"""BLAKE3, the index of digests, Xet's hash, and the whole job on a folder."""

import importlib
import importlib.util
import itertools
import os
import random
import runpy
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.case import DEVICE, ON_GPU, Case, Options, Verdict, describe_bytes, describe_count, noise
from bitwarp import rabin
from bitwarp.reference import blake3, xet

_EXAMPLE = Path(__file__).parents[2] / "examples" / "deduplicate.py"
_FILES, _MEAN_FILE = 12_000, 90_000
_SAMPLED = 20  # ranges that the reference checks, where the blake3 package is missing


def cases(options: Options) -> Iterator[Case]:
    if not ON_GPU:
        yield _digests_case(noise(3000), 100, 1500, "packets")
        yield _index_case(64)
    elif not options.size:
        data = noise(1 << 30)
        yield _digests_case(data, 32 << 10, 96 << 10, "chunks of about 64 KiB")
        if options.thorough:
            yield from _thorough_cases(data)
        else:
            yield _index_case(1 << 24)


def _thorough_cases(data: Tensor) -> Iterator[Case]:
    for size in 1 << 20, 1 << 24, len(data):
        yield _digests_case(data[:size], size, size, "one range")
    yield _digests_case(data, 32, 1459, "packets of 32 to 1,459 bytes")
    yield from (_index_case(1 << power) for power in (14, 24))
    yield _roomy_index_case(data.view(-1, 32), 1 << 14)
    with tempfile.TemporaryDirectory() as folder:
        data.cpu().numpy().tofile(path := Path(folder, "file"))
        yield _xet_case(data, path)
        yield _stream_case(data, path.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        yield _folder_case(data.cpu().numpy().data, Path(folder))


def _optional(name: str) -> Any:
    return importlib.util.find_spec(name) and importlib.import_module(name)


def _digests_case(data: Tensor, shortest: int, longest: int, name: str) -> Case:
    sizes = torch.randint(shortest, longest + 1, (len(data) // shortest,), device=DEVICE)
    offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    offsets, content = offsets[offsets <= len(data)], data.cpu().numpy().data
    ranges = [content[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
    out, package = data.new_empty((len(ranges), 32)), _optional("blake3")
    peers: dict[str, Any] = {}

    def on_all_cores(part: memoryview) -> bytes:
        return package.blake3(part, max_threads=package.blake3.AUTO).digest()

    def check(digests: Tensor) -> Verdict:
        rows = list(map(bytes, digests.cpu().numpy()))
        if package:
            return Verdict(rows == [package.blake3(each).digest() for each in ranges])
        short = [i for i, each in enumerate(ranges) if len(each) < 1 << 21][:_SAMPLED]
        return Verdict(
            all(rows[i] == blake3.digest(bytes(ranges[i])) for i in short), f"{len(short)} checked"
        )

    if package and ON_GPU:  # its best case, whatever ours is: all the bytes as one range
        peers["blake3 on all cores, one range"] = partial(on_all_cores, content)
    return Case(
        "rabin.digests",
        f"{describe_bytes(len(data))}, {name}",
        partial(rabin.digests, data, offsets),
        check,
        *(int(offsets[-1]), "B", int(offsets[-1]) + out.nbytes, [data, offsets]),
        no_sync=partial(rabin.digests_into, out, data, offsets),
        peers=peers,
    )


def _index_case(count: int) -> Case:
    """Each call fills a new index, so the time includes its growing."""
    picks = torch.randperm(count, device=DEVICE) // 2
    digests, rows = noise(count // 2, 32)[picks], torch.arange(count, device=DEVICE)
    earliest = torch.full_like(rows, count).scatter_reduce(0, picks, rows, "amin")[picks]
    expected = ((earliest == rows).cumsum(0) - 1)[earliest]
    before = torch.cuda.memory_allocated()
    (index := rabin.Index(DEVICE)).add(digests)
    note = f"{(torch.cuda.memory_allocated() - before) / len(index):.0f} bytes an entry" if ON_GPU else ""
    return Case(
        "rabin.Index.add",
        f"{describe_count(count)} digests, half of them new",
        lambda: rabin.Index(DEVICE).add(digests),
        lambda numbers: Verdict(torch.equal(numbers, expected), note),
        *(count, "digest", None, [digests]),
    )


def _roomy_index_case(digests: Tensor, count: int) -> Case:
    """Each call adds the second half of the last batch, and as many new digests."""
    (index := rabin.Index(DEVICE)).reserve(len(digests))
    starts = range(0, len(digests) - count + 1, count // 2)
    batches = itertools.cycle([digests[start : start + count] for start in starts])

    def check(numbers: Tensor) -> Verdict:
        in_a_row = torch.equal(numbers, numbers[0] + torch.arange(count, device=DEVICE))
        return Verdict(in_a_row and torch.equal(index.find(digests[numbers]), numbers))

    return Case(
        "rabin.Index.add",
        f"{describe_count(count)} digests, half of them new, with room",
        lambda: index.add(next(batches)),
        check,
        *(count, "digest", None, [digests[:count]]),
    )


def _xet_case(data: Tensor, path: Path) -> Case:
    """Without Xet's own client, the reference checks the hash of the start alone."""
    client, start = _optional("hf_xet"), data[: 1 << 19]
    peers = {"hf_xet, from the page cache": lambda: client.hash_files([str(path)])[0].hash} if client else {}

    def check(found: str) -> Verdict:
        agreed = all(found == peer() for peer in peers.values())
        return Verdict(agreed and rabin.xet_hash(start) == xet.file_hash(start.cpu().numpy().tobytes()))

    run = partial(rabin.xet_hash, data)
    return Case(
        "rabin.xet_hash",
        describe_bytes(len(data)),
        run,
        check,
        len(data),
        "B",
        len(data),
        [data],
        peers=peers,
    )


def _stream_case(data: Tensor, content: bytes) -> Case:
    pieces = [memoryview(content)[start:][: 1 << 28] for start in range(0, len(content), 1 << 28)]
    pinned = data[: 1 << 28].cpu().pin_memory()
    return Case(
        "rabin.chunk_stream",
        f"{describe_bytes(len(data))} of bytes on the host, in {len(pieces)} pieces",
        lambda: torch.cat([start + ends for start, _, ends in rabin.chunk_stream(pieces)]),
        lambda ends: Verdict(torch.equal(ends, rabin.chunk(data))),
        *(len(data), "B", None, []),
        peers={"copy from pinned memory": lambda: [pinned.to(DEVICE, non_blocking=True) for _ in pieces]},
    )


def _folder_case(content: memoryview, folder: Path) -> Case:
    """Most files are small and most bytes in large ones, as in real folders. Every fourth is a copy."""
    generator, size, distinct = random.Random(0), 0, 0
    weights = [generator.lognormvariate(0, 2) for _ in range(_FILES)]
    scale = _FILES * _MEAN_FILE / sum(weights[i - (i % 4 == 3)] for i in range(_FILES))
    for number, weight in enumerate(weights):
        if number % 4 != 3:
            file = content[distinct:][: 16 + int(weight * scale)]
            distinct += len(file)
        os.makedirs(inner := folder / str(number // 20), exist_ok=True)
        size += (inner / str(number)).write_bytes(file)
    add_folder = runpy.run_path(str(_EXAMPLE))["add_folder"]
    return Case(
        "examples/deduplicate.py",
        f"{_FILES:,} files of {size / 1e9:.2f} GB in the page cache",
        lambda: add_folder(rabin.Index(DEVICE), folder),
        lambda tally: Verdict((tally.files, tally.size, tally.new_size) == (_FILES, size, distinct)),
        *(size, "B", None, []),
    )
