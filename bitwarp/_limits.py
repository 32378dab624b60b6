"""The `max_bytes` argument: how large a result may be, when a small input can describe a huge one."""

import functools
import os
import resource
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp._checks import INT64_MAX, check_int

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # a number of bytes, or "max"
_HOST = torch.device("cpu")
_ALWAYS_ALLOWED = 1 << 26  # bytes, by default. torch itself takes more than this


class Limit(NamedTuple):
    bytes: int
    source: str
    """Where the number comes from, for messages."""

    def check(self, what: str, size: int) -> None:
        """`size` is what the result takes, or what is known of that so far."""
        if size > self.bytes:
            raise ValueError(f"{what} takes at least {size:,} bytes, which is more than {self.source}")


def check_result(max_bytes: int | None, like: Tensor, what: str, size: int) -> None:
    """`limit_for` this tensor's device, in next to no time for a small result."""
    if max_bytes is not None or size > _ALWAYS_ALLOWED:
        limit_for(max_bytes, like.device).check(what, size)


def limit_for(max_bytes: int | None, device: torch.device) -> Limit:
    """The caller's limit, or by default the memory of the device that gets the result."""
    if max_bytes is not None:
        return Limit(size := check_int("max_bytes", max_bytes, 0), f"max_bytes = {size:,}")
    if device.type == "meta":
        return Limit(INT64_MAX, "any tensor can hold")
    if device.type == "cuda":
        return _gpu_limit(torch.cuda.current_device() if device.index is None else device.index)
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)  # negative if there is no limit
    return _default(min(_host_memory(), address_space if address_space >= 0 else INT64_MAX), "the host")


def limit_through_host(max_bytes: int | None, device: torch.device) -> Limit:
    """For a result that is whole in the host's memory before it goes to its device."""
    limit = limit_for(max_bytes, device)
    return limit if max_bytes is not None or device == _HOST else min(limit, limit_for(None, _HOST))


@functools.cache
def _gpu_limit(index: int) -> Limit:
    return _default(torch.cuda.get_device_properties(index).total_memory, f"cuda:{index}")


@functools.cache
def _host_memory() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(installed, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):
        return installed


@functools.lru_cache(maxsize=16)
def _default(size: int, place: str) -> Limit:
    return Limit(size, f"the {size:,} bytes of memory on {place}, the default of max_bytes")
