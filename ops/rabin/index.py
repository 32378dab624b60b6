"""The ops of an index of digests. `triton_kernels/rabin/index.py` describes its `keys` and its `table`.

A table holds its seed, and the reference hashes as the kernels do. So an exported program that has a table
works in any process, and on any device.
"""

import struct
from collections.abc import Callable, Container, Iterator

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import Scratch, new_vector
from bitwarp.ops.rabin.home import way_home
from bitwarp.ops.rabin.turns import exclusive
from bitwarp.ops.register import op
from bitwarp.ops.status import OK, OVERFLOW, blank_status, fake_status, status_of
from bitwarp.ops.steps import TOTALS_PROGRAMS, TOTALS_STATE, Prepare
from bitwarp.ops.tensors import aligned, ceil_div
from bitwarp.reference.at_once import write_at_once
from bitwarp.reference.redundancy import term
from bitwarp.triton_kernels.rabin import index as kernels

_ROWS, _RANKED = kernels.ROWS.value, kernels.RANKED.value
# A small batch takes as long as its longest search, so its own table is sparse, up to this many slots.
_SPARSE_SLOTS = 1 << 20


def _slots_of(table: Tensor) -> int:
    """There is an odd number of them, and then the seed."""
    if table.numel() % 2:
        raise ValueError(
            "this program was exported with an index that lacks its hash's seed: export it again"
        )
    return table.numel() - 1


class _HostTable:
    """The same layout on the CPU."""

    def __init__(self, keys: Tensor, table: Tensor) -> None:
        self.keys, self.entries, seed = keys.numpy(), table.numpy()[: _slots_of(table)], int(table[-1])
        self._masks = [term(seed + i, 0) for i in range(4)]

    def slot_of(self, digest: bytes, taken: Container[int] = ()) -> int:
        """Where it is, or else where it would go."""
        words = zip(struct.unpack("<4Q", digest), self._masks, strict=True)
        slot = term(sum(term(word ^ mask, 0) for word, mask in words), 0) * len(self.entries) >> 64
        while slot in taken or ((entry := self.entries[slot]) and self.keys[entry - 1].tobytes() != digest):
            slot = (slot + 1) % len(self.entries)
        return slot

    def find(self, digest: bytes) -> int:
        """Another thread may fill the slot meanwhile, so the digest is compared once more."""
        number = int(self.entries[self.slot_of(digest)]) - 1
        return number if number >= 0 and self.keys[number].tobytes() == digest else -1


def _rows_of(digests: Tensor) -> Iterator[bytes]:
    return map(bytes, digests.contiguous().numpy())


@op("rabin_index_find")
def find_op(digests: Tensor, keys: Tensor, table: Tensor) -> Tensor:
    return digests.new_tensor([*map(_HostTable(keys, table).find, _rows_of(digests))], dtype=torch.int64)


@find_op.fake
def _(digests: Tensor, keys: Tensor, table: Tensor) -> Tensor:
    return digests.new_empty(digests.shape[0], dtype=torch.int64)


@find_op.planner
def _(*tensors: Tensor) -> Callable:
    find = Launch(kernels.find_digests)

    def run(digests: Tensor, keys: Tensor, table: Tensor) -> Tensor:
        numbers = new_vector(digests, rows := digests.shape[0], torch.int64)
        hashing = _slots_of(table), *way_home(table)
        find(ceil_div(rows, _ROWS), aligned(digests), numbers, keys, table, None, 0, rows, *hashing)
        return numbers

    return run


@op("rabin_index_add_into", mutates=["numbers", "keys", "table", "count"])
@exclusive
def add_into_op(digests: Tensor, numbers: Tensor, keys: Tensor, table: Tensor, count: Tensor) -> Tensor:
    host, known, new = _HostTable(keys, table), int(count), dict[bytes, int]()
    found = ((digest, host.find(digest)) for digest in _rows_of(digests))
    numbers.numpy()[:] = [
        each if each >= 0 else new.setdefault(digest, known + len(new)) for digest, each in found
    ]
    if known + len(new) > len(keys):
        return status_of(OVERFLOW, digests)
    entries = dict[int, int]()
    for digest, number in new.items():  # keys past the count aren't part of the set yet
        host.keys[number], entries[host.slot_of(digest, entries)] = list(digest), number + 1
    write_at_once([(host.entries, [*entries], [*entries.values()]), (count.numpy(), (), known + len(new))])
    return status_of(OK, digests)


add_into_op.fake(fake_status)


def _plan_launches() -> Callable:
    scratch, clear = Scratch(torch.int64, torch.int64, torch.int64), Prepare()
    find, commit = Launch(kernels.find_digests), Launch(kernels.commit)
    rank = Launch(kernels.rank_firsts, num_warps=8)

    @exclusive
    def run(
        status: Tensor, digests: Tensor, numbers: Tensor, keys: Tensor, table: Tensor, count: Tensor
    ) -> None:
        digests, rows = aligned(digests), digests.shape[0]
        own_slots = max(2 * rows, min(16 * rows, _SPARSE_SLOTS))
        own_table, marks, state = scratch(digests, own_slots, rows + 1, TOTALS_STATE)
        programs, home = ceil_div(rows, _ROWS), way_home(table)
        hashing = _slots_of(table), *home
        share = ceil_div(rows + 1, _RANKED * TOTALS_PROGRAMS) * _RANKED
        clear(own_table, own_slots, None, state, TOTALS_STATE)
        find(programs, digests, numbers, keys, table, own_table, own_slots, rows, *hashing)
        rank(rows // share + 1, numbers, own_table, marks, state, count, rows, share, *home)
        commit(
            programs or 1, digests, numbers, marks, keys, table, count, status, rows, keys.shape[0], *hashing
        )

    return run


@add_into_op.planner
def _(*tensors: Tensor) -> Callable:
    launch = _plan_launches()

    def run(digests: Tensor, *others: Tensor) -> Tensor:
        launch(status := blank_status(digests), digests, *others)
        return status

    return run


def plan_add(like: Tensor) -> Callable[..., tuple[Tensor, int]]:
    """`add_into_op` for a caller that would wait for its status anyway. It gives the numbers, and that."""
    launch = _plan_launches()

    def run(digests: Tensor, *arrays: Tensor) -> tuple[Tensor, int]:
        numbers = new_vector(digests, digests.shape[0], torch.int64)
        with mailbox(digests) as box:
            launch(box.statuses, digests, numbers, *arrays)
            return numbers, box.read()[1][0]

    return run
