"""Reading a capture file's packets into arrays."""

import gzip
import os
import warnings
import zlib
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops._extras import require
from bitwarp.rabin._gzip import check_rest

PROTOCOLS = {"frames": (), "payloads": ("tcp", "udp"), "tcp": ("tcp",), "udp": ("udp",)}


def read_file(
    path: str | os.PathLike, protocols: tuple[str, ...], place: torch.device
) -> tuple[Tensor, Tensor, Tensor, dict[str, int], int]:
    """The parts of a `Capture`. Its warnings point to the caller's caller."""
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
        warnings.warn(message, stacklevel=3)
    arrays = np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64), np.frombuffer(frames, np.int64)
    packed, bounds, numbers = (torch.from_numpy(each).to(place) for each in arrays)
    return packed, bounds, numbers, dict(skipped), shortened


def _read_packets(
    file: IO[bytes], name: str, protocols: tuple[str, ...], skipped: Counter[str]
) -> Iterator[tuple[int, bytes, bool]]:
    """Each packet, with its frame's number and whether all of that was captured."""
    from bitwarp.rabin._frames import DamagedError, read_frames  # these two need the extra
    from bitwarp.rabin._payloads import payload_of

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
            f"{name} is {state}{cause} after {number + 1:,} whole frames, which were kept", stacklevel=4
        )
