"""`torch.ops.bitwarp.vlc_index` and its form with no sync."""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, Scratch
from bitwarp.ops.tensors import aligned, ceil_div, to_bytes
from bitwarp.ops.vlc.lookup import Lookup
from bitwarp.ops.vlc.tuning import MAPS_SHARE, MAPS_SIZE
from bitwarp.reference.vlc import stream as reference
from bitwarp.triton_kernels.vlc import index

_SECTOR = 32  # bytes. A chunk is a whole number of them


@syncing("vlc_index", mutates=["starts", "ends"])
def index_op(
    stream: Tensor,
    codewords: Tensor,
    lengths: Tensor,
    starts: Tensor,
    ends: Tensor,
    total: int,
    *,
    max_length: int,
) -> None:
    sizes = lengths.tolist()
    symbols = reference.parse(to_bytes(stream), total, codewords.tolist(), sizes)
    found = reference.index(symbols, sizes)
    if len(symbols) < total:
        raise ValueError(_explain(stream, codewords, lengths, total, len(symbols), found[0][-1]))
    for buffer, values in zip((starts, ends), found, strict=True):
        buffer.copy_(starts.new_tensor(values))


@index_op.steps
class _Indexer(Steps):
    def __init__(self, *tensors: Tensor, max_length: int) -> None:
        self._longest, self._lookup = max_length, Lookup(max_length)
        self._scratch = Scratch(torch.int32, torch.int64)
        self._map = Launch(index.map_chunks, LEVELS=self._lookup.levels)
        self._compose_chunks, self._compose = (Launch(index.compose_maps, num_warps=1) for _ in range(2))
        self._index = Launch(index.index_chunks, LEVELS=self._lookup.levels)

    def explain(self, fault: Tensor, stream: Tensor, codewords: Tensor, lengths: Tensor, *rest: Any) -> str:
        return _explain(stream, codewords, lengths, rest[-1], *fault[:2].tolist())

    def fill(self, status: Tensor, fault: Pointer, buffers: tuple, stream: Tensor, *args: Any) -> Pointer:
        """`fault` gets the number and the bit of the first symbol that isn't there."""
        book, (starts, ends, total), longest = args[:2], args[2:], self._longest
        size = min(stream.numel(), ceil_div(total * longest, 8))  # the symbols can't reach further
        chunk_size = _chunk_size(size, 4 * longest)
        chunks = size // chunk_size + 1  # the bit after the last lies in one too
        widths = _tree_widths(chunks)
        stream, programs = aligned(stream), ceil_div(chunks, index.CHUNKS.value)
        maps, tree = self._scratch(stream, chunks * longest, sum(widths) * longest)
        shared = *self._lookup(book, book[1].numel(), status), size, chunk_size

        self._map(programs, stream, maps, *shared)
        self._compose_chunks(widths[-1], maps, tree, 0, chunks, first := sum(widths[:-1]), longest)
        for level in range(len(widths) - 1, 0, -1):
            parents = widths[level - 1]
            self._compose(parents, tree, tree, first, widths[level], first - parents, longest)
            first -= parents
        encoded = stream, starts, ends
        self._index(programs, encoded, maps, tree, status, fault, *shared, len(widths) - 1, total)
        return fault


def _chunk_size(size: int, map_size: int) -> int:
    least = min(map_size * MAPS_SHARE, size * map_size // MAPS_SIZE + 1)
    return ceil_div(least, _SECTOR) * _SECTOR


def _tree_widths(chunks: int) -> list[int]:
    """The number of maps on each level above the chunks, root first. They lie in that order."""
    parents = ceil_div(chunks, index.FAN.value)
    return [1] if parents == 1 else [*_tree_widths(parents), parents]


def _explain(stream: Tensor, codewords: Tensor, lengths: Tensor, total: int, symbol: int, bit: int) -> str:
    rest = to_bytes(stream[bit // 8 :][:5])  # more than any codeword, unless the stream ends
    if reference.is_cut_short(rest, bit % 8, codewords.tolist(), lengths.tolist()):
        return f"stream ends early: it must hold {total} symbols, but its {len(stream)} bytes hold {symbol}"
    return f"stream holds no valid codeword of book at bit {bit}, where symbol {symbol} of {total} must start"
