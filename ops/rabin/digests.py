"""`torch.ops.bitwarp.rabin_digests` and its form with no sync. A key is eight words, or none."""

import importlib.util
import itertools
import struct
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.extras import how_to_install
from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import named_scratch, new_tensor
from bitwarp.ops.rabin.offsets import PacketSteps, as_int64, refuse_bad_offsets
from bitwarp.ops.slow import warn_once
from bitwarp.ops.steps import TOTALS_STATE, RunningTotals
from bitwarp.ops.tensors import aligned, ceil_div, from_bytes, to_bytes
from bitwarp.reference import blake3
from bitwarp.triton_kernels.rabin.blake3 import leaves, tree
from bitwarp.triton_kernels.strided import hide

SIZE = 32

_COUNTED, _LEAVES, _LEVELS = leaves.COUNTED.value, leaves.LEAVES.value, leaves.MOST_LEVELS.value
_FAN_IN, _GROUPS = tree.FAN_IN.value, tree.GROUPS.value
_UNKEYED = hide(*blake3.IV), 0, 1
_scratch = named_scratch(
    **dict.fromkeys(["firsts", "state", "lengths", "listed", "spare"], torch.int64),
    tail=torch.uint8,
    values=torch.uint8,
)


@syncing("rabin_digests", buffers=["digests"])
def digests_op(data: Tensor, offsets: Tensor, key: list[int]) -> Tensor:
    refuse_bad_offsets(offsets, len(data))
    content, bounds = to_bytes(data), itertools.pairwise(offsets.tolist())
    digests = b"".join(blake3.digest(content[start:stop], key) for start, stop in bounds)
    return from_bytes(digests, data.device).view(len(offsets) - 1, SIZE)


@digests_op.shortcut
def _(data: Tensor, offsets: Tensor, key: list[int]) -> Tensor | None:
    if importlib.util.find_spec("blake3") is None:
        if data.nbytes > 1 << 20:
            warn_once(f"BLAKE3 of CPU tensors runs in plain Python without blake3: {how_to_install('cpu')}")
        return None
    hasher = importlib.import_module("blake3").blake3
    refuse_bad_offsets(offsets, len(data))
    content, keyed = aligned(data).numpy().data, {"key": struct.pack("<8I", *key)} if key else {}
    bounds = itertools.pairwise(offsets.tolist())
    digests = b"".join(hasher(content[start:stop], **keyed).digest() for start, stop in bounds)
    return from_bytes(digests, data.device).view(len(offsets) - 1, SIZE)


@digests_op.fake
def _(data: Tensor, offsets: Tensor, key: list[int]) -> Tensor:
    return data.new_empty((offsets.shape[0] - 1, SIZE))


@digests_op.steps
class Hasher(PacketSteps):
    status_lies = "on the device"

    def __init__(self, *tensors: Tensor) -> None:
        self._count, self._totals = Launch(leaves.count_leaves), RunningTotals()
        self._hash, self._merge = Launch(leaves.hash_leaves, num_warps=1), Launch(tree.merge_groups)

    def allocate(self, data: Tensor, offsets: Tensor, key: list[int]) -> tuple[Tensor]:
        return (new_tensor(data, (offsets.numel() - 1, SIZE), (SIZE, 1), torch.uint8),)

    def fill(
        self,
        status: Tensor,
        found: Any,
        out: tuple[Tensor],
        data: Tensor,
        offsets: Tensor,
        key: list[int],
        single_leaves: bool = False,
    ) -> None:
        """If it is known that the ranges are `single_leaves`, nothing needs merging."""
        data, offsets, digests = aligned(data), as_int64(offsets), aligned(out[0])
        size, ranges = data.numel(), offsets.numel() - 1
        # Each range may end in a partial leaf. Each group starts with a whole node.
        groups = 0 if single_leaves else size // blake3.LEAF
        most_leaves = groups + ranges
        own = _scratch(
            data,
            firsts=ranges + 1,
            state=TOTALS_STATE,
            lengths=_LEVELS,
            listed=2 * groups,
            spare=2 * (groups // _FAN_IN),
            tail=16,
            values=SIZE * most_leaves,
        )
        firsts, lengths, listed, spare = own.firsts, own.lengths, own.listed, own.spare
        self._count(ranges // _COUNTED + 1, data, offsets, firsts, own.state, lengths, own.tail, size, ranges)
        self._totals(firsts, ranges + 1, own.state, None, status)

        keying = (hide(*key), blake3.KEYED, 1) if key else _UNKEYED
        arrays = data, offsets, firsts, own.tail, own.values, digests, listed, lengths, status
        self._hash(ceil_div(most_leaves, _LEAVES), *arrays, *keying, size, ranges)
        level = 0
        while (span := _FAN_IN**level) <= groups:
            programs = ceil_div(min(groups // span, groups // (_FAN_IN * span) + ranges), _GROUPS)
            self._merge(programs, firsts, own.values, digests, listed, spare, lengths, *keying, level, span)
            listed, spare, level = spare, listed, level + 1
        if digests is not out[0]:
            out[0].copy_(digests)
