"""nvCOMP's ANS codec, through its batched C API, so that no Python wrapper slows it.

Its buffers are allocated beforehand, it never syncs, and its chunks are left where they fall, not joined.
"""

import ctypes
import itertools
import sys
from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from bench import timing

_LIBRARY = Path("nvidia/libnvcomp/lib64/libnvcomp.so.6")
_CHAR, _FLOAT16 = 0, 10

_Peers = dict[str, Callable[[], None]]


class _Choice(NamedTuple):
    chunk_size: int
    sub_chunks: int
    states: int
    sampling: int
    """The code is built from one part in 2^`sampling` of the data."""


_LAYOUTS = list(itertools.product([1 << 16, 1 << 17, 1 << 18, 1 << 19], [4, 8, 16, 32], [1, 2]))
_SAMPLINGS, _USUAL_SAMPLING = range(9), 3


class _Options(ctypes.Structure):
    """Compression's and decompression's options are alike, but for the last. Zeros choose the defaults."""

    _fields_ = (
        ("variant", ctypes.c_int),
        ("data_type", ctypes.c_int),
        ("sub_chunks", ctypes.c_uint8),
        ("states", ctypes.c_uint8),
        ("sampling_or_skip_validate", ctypes.c_uint8),
        ("reserved", ctypes.c_char * 53),
    )


def peers(tensor: Tensor) -> tuple[_Peers, _Peers]:
    """Compression and decompression, each at its own fastest options; or nothing, without nvCOMP."""
    path = next((Path(folder, _LIBRARY) for folder in sys.path if Path(folder, _LIBRARY).exists()), None)
    if path is None:
        return {}, {}
    library, packing, unpacking = ctypes.CDLL(str(path)), {}, {}

    def try_out(choice: _Choice) -> None:
        codec = _Codec(library, tensor, choice)
        packing[choice] = timing.time_calls(codec.compress, timing.GLANCE)
        unpacking[choice] = timing.time_calls(codec.decompress, timing.GLANCE)

    for layout in _LAYOUTS:
        try_out(_Choice(*layout, _USUAL_SAMPLING))
    leaders = {min(times, key=times.__getitem__) for times in (packing, unpacking)}
    for leader, sampling in itertools.product(leaders, _SAMPLINGS):
        try_out(leader._replace(sampling=sampling))
    packer, unpacker = (_Codec(library, tensor, min(t, key=t.__getitem__)) for t in (packing, unpacking))
    return {packer.name: packer.compress}, {unpacker.name: unpacker.decompress}


class _Codec:
    def __init__(self, library: ctypes.CDLL, tensor: Tensor, choice: _Choice) -> None:
        chunk_size, sub_chunks, states, sampling = choice
        self._library, self._chunk_size = library, chunk_size
        shared = 0, _FLOAT16 if tensor.element_size() == 2 else _CHAR, sub_chunks, states
        self._packing, self._unpacking = _Options(*shared, sampling), _Options(*shared, 0)
        starts = torch.arange(0, tensor.nbytes, chunk_size, device=tensor.device)
        self._chunks, self._sizes = len(starts), (tensor.nbytes - starts).clamp(max=chunk_size)

        slot, packing, unpacking = c_size_t(), c_size_t(), c_size_t()
        sizes, rest = (self._chunks, chunk_size), (tensor.nbytes, self._stream())
        self._call("CompressGetMaxOutputChunkSize", chunk_size, self._packing, ctypes.byref(slot))
        self._call("CompressGetTempSize", *sizes, self._packing, ctypes.byref(packing), *rest)
        self._call("DecompressGetTempSize", *sizes, self._unpacking, ctypes.byref(unpacking), *rest)
        self._scratch = tensor.new_empty(max(packing.value, unpacking.value), dtype=torch.uint8)
        pitch = -(-slot.value // 256) * 256
        self._packed, self._restored = self._scratch.new_empty(self._chunks * pitch), torch.empty_like(tensor)
        self._sources, self._targets = tensor.data_ptr() + starts, self._restored.data_ptr() + starts
        self._slots = self._packed.data_ptr() + starts // chunk_size * pitch
        self._packed_sizes, self._restored_sizes, self._statuses = starts.new_zeros((3, self._chunks))

        self._restored.zero_()  # it may be the memory that the last codec restored into
        self.compress()
        self.decompress()
        if not torch.equal(self._restored.view(torch.uint8), tensor.view(torch.uint8)):
            raise ValueError("nvCOMP did not restore its input")
        size = int(self._packed_sizes.sum()) / tensor.nbytes
        self.name = f"nvCOMP ANS (size {size:.4f}, at {chunk_size >> 10}K/{sub_chunks}/{states}/{sampling})"

    def compress(self) -> None:
        source = self._sources, self._sizes, self._chunk_size, self._chunks
        target = self._scratch, len(self._scratch), self._slots, self._packed_sizes
        self._call("CompressAsync", *source, *target, self._packing, self._statuses, self._stream())

    def decompress(self) -> None:
        source = self._slots, self._packed_sizes, self._sizes, self._restored_sizes, self._chunks
        target = self._scratch, len(self._scratch), self._targets
        self._call("DecompressAsync", *source, *target, self._unpacking, self._statuses, self._stream())

    def _stream(self) -> c_void_p:
        return c_void_p(torch.cuda.current_stream().cuda_stream)

    def _call(self, name: str, *args: object) -> None:
        numbers = [arg.data_ptr() if isinstance(arg, Tensor) else arg for arg in args]
        function = getattr(self._library, f"nvcompBatchedANS{name}")
        if status := function(*(c_size_t(arg) if isinstance(arg, int) else arg for arg in numbers)):
            raise ValueError(f"nvCOMP's {name} failed with status {status}")
