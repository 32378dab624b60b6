"""What `Encoder` and `Decoder` share: their memory, and the checks of their arguments."""

from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_buffer, check_int, check_tensor
from bitwarp._devices import Device, gpu_by_default
from bitwarp.rabin._checks import Names, check_packets
from bitwarp.reference.redundancy import BYTES_PER_ENTRY

_LARGEST_STORE = 1 << 39  # half of what a distance on the wire can span. The rest is left to the batch
_STATE_SIZE = 3
_VERSION = 1  # of a saved end


class End:
    _INDEXED = False

    def __init__(self, store_bytes: int, device: Device = None) -> None:
        size, place = check_int("store_bytes", store_bytes, 1, _LARGEST_STORE), gpu_by_default(device)
        with torch.inference_mode(False):  # or it could be used in that mode alone
            self._memory = [torch.zeros(n, dtype=dtype, device=place) for n, dtype in self._layout(size)]

    @property
    def store_bytes(self) -> int:
        return self._memory[0].numel()

    @property
    def device(self) -> torch.device:
        return self._memory[0].device

    def reset(self, epoch: int = 0) -> None:
        """Forget all traffic, with no sync. Two ends are in step once both are reset with the same `epoch`.

        A decoder refuses the batches of any other epoch. A new end's is 0.
        """
        check_int("epoch", epoch, 0)
        for part in self._memory[1:]:
            part.zero_()
        self._memory[-1][-1:].fill_(epoch)  # in place of the last batch's checksum

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.store_bytes}, '{self.device}')"

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _VERSION, "memory": self._memory}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Whatever their values, tensors of the right sizes keep the kernels in bounds."""
        if (version := state["version"]) != _VERSION:
            raise ValueError(f"the saved end has format version {version}, and this bitwarp reads {_VERSION}")
        ring, *_ = self._memory = list(state["memory"])
        check_tensor("store", ring, ndim=1)
        layout = self._layout(check_int("store_bytes", ring.numel(), 1, _LARGEST_STORE))
        for part, (size, dtype) in zip(self._memory, layout, strict=True):
            check_buffer("each part of an end", part, dtype, ring.device, (size,))

    def _layout(self, store_bytes: int) -> list[tuple[int, torch.dtype]]:
        """The ring, an encoder's index, and the state."""
        index = [(store_bytes // BYTES_PER_ENTRY + 1, torch.int64)] if self._INDEXED else []
        return [(store_bytes, torch.uint8), *index, (_STATE_SIZE, torch.int64)]

    def _uploaded(self, names: Names, data: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        data, offsets = (
            x.to(self.device) if isinstance(x, Tensor) and x.is_cpu else x for x in (data, offsets)
        )
        check_packets(data, offsets, self.device, names)
        return data, offsets

    def _check_buffers(self, names: Names, data: Tensor, offsets: Tensor, like: Tensor) -> None:
        check_buffer(names[0], data, torch.uint8, self.device)
        check_buffer(names[1], offsets, torch.int64, self.device, like.shape)
