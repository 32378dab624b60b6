"""Which GPUs the kernels run on, and what one has to offer them."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.runtime import driver

from bitwarp.ops.driver import multiprocessors_of
from bitwarp.ops.launch import QUICK
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.ptx import OPTED_IN_LIMIT, SHARED_LIMIT

_AMPERE = 8  # the first with `cp.async`
_HOPPER = 9  # the first with `griddepcontrol`
_RESERVED = 2 << 10  # CUDA keeps 1 KiB of shared memory for each program, and the static block needs a little


class Multiprocessor(NamedTuple):
    """What the programs that run on one at the same time share."""

    shared_memory: int
    registers: int


INTERPRETER = Multiprocessor(100 << 10, 1 << 16)
"""What stands in for one without a GPU: the smallest that any supported GPU has."""


@functools.cache
def why_unusable(index: int) -> str | None:
    """Why the kernels can't run on this GPU, if they can't."""
    if INTERPRETED.value:
        return (
            f"TRITON_INTERPRET=1 runs bitwarp on CPU tensors only, got cuda:{index}; unset it to use the GPU"
        )
    gpu = torch.cuda.get_device_properties(index)
    if torch.version.hip or gpu.major < _AMPERE:
        kind = "ROCm" if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
        return (
            f"bitwarp needs an NVIDIA GPU from Ampere (sm_80) on, got cuda:{index}, {gpu.name} ({kind}); "
            "CPU tensors work anywhere, slowly"
        )
    return None


def check_gpu(index: int) -> None:
    if problem := why_unusable(index):
        raise ValueError(problem)


def multiprocessor(tensor: Tensor) -> Multiprocessor:
    """One of those of the tensor's GPU."""
    return _describe(tensor.get_device()) if tensor.is_cuda else INTERPRETER


@functools.cache
def _describe(index: int) -> Multiprocessor:
    gpu: Any = torch.cuda.get_device_properties(index)
    return Multiprocessor(gpu.shared_memory_per_multiprocessor, gpu.regs_per_multiprocessor)


def most_shared_memory(tensor: Tensor) -> int:
    """What a program may take on the tensor's GPU, by way of `ptx.opted_in_memory` if need be."""
    if not QUICK:
        return SHARED_LIMIT.value
    return min(multiprocessor(tensor).shared_memory - _RESERVED, OPTED_IN_LIMIT.value)


def opted_in(size: int) -> int:
    """The `shared` of a `Launch` whose kernel takes this much from `ptx.shared_of_any_size`."""
    return size if size > SHARED_LIMIT.value else 0


def can_start_early(tensor: Tensor) -> bool:
    """Whether the tensor's GPU takes a `Launch` that is `early`."""
    return tensor.is_cuda and torch.cuda.get_device_properties(tensor.device).major >= _HOPPER


def has_warpgroups(tensor: Tensor) -> bool:
    """Whether kernels may use `wgmma`, which Hopper alone has, and the shared memory that it takes."""
    return QUICK and tensor.is_cuda and torch.cuda.get_device_properties(tensor.device).major == _HOPPER


def has_bit_products(tensor: Tensor) -> bool:
    """Whether the tensor cores multiply single bits. After Hopper, ptxas emulates that with bytes."""
    return not tensor.is_cuda or torch.cuda.get_device_properties(tensor.device).major <= _HOPPER


def all_multiprocessors(tensor: Tensor) -> int:
    """How many the tensor's GPU has. The interpreter counts as one."""
    return torch.cuda.get_device_properties(tensor.device).multi_processor_count if tensor.is_cuda else 1


def multiprocessors(tensor: Tensor) -> int:
    """How many a launch on the current stream gets: under a green context, fewer than the GPU has."""
    granted = tensor.is_cuda and multiprocessors_of(driver.active.get_current_stream(tensor.get_device()))
    return granted or all_multiprocessors(tensor)
