"""The cache of plans. A plan is a function that does one kind of call, with all else decided beforehand.

A kind is what `key_of` notes of the arguments. That leaves out sizes and addresses, so a call with a new size
finds the same plan. A plan must hold none of the tensors that it was made from.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Parameter

from bitwarp.ops.private import is_watched

MOST_PLANS = 1024
_LONGEST_LIST = 64  # a longer one would make a large key, and its call is long beside the planning

_P = ParamSpec("_P")
_T = TypeVar("_T")

_VALUES = frozenset([int, float, bool, str, type(None), torch.dtype, torch.device])
# These have no gradient or conjugate.
_INTEGERS = frozenset([torch.uint8, torch.int16, torch.int32, torch.int64])
# All that the checks of a list's tensors look at.
_KIND = operator.attrgetter("dtype", "device", "ndim", "is_nested")

_plans: dict[tuple, Any] = {}


class Keyed:
    """An object that may stand in a key, by its identity. It must last for good."""


def key_of(args: Iterable[Any], *key: Any) -> tuple | None:
    """`key`, and all that a plan may depend on of each argument. None if one isn't plain enough to tell."""
    for arg in args:
        kind = type(arg)
        if kind is Tensor or kind is Parameter:
            try:
                key += (
                    (dtype := arg.dtype),
                    arg.device,
                    arg.ndim,
                    arg.is_contiguous(),
                    arg.data_ptr() & 15 == 0,
                    arg.is_nested,
                )
            except RuntimeError:  # it is sparse, or in some other way has no memory of its own
                return None
            if dtype not in _INTEGERS:
                if arg.is_conj() or arg.is_neg():
                    return None
                key += (arg.requires_grad and torch.is_grad_enabled(),)
        elif kind in _VALUES or isinstance(arg, Keyed):
            key += kind, arg  # 1, 1.0 and True are equal
        elif (kind is list or kind is tuple) and len(arg) <= _LONGEST_LIST and (items := key_of(arg, kind)):
            key += (items,)
        else:
            return None
    return key


def kinds_of(tensors: Collection[Any], kind: Callable[[Tensor], Any] = _KIND) -> frozenset | None:
    """`key_of` for any number of tensors. It leaves out their order, and how each lies in memory."""
    try:
        for each in tensors:
            if type(each) is not Tensor and type(each) is not Parameter:
                return None
            each.data_ptr()
            if each.dtype not in _INTEGERS and (each.is_conj() or each.is_neg()):
                return None
    except RuntimeError:  # it has no memory of its own
        return None
    return frozenset(map(kind, tensors))


def find(key: tuple | None, make: Callable[..., _T], *args: Any) -> _T:
    """The plan under this key, or else `make(*args)`. The oldest plan makes room for it."""
    if key is None:
        return make(*args)
    plan = _plans.get(key)
    if plan is None:
        plan = make(*args)
        # With a lock, a signal handler's call could wait for the call that it has interrupted.
        while len(_plans) >= MOST_PLANS:
            with contextlib.suppress(KeyError, RuntimeError):  # another call has changed the cache meanwhile
                del _plans[next(iter(_plans))]
        _plans[key] = plan
    return plan


def planned(make: Callable[_P, _T]) -> Callable[_P, _T]:
    """Remember what a function of positional arguments returns for each kind of them.

    It checks what the key holds, and returns a plan. If it raises, nothing is kept, and it raises again the
    next time. Sizes aren't in the key, so its caller checks those.
    """

    @functools.wraps(make)
    def look_up(*args: Any) -> Any:
        if is_compiling() or is_watched():
            return make(*args)  # type: ignore[call-arg]
        key = key_of(args, make)
        return _plans.get(key) or find(key, make, *args)  # type: ignore[arg-type]

    return look_up  # type: ignore[return-value]


def planned_for_many(make: Callable[[dict[str, Any]], _T]) -> Callable[[dict[str, Any]], _T]:
    """`planned`, for a function of one tensor or more, each under its name for messages."""

    @functools.wraps(make)
    def look_up(tensors: dict[str, Any]) -> _T:
        if is_compiling() or is_watched() or (kinds := kinds_of(tensors.values())) is None:
            return make(tensors)
        key = make, kinds, len(tensors) > 1
        return _plans.get(key) or find(key, make, tensors)

    return look_up
