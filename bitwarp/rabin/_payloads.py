"""From a frame to its TCP or UDP payload."""

from collections.abc import Callable
from typing import Any

import dpkt
from dpkt.ethernet import Ethernet
from dpkt.icmp import ICMP
from dpkt.icmp6 import ICMP6
from dpkt.tcp import TCP
from dpkt.udp import UDP


def _raw_ip(frame: bytes) -> Any:
    return dpkt.ip6.IP6(frame) if frame[0] >> 4 == 6 else dpkt.ip.IP(frame)


def _cooked(type_at: int, length: int) -> Callable[[bytes], Any]:
    """Linux's headers name an EtherType. As Ethernet, the tags and labels that may follow are understood."""
    return lambda frame: Ethernet(bytes(12) + frame[type_at : type_at + 2] + frame[length:])


# By their numbers at https://www.tcpdump.org/linktypes.html
_LINKS: dict[int, Callable[[bytes], Any]] = {
    1: Ethernet,
    113: _cooked(14, 16),
    276: _cooked(0, 20),
    **dict.fromkeys([12, 14, 101, 228, 229], _raw_ip),
    **dict.fromkeys([0, 108], lambda frame: _raw_ip(frame[4:])),  # BSD loopback
}


def payload_of(link: int, frame: bytes) -> tuple[str, bytes | None]:
    """The protocol, "tcp" or "udp", and the payload, without the frame's padding. Or why there is none."""
    if link not in _LINKS:
        return f"unknown link type {link}", None
    try:
        layer = _LINKS[link](frame)
    except Exception:  # dpkt raises many kinds for headers that are damaged or cut short
        return "unreadable headers", None
    while isinstance(layer, dpkt.Packet) and not isinstance(layer, ICMP | ICMP6):  # those quote other packets
        if isinstance(layer, TCP):
            return "tcp", layer.data
        if isinstance(layer, UDP):
            return "udp", layer.data[: layer.ulen - 8] if layer.ulen >= 8 else layer.data
        fragment = getattr(layer, "extension_hdrs", {}).get(dpkt.ip.IP_PROTO_FRAGMENT)
        if fragment is not None and fragment.frag_off:  # dpkt notices only if no other header comes first
            break
        layer = layer.data
    return "no TCP or UDP header", None
