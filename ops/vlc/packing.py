"""The launches that compress tensors to blobs."""

import itertools

import torch
from torch import Tensor

from bitwarp.ops.gpu import can_start_early
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import Pointer, Scratch, new_vector, seen_as
from bitwarp.ops.rehearsal import rehearse
from bitwarp.ops.vlc.contents import contents_of
from bitwarp.ops.vlc.guesses import ClearSpare, new_buffer, trimmed
from bitwarp.ops.vlc.jobs import LONE_SIZE, Job, Table, blank_job, describe, with_blobs
from bitwarp.ops.vlc.tuning import GUESSED_FROM, LATER_IN_A_LIST, PACKING
from bitwarp.triton_kernels.vlc import compress, format, sample
from bitwarp.triton_kernels.vlc.blob import STRIPE_PITCH

_BYTE_VALUES, _STRIPE_PITCH = format.BYTE_VALUES.value, STRIPE_PITCH.value
_SIZE_AT = format.SIZE_WORD.value // 2  # in a header, as int64s


class Packer:
    """The launches for jobs of one kind. The first lodges a lone job's table, and any other is sent."""

    def __init__(self, early: bool, width: int, based: bool, launch: type[Launch] = Launch) -> None:
        self._scratch = Scratch(torch.int64, torch.int64, torch.uint32, torch.int64)
        self._entries = (width + 1) * _BYTE_VALUES
        registers, memory = PACKING[width]
        self._choose = launch(
            sample.choose_schemes, num_warps=_BYTE_VALUES // 32, early=early, WIDTH=width, BASED=based
        )
        self._choose_and_guess = self._choose.variant("with guesses")
        self._clear_spare = ClearSpare(1)
        self._measure = launch(compress.measure_tiles, early=early, WIDTH=width, BASED=based)
        self._pack = launch(
            compress.pack_tiles, maxnreg=registers, early=early, WIDTH=width, BASED=based, MEMORY=memory
        )
        self._pack_again = self._pack.variant("with no status")

    def into(self, batch: list[Job], statuses: Pointer) -> None:
        """Fill the jobs' own blobs, with one pass and no sync."""
        table = describe(batch)
        self._write(table, self._begin(table, len(batch), batch[0].data), statuses)

    def by_measure(self, batch: list[Job], blobs: list[Tensor]) -> None:
        """Fill the jobs' slots of `blobs`, with two passes over the data and one sync."""
        table, like = describe(batch), batch[0].data
        chosen = self._begin(table, len(batch), like)
        with mailbox(like, len(blobs)) as box:
            self._measure(table.tiles, *chosen, box.numbers)
            sizes, _ = box.read()
            for job in batch:
                blob = blobs[job.slot] = new_vector(like, sizes[job.slot], torch.uint8)
        if table.memory is None:
            self._write(table, chosen, None, blob)
        else:
            self._write(table, (with_blobs(table, [blobs[job.slot] for job in batch]), *chosen[1:]), None)

    def by_guess(self, job: Job) -> Tensor:
        """The blob, with one pass as a rule, and two syncs."""
        table, like = describe([job._replace(slot=0)]), job.data
        with mailbox(like, table.stripes) as box:
            chosen = self._begin(table, 1, like, box.numbers)
            blob = new_buffer(like, job.contents.header_size + sum(box.read()[0][: table.stripes]))
            self._write(table, chosen, box.statuses, blob)
            self._clear_spare(blob, seen_as(blob, torch.int64), _SIZE_AT, box.numbers)
            size = box.read()[0][0]
        if size <= blob.numel():
            return trimmed(blob, size)
        del blob  # before its like is allocated
        blob = new_vector(like, size, torch.uint8)
        self._write(table, chosen, None, blob)
        return blob

    def play(self, job: Job, way: str) -> None:
        """Make the slow launches of `into`, `by_measure` or `by_guess`, with no sync between them."""
        numbers, statuses = (job.data.new_empty(0, dtype=each) for each in (torch.int64, torch.int32))
        chosen = self._begin(table := describe([job]), 1, job.data, numbers if way == "guess" else None)
        self._write(table, chosen, None if way == "measure" else statuses)
        if way == "measure":
            self._measure(table.tiles, *chosen, numbers)

    def _begin(self, table: Table, num_jobs: int, like: Tensor, guesses: Pointer = None) -> tuple:
        """Choose the schemes. Return the first arguments of the kernels that measure and pack."""
        memory, words, pitch, tiles, stripes, _ = table
        sizes = LONE_SIZE, stripes * _STRIPE_PITCH, stripes * self._entries, tiles + num_jobs
        lone, schemes, entries, posts = self._scratch(like, *sizes)
        jobs = lone if memory is None else memory
        launch = self._choose if guesses is None else self._choose_and_guess
        launch(stripes, jobs, num_jobs, pitch, words, schemes, entries, posts, guesses)
        return jobs, num_jobs, pitch, schemes, entries, posts

    def _write(self, table: Table, chosen: tuple, statuses: Pointer, blob: Tensor | None = None) -> None:
        """With no statuses, an earlier pass has found the tiles' ends. `blob` is for a job with none."""
        launch = self._pack_again if statuses is None else self._pack
        address, room = (0, 0) if blob is None else (blob.data_ptr(), blob.numel())
        launch(table.tiles, *chosen, statuses, address, room)


def guessed_from(tensors: list[Tensor]) -> int:
    """The bytes from which one of these goes `by_guess`."""
    return GUESSED_FROM * (1 if len(tensors) == 1 else LATER_IN_A_LIST)


def rehearse_packing(calls: list[tuple[list[Tensor], list[Tensor | None]]], into: bool = False) -> None:
    """Compile what these calls on one device need. Each is its tensors, and their bases or an empty list."""
    kinds = set()
    for tensors, bases in calls:
        least = guessed_from(tensors)
        for tensor, base in itertools.zip_longest(tensors, bases):
            way = "into" if into else "measure" if tensor.nbytes < least else "guess"
            kinds.add((contents_of(tensor).width, base is not None, way))
    rehearse(_play, calls[0][0][0], sorted(kinds, reverse=True))


def _play(launch: type[Launch], like: Tensor, kind: tuple[int, bool, str]) -> None:
    width, based, way = kind
    Packer(can_start_early(like), width, based, launch).play(blank_job(width, based), way)
