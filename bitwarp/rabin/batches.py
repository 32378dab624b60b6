"""Fingerprinting batches that lie in host memory, with the copies overlapping the kernels.

No Python code runs on the pipeline's streams but in workers. In the caller's thread, a signal handler would
find one current, and its own work would overtake what the program has queued.
"""

import contextlib
import contextvars
import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from bitwarp.ops import private
from bitwarp.ops.driver import beside_captures, private_stream
from bitwarp.ops.rabin.fingerprints import Triple, fingerprints_op
from bitwarp.ops.threads import Task, Workers
from bitwarp.rabin.checks import check_packets
from bitwarp.rabin.results import Fingerprints

_T = TypeVar("_T")

_HEADROOM = 1.25  # over the expected number of fingerprints. A batch with more is run again


class _Flight(NamedTuple):
    """One batch, whose copy in, kernels and copy out are all under way, or with a worker that starts them."""

    number: int
    inputs: list[Tensor]
    uploaded: Any
    result: Task[Triple | None]


class Pipeline:
    """It takes pairs of data and offsets, and gives each one's fingerprints. It runs once."""

    def __init__(self, options: dict[str, Any], device: torch.device, depth: int) -> None:
        self._options, self._device, self._depth = options, device, depth
        self._module = torch.get_device_module(device)
        self._undisturbed: Any = beside_captures if device.type == "cuda" else contextlib.nullcontext
        self._density = 0.0  # fingerprints per byte in the last batch
        self._launcher, self._collectors = Workers(1), Workers(depth)

    def run(self, batches: Iterator[Any]) -> Iterator[Fingerprints]:
        """Users get this very generator: an error in one around it would leave the workers running."""
        flights: deque[_Flight] = deque()
        starts = itertools.starmap(self._start, enumerate(batches))
        with self._collectors, self._launcher:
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
        """The copies start here, as the bus is idle and a worker takes a while to wake."""
        inputs = [self._upload(each, number) for each in _check_batch(number, batch)]
        with self._undisturbed():
            uploaded = self._mark(_stream(self._device, number % self._depth))
        launched = self._on_stream(number, self._launch, *inputs)
        return _Flight(number, inputs, uploaded, self._collectors.submit(self._collect, launched))

    def _launch(self, data: Tensor, offsets: Tensor) -> tuple[list[Tensor], Any]:
        """The results on the host, and the event that says that they are there."""
        mask_bits, cap = self._options["mask_bits"], self._options["cap"]
        expected = int(_HEADROOM * len(data) * max(self._density, 0.5**mask_bits)) + 1024
        capacity = min(expected, len(data), cap * (len(offsets) - 1))
        out = [data.new_empty(size, dtype=torch.int64) for size in (capacity, capacity, len(offsets))]
        status = fingerprints_op.into(data, offsets, out[0], out[1], out[2], **self._options)
        return _download([status, *out]), self._mark()

    def _collect(self, launched: Task[tuple[list[Tensor], Any]]) -> Triple | None:
        """In a thread of its own, as copying a result can take longer than the next upload."""
        downloads, done = launched.result()
        self._wait(done)
        return None if downloads[0] else _trimmed(*downloads[1:])

    def _finish(self, flight: _Flight) -> Fingerprints:
        result = (
            flight.result.result() or self._on_stream(flight.number, self._run_again, *flight.inputs).result()
        )
        if isinstance(result, str):
            raise ValueError(f"batch {flight.number}: {result}")
        self._density = len(result[0]) / max(1, len(flight.inputs[0]))
        return Fingerprints(*result)

    def _run_again(self, data: Tensor, offsets: Tensor) -> Triple | str:
        """Or else why the batch is refused. The error itself would keep the task, and so the batch, alive."""
        try:
            downloads = _download(fingerprints_op(data, offsets, **self._options))
        except ValueError as error:
            return str(error)
        self._mark().synchronize()
        return _trimmed(*downloads)

    def _on_stream(self, number: int, function: Callable[..., _T], *args: Any) -> Task[_T]:
        """Have a worker make the call on a batch's stream, under the caller's `clmad.disabled()` if any."""

        def call() -> _T:
            gpu = self._device if self._device.type == "cuda" else -1  # or a new thread would start on GPU 0
            lane = number % self._depth
            with (
                self._undisturbed(),
                torch.cuda.device(gpu),
                self._module.stream(_stream(self._device, lane)),
            ):
                return function(*args)

        return self._launcher.submit(contextvars.copy_context().run, call)

    def _wait(self, event: Any) -> None:
        with self._undisturbed():
            event.synchronize()

    def _mark(self, stream: Any = None) -> Any:
        event = self._module.Event()
        event.record(stream)
        return event

    def _upload(self, tensor: Tensor, number: int) -> Tensor:
        """Start the copy on a batch's stream."""
        if self._device.type != "cuda":
            return tensor.to(self._device, copy=True)
        with self._undisturbed():
            copy = functools.partial(tensor.contiguous().pin_memory().to, self._device, non_blocking=True)
            there = _switching_to(_stream(self._device, number % self._depth))
            back = [_switching_to(torch.cuda.current_stream(each)) for each in (self._device, None)]
            steps: list[Callable[[], Any]] = [there, copy, *back]
            try:
                return list(map(operator.call, steps))[1]  # all in C, where no handler runs
            except BaseException:
                list(map(operator.call, back))
                raise


def _switching_to(stream: Any) -> Callable[[], None]:
    """`torch.cuda.set_stream`, with no Python in it. It makes the stream's device current too."""
    where = {"device_index": stream.device_index, "device_type": stream.device_type}
    return functools.partial(private.set_stream, stream_id=stream.stream_id, **where)


@functools.cache
def _stream(device: torch.device, index: int) -> Any:
    """Pipelines share their streams, as torch keeps a pool of memory for each. Nothing else gets them."""
    return private_stream(device) if device.type == "cuda" else None


def _download(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.to("cpu", non_blocking=True) for tensor in tensors]


def _trimmed(values: Tensor, positions: Tensor, shares: Tensor) -> Triple:
    """Copies of the exact size, which free the pinned buffers. torch's would each start a team of threads."""
    parts = values[: shares[-1]], positions[: shares[-1]], shares
    values, positions, shares = (torch.from_numpy(part.numpy().copy()) for part in parts)
    return values, positions, shares


def _check_batch(number: int, batch: Any) -> tuple[Tensor, Tensor]:
    if not (isinstance(batch, tuple | list) and len(batch) == 2):
        raise TypeError(f"batch {number} must be a pair of data and offsets, got {type(batch).__name__}")
    try:
        check_packets(batch[0], batch[1], torch.device("cpu"))
    except (TypeError, ValueError) as error:
        raise type(error)(f"batch {number}: {error}") from None
    return batch[0], batch[1]
