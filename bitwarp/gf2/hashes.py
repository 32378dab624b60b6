"""`ghash` and `polyval`."""

import torch
from torch import Tensor

from bitwarp._checks import check_tensor
from bitwarp.ops.gf2.hash import BLOCK, group_parts, hash_op, join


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
    if len(parts) <= 1:
        return hash_op(key, parts[0] if parts else key[:0], state, kind=kind)
    for group in group_parts(parts):
        state = hash_op(key, join(group), state, kind=kind)
    assert state is not None
    return state
