"""Fingerprinting batches that lie in host memory, with the copies overlapping the kernels."""

import contextlib
import functools
import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._checks import check_int, check_iterable
from bitwarp.ops._driver import beside_captures, private_stream
from bitwarp.ops._gpu import check_gpu
from bitwarp.ops._tensors import Device, gpu_by_default
from bitwarp.ops.rabin._api import PACKET_POLY, Fingerprints, check_options
from bitwarp.ops.rabin._capture import Capture
from bitwarp.ops.rabin._checks import check_packets
from bitwarp.ops.rabin._fingerprints import fingerprints_into_op, fingerprints_op

_MAX_STREAMS = 32
_HEADROOM = 1.25  # over the expected number of fingerprints. A batch with more is run again
_Options = tuple[str, int, int, int]


def pipeline(
    batches: Iterable[tuple[Tensor, Tensor] | Capture],
    *,
    poly: int = PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
    streams: int = 4,
    device: Device = None,
) -> Iterator[Fingerprints]:
    """`fingerprints` of each batch, in order, from host memory to host memory.

    At most `streams` batches are in flight. An error in a batch, or from `batches` itself, is raised after
    the results before it.

    Args:
        batches: Pairs of `data` and `offsets` on the CPU, or captures. Pinned ones are fastest, as others
            are copied to pinned memory first. A batch's memory may be reused for the next.
        streams: 1 to 32.
        device: Where the work is done. By default the GPU, if there is one.

    Example:
        >>> batch = torch.zeros(40, dtype=torch.uint8), torch.tensor([0, 33, 40])
        >>> [r.offsets.tolist() for r in pipeline([batch, batch])]
        [[0, 2, 2], [0, 2, 2]]
    """
    options = check_options(poly, window, mask_bits, max_per_packet)
    depth = check_int("streams", streams, 1, _MAX_STREAMS)
    place = torch.empty(0, device=gpu_by_default(device)).device
    if place.type == "cuda":
        check_gpu(place.index)
    return _Pipeline(options, place, depth).run(check_iterable("batches", batches))


class _Flight(NamedTuple):
    """One batch, whose copy in, kernels and copy out have all been started on its stream."""

    number: int
    inputs: list[Tensor]
    uploaded: Any
    result: Future[Fingerprints | None]


class _Pipeline:
    def __init__(self, options: _Options, device: torch.device, depth: int) -> None:
        self._options, self._device, self._depth = options, device, depth
        self._module = torch.get_device_module(device)
        self._undisturbed: Any = beside_captures if device.type == "cuda" else contextlib.nullcontext
        self._density = 0.0  # fingerprints per byte in the last batch

    def run(self, batches: Iterator[Any]) -> Iterator[Fingerprints]:
        flights: deque[_Flight] = deque()
        starts = itertools.starmap(self._start, enumerate(batches))
        while True:
            try:
                flights.append(next(starts))
            except StopIteration:
                break
            except Exception:
                yield from self._finish_all(flights)
                raise
            uploaded = flights[-1].uploaded
            try:
                if len(flights) == self._depth:
                    yield self._finish(flights.popleft())
            finally:
                self._wait(uploaded)  # from here on the caller may write to that batch
        yield from self._finish_all(flights)

    def _finish_all(self, flights: deque[_Flight]) -> Iterator[Fingerprints]:
        while flights:
            yield self._finish(flights.popleft())

    def _start(self, number: int, batch: Any) -> _Flight:
        data, offsets = _check_batch(number, batch)
        with self._on_stream(number):
            inputs = [self._upload(data), self._upload(offsets)]  # first, as the bus is idle
            uploaded = self._mark()
            mask_bits, cap = self._options[2:]
            expected = int(_HEADROOM * len(data) * max(self._density, 0.5**mask_bits)) + 1024
            capacity = min(expected, len(data), cap * (len(offsets) - 1))
            out = [
                inputs[0].new_empty(size, dtype=torch.int64) for size in (capacity, capacity, len(offsets))
            ]
            status = fingerprints_into_op(*inputs, *out, *self._options)
            flight = _Flight(number, inputs, uploaded, Future())
            job = flight.result, _download([status, *out]), self._mark()
        threading.Thread(target=self._collect, args=job).start()  # a pool would refuse once `main` has ended
        return flight

    def _collect(self, result: Future, downloads: list[Tensor], done: Any) -> None:
        """In a thread of its own, as copying a result can take longer than the next upload."""
        try:
            self._wait(done)
            result.set_result(None if downloads[0] else _trimmed(*downloads[1:]))
        except Exception as error:
            result.set_exception(error)

    def _finish(self, flight: _Flight) -> Fingerprints:
        result = flight.result.result()
        if result is None:
            try:
                with self._on_stream(flight.number):
                    downloads = _download(fingerprints_op(*flight.inputs, *self._options))
                    self._mark().synchronize()
            except ValueError as error:
                raise ValueError(f"batch {flight.number}: {error}") from None
            result = _trimmed(*downloads)
        self._density = len(result.values) / max(1, len(flight.inputs[0]))
        return result

    @contextlib.contextmanager
    def _on_stream(self, number: int) -> Iterator[None]:
        with self._undisturbed(), self._module.stream(_stream(self._device, number % self._depth)):
            yield

    def _wait(self, event: Any) -> None:
        with self._undisturbed():
            event.synchronize()

    def _mark(self) -> Any:
        event = self._module.Event()
        event.record()
        return event

    def _upload(self, tensor: Tensor) -> Tensor:
        source = tensor.contiguous().pin_memory() if self._device.type == "cuda" else tensor
        return source.to(self._device, non_blocking=True, copy=True)


@functools.cache
def _stream(device: torch.device, index: int) -> Any:
    """Pipelines share their streams, as torch keeps a pool of memory for each. Nothing else gets them."""
    return private_stream(device) if device.type == "cuda" else None


def _download(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.to("cpu", non_blocking=True) for tensor in tensors]


def _trimmed(values: Tensor, positions: Tensor, shares: Tensor) -> Fingerprints:
    """Copies of the exact size, which free the pinned buffers. torch's would each start a team of threads."""
    parts = values[: shares[-1]], positions[: shares[-1]], shares
    return Fingerprints(*(torch.from_numpy(part.numpy().copy()) for part in parts))


def _check_batch(number: int, batch: Any) -> tuple[Tensor, Tensor]:
    if not (isinstance(batch, Capture) or (isinstance(batch, tuple | list) and len(batch) == 2)):
        raise TypeError(f"batch {number} must be a pair of data and offsets, got {type(batch).__name__}")
    try:
        check_packets(batch[0], batch[1], torch.device("cpu"))
    except (TypeError, ValueError) as error:
        raise type(error)(f"batch {number}: {error}") from None
    return batch[0], batch[1]
