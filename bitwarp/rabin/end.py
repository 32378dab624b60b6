"""What `Encoder` and `Decoder` share: their memory, their calls, and the checks of their arguments."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling

from bitwarp._checks import check_buffer, check_int
from bitwarp._devices import Device, gpu_by_default
from bitwarp.ops.plans import planned
from bitwarp.ops.private import is_within
from bitwarp.ops.rabin.ends import Batch, receipts
from bitwarp.ops.rabin.turns import Turns, alone, is_capturing
from bitwarp.ops.register import Op
from bitwarp.ops.status import BAD_DATA, copy_what_fits, status_of
from bitwarp.rabin.checks import Names, check_not_empty, check_packets
from bitwarp.rabin.results import Packets
from bitwarp.rabin.saved_end import LARGEST_STORE, layout, pack, unpack
from bitwarp.reference.redundancy import EPOCH_STEP

_T = TypeVar("_T")

_COUNTERS = 3  # of a state. The epoch follows them, unless the end was saved in version 1
_OWED = (
    "a call was interrupted after it had counted its batch: give that batch again, "
    "or give both ends the same unused reset(epoch)"
)
_OLD_FORMAT = (
    "an end can't be kept in the file format of _use_new_zipfile_serialization=False, from which torch loads "
    "tensors too late for the end's checksum. Save it in torch's default format"
)


class End:
    _INDEXED: bool
    """Whether it has an index of what it has sent."""
    _owed: list[Tensor]
    """An interrupted call's batch and its result, as two tensors each, and the state after it. Or nothing."""

    def _start_empty(self, store_bytes: int, device: Device) -> None:
        size, place = check_int("store_bytes", store_bytes, 1, LARGEST_STORE), gpu_by_default(device)
        with torch.inference_mode(False):  # or it could be used in that mode alone
            self._hold(
                [torch.zeros(n, dtype=dtype, device=place) for n, dtype in layout(size, self._INDEXED)], []
            )

    @property
    def store_bytes(self) -> int:
        return self._memory[0].numel()

    @property
    def device(self) -> torch.device:
        return self._device

    def reset(self, epoch: int | None = None) -> None:
        """Forget all traffic and start a new epoch, with no sync. A decoder then refuses earlier batches.

        Args:
            epoch: By default, the one after this end's last. Any two ends are in step once both are given the
                same number, which they haven't had before. With no number they aren't, if the decoder has
                been reset more often than the encoder. A new end's is 0.
        """
        number = None if epoch is None else check_int("epoch", epoch, 0)

        def forget() -> None:
            _, *index, state = self._memory
            for part in index:
                part.zero_()
            last = state if self._epoch_aside is None else self._epoch_aside
            following = last[-1] + EPOCH_STEP if number is None else number
            torch.mul(self._start, following, out=state)
            if last is not state:
                last.fill_(following)
            self._owed = []

        self._between_calls(forget)

    reset.__qualname__ = "reset"  # or the error for a wrong call would name this class

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.store_bytes}, '{self.device}')"

    def __getstate__(self) -> dict[str, Any]:
        if is_within("_legacy_save"):
            raise ValueError(_OLD_FORMAT)
        return self._between_calls(lambda: pack(self._whole_memory(), self._owed))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(state, dict) and "sha256" in state and is_within("_legacy_load"):
            raise ValueError(_OLD_FORMAT)
        with torch.inference_mode(False):
            self._hold(*unpack(state, self._INDEXED))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It stays on the device, and needs no checksum."""
        end = object.__new__(type(self))
        with torch.inference_mode(False):
            end._hold(*self._between_calls(lambda: (_copies(self._whole_memory()), _copies(self._owed))))
        return end

    def _hold(self, memory: list[Tensor], owed: list[Tensor]) -> None:
        self._memory, self._owed, self._device = memory, owed, memory[0].device
        state = memory[-1]
        self._start = torch.arange(len(state), device=state.device) // 2  # times an epoch, its first state
        self._epoch_aside = state.new_zeros(1) if len(state) == _COUNTERS else None
        own = [*memory, self._start, *([] if self._epoch_aside is None else [self._epoch_aside])]
        self._turns = Turns(lambda: own)

    def _whole_memory(self) -> list[Tensor]:
        *large, state = self._memory
        return [*large, state if self._epoch_aside is None else torch.cat([state, self._epoch_aside])]

    def _between_calls(self, function: Callable[[], _T]) -> _T:
        return self._turns.take(lambda: alone(self._memory[-1], function))

    def _pass(self, op: Op, data: Tensor, offsets: Tensor) -> Packets:
        if isinstance(data, Tensor) and data.is_cpu:
            data = data.to(self._device)
        if isinstance(offsets, Tensor) and offsets.is_cpu:
            offsets = offsets.to(self._device)
        plan = _plan(op, data, offsets, self._device)
        check_not_empty(offsets, op.tensor_names[1])
        if is_compiling():
            return Packets(*plan(data, offsets, *self._memory))
        return self._turns.take(lambda: self._deliver(plan, (data, offsets), ()))

    def _pass_into(self, op: Callable[..., Tensor], batch: Batch, buffers: Batch) -> Tensor:
        if is_compiling():
            return op(*batch, *buffers, *self._memory)
        return self._turns.take(lambda: self._deliver(op, batch, buffers))

    def _deliver(self, run: Callable, batch: Batch, buffers: tuple) -> Any:
        """Run a call of either form. If it is cut short once its batch is counted, keep its result.

        From here to the caller there must be only returns from plain calls, where no signal handler runs.
        """
        state = self._memory[-1]
        if self._owed and not is_capturing(state):
            if torch.equal(self._owed[-1][:_COUNTERS], state[:_COUNTERS]):
                return self._resume_into(buffers, batch) if buffers else self._resume(batch)
            self._owed = []  # compiled code or a graph has gone on since
        key = id(state)
        receipts[key] = None
        try:
            result = run(*batch, *buffers, *self._memory)
            return result if buffers else Packets(*result)
        except BaseException:
            if (receipt := receipts[key]) and not is_capturing(state):
                given, result, is_counted = receipt
                if is_counted():
                    self._owed = _copies([*_trimmed(given), *_trimmed(result), state])
            raise
        finally:
            del receipts[key]

    def _resume(self, batch: Batch) -> Packets:
        if not self._is_owed(batch):
            raise ValueError(_OWED)
        result = Packets(*self._owed[2:4])
        self._owed = []
        return result

    def _resume_into(self, buffers: tuple, batch: Batch) -> Tensor:
        if not self._is_owed(batch):
            return status_of(BAD_DATA, batch[0])
        if not (status := copy_what_fits(buffers, self._owed[2:4])):
            self._owed = []
        return status

    def _is_owed(self, batch: Batch) -> bool:
        return all(map(torch.equal, _trimmed(batch), self._owed))

    def _check_buffers(self, names: Names, data: Tensor, offsets: Tensor, like: Tensor) -> None:
        check_buffer(names[0], data, torch.uint8, self.device)
        check_buffer(names[1], offsets, torch.int64, self.device, like.shape)


@planned
def _plan(op: Op, data: Tensor, offsets: Tensor, device: torch.device) -> Callable:
    """All ends on a device have memory of one kind, which no argument can overlap."""
    check_packets(data, offsets, device, (op.tensor_names[0], op.tensor_names[1]))
    return op.plan_for_owner(data, offsets)


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    return [each.clone(memory_format=torch.contiguous_format) for each in tensors]


def _trimmed(batch: Batch) -> Batch:
    """Without the bytes that lie in no packet."""
    data, offsets = batch[0], batch[1].long()
    start, stop = int(offsets[0]), int(offsets[-1])
    return data[max(start, 0) : max(stop, 0)], offsets - start
