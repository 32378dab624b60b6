"""`ghash` and `polyval`, and `torch.ops.bitwarp.gf2_hash`."""

import torch
from torch import Tensor

from bitwarp.ops._checks import check_tensor
from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import aligned, from_bytes, to_bytes, upload
from bitwarp.ops.gf2._arithmetic import field_arithmetic
from bitwarp.ops.gf2._elementwise import combine
from bitwarp.ops.gf2._fold import fold
from bitwarp.ops.gf2._power import raise_to
from bitwarp.reference.gf2 import hashes as reference
from bitwarp.reference.gf2.hashes import BLOCK

_POLYVAL_SCALE = list(reference.POLYVAL_SCALE.to_bytes(BLOCK, "little"))


def ghash(key: Tensor, *parts: Tensor, state: Tensor | None = None) -> Tensor:
    """GCM's hash (NIST SP 800-38D) of the parts, end to end, as 16 bytes. All are 1-D uint8 tensors.

    As in GCM, zeros pad each part to a multiple of 16 bytes. GCM's parts are the associated data, the
    ciphertext, and a block of their lengths.

    Args:
        key: The hash subkey H, 16 bytes.
        state: The result for the parts before these, to hash a message in several calls.

    Example:
        >>> one = torch.tensor([0x80] + [0] * 15, dtype=torch.uint8)
        >>> ghash(one, torch.tensor([1, 2], dtype=torch.uint8), one)[:3].tolist()
        [129, 2, 0]
    """
    return _hash("ghash", key, parts, state)


def polyval(key: Tensor, *parts: Tensor, state: Tensor | None = None) -> Tensor:
    """AES-GCM-SIV's hash (RFC 8452). The arguments are as for `ghash`."""
    return _hash("polyval", key, parts, state)


def _hash(kind: str, key: Tensor, parts: tuple[Tensor, ...], state: Tensor | None) -> Tensor:
    for name, block in [("key", key), *([] if state is None else [("state", state)])]:
        check_tensor(name, block, [torch.uint8], ndim=1, device=getattr(key, "device", None))
        if block.shape[0] != BLOCK:
            raise ValueError(f"{name} must have {BLOCK} bytes, got {block.shape[0]}")
    for i, part in enumerate(parts):
        check_tensor(f"parts[{i}]", part, [torch.uint8], ndim=1, device=key.device)
    value = hash_op(key, parts[0] if parts else key[:0], state, kind)
    for part in parts[1:]:
        value = hash_op(key, part, value, kind)
    return value


@op("gf2_hash")
def hash_op(key: Tensor, message: Tensor, state: Tensor | None, kind: str) -> Tensor:
    if len(message) == 0:
        return key.new_zeros(BLOCK) if state is None else state.clone(memory_format=torch.contiguous_format)
    if not runs_kernels(key):
        before = bytes(BLOCK) if state is None else to_bytes(state)
        return from_bytes(getattr(reference, kind)(to_bytes(key), to_bytes(message), before), key.device)

    modulus = reference.GHASH_MODULUS if kind == "ghash" else reference.POLYVAL_MODULUS
    arithmetic = field_arithmetic(hex(modulus), key.device, reflected=kind == "ghash")
    point, value = _limbs(key), None if state is None else _limbs(state)
    if kind == "polyval":
        point = combine("mul", point, _limbs(upload(_POLYVAL_SCALE, torch.uint8, key)), arithmetic)

    whole = len(message) // BLOCK
    if whole:
        blocks = _limbs(message[: whole * BLOCK]).view(whole, 2)
        hashed = combine("mul", fold("horner", blocks, point, arithmetic), point, arithmetic)
        if value is not None:
            hashed ^= combine("mul", value, raise_to(whole, point, arithmetic), arithmetic)
        value = hashed
    if rest := len(message) % BLOCK:
        last = _limbs(torch.nn.functional.pad(message[-rest:], (0, BLOCK - rest)))
        value = combine("mul", last if value is None else last ^ value, point, arithmetic)
    assert value is not None
    return value.view(torch.uint8)


@fake(hash_op)
def _new_block(key: Tensor, message: Tensor, state: Tensor | None, kind: str) -> Tensor:
    return key.new_empty(BLOCK)


def _limbs(blocks: Tensor) -> Tensor:
    return aligned(blocks).view(torch.int64)
