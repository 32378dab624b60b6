"""The launches that decompress blobs, whole or by rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops.gpu import can_start_early
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, Scratch
from bitwarp.ops.rehearsal import rehearse
from bitwarp.ops.tensors import ceil_div
from bitwarp.ops.vlc.contents import widths_of
from bitwarp.ops.vlc.jobs import LONE_SIZE, Job, blank_job, describe
from bitwarp.ops.vlc.occupancy import BLOBS, ROWS
from bitwarp.reference.vlc.stream import TILE
from bitwarp.triton_kernels.vlc import blob, format, opening, reader

_OPENED_PITCH, _STRIPE_PITCH = opening.OPENED_PITCH.value, blob.STRIPE_PITCH.value
_USUAL_HEAD = TILE // 2  # bytes. With rows, the host may not know how many tiles the blob has


class Unpacker:
    """For jobs of one width, with bases or without. Each blob has room for its header.

    `exact` refuses bytes after a blob's end, and tells a wrong base from damage. `second` is for integers,
    whose width only the blob knows: see `opening.open_stripes`.
    """

    def __init__(self, like: Tensor, width: int, based: bool, launch: type[Launch] = Launch) -> None:
        self._scratch, self._width = Scratch(torch.int64, torch.int64, torch.int64, torch.int16), width
        self._tables = (width + 1) * reader.TABLE_PITCH.value
        warps, early = format.BYTE_VALUES.value // 32, can_start_early(like)
        self._open = launch(opening.open_stripes, num_warps=warps, early=early, WIDTH=width, BASED=based)
        self._tiles = BLOBS[width, based].bind(like, early, launch)
        self._rows = ROWS[width, based].bind(like, early, launch)

    def whole(self, batch: Sequence[Job], statuses: Pointer, exact: bool, second: bool) -> None:
        tiles, args = self._start(batch, statuses, -1, exact, second)
        elements = size = 0
        for job in batch:
            assert job.blob is not None
            elements, size = elements + job.contents.elements, size + job.blob.numel()
        self._tiles(tiles, (size / (elements or 1) - (self._width - 1)) * TILE, *args)

    def rows(
        self, job: Job, rows: Tensor, row_size: int, span: int, statuses: Pointer, exact: bool, second: bool
    ) -> None:
        """With no base, the job's header need only be right about all but the number of rows."""
        _, args = self._start([job], statuses, row_size if job.base is None else -1, exact, second)
        length = span * row_size
        fits_tiles = span == 1 and length > 0 and (TILE % length == 0 or length % TILE == 0)
        parts = ceil_div(length, TILE) + (not fits_tiles)
        self._rows(rows.numel() * parts, _USUAL_HEAD, *args, rows, row_size, span, parts)

    def _start(
        self, batch: Sequence[Job], statuses: Pointer, row_size: int, exact: bool, second: bool
    ) -> tuple[int, tuple]:
        """Open the blobs. Return their tiles, and the first arguments of the kernels that unpack them."""
        memory, words, pitch, tiles, stripes, _ = describe(batch)
        sizes = LONE_SIZE, len(batch) * _OPENED_PITCH, stripes * _STRIPE_PITCH, stripes * self._tables
        lone, opened, schemes, tables = self._scratch(batch[0].data, *sizes)
        jobs = lone if memory is None else memory, len(batch), pitch
        self._open(
            stripes, *jobs, words, opened, schemes, tables, statuses, row_size, int(exact), int(second)
        )
        return tiles, (*jobs, opened, schemes, tables, statuses, int(exact))


def rehearse_unpacking(like: Tensor, blobs: set[tuple[torch.dtype, bool, bool]]) -> None:
    """Compile for blobs on the device of `like`: each one's dtype, if it has a base, and if rows are read."""
    kinds = {(width, based, by_rows) for dtype, based, by_rows in blobs for width in widths_of(dtype)}
    rehearse(_play, like, sorted(kinds, reverse=True))


def _play(launch: type[Launch], like: Tensor, kind: tuple[int, bool, bool]) -> None:
    width, based, by_rows = kind
    unpacker, job = Unpacker(like, width, based, launch), blank_job(width, based)
    statuses, rows = (job.data.new_empty(0, dtype=each) for each in (torch.int32, torch.int64))
    if by_rows:
        unpacker.rows(job, rows, 1, 1, statuses, True, False)
    else:
        unpacker.whole([job], statuses, True, False)
