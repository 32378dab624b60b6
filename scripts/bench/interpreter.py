"""Spare Triton's interpreter some costs that change no result. The tests use this too."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from bitwarp.triton_kernels import carryless

_MOST_KNOWN = 2048


@functools.cache
def speed_up() -> None:
    # It checks every sum for overflow, and outside debug mode ignores the verdict.
    interpreter_builder.options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)

    if not isinstance(tl.zeros, InterpretedFunction):
        return

    # It sets the language up again for each helper call. A launch does that for `tl`, and this for `tl.core`.
    interpreter._patch_lang(tl.zeros.fn)
    InterpretedFunction.__call__ = lambda helper, *args, **kwargs: helper.rewrite()(*args, **kwargs)

    # It works out the same few types over and over.
    interpreter._get_np_dtype = _by_name(interpreter._get_np_dtype)
    _remember_types()
    _remember_operands(interpreter.interpreter_semantic)

    # It has no `clmad`, and would take the portable product's hundreds of steps for each. NumPy stands in.
    portable = carryless.multiply_add
    carryless.multiply_add = lambda *args: _clmad(*args[:4]) if args[4] else portable(*args)


def _by_name(function: Callable[[tl.dtype], Any]) -> Callable[[tl.dtype], Any]:
    known: dict[str, Any] = {}
    return lambda kind: (
        known[kind.name] if kind.name in known else known.setdefault(kind.name, function(kind))
    )


def _remember_types() -> None:
    """All that a tensor holds but its handle follows from its type."""
    make_tensor, make_block = tl.tensor.__init__, tl.block_type.__init__
    blocks: dict[tuple, dict] = {}

    @_by_name
    def members(kind: tl.dtype) -> dict:
        make_tensor(sample := object.__new__(tl.tensor), None, kind)
        return vars(sample)

    def new_block(block: object, element: tl.dtype, shape: Any) -> None:
        key = element.name, *[getattr(size, "value", size) for size in shape]
        if key not in blocks:
            make_block(block, element, shape)
            blocks[key] = dict(vars(block))
        vars(block).update(blocks[key])

    tl.tensor.__init__ = lambda tensor, handle, type: tensor.__dict__.update(members(type), handle=handle)
    tl.block_type.__init__ = new_block


def _remember_operands(semantic: Any) -> None:
    """Before each sum or shift it checks the operands' types, converts them, and spreads numbers to tensors.

    For a pair of types in which that leaves each tensor as it is, its first answer serves again.
    """
    prepare, known = semantic.binary_op_type_checking_impl, dict[tuple, list]()

    def kind_of(operand: Any) -> str:
        return operand.type.name if type(operand) is tl.tensor else repr(operand)

    def prepare_once(left: Any, right: Any, *flags: bool, **named: bool) -> Any:
        key = kind_of(left), kind_of(right), flags, *named.items()
        if key in known:
            new_left, new_right = known[key]
            return left if new_left is None else new_left, right if new_right is None else new_right
        pairs = list(zip((left, right), prepared := prepare(left, right, *flags, **named), strict=True))
        if all(new is old or type(old) in (int, float, bool) for old, new in pairs):
            if len(known) >= _MOST_KNOWN:
                known.clear()
            known[key] = [None if new is old else new for old, new in pairs]
        return prepared

    semantic.binary_op_type_checking_impl = prepare_once


def _clmad(a: tl.tensor, b: tl.tensor, low: tl.tensor, high: tl.tensor) -> tuple[tl.tensor, ...]:
    shift = np.arange(64, dtype=np.uint64)[:, None]
    terms = a.handle.data * (b.handle.data >> shift & 1)
    halves = (terms << shift, low), (terms >> 1 >> (63 - shift), high)
    sums = [np.bitwise_xor.reduce(half) ^ addend.handle.data for half, addend in halves]
    return tuple(tl.tensor(TensorHandle(each, tl.uint64), a.type) for each in sums)
