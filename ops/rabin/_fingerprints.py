"""`torch.ops.bitwarp.rabin_fingerprints` and its form with no sync.

`poly` travels as a hex string, because an op's ints must fit in 63 bits.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_status, new_status, read_if_ok, status_of
from bitwarp.ops._tensors import aligned, to_bytes
from bitwarp.reference import polynomial
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import collect, scan

_Triple = tuple[Tensor, Tensor, Tensor]


@functools.lru_cache(maxsize=64)
def _rolling(poly: str, window: int) -> dict[str, Any]:
    """What the kernels are compiled for."""
    modulus = int(poly, 16)
    degree = polynomial.degree(modulus)
    # An overflowing bit is both cleared and replaced by its remainder. Past bit 63 it clears itself.
    overflowing = [1 << (degree + bit) for bit in range(8)]
    images = [(term ^ polynomial.remainder(term, modulus)) % (1 << 64) for term in overflowing]
    images += [polynomial.remainder(1 << (8 * window + bit), modulus) for bit in range(8)]
    return {"IMAGES": tuple(images), "DEGREE": degree, "WINDOW": window}


@op("rabin_fingerprints", syncs=True)
def fingerprints_op(
    data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
) -> _Triple:
    offsets = offsets.long().contiguous()
    if not runs_kernels(data):
        if problem := _find_bad_offset(offsets, len(data)):
            raise ValueError(problem)
        return _run_reference(data, offsets, poly, window, mask_bits, cap)

    data, rolling = aligned(data), _rolling(poly, window)
    shares, status = torch.empty_like(offsets), new_status(data)
    hits = _find_hits(data, offsets, shares, status, rolling, mask_bits, cap)
    total = read_if_ok(shares[-1], status)
    if total is None:
        raise ValueError(_find_bad_offset(offsets, len(data)))
    out = shares.new_empty(total), shares.new_empty(total), shares
    _emit(data, offsets, hits, out, status, rolling)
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
        if _find_bad_offset(offsets, len(data)):
            return status_of(Status.BAD_DATA, data)
        results = _run_reference(data, offsets, poly, window, mask_bits, cap)
        for target, result in zip(out, results, strict=True):
            target[: len(result)] = result[: len(target)]
        return status_of(Status.OVERFLOW if len(results[0]) > len(values) else Status.OK, data)

    data, rolling, status = aligned(data), _rolling(poly, window), new_status(data)
    hits = _find_hits(data, offsets, shares, status, rolling, mask_bits, cap)
    _emit(data, offsets, hits, out, status, rolling)
    return status


fake(fingerprints_into_op)(fake_status)


def _run_reference(
    data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
) -> _Triple:
    lists = reference.fingerprints(to_bytes(data), offsets.tolist(), int(poly, 16), window, mask_bits, cap)
    values, positions, shares = map(offsets.new_tensor, lists)
    return values, positions, shares


def _find_bad_offset(offsets: Tensor, size: int) -> str | None:
    """A message about the first invalid offset, if there is one."""
    outside = ((offsets < 0) | (offsets > size)).nonzero()
    if len(outside):
        i = int(outside[0])
        return f"offsets must be from 0 to len(data) = {size}, got offsets[{i}] = {int(offsets[i])}"
    falling = (offsets.diff() < 0).nonzero()
    if len(falling):
        i = int(falling[0]) + 1
        return (
            f"offsets must never decrease, got offsets[{i}] = {int(offsets[i])} after {int(offsets[i - 1])}"
        )
    return None


def _find_hits(
    data: Tensor, offsets: Tensor, shares: Tensor, status: Tensor, rolling: dict, mask_bits: int, cap: int
) -> _Triple:
    """Fill `shares`. Return the bitmap, each segment's first rank and each packet's."""
    size, packets = data.numel(), offsets.numel() - 1
    tiles = size // scan.TILE.value + 1  # the position just past the end has a rank too
    segments = tiles * scan.THREADS.value
    bitmap = data.new_empty(segments * scan.WORDS_PER_SEGMENT.value, dtype=torch.int32)
    ranks = offsets.new_empty(segments + 1)
    launch(scan.mark_hits, tiles, data, bitmap, ranks, size, **rolling, MASK=(1 << mask_bits) - 1)
    hits = bitmap, ranks.cumsum_(0), offsets.new_empty(packets)
    blocks = packets // collect.BLOCK.value + 1
    launch(
        collect.count_packets, blocks, offsets, hits, shares, status, size, packets, cap, rolling["WINDOW"]
    )
    shares.cumsum_(0)
    return hits


def _emit(data: Tensor, offsets: Tensor, hits: _Triple, out: _Triple, status: Tensor, rolling: dict) -> None:
    size, packets, capacity = data.numel(), offsets.numel() - 1, out[0].numel()
    blocks = capacity // collect.BLOCK.value + 1
    launch(collect.emit, blocks, data, offsets, hits, out, status, size, packets, capacity, **rolling)
