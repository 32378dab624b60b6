"""`torch.ops.bitwarp.gf2_hash`: GHASH or POLYVAL of one part of a message."""

from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp.ops._register import op
from bitwarp.ops._steps import Send
from bitwarp.ops._tensors import aligned, from_bytes, to_bytes
from bitwarp.ops.gf2._arithmetic import field_arithmetic
from bitwarp.ops.gf2._elementwise import plan_combine
from bitwarp.ops.gf2._fold import plan_fold
from bitwarp.ops.gf2._power import chain_to, plan_chain
from bitwarp.reference.gf2 import hashes as reference
from bitwarp.reference.gf2.hashes import BLOCK

_POLYVAL_SCALE = tuple(reference.POLYVAL_SCALE >> shift & 0xFFFFFFFF for shift in range(0, 8 * BLOCK, 32))


@op("gf2_hash")
def hash_op(key: Tensor, message: Tensor, state: Tensor | None, *, kind: str) -> Tensor:
    before = bytes(BLOCK) if state is None else to_bytes(state)
    return from_bytes(getattr(reference, kind)(to_bytes(key), to_bytes(message), before), key.device)


@hash_op.fake
def _(key: Tensor, message: Tensor, state: Tensor | None, *, kind: str) -> Tensor:
    return key.new_empty(BLOCK)


@hash_op.planner
def _(key: Tensor, message: Tensor, state: Tensor | None, *, kind: str) -> Callable:
    modulus = reference.GHASH_MODULUS if kind == "ghash" else reference.POLYVAL_MODULUS
    arithmetic = field_arithmetic(hex(modulus), key.device, reflected=kind == "ghash")
    multiply, evaluate = plan_combine("mul", arithmetic), plan_fold("horner", arithmetic)
    follow, send = plan_chain(arithmetic), Send()

    def run(key: Tensor, message: Tensor, state: Tensor | None) -> Tensor:
        whole, rest = divmod(message.numel(), BLOCK)
        if whole == rest == 0:
            return (
                key.new_zeros(BLOCK) if state is None else state.clone(memory_format=torch.contiguous_format)
            )
        point, value = _limbs(key), None if state is None else _limbs(state)
        if kind == "polyval":
            point = multiply(point, _limbs(send(_POLYVAL_SCALE, key)[:4]))
        if whole:
            hashed = multiply(
                evaluate(_limbs(message[:-rest] if rest else message).view(whole, 2), point), point
            )
            if value is not None:
                hashed ^= multiply(value, follow(chain_to(whole), point, point))
            value = hashed
        if rest:
            last = _limbs(torch.nn.functional.pad(message[-rest:], (0, BLOCK - rest)))
            value = multiply(last if value is None else last ^ value, point)
        assert value is not None
        return value.view(torch.uint8)

    return run


def _limbs(blocks: Tensor) -> Tensor:
    return aligned(blocks).view(torch.int64)
