"""nvCOMP's ANS codec, through its batched C API, so that no Python wrapper slows it.

Its buffers are allocated beforehand, it never syncs, and its chunks are left where they fall, not joined.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from bench import timing

_LIBRARY = Path("nvidia/libnvcomp/lib64/libnvcomp.so.6")
_CHUNK_SIZES = (1 << 16, 1 << 18)
_CHAR, _FLOAT16 = 0, 10

_Peers = dict[str, Callable[[], None]]


class _Options(ctypes.Structure):
    """Compression's and decompression's options have this layout alike. Zeros choose the defaults."""

    _fields_ = (("variant", ctypes.c_int), ("data_type", ctypes.c_int), ("rest", ctypes.c_char * 56))


def peers(tensor: Tensor) -> tuple[_Peers, _Peers]:
    """Compression and decompression, each at its faster chunk size; or nothing, if nvCOMP isn't installed."""
    path = next((Path(folder, _LIBRARY) for folder in sys.path if Path(folder, _LIBRARY).exists()), None)
    if path is None:
        return {}, {}
    codecs = [_Codec(ctypes.CDLL(str(path)), tensor, chunk_size) for chunk_size in _CHUNK_SIZES]
    packer = min(codecs, key=lambda codec: timing.time_calls(codec.compress))
    unpacker = min(codecs, key=lambda codec: timing.time_calls(codec.decompress))
    return {packer.name: packer.compress}, {unpacker.name: unpacker.decompress}


class _Codec:
    def __init__(self, library: ctypes.CDLL, tensor: Tensor, chunk_size: int) -> None:
        self._library, self._chunk_size = library, chunk_size
        self._options = _Options(0, _FLOAT16 if tensor.element_size() == 2 else _CHAR)
        starts = torch.arange(0, tensor.nbytes, chunk_size, device=tensor.device)
        self._chunks, self._sizes = len(starts), (tensor.nbytes - starts).clamp(max=chunk_size)

        slot, packing, unpacking = c_size_t(), c_size_t(), c_size_t()
        sizes = self._chunks, chunk_size, self._options
        self._call("CompressGetMaxOutputChunkSize", chunk_size, self._options, ctypes.byref(slot))
        self._call("CompressGetTempSize", *sizes, ctypes.byref(packing), tensor.nbytes, self._stream())
        self._call("DecompressGetTempSize", *sizes, ctypes.byref(unpacking), tensor.nbytes, self._stream())
        self._scratch = tensor.new_empty(max(packing.value, unpacking.value), dtype=torch.uint8)
        pitch = -(-slot.value // 256) * 256
        self._packed, self._restored = self._scratch.new_empty(self._chunks * pitch), torch.empty_like(tensor)
        self._sources, self._targets = tensor.data_ptr() + starts, self._restored.data_ptr() + starts
        self._slots = self._packed.data_ptr() + starts // chunk_size * pitch
        self._packed_sizes, self._restored_sizes, self._statuses = starts.new_zeros((3, self._chunks))

        self.compress()
        self.decompress()
        if not torch.equal(self._restored.view(torch.uint8), tensor.view(torch.uint8)):
            raise ValueError("nvCOMP did not restore its input")
        self.name = f"nvCOMP ANS (size {int(self._packed_sizes.sum()) / tensor.nbytes:.4f})"

    def compress(self) -> None:
        source = self._sources, self._sizes, self._chunk_size, self._chunks
        target = self._scratch, len(self._scratch), self._slots, self._packed_sizes
        self._call("CompressAsync", *source, *target, self._options, self._statuses, self._stream())

    def decompress(self) -> None:
        source = self._slots, self._packed_sizes, self._sizes, self._restored_sizes, self._chunks
        target = self._scratch, len(self._scratch), self._targets
        self._call("DecompressAsync", *source, *target, self._options, self._statuses, self._stream())

    def _stream(self) -> c_void_p:
        return c_void_p(torch.cuda.current_stream().cuda_stream)

    def _call(self, name: str, *args: object) -> None:
        numbers = [arg.data_ptr() if isinstance(arg, Tensor) else arg for arg in args]
        function = getattr(self._library, f"nvcompBatchedANS{name}")
        if status := function(*(c_size_t(arg) if isinstance(arg, int) else arg for arg in numbers)):
            raise ValueError(f"nvCOMP's {name} failed with status {status}")
