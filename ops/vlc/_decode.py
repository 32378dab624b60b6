"""`torch.ops.bitwarp.vlc_decode_into`."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_status, new_status, status_of
from bitwarp.ops._tensors import aligned, to_bytes
from bitwarp.reference.vlc import stream as reference
from bitwarp.reference.vlc.stream import SEGMENT, TILE
from bitwarp.triton_kernels.vlc import decode, reader

# Room for a tile's bits, in bytes. Each is about the most that lets 8, 6, 5 and 4 programs share an H100's
# 228 KiB of shared memory.
CAPACITIES = (13056, 22784, 30464, 33536)

_Encoded = tuple[Tensor, Tensor, Tensor]


@op("vlc_decode_into", mutates=["out"])
def decode_into_op(
    stream: Tensor,
    starts: Tensor,
    ends: Tensor,
    codewords: Tensor,
    lengths: Tensor,
    max_length: int,
    num_symbols: int,
    start: int,
    out: Tensor,
    check: bool,
) -> Tensor:
    """With `check`, it syncs and raises in place of reporting."""
    if len(out) == 0:
        return new_status(out)
    encoded = aligned(stream), starts.contiguous(), ends.contiguous()
    alphabet = min(len(lengths), torch.iinfo(out.dtype).max + 1)
    book = codewords[:alphabet], lengths[:alphabet]
    if runs_kernels(out):
        status = _run_kernels(encoded, book, max_length, num_symbols, start, out)
    else:
        status = _run_reference(encoded, book, num_symbols, start, out)
    if check and status:
        raise ValueError("encoded doesn't decode with book: it is damaged, or was made with another codebook")
    return status


fake(decode_into_op)(fake_status)


def _tiles(start: int, out: Tensor) -> range:
    return range(start // TILE, (start + len(out) - 1) // TILE + 1)


def _run_reference(
    encoded: _Encoded, book: tuple[Tensor, Tensor], num_symbols: int, start: int, out: Tensor
) -> Tensor:
    stream, starts, ends = to_bytes(encoded[0]), encoded[1].tolist(), encoded[2].split(TILE // SEGMENT)
    codewords, lengths = book[0].tolist(), book[1].tolist()
    symbols = []
    for tile in _tiles(start, out):
        count = min(TILE, num_symbols - tile * TILE)
        decoded = reference.decode_tile(stream, starts[tile], ends[tile].tolist(), count, codewords, lengths)
        if decoded is None:
            return status_of(Status.BAD_DATA, out)
        symbols += decoded
    out.copy_(out.new_tensor(symbols[start % TILE :][: len(out)]))
    return new_status(out)


def _run_kernels(
    encoded: _Encoded, book: tuple[Tensor, Tensor], max_length: int, num_symbols: int, start: int, out: Tensor
) -> Tensor:
    (codewords, lengths), status = book, new_status(out)
    tiles, sizes = len(_tiles(start, out)), (len(encoded[0]), num_symbols, start, start + len(out))
    if out.dtype == torch.uint8 and max_length <= reader.TABLE_BITS.value:
        table = out.new_empty(reader.TABLE_ENTRIES.value, dtype=torch.int16)
        launch(decode.build_table, len(table) // decode.TABLE_BLOCK.value, book, table, len(lengths))
        typical = 1.08 * len(encoded[0]) * TILE / num_symbols  # tiles vary about the mean
        capacity = next((size for size in CAPACITIES if size >= typical), CAPACITIES[-1])
        launch(decode.decode_bytes, tiles, encoded, table, out, status, *sizes, CAPACITY=capacity)
    else:
        left_aligned, symbols = torch.where(lengths > 0, codewords << (32 - lengths), 1 << 32).sort()
        launch(
            decode.decode_any,
            tiles,
            encoded,
            (left_aligned, symbols, lengths),
            out,
            status,
            *sizes,
            len(lengths),
        )
    return status
