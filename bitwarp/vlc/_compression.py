"""`compress` and `decompress`: a tensor, or a list or a dict of them, to self-describing blobs and back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

import torch
from torch import Tensor

from bitwarp._checks import INT64_MAX, check_buffer, check_int, check_no_grad, check_tensor
from bitwarp.ops._plans import planned
from bitwarp.ops._register import plan_if_plain
from bitwarp.ops._tensors import detached
from bitwarp.ops.vlc._compress import compress_into_op, compress_op
from bitwarp.ops.vlc._contents import contents_of
from bitwarp.ops.vlc._decompress import decompress_into_op, decompress_op, plan_lone_blob
from bitwarp.ops.vlc._headers import MAX_DIMENSIONS, allocate, check_size, read_headers

_Key = TypeVar("_Key")


@overload
def compress(tensor: Tensor, /) -> Tensor: ...
@overload
def compress(tensor: Sequence[Tensor], /) -> list[Tensor]: ...
@overload
def compress(tensor: Mapping[_Key, Tensor], /) -> dict[_Key, Tensor]: ...
def compress(tensor: Any, /) -> Any:
    """Compress a tensor of any dtype and shape, losslessly, into one uint8 tensor. It syncs for the size.

    A list or a dict of tensors, all on one device, gives a list or a dict of blobs, in a few launches.

    Example:
        >>> weights = torch.randn(100, 100).bfloat16()
        >>> blob = compress(weights)
        >>> blob.nbytes < 0.7 * weights.nbytes, torch.equal(decompress(blob), weights)
        (True, True)
    """
    if isinstance(tensor, Tensor):
        return _plan_compress(tensor)([detached(tensor)])[0]
    names, tensors = _flatten("tensor", tensor)
    for name, each in zip(names, tensors, strict=True):
        _check_source(name, each, tensors[0])
    return _rebuild(tensor, compress_op([detached(each) for each in tensors]) if tensors else [])


@planned
def _plan_compress(tensor: Tensor) -> Callable:
    _check_source("tensor", tensor, tensor)
    return compress_op.plan([tensor])


@overload
def decompress(blob: Tensor, /, *, out: Tensor | None = None, max_bytes: int | None = None) -> Tensor: ...
@overload
def decompress(
    blob: Sequence[Tensor], /, *, out: Sequence[Tensor] | None = None, max_bytes: int | None = None
) -> list[Tensor]: ...
@overload
def decompress(
    blob: Mapping[_Key, Tensor], /, *, out: Mapping[_Key, Tensor] | None = None, max_bytes: int | None = None
) -> dict[_Key, Tensor]: ...
def decompress(blob: Any, /, *, out: Any = None, max_bytes: int | None = None) -> Any:
    """The tensor that `compress` was given, on the blob's device; likewise for a list or a dict of blobs.

    It syncs to read the header, unless `out` has the right dtype and shape already, and to verify the
    checksums. `out` must be contiguous, and `torch.compile(fullgraph=True)` needs it.

    A blob that is cut short, damaged or foreign raises `ValueError`, and leaves `out` undefined. So do
    blobs that hold more than `max_bytes` between them, before anything is allocated. Give that limit for
    blobs you don't trust: a sound one can hold 1,024 times its own size.
    """
    limit = INT64_MAX if max_bytes is None else check_int("max_bytes", max_bytes, 0)
    if isinstance(blob, Tensor) and (out is None or isinstance(out, Tensor)):
        run = _plan_decompress(blob, out)
        if out is not None:
            if max_bytes is not None:
                check_size("out", out.numel() * out.element_size(), limit)
            run([blob], [out], "blob")
            return out
        if run:
            return run(blob, limit)

    names, blobs = _flatten("blob", blob)
    for name, each in zip(names, blobs, strict=True):
        check_tensor(name, each, [torch.uint8], ndim=1, device=getattr(blobs[0], "device", None))
    if out is None:
        outs = allocate(blobs, read_headers(blobs, names), names, limit) if blobs else []
    else:
        outs = _match_outs(blob, out, blobs)
        if max_bytes is not None:
            check_size("out", sum(each.numel() * each.element_size() for each in outs), limit)
    if blobs:
        decompress_op(blobs, outs, "\n".join(names))
    return _rebuild(blob, outs)


@planned
def _plan_decompress(blob: Tensor, out: Tensor | None) -> Any:
    """With no `out`, it is False if the header must be read in plain torch."""
    check_tensor("blob", blob, [torch.uint8], ndim=1)
    if out is None:
        return plan_if_plain(plan_lone_blob, blob) or False
    _check_out("out", out, blob)
    return decompress_op.plan([blob], [out])


def compress_into(out: Tensor, tensor: Tensor) -> Tensor:
    """`compress` of one tensor with no sync. The blob fills the first `compressed_size(out)` bytes of `out`.

    Returns a `Status` tensor: `OVERFLOW` if the blob doesn't fit, though `out` must hold the header.
    `compress_bound` gives a size that will do.
    """
    return _plan_compress_into(tensor, out)(detached(tensor), out)


@planned
def _plan_compress_into(tensor: Tensor, out: Tensor) -> Callable:
    _check_source("tensor", tensor, tensor)
    check_buffer("out", out, torch.uint8, tensor.device)
    return compress_into_op.plan(tensor, out)


def decompress_into(out: Tensor, blob: Tensor) -> Tensor:
    """`decompress` of one blob with no sync. Bytes after the blob's end are ignored.

    Returns a `Status` tensor: `BAD_DATA` if the blob isn't sound, or has another dtype or shape than `out`.
    """
    return _plan_decompress_into(blob, out)(blob, out)


@planned
def _plan_decompress_into(blob: Tensor, out: Tensor) -> Callable:
    check_tensor("blob", blob, [torch.uint8], ndim=1)
    _check_out("out", out, blob)
    return decompress_into_op.plan(blob, out)


def compress_bound(tensor: Tensor) -> int:
    """The most bytes that a tensor of this dtype and shape can compress to."""
    _check_source("tensor", tensor, tensor)
    return contents_of(tensor).largest_blob


def compressed_size(blob: Tensor) -> Tensor:
    """The size that a blob's header states, unchecked, as an int64 scalar on its device. It never syncs."""
    check_tensor("blob", blob, [torch.uint8], ndim=1)
    if blob.shape[0] < 16:
        raise ValueError(f"blob must start with a header, got {len(blob)} bytes")
    return blob[8:16].clone(memory_format=torch.contiguous_format).view(torch.int64)[0]


