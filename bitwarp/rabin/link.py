"""`Encoder` and `Decoder`, the two ends of a link."""

from torch import Tensor

from bitwarp._devices import Device
from bitwarp.ops.rabin.decoding import decode_op
from bitwarp.ops.rabin.encoding import encode_op
from bitwarp.rabin.checks import check_packets
from bitwarp.rabin.end import End
from bitwarp.rabin.results import Packets

_PLAIN, _WIRE = ("data", "offsets"), ("wire", "wire_offsets")


class Encoder(End):
    """The sending end of a link. It replaces bytes that it has sent before by references to them.

    Args:
        store_bytes: How much of the last traffic references may reach. It takes 1.4 times that in memory.
        device: Where it works, and its results lie. By default the GPU, if there is one.

    Example:
        >>> encoder, decoder = Encoder(1 << 16), Decoder(1 << 16)
        >>> data = torch.randint(256, (1000,), dtype=torch.uint8).repeat(2)
        >>> wire, wire_offsets = encoder.encode(data, torch.tensor([0, 1000, 2000]))
        >>> wire_offsets.diff().tolist(), torch.equal(decoder.decode(wire, wire_offsets).data.cpu(), data)
        ([1014, 10], True)
    """

    _INDEXED = True

    def __init__(self, store_bytes: int, device: Device = None) -> None:
        self._start_empty(store_bytes, device)

    def encode(self, data: Tensor, offsets: Tensor) -> Packets:
        """The wire's bytes and int64 offsets, with one wire packet for each packet. It syncs for their size.

        Packets are as for `fingerprints`, and may lie on the CPU. The decoder must get each batch whole, once
        and in order. If the call is interrupted, make it again with the same packets.
        """
        return self._pass(encode_op, data, offsets)

    def encode_into(self, wire: Tensor, wire_offsets: Tensor, data: Tensor, offsets: Tensor) -> Tensor:
        """`encode` with no sync. It fills the start of `wire`.

        `len(data) + len(offsets) + 12` bytes always hold the wire.

        Returns a `Status` tensor: `BAD_DATA` for invalid offsets, and `OVERFLOW` if the wire doesn't fit.
        `wire_offsets[-1]` is its size even then. With either, the encoder stays as it was.
        """
        check_packets(data, offsets, self.device)
        self._check_buffers(_WIRE, wire, wire_offsets, offsets)
        return self._pass_into(encode_op.into, (data, offsets), (wire, wire_offsets))


class Decoder(End):
    """The receiving end of a link.

    Args:
        store_bytes: The encoder's, or more. It takes that much memory.
        device: Where it works, and its results lie. By default the GPU, if there is one.
    """

    _INDEXED = False

    def __init__(self, store_bytes: int, device: Device = None) -> None:
        self._start_empty(store_bytes, device)

    def decode(self, wire: Tensor, wire_offsets: Tensor) -> Packets:
        """The packets end to end, and their int64 offsets. It syncs once, for their size and its verdict.

        The wire may lie on the CPU. A batch that is damaged, or isn't the next, raises `ValueError` and
        leaves the decoder as it was. Give it the right batch then, or `reset` both ends. If the call is
        interrupted, make it again with the same wire.
        """
        return self._pass(decode_op, wire, wire_offsets)

    def decode_into(self, data: Tensor, offsets: Tensor, wire: Tensor, wire_offsets: Tensor) -> Tensor:
        """`decode` with no sync. It fills the start of `data`.

        Returns a `Status` tensor: `BAD_DATA` where `decode` raises, and `OVERFLOW` if the packets don't fit.
        `offsets[-1]` is their size even then. With either, the decoder stays as it was.
        """
        check_packets(wire, wire_offsets, self.device, _WIRE)
        self._check_buffers(_PLAIN, data, offsets, wire_offsets)
        return self._pass_into(decode_op.into, (wire, wire_offsets), (data, offsets))
