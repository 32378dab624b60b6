"""`Capture`, and the two calls that read one from a file."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from bitwarp._checks import check_int
from bitwarp._devices import Device, as_device
from bitwarp._readers.captures.batches import Batch, read_batches, read_whole
from bitwarp._readers.captures.pcapng import NO_TIME
from bitwarp._readers.captures.source import PathOrFile
from bitwarp._results import moved, register_tuples


class _Fields(NamedTuple):
    data: Tensor
    offsets: Tensor
    frame_numbers: Tensor
    """Which of the file's frames each packet comes from, counting from 0."""
    skipped: dict[str, int]
    """How many records were left out, by reason."""
    num_shortened: int
    """How many packets lack their end, as with `tcpdump -s`, or as the payload of a first IP fragment."""
    timestamps: Tensor
    """When each packet was captured, in int64 nanoseconds since 1970, or -2^63 if the file doesn't say."""


class Capture(_Fields):
    """The packets of a capture file. Packet `i` is `data[offsets[i]:offsets[i + 1]]`.

    It is a named tuple of `data`, `offsets`, `frame_numbers`, `skipped`, `num_shortened` and `timestamps`.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        offsets: Tensor,
        frame_numbers: Tensor,
        skipped: dict[str, int],
        num_shortened: int,
        timestamps: Tensor | None = None,
    ) -> Self:
        """Captures were stored without `timestamps` by release 1.0.0, and with them apart by 1.1.0."""
        times = (
            torch.full_like(frame_numbers, NO_TIME, dtype=torch.int64) if timestamps is None else timestamps
        )
        return super().__new__(cls, data, offsets, frame_numbers, skipped, num_shortened, times)

    def __setstate__(self, state: dict[str, Tensor | None]) -> None:
        if (stored := state["timestamps"]) is not None:
            self.timestamps.data = stored

    def to(self, device: torch.device | str | int) -> "Capture":
        """The same packets on another device."""
        return moved(self, device)


register_tuples("rabin", Capture)


def read_capture(
    path: PathOrFile, content: str = "frames", *, device: Device = None, max_bytes: int | None = None
) -> Capture:
    """Read a pcap or pcapng file, plain or in gzip, zstd, xz or bzip2. It needs the `pcap` extra.

    A capture that is cut off, or damaged part way, gives the whole packets before that and a warning.
    A compressed file that is cut off or damaged is refused, as any of its bytes may be wrong.

    Args:
        path: A path, or an open binary file or pipe, which is read from its position and left open.
        content: "frames" as they were captured, the "payloads" of TCP and UDP, or those of "tcp" or "udp"
            alone. Empty payloads are kept. Nothing is reassembled: the payload of a first IP fragment
            counts in `num_shortened`.
        device: Where the tensors lie, by default torch's default device.
        max_bytes: The most that the tensors may take together, or `ValueError` is raised. By default it is
            the memory of `device`, or the host's if that is less.
    """
    place = as_device(device)
    return _as_capture(read_whole(path, content, max_bytes, place), place)


def stream_capture(
    path: PathOrFile, content: str = "frames", batch_bytes: int = 64 << 20, *, device: Device = None
) -> Iterator[Capture]:
    """`read_capture` in batches, for a file of any size. It is opened when the first batch is asked for.

    `frame_numbers` count through the whole file. `skipped` and `num_shortened` count from the batch before,
    so they add up to those of the file. Only the last batch can be empty, when it has just `skipped` to tell.

    Args:
        path, content, device: As for `read_capture`.
        batch_bytes: The packets of a batch come from at most so many bytes of the decompressed file, or else
            from a single record.
    """
    batches, place = read_batches(path, content, check_int("batch_bytes", batch_bytes, 1)), as_device(device)
    return (_as_capture(batch, place) for batch in batches if len(batch.frame_numbers) or batch.skipped)


def _as_capture(batch: Batch, place: torch.device) -> Capture:
    data, offsets, frame_numbers, timestamps = (torch.from_numpy(each).to(place) for each in batch[:4])
    return Capture(data, offsets, frame_numbers, batch.skipped, batch.num_shortened, timestamps)
