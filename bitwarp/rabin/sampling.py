"""Sampling the fingerprints of packets: in one batch, or in many from host memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_buffer, check_int, check_iterable, check_shape, check_type
from bitwarp._devices import Device, gpu_by_default
from bitwarp.ops.gpu import check_gpu
from bitwarp.ops.plans import planned
from bitwarp.ops.rabin.fingerprints import fingerprints_op
from bitwarp.rabin.batches import Pipeline
from bitwarp.rabin.captures import Capture
from bitwarp.rabin.checks import check_not_empty, check_packets, check_sampling
from bitwarp.rabin.results import Fingerprints

_PACKET_POLY = 0xBFE6B8A5BF378D83
_MAX_STREAMS = 32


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
    run = _plan_fingerprints(data, offsets, poly, window, mask_bits, max_per_packet)
    check_not_empty(offsets)
    return Fingerprints(*run(data, offsets))


@planned
def _plan_fingerprints(data: Tensor, offsets: Tensor, *options: Any) -> Callable:
    check_packets(data, offsets)
    return fingerprints_op.plan(data, offsets, **check_sampling(*options))


def fingerprints_into(
    out: Fingerprints,
    data: Tensor,
    offsets: Tensor,
    *,
    poly: int = _PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
) -> Tensor:
    """`fingerprints` with no sync. It fills the start of `out.values` and `out.positions`.

    Returns a `Status` tensor: `BAD_DATA` for invalid offsets, and `OVERFLOW` if there are more fingerprints
    than `out.values` holds. `out.offsets[-1]` is their number even then.
    """
    check_type("out", out, Fingerprints)
    run = _plan_fingerprints_into(data, offsets, *out, poly, window, mask_bits, max_per_packet)
    check_not_empty(offsets)
    check_shape("out.positions", out.positions, out.values.shape)
    check_shape("out.offsets", out.offsets, offsets.shape)
    return run(data, offsets, *out)


@planned
def _plan_fingerprints_into(
    data: Tensor, offsets: Tensor, values: Tensor, positions: Tensor, shares: Tensor, *options: Any
) -> Callable:
    check_packets(data, offsets)
    sampling = check_sampling(*options)
    check_buffer("out.values", values, torch.int64, data.device)
    check_buffer("out.positions", positions, torch.int64, data.device, values.shape)
    check_buffer("out.offsets", shares, torch.int64, data.device, offsets.shape)
    return fingerprints_op.into.plan(data, offsets, values, positions, shares, **sampling)


def pipeline(
    batches: Iterable[tuple[Tensor, Tensor] | Capture],
    *,
    poly: int = _PACKET_POLY,
    window: int = 32,
    mask_bits: int = 8,
    max_per_packet: int | None = None,
    streams: int = 4,
    device: Device = None,
) -> Iterator[Fingerprints]:
    """`fingerprints` of each batch, in order, from host memory to host memory.

    At most `streams` batches are in flight. An error in a batch, or from `batches` itself, is raised after
    the results before it.

    Args:
        batches: Pairs of `data` and `offsets` on the CPU, or captures. Pinned ones are fastest, as others
            are copied to pinned memory first. A batch's memory may be reused for the next.
        streams: 1 to 32.
        device: Where the work is done. By default the GPU, if there is one.

    Example:
        >>> batch = torch.zeros(40, dtype=torch.uint8), torch.tensor([0, 33, 40])
        >>> [r.offsets.tolist() for r in pipeline([batch, batch])]
        [[0, 2, 2], [0, 2, 2]]
    """
    options = check_sampling(poly, window, mask_bits, max_per_packet)
    depth = check_int("streams", streams, 1, _MAX_STREAMS)
    place = torch.empty(0, device=gpu_by_default(device)).device
    if place.type == "cuda":
        check_gpu(place.index)
    pairs = (each[:2] if isinstance(each, Capture) else each for each in check_iterable("batches", batches))
    return Pipeline(options, place, depth).run(pairs)
