"""The frames of a pcap or pcapng file.

dpkt parses the headers. Its own readers aren't used, because they know only a file's first interface and
section, pass over simple packet blocks, and hand out a cut-off packet as if it were whole.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from dpkt import pcap, pcapng

Frame = tuple[int, bytes, int]
"""A link type, the bytes captured, and the length on the wire."""

_LARGEST_RECORD = 1 << 27
_SECTION = b"\n\r\r\n"
_BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_HEADERS = {
    pcapng.PCAPNG_BT_IDB: {">": pcapng.InterfaceDescriptionBlock, "<": pcapng.InterfaceDescriptionBlockLE},
    pcapng.PCAPNG_BT_EPB: {">": pcapng.EnhancedPacketBlock, "<": pcapng.EnhancedPacketBlockLE},
    pcapng.PCAPNG_BT_PB: {">": pcapng.PacketBlock, "<": pcapng.PacketBlockLE},
}
_METADATA = {4, 5, 10}  # name resolution, statistics and decryption secrets


class DamagedError(Exception):
    """A record makes no sense, so nothing after it can be found."""


def read_frames(file: IO[bytes], skipped: Counter[str]) -> Iterator[Frame] | None:
    """None if this is no capture. The iterator raises `EOFError` where the file is cut off."""
    try:
        start = file.read(12)
    except EOFError:
        return None
    if start[:4] == _SECTION and start[8:] in _BYTE_ORDERS:
        return _read_pcapng(file, start, skipped)
    record = pcap.MAGIC_TO_PKT_HDR.get(int.from_bytes(start[:4], "big"))
    return record and _read_pcap(file, start, record)


def _take(file: IO[bytes], size: int, start: bytes = b"") -> bytes:
    """`start`, and as much more as makes `size` bytes."""
    if not len(start) <= size <= _LARGEST_RECORD:
        raise DamagedError(f"a record claims {size:,} bytes")
    data = start + file.read(size - len(start))
    if len(data) < size:
        raise EOFError
    return data


def _read_pcap(file: IO[bytes], start: bytes, record: Any) -> Iterator[Frame]:
    header = pcap.LEFileHdr if record.__hdr_fmt__[0] == "<" else pcap.FileHdr
    link = header(_take(file, header.__hdr_len__, start)).linktype & 0xFFFF  # the rest describes the checksum
    while start := file.read(1):
        packet = record(_take(file, record.__hdr_len__, start))
        if packet.len == 0:  # as in a tail of zeros, or in the header of a second file
            raise DamagedError("a packet has no length")
        yield link, _take(file, packet.caplen), packet.len


def _read_pcapng(file: IO[bytes], start: bytes, skipped: Counter[str]) -> Iterator[Frame]:
    interfaces: list[Any] = []
    while start:
        start = _take(file, 12, start)
        if start[:4] == _SECTION:
            if start[8:] not in _BYTE_ORDERS:
                raise DamagedError("a section has no byte order")
            order, interfaces = _BYTE_ORDERS[start[8:]], []
        kind, size, first_word = struct.unpack(f"{order}3I", start)
        block = _take(file, size, start)
        if block[-4:] != start[4:8]:
            raise DamagedError("a block's two lengths differ")

        if kind == pcapng.PCAPNG_BT_IDB:
            interfaces.append(_parse_header(kind, order, block))
        elif kind in _HEADERS:
            header = _parse_header(kind, order, block)
            yield _frame(
                _interface(interfaces, header.iface_id),
                block[header.__hdr_len__ - 4 : -4],
                header.caplen,
                header.pkt_len,
            )
        elif kind == pcapng.PCAPNG_BT_SPB:
            interface = _interface(interfaces, 0)
            yield _frame(
                interface, block[12:-4], min(first_word, interface.snaplen or first_word), first_word
            )
        elif start[:4] != _SECTION and kind not in _METADATA:
            skipped["custom or unknown block"] += 1
        start = file.read(1)


def _parse_header(kind: int, order: str, block: bytes) -> Any:
    header = _HEADERS[kind][order]()
    if len(block) < header.__hdr_len__:
        raise DamagedError("a block is shorter than its header")
    header.unpack_hdr(block)
    return header


def _interface(interfaces: list[Any], index: int) -> Any:
    if index >= len(interfaces):
        raise DamagedError(f"a packet names interface {index}, which the file doesn't describe")
    return interfaces[index]


def _frame(interface: Any, body: bytes, size: int, on_wire: int) -> Frame:
    if size > len(body):
        raise DamagedError("a packet is longer than its block")
    return interface.linktype, body[:size], on_wire
