"""`read_capture`."""

import gzip
import os
import warnings
import zlib
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops._checks import check_choice
from bitwarp.ops._extras import require
from bitwarp.ops._results import moved, register_tuples
from bitwarp.ops._tensors import Device, as_device
from bitwarp.ops.rabin._gzip import check_rest

_PROTOCOLS = {"frames": (), "payloads": ("tcp", "udp"), "tcp": ("tcp",), "udp": ("udp",)}


class Capture(NamedTuple):
    """Packet `i` is `data[offsets[i]:offsets[i + 1]]`."""

    data: Tensor
    offsets: Tensor
    frame_numbers: Tensor
    """Which of the file's frames each packet comes from, counting from 0."""
    skipped: dict[str, int]
    """How many records were left out, by reason."""
    num_shortened: int
    """How many packets come from frames that weren't captured whole, as with `tcpdump -s`."""

    def to(self, device: torch.device | str | int) -> "Capture":
        """The same packets on another device."""
        return moved(self, device)


register_tuples("rabin", Capture)


def read_capture(path: str | os.PathLike, content: str = "frames", *, device: Device = None) -> Capture:
    """Read a pcap or pcapng file, gzipped or not. It needs the `pcap` extra.

    A capture that is cut off, or damaged part way, gives the whole packets before that and a warning.
    A gzip file that fails its own checks is refused, as any of its bytes may be wrong.

    Args:
        content: "frames" as they were captured, the "payloads" of TCP and UDP, or those of "tcp" or "udp"
            alone. Empty payloads are kept, and nothing is reassembled.
        device: Where the tensors lie, by default torch's default device.
    """
    protocols = _PROTOCOLS[check_choice("content", content, list(_PROTOCOLS))]
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str or a path, got {type(path).__name__}")
    place = as_device(device)
    require("dpkt", "pcap", "reading captures")
    data, offsets, frames, skipped = bytearray(), array("q", [0]), array("q"), Counter[str]()
    shortened = 0
    with open(path, "rb") as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            for number, packet, whole in _read_packets(file, os.fspath(path), protocols, skipped):
                data += packet
                offsets.append(len(data))
                frames.append(number)
                shortened += not whole
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{os.fspath(path)} is a damaged gzip file: {error}") from error
    if shortened:
        message = f"{os.fspath(path)} holds only the start of {shortened:,} of its {len(frames):,} packets"
        warnings.warn(message, stacklevel=2)
    arrays = np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64), np.frombuffer(frames, np.int64)
    packed, bounds, numbers = (torch.from_numpy(each).to(place) for each in arrays)
    return Capture(packed, bounds, numbers, dict(skipped), shortened)


def _read_packets(
    file: IO[bytes], name: str, protocols: tuple[str, ...], skipped: Counter[str]
) -> Iterator[tuple[int, bytes, bool]]:
    """Each packet, with its frame's number and whether all of that was captured."""
    from bitwarp.ops.rabin._frames import DamagedError, read_frames  # these two need the extra
    from bitwarp.ops.rabin._payloads import payload_of

    number = -1
    try:
        frames = read_frames(file, skipped)
        if frames is None:
            raise ValueError(f"{name} is not a pcap or pcapng capture: it doesn't start as either does")
        for number, (link, frame, on_wire) in enumerate(frames):
            kind, packet = payload_of(link, frame) if protocols else ("", frame)
            if packet is None or (protocols and kind not in protocols):
                skipped[kind] += 1
            else:
                yield number, packet, len(frame) >= on_wire
    except (EOFError, DamagedError) as error:
        if isinstance(file, gzip.GzipFile):
            check_rest(file, cut_off=isinstance(error, EOFError))
        state, cause = ("cut off", "") if isinstance(error, EOFError) else ("damaged", f" ({error})")
        skipped[state] += 1
        warnings.warn(
            f"{name} is {state}{cause} after {number + 1:,} whole frames, which were kept", stacklevel=3
        )
