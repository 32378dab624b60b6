"""The public functions of `bitwarp.rabin`."""

from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._checks import (
    INT64_MAX,
    INTEGERS,
    check_buffer,
    check_int,
    check_polynomial,
    check_tensor,
    check_type,
)
from bitwarp.ops.rabin._fingerprints import fingerprints_into_op, fingerprints_op

MAX_WINDOW = 256
_PACKET_POLY = 0xBFE6B8A5BF378D83


class Fingerprints(NamedTuple):
    """Packet `i` owns entries `offsets[i]` to `offsets[i + 1]`, in order of position. All are int64."""

    values: Tensor
    positions: Tensor
    """Where each window's last byte lies within its packet."""
    offsets: Tensor


def fingerprints(
    data: Tensor,
    offsets: Tensor,
    poly: int = _PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
) -> Fingerprints:
    """Sample the Rabin fingerprints of each packet. It syncs once, for the size of the result.

    A window of bytes is a polynomial over GF(2), first byte highest, and its fingerprint is the remainder
    mod `poly`. A window is kept if it lies inside one packet and its low `mask_bits` bits are zero.

    Args:
        data: uint8. Packet `i` is `data[offsets[i]:offsets[i + 1]]`.
        offsets: Integers from 0 to `len(data)` that never decrease.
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
    options = _check(data, offsets, poly, window, mask_bits, max_per_packet)
    return Fingerprints(*fingerprints_op(data, offsets, *options))


def fingerprints_into(
    out: Fingerprints,
    data: Tensor,
    offsets: Tensor,
    poly: int = _PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
) -> Tensor:
    """`fingerprints` with no sync. It fills the start of `out.values` and `out.positions`.

    Returns a `Status` tensor: `BAD_DATA` for invalid offsets, and `OVERFLOW` if there are more fingerprints
    than `out.values` holds. `out.offsets[-1]` is their number even then.
    """
    options = _check(data, offsets, poly, window, mask_bits, max_per_packet)
    check_type("out", out, Fingerprints)
    check_buffer("out.values", out.values, torch.int64, data.device)
    check_buffer("out.positions", out.positions, torch.int64, data.device, out.values.shape)
    check_buffer("out.offsets", out.offsets, torch.int64, data.device, offsets.shape)
    return fingerprints_into_op(data, offsets, *out, *options)


def _check(
    data: Tensor, offsets: Tensor, poly: int, window: int, mask_bits: int, max_per_packet: int | None
) -> tuple[str, int, int, int]:
    check_tensor("data", data, [torch.uint8], ndim=1)
    check_tensor("offsets", offsets, INTEGERS, ndim=1, device=data.device)
    if len(offsets) == 0:
        raise ValueError("offsets must have one entry more than there are packets, got none")
    poly = check_polynomial("poly", poly, 8, 63)
    return (
        f"{poly:#x}",
        check_int("window", window, 1, MAX_WINDOW),
        check_int("mask_bits", mask_bits, 0, poly.bit_length() - 1),
        INT64_MAX if max_per_packet is None else check_int("max_per_packet", max_per_packet, 0),
    )
