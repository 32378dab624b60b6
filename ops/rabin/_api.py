"""The public functions on a ragged batch of packets."""

from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._checks import INT64_MAX, check_buffer, check_int, check_type
from bitwarp.ops._results import moved, register_tuples
from bitwarp.ops.rabin._checks import check_packets, check_rolling
from bitwarp.ops.rabin._duplicates import duplicates_into_op, duplicates_op
from bitwarp.ops.rabin._fingerprints import fingerprints_into_op, fingerprints_op

PACKET_POLY = 0xBFE6B8A5BF378D83


class Fingerprints(NamedTuple):
    """Packet `i` owns entries `offsets[i]` to `offsets[i + 1]`, in order of position. All are int64."""

    values: Tensor
    positions: Tensor
    """Where each window's last byte lies within its packet."""
    offsets: Tensor

    def to(self, device: torch.device | str | int) -> "Fingerprints":
        """The same fingerprints on another device."""
        return moved(self, device)


register_tuples("rabin", Fingerprints)


def fingerprints(
    data: Tensor,
    offsets: Tensor,
    poly: int = PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
) -> Fingerprints:
    """Sample the Rabin fingerprints of each packet. It syncs once, for the size of the result.

    A window of bytes is a polynomial over GF(2), first byte highest, and its fingerprint is the remainder
    mod `poly`. A window is kept if it lies inside one packet and its low `mask_bits` bits are zero.

    Args:
        data: uint8. Packet `i` is `data[offsets[i]:offsets[i + 1]]`.
        offsets: Integers between 0 and `len(data)` that never decrease. Bytes in no packet are ignored.
        poly: Irreducible, of degree 8 to 63, with bit `i` for x^i.
        window: 1 to 256 bytes.
        mask_bits: From 0, which keeps every window, to the degree of `poly`.
        max_per_packet: Keep only this many of each packet, the first ones.

    Example:
        >>> data = torch.tensor(list(b"abcabc"), dtype=torch.uint8)
        >>> r = fingerprints(data, torch.tensor([0, 2, 6]), window=2, mask_bits=0)
        >>> [hex(value) for value in r.values], r.positions.tolist(), r.offsets.tolist()
        (['0x6162', '0x6361', '0x6162', '0x6263'], [1, 1, 2, 3], [0, 1, 4])
    """
    check_packets(data, offsets)
    options = check_options(poly, window, mask_bits, max_per_packet)
    return Fingerprints(*fingerprints_op(data, offsets, *options))


def fingerprints_into(
    out: Fingerprints,
    data: Tensor,
    offsets: Tensor,
    *,
    poly: int = PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
) -> Tensor:
    """`fingerprints` with no sync. It fills the start of `out.values` and `out.positions`.

    Returns a `Status` tensor: `BAD_DATA` for invalid offsets, and `OVERFLOW` if there are more fingerprints
    than `out.values` holds. `out.offsets[-1]` is their number even then.
    """
    check_packets(data, offsets)
    options = check_options(poly, window, mask_bits, max_per_packet)
    check_type("out", out, Fingerprints)
    check_buffer("out.values", out.values, torch.int64, data.device)
    check_buffer("out.positions", out.positions, torch.int64, data.device, out.values.shape)
    check_buffer("out.offsets", out.offsets, torch.int64, data.device, offsets.shape)
    return fingerprints_into_op(data, offsets, *out, *options)


def duplicates(data: Tensor, offsets: Tensor) -> Tensor:
    """For each packet, the index of the first with the same bytes, in int64. It syncs to check `offsets`.

    Matches are confirmed by comparing the bytes. For chunks, `offsets` is a zero followed by their ends.

    Example:
        >>> data = torch.tensor(list(b"abXabX"), dtype=torch.uint8)
        >>> duplicates(data, torch.tensor([0, 2, 3, 5, 6])).tolist()
        [0, 1, 0, 1]
    """
    check_packets(data, offsets)
    return duplicates_op(data, offsets)


def duplicates_into(out: Tensor, data: Tensor, offsets: Tensor) -> Tensor:
    """`duplicates` with no sync. Returns a `Status` tensor: `BAD_DATA` for invalid offsets."""
    check_packets(data, offsets)
    check_buffer("out", out, torch.int64, data.device, (offsets.shape[0] - 1,))
    return duplicates_into_op(data, offsets, out)


def check_options(
    poly: int, window: int, mask_bits: int, max_per_packet: int | None
) -> tuple[str, int, int, int]:
    cap = INT64_MAX if max_per_packet is None else check_int("max_per_packet", max_per_packet, 0)
    return *check_rolling(poly, window, mask_bits), cap
