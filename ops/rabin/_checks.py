"""Checking a rolling hash's options, and a ragged batch: packet i is `data[offsets[i]:offsets[i + 1]]`."""

import torch
from torch import Tensor

from bitwarp.ops._checks import INTEGERS, check_int, check_polynomial, check_tensor

_MAX_WINDOW = 256


def check_rolling(poly: int, window: int, mask_bits: int) -> tuple[str, int, int]:
    poly = check_polynomial("poly", poly, 8, 63)
    window = check_int("window", window, 1, _MAX_WINDOW)
    return f"{poly:#x}", window, check_int("mask_bits", mask_bits, 0, poly.bit_length() - 1)


def check_packets(data: Tensor, offsets: Tensor, device: torch.device | None = None) -> None:
    check_tensor("data", data, [torch.uint8], ndim=1, device=device)
    check_tensor("offsets", offsets, INTEGERS, ndim=1, device=data.device)
    if len(offsets) == 0:
        raise ValueError("offsets must have one entry more than there are packets, got none")


def find_bad_offset(offsets: Tensor, size: int) -> str | None:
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
