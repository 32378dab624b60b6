"""An end's memory, and how it is saved. docs/wire-format.md specifies the format."""

import hashlib
from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_buffer, check_int, check_tensor
from bitwarp.ops.tensors import aligned
from bitwarp.reference.redundancy import BYTES_PER_ENTRY

LARGEST_STORE = 1 << 39  # half of what a distance on the wire can span. The rest is left to the batch

_VERSION = 2
_STATE_SIZES = {1: 3, 2: 4}  # by version
_OWED_DTYPES = torch.uint8, torch.int64, torch.uint8, torch.int64, torch.int64
_DAMAGED = "the saved end is damaged: {}. Make a new end, and give both ends the same reset(epoch)"


def layout(store_bytes: int, indexed: bool, version: int = _VERSION) -> list[tuple[int, torch.dtype]]:
    """The ring, an encoder's index, and the state."""
    index = [(store_bytes // BYTES_PER_ENTRY + 1, torch.int64)] if indexed else []
    return [(store_bytes, torch.uint8), *index, (_STATE_SIZES[version], torch.int64)]


def pack(memory: list[Tensor], owed: list[Tensor]) -> dict[str, Any]:
    """Copies, as the end may go on while they are written. Only the state takes room on the device."""
    *large, state = memory
    host = state.device if state.is_meta else "cpu"
    memory = [*(part.to(host, copy=True) for part in large), state.clone()]
    owed = [part.to(host, copy=True) for part in owed]
    return {"version": _VERSION, "memory": memory, "owed": owed, "sha256": _checksum(memory + owed)}


def unpack(saved: dict[str, Any], indexed: bool) -> tuple[list[Tensor], list[Tensor]]:
    """What `pack` was given, on the device of the saved state."""
    match saved:
        case {"version": int(version)} if version not in _STATE_SIZES:
            raise ValueError(
                f"the saved end has format version {version}, and this bitwarp reads 1 to {_VERSION}"
            )
        case {"version": 1, "memory": list(memory), **others} if not others:
            _check(memory, [], indexed, 1)
            # torch's oldest format fills them in after this. Its tensors are aligned, and so not copied.
            return list(map(aligned, memory)), []
        case {"version": 2, "memory": list(memory), "owed": list(owed), "sha256": str(checksum)}:
            _check(memory, owed, indexed, 2)
            if not memory[-1].is_meta and _checksum(memory + owed) != checksum:
                raise ValueError(_DAMAGED.format("it doesn't match its checksum"))
        case _:
            raise ValueError(_DAMAGED.format("it lacks the keys of its version"))
    device = memory[-1].device
    return [_own(part, device) for part in memory], [_own(part, device) for part in owed]


def _check(memory: list[Tensor], owed: list[Tensor], indexed: bool, version: int) -> None:
    """Whatever their values, tensors of the right sizes keep the kernels in bounds."""
    if len(memory) != 2 + indexed or len(owed) not in (0, len(_OWED_DTYPES)):
        raise ValueError(_DAMAGED.format("it has the wrong number of tensors"))
    for part in memory + owed:
        check_tensor("each part of an end", part, ndim=1)
    store_bytes = check_int("store_bytes", len(memory[0]), 1, LARGEST_STORE)
    kinds = [*layout(store_bytes, indexed, version), *zip(map(len, owed), _OWED_DTYPES, strict=False)]
    for part, (size, dtype) in zip(memory + owed, kinds, strict=True):
        check_buffer("each part of an end", part, dtype, part.device, (size,))


def _own(part: Tensor, device: torch.device) -> Tensor:
    """A tensor on the CPU may be a map of the file, which would change with the file."""
    return aligned(part.to(device, copy=part.is_cpu or part.is_inference()))


def _checksum(parts: list[Tensor]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if not part.is_meta:
            digest.update(part.nbytes.to_bytes(8, "little"))
            digest.update(part.numpy(force=True).data)
    return digest.hexdigest()
