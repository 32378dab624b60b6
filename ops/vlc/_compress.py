"""`torch.ops.bitwarp.vlc_compress` and its form with no sync."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import copy_what_fits, fake_status, new_status
from bitwarp.ops._tensors import aligned, from_bytes, to_bytes
from bitwarp.ops.vlc._build import build_codes
from bitwarp.ops.vlc._histogram import new_byte_counts
from bitwarp.ops.vlc._jobs import Jobs, batches, contents_of, describe
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MAX_CODE_LENGTH, Contents
from bitwarp.triton_kernels.vlc import compress
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES

# By width, the cap on registers that packs fastest on an H100: fewer spill, and more run fewer programs.
_PACK_REGISTERS = {1: 80, 2: 96}


class _Layout(NamedTuple):
    """Each job's code, and the running total of the tiles' sizes."""

    book: tuple[Tensor, Tensor]
    starts: Tensor


@op("vlc_compress", syncs=True)
def compress_op(tensors: list[Tensor]) -> list[Tensor]:
    if not runs_kernels(tensors[0]):
        return [_run_reference(tensor) for tensor in tensors]

    blobs, status, every_contents = {}, new_status(tensors[0]), [contents_of(tensor) for tensor in tensors]
    for batch in batches(every_contents):
        contents, sources = [every_contents[i] for i in batch], [aligned(tensors[i]) for i in batch]
        jobs = describe(contents, sources, None)
        layout = _lay_out(jobs, contents, status)
        bounds = itertools.pairwise(layout.starts.take(jobs.table[: len(batch) + 1]).tolist())
        for i, each, (start, end) in zip(batch, contents, bounds, strict=True):
            blobs[i] = status.new_empty(each.tiles_offset + end - start, dtype=torch.uint8)
        _write(describe(contents, sources, [blobs[i] for i in batch]), contents, layout, status)
    return [blobs[i] for i in range(len(tensors))]


@fake(compress_op)
def _(tensors: list[Tensor]) -> list[Tensor]:
    return [
        tensor.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.uint8) for tensor in tensors
    ]


@op("vlc_compress_into", mutates=["out"])
def compress_into_op(tensor: Tensor, out: Tensor) -> Tensor:
    contents = contents_of(tensor)
    if out.numel() < contents.header_size:
        raise ValueError(f"out must have room for the header's {contents.header_size} bytes, got {len(out)}")
    if not runs_kernels(tensor):
        return copy_what_fits([out], [_run_reference(tensor)])

    source, target, status = aligned(tensor), aligned(out), new_status(out)
    jobs = describe([contents], [source], [target])
    _write(jobs, [contents], _lay_out(jobs, [contents], status), status)
    out.copy_(target)  # nothing to do, unless it is misaligned
    return status


fake(compress_into_op)(fake_status)


def _run_reference(tensor: Tensor) -> Tensor:
    return from_bytes(reference.compress(to_bytes(tensor), contents_of(tensor)), tensor.device)


def _lay_out(jobs: Jobs, contents: list[Contents], status: Tensor) -> _Layout:
    tiles, width = sum(each.tiles for each in contents), contents[0].width
    counts = new_byte_counts(jobs.num_jobs, tiles, status)
    tile_counts = counts.new_empty(size=(tiles, BYTE_VALUES.value), dtype=torch.uint16)
    launch(compress.count_tiles, tiles, *jobs, tile_counts, counts, counts.shape[1], WIDTH=width)
    counts = counts.sum(1)
    book = torch.empty_like(counts), torch.empty_like(counts, dtype=torch.uint8)
    build_codes(counts, *book, status, MAX_CODE_LENGTH)
    starts = counts.new_empty(tiles + 1) if tiles else counts.new_zeros(1)
    launch(compress.measure_tiles, tiles, *jobs, tile_counts, book[1], starts, WIDTH=width, num_warps=1)
    return _Layout(book, starts.cumsum_(0))


def _write(jobs: Jobs, contents: list[Contents], layout: _Layout, status: Tensor) -> None:
    tiles, width = layout.starts.numel() - 1, contents[0].width
    launch(compress.write_headers, jobs.num_jobs, *jobs, layout.book[1], layout.starts, status)
    launch(compress.pack_tiles, tiles, *jobs, *layout, WIDTH=width, maxnreg=_PACK_REGISTERS.get(width))
