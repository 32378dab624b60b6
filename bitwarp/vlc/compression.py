"""`compress`: a tensor, or a list or a dict of them, to self-describing blobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

import torch
from torch import Tensor

from bitwarp._checks import check_buffer, check_tensor
from bitwarp.ops.plans import planned, planned_for_many
from bitwarp.ops.tensors import detached
from bitwarp.ops.vlc.compress import compress_into_op, compress_op
from bitwarp.ops.vlc.contents import contents_of
from bitwarp.vlc.arguments import (
    bases_of,
    check_bases,
    check_blob,
    check_data,
    first_device,
    flatten,
    matched,
    rebuild,
    wait_for_pinned,
)

_Key = TypeVar("_Key")
Tensors = Tensor | Sequence[Tensor] | Mapping[Any, Tensor]
Bases = Tensor | Sequence[Tensor | None] | Mapping[Any, Tensor | None] | None


@overload
def compress(tensor: Tensor, /, base: Bases = None) -> Tensor: ...
@overload
def compress(tensor: Sequence[Tensor], /, base: Bases = None) -> list[Tensor]: ...
@overload
def compress(tensor: Mapping[_Key, Tensor], /, base: Bases = None) -> dict[_Key, Tensor]: ...
def compress(tensor: Any, /, base: Bases = None) -> Any:
    """Compress a tensor of any dtype and shape, losslessly, into one uint8 tensor. It syncs for the size.

    A list or a dict of tensors, all on one device, gives a list or a dict of blobs, in a few launches.
    From 96 MiB on, or 288 MiB in a list, a tensor takes two syncs of its own, and its blob may keep up to 2%
    of spare storage, which holds zeros.

    Args:
        base: An earlier version of the tensor, of the same dtype and shape. The blob then holds only the
            difference, and `decompress` needs the same base. In a list or a dict, None stands for no base.

    Example:
        >>> weights = torch.randn(100, 100).bfloat16()
        >>> blob = compress(weights)
        >>> blob.nbytes < 0.7 * weights.nbytes, torch.equal(decompress(blob), weights)
        (True, True)
        >>> len(compress(weights, base=weights))
        128
    """
    if base is None and (named := flatten("tensor", tensor)):
        return rebuild(tensor, _plan_compress(named)(list(map(detached, named.values())), []))
    tensors, bases = _check_sources(tensor, base)
    return rebuild(tensor, compress_op(tensors, bases) if tensors else [])


@planned_for_many
def _plan_compress(tensors: dict[str, Tensor]) -> Callable:
    return compress_op.plan(_checked(tensors), [])


def compress_into(out: Tensors, tensor: Tensors, *, base: Bases = None) -> Tensor:
    """`compress` in one pass and with no sync. A blob fills `compressed_size(out)` bytes of its `out`.

    For a tensor on a GPU, `out` may be pinned host memory.

    Returns a `Status` tensor: `OVERFLOW` if a blob doesn't fit, though `out` must hold the header.
    `compress_bound` gives a size that will do.
    """
    if isinstance(tensor, Tensor) and isinstance(out, Tensor) and base is None:
        return _plan_compress_into(tensor, out)([detached(tensor)], [], [out])
    return compress_into_op(*_check_into(out, tensor, base))


@planned
def _plan_compress_into(tensor: Tensor, out: Tensor) -> Callable:
    return compress_into_op.plan(*_check_into(out, tensor, None))


def compress_bound(tensor: Tensor) -> int:
    """The most bytes that a tensor of this dtype and shape can compress to, with a base or without."""
    check_data("tensor", tensor, None)
    return contents_of(tensor, based=True).largest_blob


def compressed_size(blob: Tensor) -> Tensor:
    """The size that a blob's header states, unchecked, as an int64 scalar on its device.

    It never syncs for a blob on a GPU. For one in pinned host memory, it waits for the current GPU's stream.
    """
    check_tensor("blob", blob, [torch.uint8], ndim=1)
    if blob.shape[0] < 16:
        raise ValueError(f"blob must start with a header, got {len(blob)} bytes")
    wait_for_pinned([blob])
    return blob[8:16].clone(memory_format=torch.contiguous_format).view(torch.int64)[0]


def _checked(tensors: dict[str, Tensor]) -> list[Tensor]:
    device = first_device(tensors.values())
    for name, each in tensors.items():
        check_data(name, each, device)
    return [detached(each) for each in tensors.values()]


def _check_sources(tensor: Any, base: Any) -> tuple[list[Tensor], list[Tensor | None]]:
    tensors = _checked(named := flatten("tensor", tensor))
    check_bases(bases := bases_of(base, "tensor", tensor, first_device(tensors)), named)
    return tensors, bases


def _check_into(out: Any, tensor: Any, base: Any) -> tuple[list[Tensor], list[Tensor | None], list[Tensor]]:
    (tensors, bases), outs = _check_sources(tensor, base), matched("out", out, "tensor", tensor)
    if not tensors:
        raise ValueError("tensor must hold at least one tensor, whose device the status gets; got none")
    for name, each in outs.items():
        check_blob(name, each, tensors[0].device)
        check_buffer(name, each, torch.uint8, each.device)
    return tensors, bases, list(outs.values())
