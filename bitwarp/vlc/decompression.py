"""`decompress`: blobs back to tensors, or to some of their rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, overload

import torch
from torch import Tensor
from torch.compiler import is_compiling

from bitwarp._checks import check_int, check_no_grad, check_tensor
from bitwarp._limits import check_result
from bitwarp.ops.plans import kinds_of, planned, planned_for_many
from bitwarp.ops.register import plan_if_plain
from bitwarp.ops.vlc.decompress import decompress_into_op, decompress_op, plan_allocating
from bitwarp.ops.vlc.headers import allocate, check_base, count_rows, read_headers
from bitwarp.vlc.arguments import (
    bases_of,
    check_blob,
    check_data,
    check_fillable,
    first_device,
    flatten,
    matched,
    rebuild,
    wait_for_pinned,
)
from bitwarp.vlc.compression import Bases, Tensors
from bitwarp.vlc.filling import fill
from bitwarp.vlc.rows import Rows, select

_Key = TypeVar("_Key")


@overload
def decompress(
    blob: Tensor,
    /,
    base: Bases = None,
    rows: Rows = None,
    *,
    out: Tensors | None = None,
    max_bytes: int | None = None,
) -> Tensor: ...
@overload
def decompress(
    blob: Sequence[Tensor],
    /,
    base: Bases = None,
    rows: Rows = None,
    *,
    out: Tensors | None = None,
    max_bytes: int | None = None,
) -> list[Tensor]: ...
@overload
def decompress(
    blob: Mapping[_Key, Tensor],
    /,
    base: Bases = None,
    rows: Rows = None,
    *,
    out: Tensors | None = None,
    max_bytes: int | None = None,
) -> dict[_Key, Tensor]: ...
def decompress(
    blob: Any, /, base: Bases = None, rows: Any = None, *, out: Any = None, max_bytes: int | None = None
) -> Any:
    """The tensor that `compress` was given, on the blob's device; likewise for a list or a dict of blobs.

    It syncs to read the header, unless there is an `out`, and to verify the checksums. A blob that is cut
    short, damaged or foreign raises `ValueError`. `out` may then be written in part, but not if any of it is
    a base.

    Args:
        out: Tensors to fill, which may be strided, tied to each other, or the bases themselves. On a GPU they
            can be filled from blobs in pinned host memory. `torch.compile(fullgraph=True)` needs them.
        max_bytes: Refuse larger results, also in `out`, before anything is allocated. By default it is the
            memory of the device that gets them. A sound blob can hold 16,384 times its own size.
        base: The whole of what `compress` got as its base.
        rows: A slice, a list of ints or an index tensor. The result is `tensor[rows]`, and only the tiles
            that hold those rows are read and checked.

    Example:
        >>> blob = compress(torch.arange(12).view(4, 3))
        >>> decompress(blob, rows=[3, 0]).tolist()
        [[9, 10, 11], [0, 1, 2]]
    """
    if max_bytes is not None:
        check_int("max_bytes", max_bytes, 0)
    is_whole_and_new = out is None and base is None and rows is None
    if is_whole_and_new and (blobs := flatten("blob", blob)) and (run := _plan_allocating(blobs)):
        sources = list(blobs.values())
        return rebuild(blob, run(sources, list(blobs), partial(check_result, max_bytes, sources[0])))
    if (
        isinstance(blob, Tensor)
        and base is None
        and (rows is None or _is_index(rows, blob if out is None else out))
    ):
        if out is None:
            headers, check = _plan_header(blob)([blob], ["blob"]), partial(check_result, max_bytes, blob)
            if rows is not None:
                count_rows(headers[0], "blob")
            (out,) = allocate([blob], headers, ["blob"], check, None if rows is None else (rows.numel(),))
        elif max_bytes is not None and isinstance(out, Tensor):
            check_result(max_bytes, out, "out", out.numel() * out.element_size())
        if run := _plan_if_lone(out, blob, rows, syncs=True):
            run([out], [blob], [], rows, 1, "blob")
            return out

    blobs, outs, bases = _check_arguments(out, blob, base)
    if not blobs:
        return rebuild(blob, [])
    names, sources, like = list(blobs), list(blobs.values()), next(iter((outs or blobs).values()))
    check = partial(check_result, max_bytes, like)
    headers, count = [], None
    if like.is_cpu:
        wait_for_pinned(sources)
    if not outs or (isinstance(rows, slice) and not is_compiling()):
        if like.is_cuda and not sources[0].is_cuda:  # the GPU may still be writing one
            torch.cuda.current_stream(like.device).synchronize()
        headers = (_plan_header(blob) if isinstance(blob, Tensor) else read_headers)(sources, names)
        for header, each, name in zip(headers, bases or [None] * len(names), names, strict=True):
            check_base(header, each, name)
        if rows is not None:
            count, *others = {count_rows(*each) for each in zip(headers, names, strict=True)}
            if others and isinstance(rows, slice):
                raise ValueError(
                    f"rows can be a slice only of blobs with one number of rows, got {count} and {others[0]}"
                )
    chosen = None if rows is None else select(rows, count, like)
    if not outs:
        results = allocate(sources, headers, names, check, None if chosen is None else chosen.shape)
        outs = dict(zip(flatten("out", blob), results, strict=True))
    elif max_bytes is not None:
        size = sum(each.numel() * each.element_size() for each in outs.values())
        check_result(max_bytes, like, "out", size)
    fill(decompress_op, outs, sources, bases, chosen, "\n".join(names))
    return rebuild(blob, list(outs.values()))


def decompress_into(out: Tensors, blob: Tensors, *, base: Bases = None, rows: Rows = None) -> Tensor:
    """`decompress` with no sync. Bytes after a blob's end are ignored.

    A slice of `rows` must have a stop, and no negative number.

    Returns a `Status` tensor: `BAD_DATA` if a blob isn't sound, has another dtype, shape or base, or lacks
    a row, or if tied tensors would get different values. If any of `out` is a base, nothing is written then.
    """
    if (
        base is None
        and (rows is None or _is_index(rows, out))
        and (run := _plan_if_lone(out, blob, rows, syncs=False))
    ):
        return run([out], [blob], [], rows, 1)
    blobs, outs, bases = _check_arguments(out, blob, base)
    if not outs:
        raise ValueError("out must hold at least one tensor, whose device the status gets; got none")
    if (like := next(iter(outs.values()))).is_cpu:
        wait_for_pinned(blobs.values())
    chosen = None if rows is None else select(rows, None, like)
    return fill(decompress_into_op, outs, list(blobs.values()), bases, chosen)


@planned_for_many
def _plan_allocating(blobs: dict[str, Tensor]) -> Any:
    """False unless it is a plain eager call that goes to the kernels. None would be looked for anew."""
    home = first_device(blobs.values())
    for name, each in blobs.items():
        check_tensor(name, each, [torch.uint8], ndim=1, device=home)
    run = plan_if_plain(plan_allocating, next(iter(blobs.values())))
    return run is not None and kinds_of(blobs.values()) is not None and run


@planned
def _plan_header(blob: Tensor) -> Callable:
    check_blob("blob", blob, None)
    read = partial(read_headers, plain=True)
    return (blob.is_cuda and plan_if_plain(lambda _: read, blob)) or _wait_and_read


def _wait_and_read(blobs: list[Tensor], names: list[str]) -> list:
    wait_for_pinned(blobs)
    return read_headers(blobs, names)


def _is_index(rows: Any, like: Any) -> bool:
    """Whether the ops take `rows` as it is."""
    if not (isinstance(rows, Tensor) and isinstance(like, Tensor)):
        return False
    return rows.dtype == torch.int64 and rows.ndim == 1 and rows.device == like.device


def _plan_if_lone(out: Any, blob: Any, rows: Any, syncs: bool) -> Any:
    """The quick way, for one blob with no base, and an `out` that can be written as it lies."""
    lone = (
        isinstance(out, Tensor) and isinstance(blob, Tensor) and (rows is None or out.shape[:1] == rows.shape)
    )
    return lone and _plan_lone(out, blob, rows, syncs)


@planned
def _plan_lone(out: Tensor, blob: Tensor, rows: Tensor | None, syncs: bool) -> Any:
    _check_arguments(out, blob, None)
    if rows is not None:
        check_tensor("rows", rows)
    op = decompress_op if syncs else decompress_into_op
    # The general way waits for a blob that a GPU may still be writing.
    return (
        out.is_contiguous()
        and not (out.is_cpu and torch.cuda.is_available())
        and op.plan([out], [blob], [], rows)
    )


def _check_arguments(
    out: Any, blob: Any, base: Any
) -> tuple[dict[str, Tensor], dict[str, Tensor], list[Tensor | None]]:
    blobs, outs = flatten("blob", blob), {} if out is None else matched("out", out, "blob", blob)
    device, home = first_device((outs or blobs).values()), first_device(blobs.values())
    for name, each in blobs.items():
        check_blob(name, each, device if outs else None)
        if each.device != home:
            check_tensor(name, each, device=home)
    for name, each in outs.items():
        check_data(name, each, device)
        check_no_grad(name, each)
        check_fillable(name, each)
    return blobs, outs, bases_of(base, "blob", blob, device)
