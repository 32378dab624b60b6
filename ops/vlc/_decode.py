"""`torch.ops.bitwarp.vlc_decode` and its form with no sync."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_nothing, fake_status, new_status, status_of
from bitwarp.ops._tensors import aligned, to_bytes
from bitwarp.reference.vlc import stream as reference
from bitwarp.reference.vlc.stream import SEGMENT, TILE
from bitwarp.triton_kernels.vlc import decode, reader, unpack

_SEGMENTS = TILE // SEGMENT
_LEAST_MEMORY = unpack.shared_size(0)

_Encoded = tuple[Tensor, Tensor, Tensor]


@op("vlc_decode", mutates=["out"], syncs=True)
def decode_op(
    out: Tensor, encoded: list[Tensor], book: list[Tensor], max_length: int, total: int, start: int
) -> None:
    if _decode(out, encoded, book, max_length, total, start):
        raise ValueError("encoded doesn't decode with book: it is damaged, or was made with another codebook")


@op("vlc_decode_into", mutates=["out"])
def decode_into_op(
    out: Tensor, encoded: list[Tensor], book: list[Tensor], max_length: int, total: int, start: int
) -> Tensor:
    return _decode(out, encoded, book, max_length, total, start)


fake(decode_op)(fake_nothing)
fake(decode_into_op)(fake_status)


def _decode(
    out: Tensor, encoded: list[Tensor], book: list[Tensor], max_length: int, total: int, start: int
) -> Tensor:
    if out.numel() == 0:
        return new_status(out)
    parts = aligned(encoded[0]), encoded[1].contiguous(), encoded[2].contiguous()
    if runs_kernels(out):
        return _run_kernels(parts, (book[0], book[1]), max_length, total, start, out)
    return _run_reference(parts, (book[0], book[1]), total, start, out)


def budget_for(typical_size: float, other_memory: int, least_registers: int = 64) -> tuple[int, int]:
    """The least room that holds most tiles' bits, which vary about their typical size, and a cap on registers.

    Both are the most that let a whole number of programs share one of an H100's multiprocessors, with its
    228 KiB of shared memory and 65,536 registers.
    """
    for programs in range(512 // least_registers, 1, -1):
        capacity = (min(228 * 1024 // programs - 1280, 48512) - _LEAST_MEMORY - other_memory) // 128 * 128
        if capacity >= 1.08 * typical_size or programs <= 4:
            break
    return capacity, 64 // programs * 8


def _within_dtype(book: tuple[Tensor, Tensor], out: Tensor) -> tuple[Tensor, Tensor]:
    alphabet = min(len(book[1]), torch.iinfo(out.dtype).max + 1)
    return book[0][:alphabet], book[1][:alphabet]


def _tiles(start: int, out: Tensor) -> range:
    return range(start // TILE, (start + out.numel() - 1) // TILE + 1)


def _run_reference(
    encoded: _Encoded, book: tuple[Tensor, Tensor], num_symbols: int, start: int, out: Tensor
) -> Tensor:
    stream, starts, ends = to_bytes(encoded[0]), encoded[1].tolist(), encoded[2].split(_SEGMENTS)
    codewords, lengths = (table.tolist() for table in _within_dtype(book, out))
    symbols = []
    for tile in _tiles(start, out):
        counts = [
            min(SEGMENT, num_symbols - first)
            for first in range(tile * TILE, num_symbols, SEGMENT)[:_SEGMENTS]
        ]
        segments = list(zip(counts, ends[tile].tolist(), strict=True))
        decoded = reference.decode_segments(stream, starts[tile], segments, codewords, lengths)
        if decoded is None:
            return status_of(Status.BAD_DATA, out)
        symbols += decoded
    out.copy_(out.new_tensor(symbols[start % TILE :][: len(out)]))
    return new_status(out)


def _run_kernels(
    encoded: _Encoded, book: tuple[Tensor, Tensor], max_length: int, num_symbols: int, start: int, out: Tensor
) -> Tensor:
    tiles, size = len(_tiles(start, out)), encoded[0].numel()
    sizes = size, num_symbols, start, start + out.numel()
    if out.dtype == torch.uint8 and max_length <= reader.TABLE_BITS.value:
        table, status = encoded[2].new_empty(reader.TABLE_PITCH.value), out.new_empty((), dtype=torch.int32)
        launch(decode.build_table, reader.TABLE_PARTS.value, book, table, status, book[1].numel())
        capacity, registers = budget_for(size * TILE / num_symbols, decode.ROWS_SIZE.value)
        launch(
            decode.decode_bytes,
            tiles,
            encoded,
            table,
            out,
            status,
            *sizes,
            CAPACITY=capacity,
            maxnreg=registers,
        )
        return status

    (codewords, lengths), status = _within_dtype(book, out), new_status(out)
    left_aligned, symbols = torch.where(lengths > 0, codewords << (32 - lengths), 1 << 32).sort()
    launch(
        decode.decode_any, tiles, encoded, (left_aligned, symbols, lengths), out, status, *sizes, len(lengths)
    )
    return status
