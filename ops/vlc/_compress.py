"""`torch.ops.bitwarp.vlc_compress` and its form with no sync."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import Pointer, Scratch, mailbox, new_vector
from bitwarp.ops._register import op
from bitwarp.ops._status import blank_status, copy_what_fits, fake_status
from bitwarp.ops._steps import TOTALS_STATE, Prepare, RunningTotals
from bitwarp.ops._tensors import aligned, from_bytes, to_bytes
from bitwarp.ops.vlc._build import BYTE_VALUES, byte_code_launch
from bitwarp.ops.vlc._contents import NAMES, WIDTHS, Contents, contents_of
from bitwarp.ops.vlc._histogram import count_copies
from bitwarp.ops.vlc._jobs import LONE_DIMENSIONS, LONE_SIZE, batches, describe, describe_lone
from bitwarp.reference.vlc import blob as reference
from bitwarp.triton_kernels.vlc import compress
from bitwarp.triton_kernels.vlc.format import BLOB_CODE_BITS

# By width, the cap on registers that packs fastest on an H100: fewer spill, and more run fewer programs.
_PACK_REGISTERS = {1: 80, 2: 96}


def reference_contents(tensor: Tensor) -> reference.Contents:
    return reference.Contents(
        NAMES[tensor.dtype].decode(), tuple(tensor.shape), WIDTHS[tensor.dtype], tensor.nbytes
    )


@op("vlc_compress", syncs=True)
def compress_op(tensors: list[Tensor]) -> list[Tensor]:
    return [
        from_bytes(reference.compress(to_bytes(each), reference_contents(each)), each.device)
        for each in tensors
    ]


@compress_op.fake
def _(tensors: list[Tensor]) -> list[Tensor]:
    return [each.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.uint8) for each in tensors]


@compress_op.planner
def _(tensors: list[Tensor]) -> Callable:
    compressor = functools.cache(_Compressor)

    def run_lone(tensors: list[Tensor]) -> list[Tensor]:
        source, contents, box = aligned(tensors[0]), contents_of(tensors[0]), mailbox(tensors[0])
        steps = compressor(contents.width)
        layout = steps.lay_out(
            source, contents.tiles, None, describe_lone(contents, source, None), box.numbers
        )
        size = contents.tiles_offset + (contents.tiles and box.read(source)[0][0])
        blob = new_vector(source, size, torch.uint8)
        steps.write(layout, None, blob.data_ptr())
        return [blob]

    def run(tensors: list[Tensor]) -> list[Tensor]:
        blobs, every_contents = {}, list(map(contents_of, tensors))
        for batch in batches(every_contents):
            contents, sources = [every_contents[i] for i in batch], [aligned(tensors[i]) for i in batch]
            steps, jobs = compressor(contents[0].width), describe(contents, sources, None)
            layout = steps.lay_out(sources[0], sum(each.tiles for each in contents), jobs, None, None)
            bounds = itertools.pairwise(layout.starts.take(jobs[0][: len(batch) + 1]).tolist())
            for i, each, (start, end) in zip(batch, contents, bounds, strict=True):
                blobs[i] = new_vector(sources[0], each.tiles_offset + end - start, torch.uint8)
            steps.write(layout._replace(jobs=describe(contents, sources, [blobs[i] for i in batch])), None, 0)
        return [blobs[i] for i in range(len(tensors))]

    return run_lone if len(tensors) == 1 and tensors[0].ndim <= LONE_DIMENSIONS else run


@op("vlc_compress_into", mutates=["out"])
def compress_into_op(tensor: Tensor, out: Tensor) -> Tensor:
    _check_room(contents_of(tensor), out)
    return copy_what_fits([out], compress_op([tensor]))


compress_into_op.fake(fake_status)


@compress_into_op.planner
def _(tensor: Tensor, out: Tensor) -> Callable:
    steps, lone = _Compressor(WIDTHS[tensor.dtype]), tensor.ndim <= LONE_DIMENSIONS

    def run(tensor: Tensor, out: Tensor) -> Tensor:
        _check_room(contents := contents_of(tensor), out)
        source, target = aligned(tensor), aligned(out)
        if lone:
            layout = steps.lay_out(
                source, contents.tiles, None, describe_lone(contents, source, target), None
            )
        else:
            layout = steps.lay_out(
                source, contents.tiles, describe([contents], [source], [target]), None, None
            )
        steps.write(layout, status := blank_status(out), 0)
        if target is not out:
            out.copy_(target)
        return status

    return run


def _check_room(contents: Contents, out: Tensor) -> None:
    if out.numel() < contents.header_size:
        raise ValueError(f"out must have room for the header's {contents.header_size} bytes, got {len(out)}")


class _Layout(NamedTuple):
    jobs: tuple
    tiles: int
    book: tuple[Pointer, Pointer]
    """Each job's code."""
    starts: Pointer
    """The running total of the tiles' sizes. It is a tensor if the jobs' table is."""


class _Compressor:
    def __init__(self, width: int) -> None:
        self._scratch = Scratch(*[torch.int64] * 5, torch.uint8, torch.uint16)
        self._prepare, self._count = Prepare(), Launch(compress.count_tiles, WIDTH=width)
        self._build, self._measure = (
            byte_code_launch(),
            Launch(compress.measure_tiles, num_warps=1, WIDTH=width),
        )
        self._totals, self._write_headers = RunningTotals(), Launch(compress.write_headers)
        self._pack = Launch(compress.pack_tiles, maxnreg=_PACK_REGISTERS.get(width), WIDTH=width)

    def lay_out(
        self, like: Tensor, tiles: int, jobs: tuple | None, words: tuple | None, total: Pointer
    ) -> _Layout:
        """For a table of `jobs`, or the lone one in `words`. `total` gets the size of the tiles, if any."""
        books = jobs[1] if jobs else 1
        copies, entries = count_copies(tiles // books), books * BYTE_VALUES
        sizes = LONE_SIZE, entries * copies, TOTALS_STATE, tiles + 1, entries, entries, tiles * BYTE_VALUES
        table, counts, state, starts, codewords, lengths, tile_counts = self._scratch(like, *sizes)
        if jobs:
            table, starts = None, new_vector(like, tiles + 1, torch.int64)
        self._prepare(counts, entries * copies, None, table, words)
        jobs = jobs or (table, 1, LONE_SIZE)
        self._count(tiles, *jobs, tile_counts, counts, copies)
        self._build(books, counts, codewords, lengths, None, copies, BYTE_VALUES, BLOB_CODE_BITS.value)
        if tiles:  # or else only differences of `starts[0]` and itself are taken
            self._measure(tiles, *jobs, tile_counts, lengths, starts, state)
            self._totals(starts, tiles + 1, state, total)
        return _Layout(jobs, tiles, (codewords, lengths), starts)

    def write(self, layout: _Layout, status: Tensor | None, address: int) -> None:
        jobs, tiles, book, starts = layout
        self._write_headers(jobs[1], *jobs, book[1], starts, status, address)
        self._pack(tiles, *jobs, book, starts)
