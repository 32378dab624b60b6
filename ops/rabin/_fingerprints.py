"""`torch.ops.bitwarp.rabin_fingerprints` and its form with no sync.

`poly` travels as a hex string, because an op's ints must fit in 63 bits.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._launch import aligned, ceil_div, op, runs_kernels, to_bytes
from bitwarp.ops._status import Status, fake_status, new_status, status_of
from bitwarp.reference import polynomial
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import collect, scan


class _Rolling(NamedTuple):
    """What the kernels are compiled for."""

    images: tuple[int, ...]
    degree: int
    window: int


@functools.lru_cache(maxsize=64)
def _rolling(poly: str, window: int) -> _Rolling:
    modulus = int(poly, 16)
    degree = polynomial.degree(modulus)
    # An overflowing bit is both cleared and replaced by its remainder. Past bit 63 it clears itself.
    overflowing = [1 << (degree + bit) for bit in range(8)]
    images = [(term ^ polynomial.remainder(term, modulus)) % (1 << 64) for term in overflowing]
    images += [polynomial.remainder(1 << (8 * window + bit), modulus) for bit in range(8)]
    return _Rolling(tuple(images), degree, window)


@op("rabin_fingerprints")
def fingerprints_op(
    data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
) -> tuple[Tensor, Tensor, Tensor]:
    offsets = offsets.long().contiguous()
    if not runs_kernels(data):
        if problem := _find_bad_offset(offsets, len(data)):
            raise ValueError(problem)
        return _run_reference(data, offsets, poly, window, mask_bits, cap)

    data, rolling = aligned(data), _rolling(poly, window)
    shares, status = torch.empty_like(offsets), new_status(data)
    hits = _find_hits(data, offsets, shares, status, rolling, mask_bits, cap)
    total = int(torch.where(status == Status.OK, shares[-1], -1))
    if total < 0:
        raise ValueError(_find_bad_offset(offsets, len(data)))
    out = shares.new_empty(total), shares.new_empty(total), shares
    _emit(data, offsets, hits, out, status, rolling)
    return out


@fingerprints_op.register_fake
def _(data: Tensor, offsets: Tensor, *options: Any) -> tuple[Tensor, Tensor, Tensor]:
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


fingerprints_into_op.register_fake(fake_status)


def _run_reference(
    data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
) -> tuple[Tensor, Tensor, Tensor]:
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
    data: Tensor, offsets: Tensor, shares: Tensor, status: Tensor, rolling: _Rolling, mask_bits: int, cap: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Fill `shares`. Return the bitmap, each segment's first rank and each packet's."""
    tiles = len(data) // scan.TILE.value + 1  # the position just past the end has a rank too
    segments, packets = tiles * scan.THREADS.value, len(offsets) - 1
    bitmap = data.new_empty(segments * scan.WORDS_PER_SEGMENT.value, dtype=torch.int32)
    ranks, first_ranks = offsets.new_empty(segments + 1), offsets.new_empty(packets)
    scan.mark_hits[(tiles,)](data, bitmap, ranks, len(data), *rolling, (1 << mask_bits) - 1)
    ranks.cumsum_(0)
    collect.count_packets[(packets // collect.BLOCK.value + 1,)](
        bitmap, ranks, offsets, first_ranks, shares, status, len(data), packets, cap, rolling.window
    )
    shares.cumsum_(0)
    return bitmap, ranks, first_ranks


def _emit(
    data: Tensor,
    offsets: Tensor,
    hits: tuple[Tensor, Tensor, Tensor],
    out: tuple[Tensor, Tensor, Tensor],
    status: Tensor,
    rolling: _Rolling,
) -> None:
    capacity = len(out[0])
    collect.emit[(max(1, ceil_div(capacity, collect.BLOCK.value)),)](
        data, offsets, hits, out, status, len(data), len(offsets) - 1, capacity, *rolling
    )
