"""`torch.ops.bitwarp.vlc_decode` and its form with no sync."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_nothing, fake_status, new_status, status_of
from bitwarp.ops._tensors import aligned, to_bytes
from bitwarp.ops.vlc._encode import BookParts, EncodedParts
from bitwarp.ops.vlc._occupancy import STREAMS
from bitwarp.reference.vlc import stream as reference
from bitwarp.reference.vlc.stream import TILE
from bitwarp.triton_kernels.vlc import decode, reader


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


def _within_dtype(book: BookParts, out: Tensor) -> BookParts:
    alphabet = min(len(book[1]), torch.iinfo(out.dtype).max + 1)
    return book[0][:alphabet], book[1][:alphabet]


def _run_reference(encoded: EncodedParts, book: BookParts, total: int, start: int, out: Tensor) -> Tensor:
    stream, starts, ends = to_bytes(encoded[0]), encoded[1].tolist(), encoded[2].tolist()
    code = [table.tolist() for table in _within_dtype(book, out)]
    symbols = reference.decode(stream, (starts, ends), total, range(start, start + len(out)), *code)
    if symbols is None:
        return status_of(Status.BAD_DATA, out)
    out.copy_(out.new_tensor(symbols))
    return new_status(out)


def _run_kernels(
    encoded: EncodedParts, book: BookParts, max_length: int, total: int, start: int, out: Tensor
) -> Tensor:
    tiles, size = (start + out.numel() - 1) // TILE - start // TILE + 1, encoded[0].numel()
    sizes = size, total, start, start + out.numel()
    if out.dtype == torch.uint8 and max_length <= reader.TABLE_BITS.value:
        table = encoded[2].new_empty(reader.TABLE_PITCH.value)
        status = out.new_empty(size=(), dtype=torch.int32)
        launch(decode.build_table, reader.TABLE_PARTS.value, book, table, status, book[1].numel())
        STREAMS.launch(out, tiles, size * TILE / total, encoded, table, out, status, *sizes)
        return status

    (codewords, lengths), status = _within_dtype(book, out), new_status(out)
    left_aligned, symbols = torch.where(lengths > 0, codewords << (32 - lengths), 1 << 32).sort()
    launch(
        decode.decode_any, tiles, encoded, (left_aligned, symbols, lengths), out, status, *sizes, len(lengths)
    )
    return status
