"""`torch.ops.bitwarp.rabin_chunk` and its form with no sync. With `offsets`, each file is cut alone."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.compiling import use_compiled
from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.rabin.hits import FindHits, gear_scan, rabin_scan
from bitwarp.ops.rabin.offsets import CheckOffsets, PacketSteps, as_int64, refuse_bad_offsets
from bitwarp.ops.rabin.tuning import CHUNKS_PER_REGION, LEAST_REGION, SUMMARIZED_REGION, SUMMARIZED_REGIONS
from bitwarp.ops.register import unknown_size
from bitwarp.ops.status import copy_what_fits
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import aligned, ceil_div, to_bytes
from bitwarp.reference import rabin as reference
from bitwarp.reference import xet
from bitwarp.triton_kernels.rabin import cuts

GEAR = "gear"  # in place of a polynomial: Xet's hash
XET: dict[str, Any] = {"poly": GEAR, "window": xet.WINDOW, "mask_bits": xet.MASK_BITS}
XET |= {"min_size": xet.MIN_SIZE, "max_size": xet.MAX_SIZE}
_TABLE_WORDS = cuts.TABLE_WORDS.value
_REGISTERS = 80  # so that 24 walks fit a multiprocessor. Only the rare far searches would take more


def _store(out: tuple[Tensor, Tensor], results: tuple[Tensor]) -> Tensor:
    out[1].fill_(len(results[0]))
    return copy_what_fits(out[:1], results)


@syncing("rabin_chunk", buffers=["ends", "count"], store=_store)
def chunk_op(
    data: Tensor,
    offsets: Tensor | None,
    *,
    poly: str,
    window: int,
    mask_bits: int,
    min_size: int,
    max_size: int,
) -> Tensor:
    def cut(file: bytes) -> list[int]:
        if poly == GEAR:
            return xet.chunk(file)
        return reference.chunk(file, int(poly, 16), window, mask_bits, min_size, max_size)

    return _cut_each(cut, data, offsets)


@chunk_op.shortcut
def _(data: Tensor, offsets: Tensor | None, *, poly: str, **limits: int) -> Tensor | None:
    if not use_compiled("chunk", [data.nbytes]):
        return None
    from bitwarp.ops.rabin import compiled

    sizes = (limits[name] for name in ("window", "mask_bits", "min_size", "max_size"))
    return _cut_each(
        compiled.xet_chunk if poly == GEAR else compiled.chunker(int(poly, 16), *sizes), data, offsets
    )


def _cut_each(cut: Callable[[bytes], list[int]], data: Tensor, offsets: Tensor | None) -> Tensor:
    if offsets is not None:
        refuse_bad_offsets(offsets, len(data))
    content = to_bytes(data)
    files = itertools.pairwise([0, len(data)] if offsets is None else offsets.tolist())
    ends = [start + end for start, stop in files for end in cut(content[start:stop])]
    return data.new_tensor(ends, dtype=torch.int64)


@chunk_op.fake
def _(data: Tensor, offsets: Tensor | None, **options: Any) -> Tensor:
    return data.new_empty(unknown_size(), dtype=torch.int64)


@chunk_op.steps
class _Chunker(PacketSteps):
    def __init__(
        self,
        data: Tensor,
        offsets: Tensor | None,
        poly: str,
        window: int,
        mask_bits: int,
        min_size: int,
        max_size: int,
    ) -> None:
        self.status_lies = "nowhere" if offsets is None else "on the device"
        self._limits, self._gap = (min_size, max_size), 1 << mask_bits
        scan = gear_scan() if poly == GEAR else rabin_scan(data.device, poly, window, mask_bits)
        self._find_hits, self._clear, self._check = FindHits(scan), Prepare(), CheckOffsets()
        walks = cuts.guess_entries, cuts.follow_guesses, cuts.write_ends
        self._guess, self._follow, self._write = (
            Launch(each, num_warps=1, maxnreg=_REGISTERS) for each in walks
        )
        self._link = Launch(cuts.link_jumps, num_warps=16)

    def fill(self, status: Any, found: Pointer, out: tuple, data: Tensor, offsets: Tensor | None) -> tuple:
        """Find the chain of cuts. Return the data, its regions, and the arguments that the kernels share."""
        size, files = data.numel(), 1
        if offsets is not None:
            offsets, files = as_int64(offsets), offsets.numel() - 1
            self._clear(status=status)
            self._check(offsets, size, status)
        shortest, longest = min(self._limits[0], size + 1), min(self._limits[1], size + 1)
        span = max(LEAST_REGION, CHUNKS_PER_REGION * min(shortest + self._gap, longest))
        regions = size // span + max(files, 1)
        band = ceil_div(span, shortest) * shortest
        bands = size // band if span <= max(SUMMARIZED_REGION, size // SUMMARIZED_REGIONS) else 0
        summaries = bands * (shortest // 64 + 2)  # in int64: room for a band's kind and a row
        bits, ranks, tables = self._find_hits(aligned(data), _TABLE_WORDS * regions + 1 + summaries)
        sizes = size, files, shortest, longest, span, regions, band, bands
        chain = (bits, ranks), tables, offsets, status, *sizes
        self._guess(regions, *chain)
        self._follow(regions, *chain)
        self._link(1, tables, out[1] if out else found, regions)
        if out:
            self._write(regions, *chain, out[0], out[0].numel())
        return data, regions, chain

    def conclude(self, box: Mailbox, found: Sequence[int], out: Sequence[Any], state: tuple) -> Tensor:
        data, regions, chain = state
        self._write(regions, *chain, ends := new_vector(data, found[0], torch.int64), found[0])
        return ends
