"""`torch.ops.bitwarp.rabin_digests` and its form with no sync. A key is eight words, or none."""

import importlib.util
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.extras import how_to_install
from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import named_scratch, new_tensor, seen_as
from bitwarp.ops.rabin.offsets import PacketSteps, as_int64, refuse_bad_offsets
from bitwarp.ops.slow import warn_once
from bitwarp.ops.steps import TOTALS_STATE, RunningTotals
from bitwarp.ops.tensors import aligned, ceil_div, from_bytes, to_bytes
from bitwarp.reference import blake3
from bitwarp.triton_kernels.rabin.blake3 import leaves, tree
from bitwarp.triton_kernels.strided import hide

SIZE = 32

_COUNTED, _LEAVES, _LEVELS = leaves.COUNTED.value, leaves.LEAVES.value, leaves.MOST_LEVELS.value
_FAN_IN, _GROUPS, _FEW_NODES = tree.FAN_IN.value, tree.GROUPS.value, tree.FEW_NODES.value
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
    """The form that syncs waits only for the check of the offsets, and then launches the rest."""

    def __init__(self, *tensors: Tensor) -> None:
        self._count, self._totals = Launch(leaves.count_leaves), RunningTotals()
        self._hash, self._merge = Launch(leaves.hash_leaves, num_warps=1), Launch(tree.merge_groups)
        self._finish = Launch(tree.finish_ranges)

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
    ) -> Callable[[], None]:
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
        firsts, lengths, state, tail = own.firsts, own.lengths, own.state, own.tail
        self._count(ranges // _COUNTED + 1, data, offsets, firsts, state, lengths, tail, status, size, ranges)
        if ranges >= _COUNTED:
            self._totals(firsts, ranges + 1, state, None, status)

        if found is not None:  # the kernels need a status on the device, and `firsts` starts with a zero
            status = seen_as(firsts, torch.int32)
        keying = (hide(*key), blake3.KEYED, 1) if key else _UNKEYED
        arrays = data, offsets, firsts, tail, own.values, digests, own.listed, lengths, status

        def hash_all() -> None:
            self._hash(ceil_div(most_leaves, _LEAVES), *arrays, *keying, size, ranges)
            nodes, listed, spare, level = (firsts, own.values, digests), own.listed, own.spare, 0
            while left := groups // (span := _FAN_IN**level):
                most = min(left, left // _FAN_IN + ranges)
                if left <= _FEW_NODES:
                    self._finish(most, *nodes, listed, lengths, *keying, level, span)
                    break
                self._merge(ceil_div(most, _GROUPS), *nodes, listed, spare, lengths, *keying, level, span)
                listed, spare, level = spare, listed, level + 1
            if digests is not out[0]:
                out[0].copy_(digests)

        if found is None:
            hash_all()
        return hash_all

    def conclude(self, box: Mailbox, found: Sequence[int], out: Sequence[Any], state: Callable) -> Tensor:
        state()
        return out[0]
