"""Chunking many files. They are read into pinned memory, and the device cuts a batch of them at once.

A *load* is what one pinned buffer gets: some whole files, or one part of a large one. Threads read the larger
files. The caller's reads the small ones, as handing Python's lock from thread to thread would take longer.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp._checks import check_iterable
from bitwarp._devices import Device, gpu_by_default
from bitwarp.ops.rabin.chunking import chunk_op
from bitwarp.ops.tensors import joined, upload
from bitwarp.ops.threads import Workers
from bitwarp.rabin.checks import check_chunking
from bitwarp.rabin.chunks import RESTIC_POLY
from bitwarp.rabin.results import FileChunks
from bitwarp.rabin.versions import find_version, read_despite_lease, read_version, settle

OnError = Callable[[OSError], Any] | None

_PATHS = str, bytes, os.PathLike
_THREADS, _WORTH_A_THREAD = 4, 64 << 10
_LOAD_BYTES, _LOAD_FILES = 4 << 20, 256
_LOADS_AHEAD = 24
_BATCH_BYTES, _BATCH_FILES = 128 << 20, 1 << 16


def chunk_files(
    paths: Iterable[str | os.PathLike],
    *,
    poly: int = RESTIC_POLY,
    window: int = 64,
    mask_bits: int = 20,
    min_size: int = 512 << 10,
    max_size: int = 8 << 20,
    on_error: OnError = None,
    device: Device = None,
) -> Iterator[FileChunks]:
    """`chunk` of each file, for any number of files of any size. They are read ahead, in batches.

    Args:
        paths: Those of regular files. Each gives the chunks of one version of it, or an `OSError`, as it
            does if it changes while it is read.
        on_error: It gets each such error, and the other files go on. A file that fails gives no chunks, but
            for those in earlier batches if it is larger than a batch. By default the error is raised.
        device: Where the work is done and the results lie. By default the GPU, if there is one.
    """
    options = check_chunking(poly, window, mask_bits, min_size, max_size)
    if isinstance(paths, _PATHS):
        raise TypeError("paths must be an iterable of paths, got a single one; put it in a list")
    if not (on_error is None or callable(on_error)):
        raise TypeError(f"on_error must be a function or None, got {type(on_error).__name__}")
    return chunk_paths(check_iterable("paths", paths), options, on_error, gpu_by_default(device))


class _Part(NamedTuple):
    file: int
    path: Any
    version: os.stat_result
    """When the file's turn came."""
    start: int
    size: int
    place: int = 0
    """Where it starts in its load."""


class _Load(NamedTuple):
    data: Tensor
    sizes: dict[int, int]
    """How much of it each file has, in order. None has nothing."""
    errors: dict[int, OSError]
    to_come: int
    """The bytes of its last file that later loads hold."""


class _Batch:
    """The bytes that have been read, and not yet given out as chunks."""

    def __init__(self, options: dict[str, Any], device: torch.device) -> None:
        self._options, self._device = options, device
        self._held: list[Tensor] = []
        self.sizes: dict[int, int] = {}
        self.total = 0

    def add(self, data: Tensor, sizes: dict[int, int]) -> None:
        self._held.append(data.to(self._device, non_blocking=True))
        self.total += len(data)
        first = next(iter(sizes))  # no other can have bytes here already
        self.sizes |= sizes | {first: self.sizes.get(first, 0) + sizes[first]}

    def drop(self, file: int) -> None:
        """Forget a file that has failed. If it has bytes here, they are whole tensors at the end."""
        kept = self.total - self.sizes.pop(file, 0)
        while self.total > kept:
            self.total -= len(self._held.pop())

    def cut(self) -> FileChunks:
        """The chunks of all that it holds, which leaves it empty."""
        data, sizes = joined(self._held), self.sizes
        self._held, self.sizes, self.total = [], {}, 0
        bounds = upload([0, *sizes.values()], torch.int64, data).cumsum(0)
        ends = chunk_op(data, bounds, **self._options)
        files = upload(list(sizes), torch.int64, data)[torch.searchsorted(bounds[1:], ends)]
        return FileChunks(data, torch.nn.functional.pad(ends, (1, 0)), files)

    def cut_unfinished(self) -> FileChunks:
        """The last chunk may go on, so it stays to be cut again."""
        file = next(reversed(self.sizes))
        data, offsets, files = self.cut()
        end = int(offsets[-2])
        self.add(data[end:].clone(), {file: len(data) - end})
        return FileChunks(data[:end], offsets[:-1], files[:-1])


