"""What `Encoder` and `Decoder` share: their memory, and the checks of their arguments."""

from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_buffer, check_int, check_tensor
from bitwarp._devices import Device, gpu_by_default
from bitwarp.ops.rabin._decoding import decode_into_op, decode_op
from bitwarp.ops.rabin._encoding import encode_into_op, encode_op
from bitwarp.rabin._checks import Names, check_packets
from bitwarp.reference.redundancy import BYTES_PER_ENTRY

_LARGEST_STORE = 1 << 39  # half of what a distance on the wire can span. The rest is left to the batch
_STATE_SIZE = 3
_VERSION = 1  # of a saved end
_PLAIN, _WIRE = ("data", "offsets"), ("wire", "wire_offsets")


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


class Sender(End):
    _INDEXED = True

    def encode(self, data: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """The wire's bytes and int64 offsets, with one wire packet for each packet. It syncs for their size.

        Packets are as for `fingerprints`, and may lie on the CPU. The decoder must get each batch whole, once
        and in order.
        """
        return encode_op(*self._uploaded(_PLAIN, data, offsets), *self._memory)

    def encode_into(self, wire: Tensor, wire_offsets: Tensor, data: Tensor, offsets: Tensor) -> Tensor:
        """`encode` with no sync. It fills the start of `wire`.

        `len(data) + len(offsets) + 12` bytes always hold the wire.

        Returns a `Status` tensor: `BAD_DATA` for invalid offsets, and `OVERFLOW` if the wire doesn't fit.
        `wire_offsets[-1]` is its size even then. With either, the encoder stays as it was.
        """
        check_packets(data, offsets, self.device)
        self._check_buffers(_WIRE, wire, wire_offsets, offsets)
        return encode_into_op(data, offsets, wire, wire_offsets, *self._memory)


class Receiver(End):
    def decode(self, wire: Tensor, wire_offsets: Tensor) -> tuple[Tensor, Tensor]:
        """The packets end to end, and their int64 offsets. It syncs for their size, and for its verdict.

        The wire may lie on the CPU. A batch that is damaged, or isn't the next, raises `ValueError` and
        leaves the decoder as it was. Give it the right batch then, or `reset` both ends.
        """
        return decode_op(*self._uploaded(_WIRE, wire, wire_offsets), *self._memory)

    def decode_into(self, data: Tensor, offsets: Tensor, wire: Tensor, wire_offsets: Tensor) -> Tensor:
        """`decode` with no sync. It fills the start of `data`.

        Returns a `Status` tensor: `BAD_DATA` where `decode` raises, and `OVERFLOW` if the packets don't fit.
        `offsets[-1]` is their size even then. With either, the decoder stays as it was.
        """
        check_packets(wire, wire_offsets, self.device, _WIRE)
        self._check_buffers(_PLAIN, data, offsets, wire_offsets)
        return decode_into_op(wire, wire_offsets, data, offsets, *self._memory)