def _flatten(name: str, value: Any) -> tuple[list[str], list[Any]]:
    """A name for each tensor, to use in messages, and the tensors."""
    if isinstance(value, Mapping):
        return [f"{name}[{key!r}]" for key in value], list(value.values())
    if isinstance(value, list | tuple):
        return [f"{name}[{i}]" for i in range(len(value))], list(value)
    return [name], [value]


def _rebuild(like: Any, tensors: list[Tensor]) -> Any:
    if isinstance(like, Mapping):
        return dict(zip(like, tensors, strict=True))
    return tensors if isinstance(like, list | tuple) else tensors[0]


def _check_source(name: str, tensor: Tensor, first: Tensor) -> None:
    check_tensor(name, tensor, device=getattr(first, "device", None))
    if tensor.ndim > MAX_DIMENSIONS:
        raise ValueError(f"{name} must have at most {MAX_DIMENSIONS} dimensions, got {tensor.ndim}")


def _check_out(name: str, out: Tensor, blob: Tensor) -> None:
    _check_source(name, out, blob)
    check_buffer(name, out, out.dtype, blob.device, out.shape)
    check_no_grad(name, out)
    if not torch.compiler.is_compiling() and (out.is_conj() or out.is_neg()):
        raise ValueError(f"{name} must be a plain tensor, got a conjugated or negated view")


def _match_outs(blob: Any, out: Any, blobs: list[Tensor]) -> list[Tensor]:
    """The tensors of `out`, in the order of the blobs."""
    given = dict(zip(*_flatten("out", out), strict=True))
    wanted = dict(zip(_flatten("out", blob)[0], blobs, strict=True))
    missing = [f"needs {name}" for name in wanted if name not in given]
    extra = [f"has no use for {name}" for name in given if name not in wanted]
    if missing or extra:
        raise ValueError(f"out must match blob, which {(missing + extra)[0]}")
    for name, source in wanted.items():
        _check_out(name, given[name], source)
    return [given[name] for name in wanted]
