"""Chunking many files. They are read into pinned memory, and the device cuts a batch of them at once.

A *load* is what one pinned buffer gets: some whole files, or one part of a large one. Threads read the larger
files. The caller's reads the small ones, as handing Python's lock from thread to thread would take longer.
"""

import errno
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._tensors import joined, upload
from bitwarp.ops.rabin._chunking import chunk_op

OnError = Callable[[OSError], Any] | None

_THREADS, _WORTH_A_THREAD = 4, 64 << 10
_LOAD_BYTES, _LOAD_FILES = 4 << 20, 256
_LOADS_AHEAD = 24
_BATCH_BYTES, _BATCH_FILES = 128 << 20, 1 << 16


class _Part(NamedTuple):
    file: int
    path: Any
    found: os.stat_result
    """When the file's turn came."""
    start: int
    size: int
    place: int = 0
    """In its load."""


class _Load(NamedTuple):
    data: Tensor
    sizes: dict[int, int]
    """How much of it each file has, in order."""
    errors: dict[int, OSError]


def chunk_paths(
    paths: Iterator[Any], options: dict[str, Any], on_error: OnError, device: torch.device
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The parts of each `FileChunks`. A batch's last chunk may go on, so it is cut again with the next."""
    held: list[Tensor] = []
    sizes: dict[int, int] = {}
    total, enough = 0, max(_BATCH_BYTES, 2 * options["max_size"])
    for load in _read_ahead(paths, on_error or _raise, device):
        held.append(load.data.to(device, non_blocking=True))
        total += len(load.data)
        for file, size in load.sizes.items():
            sizes[file] = sizes.get(file, 0) + size
        if total >= enough or len(sizes) >= _BATCH_FILES:
            data, offsets, files = _cut(joined(held), sizes, options)
            cut = int(offsets[-2])
            held, sizes, total = [data[cut:].clone()], {next(reversed(sizes)): total - cut}, total - cut
            yield data[:cut], offsets[:-1], files[:-1]
    if total:
        yield _cut(joined(held), sizes, options)


def _cut(data: Tensor, sizes: dict[int, int], options: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    bounds = upload([0, *sizes.values()], torch.int64, data).cumsum(0)
    ends = chunk_op(data, bounds, **options)
    files = upload(list(sizes), torch.int64, data)[torch.searchsorted(bounds[1:], ends)]
    return data, torch.nn.functional.pad(ends, (1, 0)), files


def _raise(error: OSError) -> None:
    raise error


def _read_ahead(
    paths: Iterator[Any], report: Callable[[OSError], Any], device: torch.device
) -> Iterator[_Load]:
    """In order. Once a large file has failed, its other parts are dropped."""
    failed: set[int] = set()
    with ThreadPoolExecutor(_THREADS) as threads:
        reading: deque[Callable[[], _Load]] = deque()
        plans = _plan_loads(paths, report)
        while True:
            while len(reading) < _LOADS_AHEAD and (parts := next(plans, None)):
                reading.append(_start_load(parts, threads, device))
            if not reading:
                return
            load = reading.popleft()()
            if failed.isdisjoint([*load.sizes, *load.errors]):
                failed = set(load.errors)
                for error in load.errors.values():
                    report(error)
                yield load


def _plan_loads(paths: Iterator[Any], report: Callable[[OSError], Any]) -> Iterator[list[_Part]]:
    parts: list[_Part] = []
    total = 0
    for file, path in enumerate(paths):
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"paths[{file}] must be a str or a path, got {type(path).__name__}")
        try:
            size = (found := _stat(path)).st_size
        except OSError as error:
            report(error)
            continue
        if parts and (total + size > _LOAD_BYTES or len(parts) == _LOAD_FILES):
            yield parts
            parts, total = [], 0
        if size > _LOAD_BYTES:
            starts = range(0, size, _LOAD_BYTES)
            yield from ([_Part(file, path, found, start, min(size - start, _LOAD_BYTES))] for start in starts)
        elif size:
            parts.append(_Part(file, path, found, 0, size, total))
            total += size
    if parts:
        yield parts


def _stat(path: Any) -> os.stat_result:
    if not stat.S_ISREG((found := os.stat(os.fspath(path))).st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    return found


def _start_load(parts: list[_Part], threads: ThreadPoolExecutor, device: torch.device) -> Callable[[], _Load]:
    """Return the function that waits for it."""
    with torch.cuda.device(device if device.type == "cuda" else -1):  # or pinning would start on GPU 0
        buffer = torch.empty(_LOAD_BYTES, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
    larger = threads.submit(_read_parts, [part for part in parts if part.size >= _WORTH_A_THREAD], buffer)
    errors = _read_parts([part for part in parts if part.size < _WORTH_A_THREAD], buffer)

    def finish() -> _Load:
        errors.update(larger.result())
        whole = [part for part in parts if part.file not in errors]
        data = buffer[: parts[-1].place + parts[-1].size]
        if errors:
            data = torch.cat([data[:0], *(data[part.place :][: part.size] for part in whole)])
        return _Load(data, {part.file: part.size for part in whole}, errors)

    return finish


def _read_parts(parts: list[_Part], buffer: Tensor) -> dict[int, OSError]:
    memory, errors = buffer.numpy().data, {}
    for part in parts:
        try:
            _read_part(part, memory[part.place : part.place + part.size])
        except OSError as error:
            errors[part.file] = OSError(error.errno, error.strerror, os.fspath(part.path))
    return errors


def _read_part(part: _Part, target: memoryview) -> None:
    """Another file, or even a pipe, may have taken the place of the one that was found."""
    descriptor, start = os.open(part.path, os.O_RDONLY | os.O_NONBLOCK), part.start
    try:
        if not os.path.samestat(os.fstat(descriptor), part.found):
            raise OSError(errno.ESTALE, "File was replaced while it was read")
        while target:
            if not (count := os.preadv(descriptor, [target], start)):
                raise OSError(errno.ENODATA, "File shrank while it was read")
            start, target = start + count, target[count:]
    finally:
        os.close(descriptor)
