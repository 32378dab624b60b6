"""`torch.ops.bitwarp.rabin_fingerprints` and its form with no sync."""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, copy_what_fits, fake_status, new_status, read_if_ok, status_of
from bitwarp.ops._tensors import aligned, to_bytes
from bitwarp.ops.rabin._checks import find_bad_offset
from bitwarp.ops.rabin._hits import find_hits, rolling
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import collect
from bitwarp.triton_kernels.rabin.spec import Rolling

_Triple = tuple[Tensor, Tensor, Tensor]


@op("rabin_fingerprints", syncs=True)
def fingerprints_op(
    data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
) -> _Triple:
    offsets = offsets.long().contiguous()
    if not runs_kernels(data):
        if problem := find_bad_offset(offsets, len(data)):
            raise ValueError(problem)
        return _run_reference(data, offsets, poly, window, mask_bits, cap)

    data, shares, status = aligned(data), torch.empty_like(offsets), new_status(data)
    hits = _count(data, offsets, shares, status, poly, window, mask_bits, cap)
    total = read_if_ok(shares[-1], status)
    if total is None:
        raise ValueError(find_bad_offset(offsets, len(data)))
    out = shares.new_empty(total), shares.new_empty(total), shares
    _emit(data, offsets, hits, out, status, rolling(poly, window))
    return out


@fake(fingerprints_op)
def _(data: Tensor, offsets: Tensor, *options: Any) -> _Triple:
    shares = offsets.new_empty(offsets.shape, dtype=torch.int64)
    total = torch.library.get_ctx().new_dynamic_size()
    return shares.new_empty(total), shares.new_empty(total), shares


@op("rabin_fingerprints_into", mutates=["values", "positions", "shares"])
def fingerprints_into_op(
    data: Tensor,
    offsets: Tensor,
    values: Tensor,
    positions: Tensor,
    shares: Tensor,
    poly: str,
    window: int,
    mask_bits: int,
    cap: int,
) -> Tensor:
    offsets, out = offsets.long().contiguous(), (values, positions, shares)
    if not runs_kernels(data):
        if find_bad_offset(offsets, len(data)):
            return status_of(Status.BAD_DATA, data)
        return copy_what_fits(out, _run_reference(data, offsets, poly, window, mask_bits, cap))

    data, status = aligned(data), new_status(data)
    hits = _count(data, offsets, shares, status, poly, window, mask_bits, cap)
    _emit(data, offsets, hits, out, status, rolling(poly, window))
    return status


fake(fingerprints_into_op)(fake_status)


def _run_reference(
    data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
) -> _Triple:
    lists = reference.fingerprints(to_bytes(data), offsets.tolist(), int(poly, 16), window, mask_bits, cap)
    values, positions, shares = map(offsets.new_tensor, lists)
    return values, positions, shares


def _count(
    data: Tensor,
    offsets: Tensor,
    shares: Tensor,
    status: Tensor,
    poly: str,
    window: int,
    mask_bits: int,
    cap: int,
) -> _Triple:
    """Fill `shares`. Return the bitmap, each segment's first rank and each packet's."""
    size, packets = data.numel(), offsets.numel() - 1
    hits = *find_hits(data, poly, window, mask_bits), offsets.new_empty(packets)
    blocks = packets // collect.BLOCK.value + 1
    launch(collect.count_packets, blocks, offsets, hits, shares, status, size, packets, cap, window)
    shares.cumsum_(0)
    return hits


def _emit(data: Tensor, offsets: Tensor, hits: _Triple, out: _Triple, status: Tensor, spec: Rolling) -> None:
    size, packets, capacity = data.numel(), offsets.numel() - 1, out[0].numel()
    blocks = capacity // collect.BLOCK.value + 1
    launch(collect.emit, blocks, data, offsets, hits, out, status, size, packets, capacity, R=spec)
