"""`torch.ops.bitwarp.vlc_compress` and its form with no sync."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.compiling import use_compiled
from bitwarp.ops.gpu import can_start_early
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import Pointer, Scratch, new_vector, seen_as
from bitwarp.ops.register import op
from bitwarp.ops.status import blank_statuses, copy_what_fits, fake_status, worst_of
from bitwarp.ops.tensors import aligned, from_bytes, to_bytes
from bitwarp.ops.vlc.contents import contents_of
from bitwarp.ops.vlc.guesses import ClearSpare, new_buffer, trimmed
from bitwarp.ops.vlc.jobs import LONE_SIZE, Job, Table, batches, describe, paired, reachable
from bitwarp.ops.vlc.tuning import GUESSED_FROM, LATER_IN_A_LIST, PACKING
from bitwarp.reference.vlc import blob as reference
from bitwarp.triton_kernels.vlc import compress, format, sample
from bitwarp.triton_kernels.vlc.blob import STRIPE_PITCH

_BYTE_VALUES, _STRIPE_PITCH = format.BYTE_VALUES.value, STRIPE_PITCH.value
_SIZE_AT = format.SIZE_WORD.value // 2  # in a header, as int64s


@op("vlc_compress", syncs=True)
def compress_op(tensors: list[Tensor], bases: list[Tensor | None]) -> list[Tensor]:
    return _compress_on_cpu(tensors, bases, [])


@compress_op.fake
def _(tensors: list[Tensor], bases: list[Tensor | None]) -> list[Tensor]:
    return [each.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.uint8) for each in tensors]


@compress_op.planner
def _(tensors: list[Tensor], bases: list[Tensor | None]) -> Callable:
    compressor = functools.cache(functools.partial(_Compressor, can_start_early(tensors[0])))

    def run(tensors: list[Tensor], bases: list[Tensor | None]) -> list[Tensor]:
        blobs, small, least = tensors.copy(), [], GUESSED_FROM * (1 if len(tensors) == 1 else LATER_IN_A_LIST)
        for job in _make_jobs(tensors, bases, [None] * len(tensors)):
            if job.data.nbytes < least:
                small.append(job)
            else:
                blobs[job.slot] = compressor(job.contents.width, job.base is not None).by_guess(job)
        for batch in batches(small):
            compressor(batch[0].contents.width, batch[0].base is not None).by_measure(batch, blobs)
        return blobs

    return run


@op("vlc_compress_into", mutates=["outs"])
def compress_into_op(tensors: list[Tensor], bases: list[Tensor | None], outs: list[Tensor]) -> Tensor:
    for tensor, out in zip(tensors, outs, strict=True):
        _check_room(contents_of(tensor), out)
    return copy_what_fits(outs, _compress_on_cpu(tensors, bases, outs))


compress_into_op.fake(fake_status)


@compress_into_op.planner
def _(tensors: list[Tensor], bases: list[Tensor | None], outs: list[Tensor]) -> Callable:
    compressor = functools.cache(functools.partial(_Compressor, can_start_early(tensors[0])))

    def run(tensors: list[Tensor], bases: list[Tensor | None], outs: list[Tensor]) -> Tensor:
        targets, statuses = list(map(reachable, outs, tensors)), blank_statuses(tensors[0], len(tensors))
        every = _make_jobs(tensors, bases, [*targets])
        for job, out in zip(every, outs):  # noqa: B905, as the keyword takes 0.2 us
            _check_room(job.contents, out)
        for batch in batches(every):
            table, (contents, like, base, _, _) = describe(batch), batch[0]
            steps = compressor(contents.width, base is not None)
            steps.pack(table.tiles, *steps.choose(table, len(batch), like), statuses, 0, 0)
        for out, target in zip(outs, targets):  # noqa: B905
            if target is not out:
                out.copy_(target)
        return worst_of(statuses)

    return run


def _compress_on_cpu(tensors: list[Tensor], bases: list[Tensor | None], outs: list[Tensor]) -> list[Tensor]:
    """A blob may come back as the start of its `out`. torch skips a copy of memory to itself."""
    if use_compiled("compress", [tensor.nbytes for tensor in tensors]):
        from bitwarp.ops.vlc import compiled

        return compiled.compress(tensors, paired(tensors, bases), outs)
    return list(map(_run_reference, tensors, paired(tensors, bases)))


def _run_reference(tensor: Tensor, base: Tensor | None) -> Tensor:
    contents = contents_of(tensor, base is not None)
    old = b"" if base is None else to_bytes(base)
    return from_bytes(reference.compress(to_bytes(tensor), contents, old), tensor.device)


def _make_jobs(tensors: list[Tensor], bases: list[Tensor | None], blobs: list[Tensor | None]) -> list[Job]:
    return [
        Job(contents_of(tensor, base is not None), aligned(tensor), base, blobs[slot], slot)
        for slot, (tensor, base) in enumerate(zip(tensors, paired(tensors, bases)))  # noqa: B905
    ]


def _check_room(contents: reference.Contents, out: Tensor) -> None:
    if out.numel() < len(contents.header):
        raise ValueError(f"out must have room for the header's {len(contents.header)} bytes, got {len(out)}")


class _Chosen(NamedTuple):
    """The first arguments of the kernels that measure and pack."""

    jobs: Pointer
    num_jobs: int
    pitch: int
    stripes: Pointer
    entries: Pointer
    posts: Pointer


class _Compressor:
    """The launches for jobs of one kind. The first lodges a lone job's table, and any other is sent."""

    def __init__(self, early: bool, width: int, based: bool) -> None:
        self._scratch = Scratch(torch.int64, torch.int64, torch.uint32, torch.int64)
        self._entries = (width + 1) * _BYTE_VALUES
        registers, memory = PACKING[width]
        self._choose = Launch(
            sample.choose_schemes, num_warps=_BYTE_VALUES // 32, early=early, WIDTH=width, BASED=based
        )
        self._clear_spare = ClearSpare(1)
        self._measure = Launch(compress.measure_tiles, early=early, WIDTH=width, BASED=based)
        self.pack = Launch(
            compress.pack_tiles, maxnreg=registers, early=early, WIDTH=width, BASED=based, MEMORY=memory
        )
        self._pack_again = self.pack.variant("with no status")

    def choose(self, table: Table, num_jobs: int, like: Tensor, guesses: Pointer = None) -> _Chosen:
        memory, words, pitch, tiles, stripes = table
        sizes = LONE_SIZE, stripes * _STRIPE_PITCH, stripes * self._entries, tiles + num_jobs
        lone, schemes, entries, posts = self._scratch(like, *sizes)
        jobs = lone if memory is None else memory
        launch = self._choose.variant(memory is None, guesses is None)
        launch(stripes, jobs, num_jobs, pitch, words, schemes, entries, posts, guesses)
        return _Chosen(jobs, num_jobs, pitch, schemes, entries, posts)

    def by_measure(self, batch: list[Job], blobs: list[Tensor]) -> None:
        """Fill the jobs' slots of `blobs`, with two passes over the data and one sync."""
        table, like = describe(batch), batch[0].data
        chosen = self.choose(table, len(batch), like)
        with mailbox(like, len(blobs)) as box:
            self._measure(table.tiles, *chosen, box.numbers)
            sizes, _ = box.read()
            for job in batch:
                blob = blobs[job.slot] = new_vector(like, sizes[job.slot], torch.uint8)
        if table.memory is None:
            self._pack_again(table.tiles, *chosen, None, blob.data_ptr(), blob.numel())
        else:
            filled = describe([job._replace(blob=blobs[job.slot]) for job in batch])
            self._pack_again(table.tiles, *chosen._replace(jobs=filled.memory), None, 0, 0)

    def by_guess(self, job: Job) -> Tensor:
        """The blob, with one pass as a rule, and two syncs."""
        table, like = describe([job._replace(slot=0)]), job.data
        with mailbox(like, table.stripes) as box:
            chosen = self.choose(table, 1, like, box.numbers)
            blob = new_buffer(like, job.contents.header_size + sum(box.read()[0][: table.stripes]))
            self.pack(table.tiles, *chosen, box.statuses, blob.data_ptr(), blob.numel())
            self._clear_spare(blob, seen_as(blob, torch.int64), _SIZE_AT, box.numbers)
            size = box.read()[0][0]
        if size <= blob.numel():
            return trimmed(blob, size)
        del blob  # before its like is allocated
        blob = new_vector(like, size, torch.uint8)
        self._pack_again(table.tiles, *chosen, None, blob.data_ptr(), size)
        return blob
