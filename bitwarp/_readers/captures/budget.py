"""Keeping a whole capture within `max_bytes`."""

import math
from typing import NamedTuple

import torch

from bitwarp._checks import INT64_MAX
from bitwarp._limits import limit_for, limit_through_host
from bitwarp._readers.captures.disk import DiskSource
from bitwarp._readers.captures.layers import Outcome
from bitwarp._readers.captures.payloads import Found, find_packets
from bitwarp._readers.captures.reader import Reader
from bitwarp._readers.captures.source import Input
from bitwarp.ops.threads import Workers

_SHARE_UNMEASURED = 4  # a result may take a quarter of the host's memory before its size is known


class Size(NamedTuple):
    """The bytes of a capture's tensors."""

    data: int = 0
    total: int = 8  # the first offset

    def plus(self, found: Found) -> "Size":
        """Each packet also has an offset, a frame number and a timestamp, of 8 bytes each."""
        data = int((found.ends - found.starts).sum())
        return Size(self.data + data, self.total + data + 3 * 8 * len(found.rows))


class Budget:
    """A limit that is the host's memory can't be found by filling it, as the system would end the process.

    So a capture that may be too large is first measured, by a pass that keeps nothing.
    """

    def __init__(self, protocols: tuple[Outcome, ...], max_bytes: int | None, device: torch.device) -> None:
        self.limit, self._protocols = limit_through_host(max_bytes, device), protocols
        self._unmeasured: float = limit_for(None, torch.device("cpu")).bytes // _SHARE_UNMEASURED

    def room(self, input: Input) -> int:
        """The most that the packets' data can need."""
        if isinstance(input.source, DiskSource):
            self._unmeasured = math.inf
            if input.size_on_disk > self.limit.bytes:
                return self._measure(input).data
        return self.limit.bytes

    def check(self, input: Input, size: Size) -> None:
        self.limit.check(f"the capture in {input.name}", size.total)
        if size.total > self._unmeasured and input.can_be_reread:
            self._measure(input)

    def _measure(self, input: Input) -> Size:
        self._unmeasured, size = math.inf, Size()
        with input.reread() as source, Workers(0) as workers:
            reader = Reader(source)
            while not reader.has_ended:
                size = size.plus(find_packets(reader.read(INT64_MAX, workers)[0], self._protocols))
                self.check(input, size)
        return size
