"""All that we use of torch's private names, so that a new release of torch is checked against one file.

Each is here because torch has no public name for it, or because the public one costs host time.
"""

import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes as without_modes

from bitwarp.ops.log import is_logging

__all__ = ["pytree", "without_modes"]

_T = TypeVar("_T")
_C: Any = torch._C
_is_tracing = getattr(_C, "_is_tracing", lambda: False)  # torch is removing TorchScript

# A build of torch for the CPU has none of these.
current_gpu: Any = getattr(_C, "_cuda_getDevice", None)
raw_stream: Any = getattr(_C, "_cuda_getCurrentRawStream", None)
set_stream: Any = getattr(_C, "_cuda_setStream", None)
sync_debug_mode: Any = getattr(_C, "_cuda_get_sync_debug_mode", None)
# Inductor's allocator, in half the time of `new_empty`. It doesn't fill memory in deterministic mode.
empty_cuda: Any = getattr(_C._dynamo.guards, "_empty_strided_cuda", None)
# Inductor's `as_strided`, in half the time of a slice. It checks no bounds, and skips the dispatcher.
reinterpreted: Any = _C._dynamo.guards._reinterpret_tensor

is_deterministic: Callable[[], bool] = _C._get_deterministic_algorithms
increment_versions: Callable[[list[Tensor]], None] = _C._increment_version
is_view: Callable[[Tensor], bool] = Tensor._is_view
negated_view: Callable[[Tensor], Tensor] = torch._neg_view
check_when_run: Any = torch._check
# torch is removing quantized tensors.
empty_quantized: Any = getattr(torch, "_empty_affine_quantized", None)
empty_quantized_by_channel: Any = getattr(torch, "_empty_per_channel_affine_quantized", None)
register_named_tuple: Any = pytree._register_namedtuple

# For a subclass of Tensor that has no memory of its own.
make_wrapper: Any = Tensor._make_wrapper_subclass
no_torch_function: Any = _C._disabled_torch_function_impl
refuse_pointer: Callable[[Tensor], None] = _C._set_throw_on_mutable_data_ptr
swap_contents: Callable[[Tensor, Tensor], None] = _C._swap_tensor_impl
can_rebind: Any = torch.ops.aten._has_compatible_shallow_copy_type.default
TENSOR_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"


def unreadable_storage(like: Tensor, message: str) -> Any:
    """A storage like this wrapper's, with no memory. Any use of its address raises `RuntimeError`."""
    owner = make_wrapper(type(like), like.shape, like.stride(), dtype=like.dtype, device=like.device)
    storage: Any = Tensor.untyped_storage(owner)
    _C._set_storage_data_ptr_access_error_msg(storage._cdata, message)
    storage.is_shared = lambda: False  # torch's own would meet that error where it can't be caught
    return storage


def is_watched() -> bool:
    """Whether a mode, a transform, a tracer, a profiler or our log must see each op pass the dispatcher."""
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or _is_tracing()
        or profiler._is_profiler_enabled
        or is_logging()
    )


def is_transformed() -> bool:
    """Whether forward-mode differentiation or `torch.func` is at work."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def is_being_traced() -> bool:
    """Unlike `torch.compiler.is_compiling`, it holds for this thread alone."""
    return torch._guards.TracingContext.try_get() is not None


def is_within(function: str) -> bool:
    """Whether this function of `torch.serialization` is a caller. Nothing else tells a file's format."""
    return any(
        frame.f_code.co_name == function and frame.f_globals is vars(torch.serialization)
        for frame, _ in traceback.walk_stack(None)
    )


def version_of(tensor: Tensor) -> int:
    """It rises with each write in place that torch counts."""
    return 0 if tensor.is_inference() else tensor._version


def schema_of(op: Any) -> Any:
    return op._schema


def constant_when_compiled(function: _T) -> _T:
    """`torch.compiler.assume_constant_result`, without the second that it takes to import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