def chunk_paths(
    paths: Iterator[Any],
    options: dict[str, Any],
    on_error: OnError,
    device: torch.device,
) -> Iterator[FileChunks]:
    """The chunks of each batch. A file that fits in a batch isn't split, so it comes whole or not at all.

    Users get this very generator: an error in one around it would leave the workers running.
    """
    batch, enough = _Batch(options, device), max(_BATCH_BYTES, 2 * options["max_size"])
    with Workers(_THREADS) as workers:
        for load in _read_ahead(paths, on_error or _raise, workers, device):
            for file in load.errors:
                batch.drop(file)
            if not load.sizes:
                continue
            is_full = batch.total + len(load.data) + load.to_come > enough or len(batch.sizes) >= _BATCH_FILES
            if is_full and batch.total and next(iter(load.sizes)) not in batch.sizes:
                yield batch.cut()
            batch.add(load.data, load.sizes)
            if load.to_come and batch.total >= enough:
                yield batch.cut_unfinished()
    if batch.total:
        yield batch.cut()


def _raise(error: OSError) -> None:
    raise error


def _read_ahead(
    paths: Iterator[Any], report: Callable[[OSError], Any], workers: Workers, device: torch.device
) -> Iterator[_Load]:
    """The loads, in order. Once a large file has failed, its other parts are dropped."""
    reading: deque[tuple[int, Callable[[], _Load]]] = deque()
    plans, failed = _plan_loads(paths, report), set[int]()
    while True:
        while len(reading) < _LOADS_AHEAD and (parts := next(plans, None)):
            if parts[0].file not in failed:
                reading.append((parts[0].file, _start_load(parts, workers, device)))
        if not reading:
            return
        file, finish = reading.popleft()
        if file not in failed:
            load = finish()
            failed = set(load.errors)
            for error in load.errors.values():
                report(error)
            yield load


def _plan_loads(paths: Iterator[Any], report: Callable[[OSError], Any]) -> Iterator[list[_Part]]:
    parts: list[_Part] = []
    total = 0
    for file, path in enumerate(paths):
        if not isinstance(path, _PATHS):
            raise TypeError(f"paths[{file}] must be a str or a path, got {type(path).__name__}")
        try:
            size = (version := find_version(path)).st_size
        except OSError as error:
            report(error)
            continue
        if parts and (total + size > _LOAD_BYTES or len(parts) == _LOAD_FILES):
            yield parts
            parts, total = [], 0
        if size > _LOAD_BYTES:
            for start in range(0, size, _LOAD_BYTES):
                yield [_Part(file, path, version, start, min(size - start, _LOAD_BYTES))]
        else:
            parts.append(_Part(file, path, version, 0, size, total))
            total += size
    if parts:
        yield parts


def _start_load(parts: list[_Part], workers: Workers, device: torch.device) -> Callable[[], _Load]:
    """Return the function that waits for it. Only the caller waits for a lease, so Ctrl-C ends that."""
    with torch.cuda.device(device if device.type == "cuda" else -1):  # or pinning would start on GPU 0
        buffer = torch.empty(_LOAD_BYTES, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
    memory, last = buffer.numpy().data, parts[-1]
    settle([part.version for part in parts])
    larger = workers.submit(_read_parts, [part for part in parts if part.size >= _WORTH_A_THREAD], memory)
    errors = _read_parts([part for part in parts if part.size < _WORTH_A_THREAD], memory)

    def finish() -> _Load:
        errors.update(larger.result())
        data = buffer[: last.place + last.size]
        whole = parts
        if errors:
            leased = [part for part in parts if isinstance(errors.get(part.file), BlockingIOError)]
            for part in leased:
                del errors[part.file]
            errors.update(_read_parts(leased, memory, read_despite_lease))
            whole = [part for part in parts if part.file not in errors]
            data = torch.cat([data[:0], *(data[part.place :][: part.size] for part in whole)])
        sizes = {file: size for file, _, _, _, size, _ in whole if size}
        return _Load(data, sizes, errors, last.version.st_size - last.start - last.size)

    return finish


def _read_parts(
    parts: list[_Part], memory: memoryview, read: Callable[..., None] = read_version
) -> dict[int, OSError]:
    errors = {}
    for file, path, version, start, size, place in parts:
        try:
            read(path, version, start, memory[place : place + size])
        except OSError as error:
            errors[file] = OSError(error.errno, error.strerror, os.fspath(path))
    return errors
