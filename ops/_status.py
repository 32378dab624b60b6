"""What the forms of the ops that never sync report in place of an exception."""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.triton_kernels import status


class Status(enum.IntFlag):
    """The flags in the int32 scalar tensor that every `*_into` function returns.

    Reading one, as in `Status(int(status))`, waits for the device. With any flag set, the function
    has stayed inside its buffers, but their contents are not the answer.
    """

    OK = 0
    OVERFLOW = status.OVERFLOW.value
    """The caller's buffer is too small."""
    BAD_DATA = status.BAD_DATA.value
    """The input's values are invalid. The form that syncs raises `ValueError` and says how."""


def new_status(like: Tensor) -> Tensor:
    return like.new_zeros(size=(), dtype=torch.int32)


def status_of(flags: Status, like: Tensor) -> Tensor:
    return like.new_full((), flags, dtype=torch.int32)


def copy_what_fits(buffers: Sequence[Tensor], results: Sequence[Tensor]) -> Tensor:
    """Fill the start of the caller's buffers with the reference's results, and return the status."""
    flags = Status.OK
    for buffer, result in zip(buffers, results, strict=True):
        buffer[: len(result)] = result[: len(buffer)]
        flags |= Status.OVERFLOW if len(result) > len(buffer) else Status.OK
    return status_of(flags, buffers[0])


def read_if_ok(size: Tensor, status: Tensor) -> int | None:
    """Fetch a size and a status in one sync. None stands for any flag."""
    value, flags = torch.stack([size, status]).tolist()
    return None if flags else value


def fake_status(first: Tensor, *rest: Any) -> Tensor:
    """The fake implementation of every op that returns a status alone."""
    return new_status(first)


def fake_nothing(*args: Any) -> None:
    """The fake implementation of every op that fills buffers, and raises in place of returning a status."""
