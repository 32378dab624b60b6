"""Fingerprinting batches that lie in host memory, with the copies overlapping the kernels."""

import contextlib
import functools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._checks import check_int
from bitwarp.ops._tensors import Device, gpu_by_default
from bitwarp.ops.rabin._api import PACKET_POLY, Fingerprints, check_options
from bitwarp.ops.rabin._fingerprints import fingerprints_into_op, fingerprints_op
from bitwarp.ops.rabin._packets import check_packets

_MAX_STREAMS = 32
_HEADROOM = 1.25  # over the expected number of fingerprints. A batch with more is run again
_Options = tuple[str, int, int, int]


def pipeline(
    batches: Iterable[tuple[Tensor, Tensor]],
    poly: int = PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
    *,
    streams: int = 4,
    device: Device = None,
) -> Iterator[Fingerprints]:
    """`fingerprints` of each batch, in order, from host memory to host memory.

    At most `streams` batches are in flight. An error in a batch, or from `batches` itself, is raised after
    the results before it.

    Args:
        batches: Pairs of `data` and `offsets` on the CPU. Pinned ones are fastest, as others are copied to
            pinned memory first. A batch's memory may be reused for the next.
        streams: 1 to 32.
        device: Where the work is done. By default the GPU, if there is one.

    Example:
        >>> batch = torch.zeros(40, dtype=torch.uint8), torch.tensor([0, 33, 40])
        >>> [r.offsets.tolist() for r in pipeline([batch, batch])]
        [[0, 2, 2], [0, 2, 2]]
    """
    options = check_options(poly, window, mask_bits, max_per_packet)
    depth, indexed = (
        check_int("streams", streams, 1, _MAX_STREAMS),
        torch.empty(0, device=gpu_by_default(device)).device,
    )
    return _run(iter(batches), options, depth, indexed)


def _run(
    batches: Iterator[Any], options: _Options, depth: int, device: torch.device
) -> Iterator[Fingerprints]:
    flights: deque[_Flight] = deque()
    starts = (
        _Flight(i, batch, options, device, _stream(device, i % depth)) for i, batch in enumerate(batches)
    )
    failure = None
    while True:
        try:
            flights.append(newest := next(starts))
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        try:
            if len(flights) == depth:
                yield flights.popleft().land()
        finally:
            newest.uploaded.synchronize()  # from here on the caller may write to that batch
    while flights:
        yield flights.popleft().land()
    if failure is not None:
        raise failure


@functools.cache
def _stream(device: torch.device, index: int) -> Any:
    """Pipelines share their streams, because torch keeps a pool of memory for each."""
    return torch.cuda.Stream(device) if device.type == "cuda" else contextlib.nullcontext()


class _Flight:
    """One batch on its stream: the copy in, the kernels and the copy out, all started with no sync."""

    def __init__(self, index: int, batch: Any, options: _Options, device: torch.device, stream: Any) -> None:
        self._index, self._options, self._stream = index, options, stream
        try:
            data, offsets = batch[:2]
            check_packets(data, offsets, torch.device("cpu"))
        except (TypeError, ValueError) as error:
            raise type(error)(f"batch {index}: {error}") from None
        with stream:
            self._inputs = [_upload(each, device) for each in (data, offsets)]  # first, as the bus is idle
            self.uploaded, self._done = (torch.get_device_module(device).Event() for _ in range(2))
            self.uploaded.record()
            mask_bits, cap = options[2:]
            expected = int(_HEADROOM * (len(data) >> mask_bits)) + 1024
            capacity = min(expected, len(data), cap * (len(offsets) - 1))
            out = [
                torch.empty(size, dtype=torch.int64, device=device)
                for size in (capacity, capacity, len(offsets))
            ]
            status = fingerprints_into_op(*self._inputs, *out, *options)
            self._status, *self._results = (each.to("cpu", non_blocking=True) for each in (status, *out))
            self._done.record()

    def land(self) -> Fingerprints:
        self._done.synchronize()
        if not self._status:
            values, positions, shares = self._results
            return Fingerprints(values[: shares[-1]], positions[: shares[-1]], shares)
        try:
            with self._stream:
                return Fingerprints(*(each.cpu() for each in fingerprints_op(*self._inputs, *self._options)))
        except ValueError as error:
            raise ValueError(f"batch {self._index}: {error}") from None


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    source = tensor.contiguous().pin_memory() if device.type == "cuda" else tensor
    return source.to(device, non_blocking=True, copy=True)
