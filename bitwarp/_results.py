"""What every result type shares: it is a pytree of tensors, and so can be moved, exported and mapped over."""

import dataclasses
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from bitwarp._devices import as_device
from bitwarp.ops.private import pytree, register_named_tuple

_T = TypeVar("_T")


def moved(result: _T, device: torch.device | str | int) -> _T:
    """For the `to` of a named tuple, which can't inherit one."""
    place = as_device(device)
    return pytree.tree_map_only(Tensor, lambda tensor: tensor.to(place), result)


class Movable:
    """The base of results that are dataclasses."""

    def to(self, device: torch.device | str | int) -> Self:
        """The same result on another device."""
        place = as_device(device)
        record: Any = self  # to a pytree, an instance of a subclass would be a leaf
        parts = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        return type(self)(**{name: x.to(place) if isinstance(x, Tensor) else x for name, x in parts.items()})


def register_tuples(family: str, *kinds: Any) -> None:
    """Named tuples are pytrees already, but `torch.export.save` needs a name for each."""
    for kind in kinds:
        register_named_tuple(kind, serialized_type_name=f"bitwarp.{family}.{kind.__name__}")


def register_result(
    kind: type, name: str, tensors: Sequence[str], others: Sequence[str] = (), build: Callable | None = None
) -> None:
    """Make the `tensors` attributes leaves, and the `others` part of the structure.

    `build`, or else the class, takes them in that order. `torch.export.save` stores `name`, so it must stay.
    """

    def flatten(result: Any) -> tuple[list[Any], tuple]:
        return [getattr(result, each) for each in tensors], tuple([_fix(getattr(result, x)) for x in others])

    def flatten_with_keys(result: Any) -> tuple[list[Any], tuple]:
        leaves, context = flatten(result)
        return list(zip(map(pytree.GetAttrKey, tensors), leaves, strict=True)), context

    def unflatten(leaves: Iterable[Any], context: tuple) -> Any:
        return (build or kind)(*leaves, *context)

    pytree.register_pytree_node(
        kind,
        flatten,
        unflatten,
        serialized_type_name=name,
        to_dumpable_context=_dump,
        from_dumpable_context=lambda text: torch.load(io.BytesIO(bytes.fromhex(text)), weights_only=True),
        flatten_with_keys_fn=flatten_with_keys,
    )


def _fix(value: Any) -> Any:
    """A structure can't vary, so a size in it is made a constant of the exported program."""
    if isinstance(value, tuple):
        return tuple([_fix(each) for each in value])
    return int(value) if isinstance(value, torch.SymInt) else value


def _dump(context: tuple) -> str:
    torch.save(context, file := io.BytesIO())
    return file.getvalue().hex()
