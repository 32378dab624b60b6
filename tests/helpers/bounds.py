"""What compute-sanitizer's memcheck does on a GPU, for Triton's interpreter."""

import weakref

import numpy as np
import torch
from triton.runtime.interpreter import InterpreterBuilder

from bitwarp.triton_kernels.ptx import shared


def check_every_access(monkeypatch):
    """From now on, a kernel may touch only its shared memory, and live tensors whose address was taken."""
    storages, data_ptr = weakref.WeakSet(), torch.Tensor.data_ptr
    scratch, declare, declared = shared._scratch.ctypes.data, shared._garbage, 0

    def noting_declare(size):
        nonlocal declared
        declared = int(getattr(size, "value", size))
        return declare(size)

    def noting_data_ptr(tensor):
        storages.add(tensor.untyped_storage())
        return data_ptr(tensor)

    def check(pointers, mask):
        at = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].astype(np.int64)
        spans = [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
        starts, ends = np.array(sorted([(0, 0), (scratch, scratch + declared), *spans])).T
        nearest = np.searchsorted(starts, at, side="right") - 1
        beyond = at + max(1, pointers.get_element_ty().primitive_bitwidth // 8) - ends[nearest]
        assert (beyond <= 0).all(), f"an access ends {beyond.max()} bytes past an allocation"

    def guard(name, pointers_at, mask_at):
        access = getattr(InterpreterBuilder, name)

        def checked(builder, *args):
            check(args[pointers_at], args[mask_at])
            return access(builder, *args)

        monkeypatch.setattr(InterpreterBuilder, name, checked)

    monkeypatch.setattr(torch.Tensor, "data_ptr", noting_data_ptr)
    monkeypatch.setattr(shared, "_garbage", noting_declare)
    guard("create_masked_load", 0, 1)
    guard("create_masked_store", 0, 2)
    guard("create_atomic_rmw", 1, 3)
