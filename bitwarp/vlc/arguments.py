"""The blob functions' arguments: each a tensor, or a list or a dict of them, matched by place or by key."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from bitwarp._checks import check_tensor
from bitwarp.ops.tensors import detached
from bitwarp.ops.vlc.contents import NAMES
from bitwarp.reference.vlc.blob import MAX_DIMENSIONS


def flatten(name: str, value: Any) -> dict[str, Any]:
    """Each tensor, under a name to use in messages."""
    if isinstance(value, Tensor):  # first, as the test for a Mapping is slow
        return {name: value}
    if isinstance(value, Mapping):
        return {f"{name}[{key!r}]": each for key, each in value.items()}
    if isinstance(value, list | tuple):
        return {f"{name}[{i}]": each for i, each in enumerate(value)}
    return {name: value}


def rebuild(like: Any, tensors: list[Tensor]) -> Any:
    """A state dict's `_metadata` holds its modules' versions, without which some load wrong values."""
    if isinstance(like, Tensor):
        return tensors[0]
    if isinstance(like, Mapping) and hasattr(like, "_metadata"):
        state: Any = OrderedDict(zip(like, tensors, strict=True))
        state._metadata = like._metadata
        return state
    if isinstance(like, Mapping):
        return dict(zip(like, tensors, strict=True))
    return tensors


def matched(name: str, value: Any, like_name: str, like: Any) -> dict[str, Any]:
    """`flatten`, in the order of `like`."""
    given, wanted = flatten(name, value), flatten(name, like)
    if list(given) == list(wanted):
        return given
    missing = [f"needs {each}" for each in wanted if each not in given]
    extra = [f"has no use for {each}" for each in given if each not in wanted]
    if missing or extra:
        raise ValueError(f"{name} must match {like_name}, which {(missing + extra)[0]}")
    return {each: given[each] for each in wanted}


def first_device(tensors: Iterable[Any]) -> torch.device | None:
    return getattr(next(iter(tensors), None), "device", None)


def check_data(name: str, tensor: Tensor, device: torch.device | None) -> None:
    """A tensor that a blob can hold."""
    check_tensor(name, tensor, device=device)
    if tensor.dtype not in NAMES:
        raise TypeError(f"{name} must not have a quantized dtype, got {tensor.dtype}")
    if tensor.ndim > MAX_DIMENSIONS:
        raise ValueError(f"{name} must have at most {MAX_DIMENSIONS} dimensions, got {tensor.ndim}")


def check_fillable(name: str, out: Tensor) -> None:
    """No element may repeat, so each stride must pass over all that the shorter ones reach."""
    if not is_compiling() and (out.is_conj() or out.is_neg()):
        raise ValueError(f"{name} must be a plain tensor, got a conjugated or negated view")
    reach = 0
    for stride, size in () if out.is_contiguous() else sorted(zip(out.stride(), out.shape, strict=True)):
        if size > 1 and stride <= reach and out.numel():
            raise ValueError(f"{name} must not repeat an element, got strides {out.stride()}")
        reach += stride * (size - 1)


def check_blob(name: str, blob: Tensor, device: torch.device | None) -> None:
    """It may lie in host memory if the tensors are on a GPU. The op checks that it is pinned."""
    offloaded = device is not None and device.type == "cuda" and isinstance(blob, Tensor) and blob.is_cpu
    check_tensor(name, blob, [torch.uint8], ndim=1, device=None if offloaded else device)


def wait_for_pinned(blobs: Iterable[Tensor]) -> None:
    """Before the host reads blobs: the current stream may have yet to write those in pinned memory."""
    if not is_compiling() and torch.cuda.is_initialized() and any(b.is_cpu and b.is_pinned() for b in blobs):
        torch.cuda.current_stream().synchronize()


def bases_of(base: Any, like_name: str, like: Any, device: torch.device | None) -> list[Any]:
    """As the ops take them: none at all, or for each tensor its base or None."""
    if base is None:
        return []
    bases = matched("base", base, like_name, like)
    for name, each in bases.items():
        if each is not None:
            check_data(name, each, device)
    return [None if each is None else detached(each).resolve_conj().resolve_neg() for each in bases.values()]


def check_bases(bases: list[Tensor | None], tensors: dict[str, Tensor], first_dimension: int = 0) -> None:
    for base, (name, tensor) in zip(bases, tensors.items(), strict=False):
        if base is not None and (
            (base.dtype, base.ndim) != (tensor.dtype, tensor.ndim)
            or base.shape[first_dimension:] != tensor.shape[first_dimension:]
        ):
            wanted, got = (f"{each.dtype} of shape {tuple(each.shape)}" for each in (tensor, base))
            raise ValueError(f"base must be like {name}, which is {wanted}, got {got}")
