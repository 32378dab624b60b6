"""Filling the caller's tensors from blobs, when the kernels can't write them as they lie."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from bitwarp.ops import private
from bitwarp.ops.memory import as_bytes
from bitwarp.ops.overlaps import overlapping
from bitwarp.ops.status import BAD_DATA
from bitwarp.ops.tensors import as_integers, contiguous_like
from bitwarp.vlc.arguments import check_bases
from bitwarp.vlc.rows import Selection


def fill(
    op: Callable,
    outs: dict[str, Tensor],
    blobs: list[Tensor],
    bases: list[Tensor | None],
    rows: Selection | None,
    *names: str,
) -> Any:
    """Run either form of the op. Only the one that raises takes `names`, and only the other gives a status.

    An `out` that is strided, or tied to an earlier one, is filled by way of a copy. If any is also a base,
    all are, and they are written only once every blob has proved sound.
    """
    firsts: dict[Any, str] = {}
    twins = {name: firsts.setdefault(_identity(out), name) for name, out in outs.items()}
    in_place = _check_overlaps({name: outs[name] for name in firsts.values()}, bases)
    targets = {
        name: contiguous_like(out) if in_place or twins[name] != name or not out.is_contiguous() else out
        for name, out in outs.items()
    }
    status = _run(op, targets, blobs, bases, rows, names)

    for name, twin in twins.items():
        if twin != name:
            differs = (as_bytes(targets[name]) != as_bytes(targets[twin])).any()
            if status is not None:
                status |= differs * BAD_DATA
            else:
                _check_same(differs, name, twin)
    for name in firsts.values():
        if targets[name] is not outs[name]:
            _copy(as_integers(outs[name]), as_integers(targets[name]), status if in_place else None)
    return status


def _check_same(differs: Tensor, name: str, twin: str) -> None:
    if is_compiling():  # compiled code can't branch on a value
        private.check_when_run(
            differs.sum().item() == 0, lambda: "tied tensors in out must get the same values"
        )
    elif not differs.is_meta and differs:
        raise ValueError(
            f"{name} is tied to {twin}, so their blobs must hold the same values, but they differ"
        )


def _run(
    op: Callable,
    targets: dict[str, Tensor],
    blobs: list[Tensor],
    bases: list[Tensor | None],
    rows: Selection | None,
    names: tuple[str, ...],
) -> Any:
    if rows is None:
        check_bases(bases, targets)
        return op(list(targets.values()), blobs, bases, None, 1, *names)
    flat = {}
    for name, target in targets.items():
        if target.shape[: len(rows.shape)] != rows.shape:
            raise ValueError(
                f"{name} must start with the rows' shape {rows.shape}, got {tuple(target.shape)}"
            )
        flat[name] = target.view(math.prod(rows.shape), *target.shape[len(rows.shape) :])
    check_bases(bases, flat, first_dimension=1)
    tensors = list(flat.values())
    spans = rows.for_op(tensors[0], empty=all(each.numel() == 0 for each in tensors))
    return op(tensors, blobs, bases, *spans, *names)


def _copy(out: Tensor, values: Tensor, status: Tensor | None) -> None:
    """With a status, `out` stays as it is if that has a flag set."""
    if status is None:
        out.copy_(values)
    elif is_compiling():  # it takes no strided `out=`, and fuses these two
        out.copy_(torch.where(status == 0, values, out))
    else:
        torch.where(status == 0, values, out, out=out)


def _check_overlaps(outs: dict[str, Tensor], bases: list[Tensor | None]) -> bool:
    """Refuse outs that overlap, unless the op can see that. Return whether one lies in a base."""
    given = [each for each in bases if each is not None]
    identities = {_identity(each) for each in given}
    in_place = len(given) > 0 and any(_identity(out) in identities for out in outs.values())
    tensors, names = [*outs.values(), *given], list(outs)
    is_copied = in_place or not all(each.is_contiguous() for each in tensors)
    if is_copied and len(tensors) > 1 and all(map(_has_address, tensors)):
        for i, j in overlapping(tensors):
            if j < len(names):
                raise ValueError(f"{names[j]} must not share memory with {names[i]}, unless they are tied")
            in_place |= i < len(names)
    return in_place


def _has_address(tensor: Tensor) -> bool:
    return not is_compiling() and type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta


def _identity(tensor: Tensor) -> Any:
    """Tied tensors share it. Compiled code has no addresses, and knows only those that are one object."""
    if not (_has_address(tensor) and tensor.numel()):
        return tensor
    return tensor.data_ptr(), tensor.dtype, tensor.shape, None if tensor.is_contiguous() else tensor.stride()
