"""`torch.ops.bitwarp.gf2_hash`: GHASH or POLYVAL of one part of a message, and the joining of parts."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bitwarp.ops.gf2.arithmetic import field_arithmetic
from bitwarp.ops.gf2.fold import Passes
from bitwarp.ops.gf2.power import chain_to, plan_chain
from bitwarp.ops.gf2.tuning import JOINED_MESSAGE, JOINED_PARTS, LONG_PART
from bitwarp.ops.memory import Pointer, new_vector, seen_as
from bitwarp.ops.register import op
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import aligned, from_bytes, to_bytes
from bitwarp.reference.gf2 import hashes as reference
from bitwarp.reference.gf2.hashes import BLOCK
from bitwarp.triton_kernels.gf2 import elementwise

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
    variant = arithmetic.variants(elementwise.combine, "STEPS", OP="mul")
    evaluate = Passes("horner", arithmetic)
    follow, send = plan_chain(arithmetic), Prepare().send

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        out = new_vector(a, BLOCK, torch.uint8)
        variant(arithmetic.blocks[True], None, (1, 1))(1, _limbs(a), _limbs(b), _limbs(out), 1, None)
        return out

    def run(key: Tensor, message: Tensor, state: Tensor | None) -> Tensor:
        whole, rest = divmod(message.numel(), BLOCK)
        if whole == rest == 0:
            return (
                key.new_zeros(BLOCK) if state is None else state.clone(memory_format=torch.contiguous_format)
            )
        point = multiply(key, send(_POLYVAL_SCALE, key)) if kind == "polyval" else aligned(key)
        if (whole, rest) == (1, 0):  # as GCM's lengths are. The state then needs no power of the point
            return multiply(message if state is None else message ^ state, point)
        if whole:
            blocks, hashed = _limbs(message[:-rest] if rest else message), new_vector(key, BLOCK, torch.uint8)
            evaluate(key, blocks, _limbs(point), _limbs(hashed), (whole,), (1,), (0,))
            hashed = multiply(hashed, point)
            if state is not None:
                base = point.view(torch.int64)
                hashed ^= multiply(state, follow(chain_to(whole), base, base))
            state = hashed
        if rest:
            last = torch.nn.functional.pad(message[-rest:], (0, BLOCK - rest))
            state = multiply(last if state is None else last ^ state, point)
        assert state is not None
        return state

    return run


def group_parts(parts: Sequence[Tensor]) -> list[list[Tensor]]:
    """Runs of parts that are quicker to copy together than to hash apart."""
    if torch.compiler.is_compiling():  # each test of a size would be a reason to compile again
        return [[part] for part in parts]
    if sum(part.numel() for part in parts) <= JOINED_MESSAGE:
        return [list(parts)]
    groups: list[list[Tensor]] = []
    room = -1
    for part in parts:
        size = part.numel()
        is_large = size > JOINED_PARTS // 2
        if is_large or size > room:
            groups.append([])
            room = 0 if is_large else JOINED_PARTS
        groups[-1].append(part)
        room -= size
    return groups


def join(parts: list[Tensor]) -> Tensor:
    """End to end, with zeros to pad each to whole blocks."""
    if len(parts) == 1:
        return parts[0]
    pieces, zeros = [], None
    for part in parts:
        pieces.append(part)
        if missing := -part.numel() % BLOCK:
            zeros = part.new_zeros(BLOCK) if zeros is None else zeros
            pieces.append(zeros[:missing])
    sizes = [piece.numel() for piece in pieces]
    if sum(sizes) < LONG_PART * len(parts):
        return torch.cat(pieces)
    joined = parts[0].new_empty(sum(sizes))
    for place, piece in zip(joined.split(sizes), pieces, strict=True):
        place.copy_(piece)
    return joined


def _limbs(blocks: Tensor) -> Pointer:
    return seen_as(aligned(blocks), torch.int64)
