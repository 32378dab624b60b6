"""`torch.ops.bitwarp.vlc_compress` and its form with no sync."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp.ops.compiling import use_compiled
from bitwarp.ops.gpu import can_start_early
from bitwarp.ops.register import list_op, unknown_size
from bitwarp.ops.status import blank_statuses, copy_what_fits, fake_status, worst_of
from bitwarp.ops.tensors import aligned, from_bytes, to_bytes
from bitwarp.ops.vlc.contents import contents_of
from bitwarp.ops.vlc.jobs import Job, batches, paired, reachable
from bitwarp.ops.vlc.lists import all_aligned
from bitwarp.ops.vlc.packing import Packer, guessed_from, rehearse_packing
from bitwarp.reference.vlc import blob as reference


@list_op("vlc_compress", syncs=True)
def compress_op(tensors: list[Tensor], bases: list[Tensor | None]) -> list[Tensor]:
    return _compress_on_cpu(tensors, bases, [])


@compress_op.fake
def _(tensors: list[Tensor], bases: list[Tensor | None]) -> list[Tensor]:
    return [each.new_empty(unknown_size(), dtype=torch.uint8) for each in tensors]


@compress_op.planner
def _(tensors: list[Tensor], bases: list[Tensor | None]) -> Callable:
    rehearse_packing([(tensors, bases)])
    packer = functools.cache(functools.partial(Packer, can_start_early(tensors[0])))

    def run(tensors: list[Tensor], bases: list[Tensor | None]) -> list[Tensor]:
        blobs, small, least = tensors.copy(), [], guessed_from(tensors)
        for job in _make_jobs(tensors, bases, []):
            if job.contents.size < least:
                small.append(job)
            else:
                blobs[job.slot] = packer(job.contents.width, job.base is not None).by_guess(job)
        for batch in batches(small):
            packer(batch[0].contents.width, batch[0].base is not None).by_measure(batch, blobs)
        return blobs

    return run


@list_op("vlc_compress_into", mutates=["outs"])
def compress_into_op(tensors: list[Tensor], bases: list[Tensor | None], outs: list[Tensor]) -> Tensor:
    for tensor, out in zip(tensors, outs, strict=True):
        _check_room(contents_of(tensor), out)
    return copy_what_fits(outs, _compress_on_cpu(tensors, bases, outs))


compress_into_op.fake(fake_status)


@compress_into_op.planner
def _(tensors: list[Tensor], bases: list[Tensor | None], outs: list[Tensor]) -> Callable:
    rehearse_packing([(tensors, bases)], into=True)
    packer = functools.cache(functools.partial(Packer, can_start_early(tensors[0])))

    def run(tensors: list[Tensor], bases: list[Tensor | None], outs: list[Tensor]) -> Tensor:
        targets, statuses = list(map(reachable, outs, tensors)), blank_statuses(tensors[0], len(tensors))
        every = _make_jobs(tensors, bases, targets)
        for job, out in zip(every, outs):  # noqa: B905, as the keyword takes 0.2 us
            _check_room(job.contents, out)
        for batch in batches(every):
            packer(batch[0].contents.width, batch[0].base is not None).into(batch, statuses)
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


def _make_jobs(tensors: list[Tensor], bases: list[Tensor | None], blobs: list[Tensor]) -> list[Job]:
    """Without `blobs`, they have none."""
    jobs = []
    for slot, tensor in enumerate(all_aligned(tensors)):
        base = bases[slot] if bases else None
        old, blob = None if base is None else aligned(base), blobs[slot] if blobs else None
        jobs.append(Job(contents_of(tensor, base is not None), tensor, old, blob, slot))
    return jobs


def _check_room(contents: reference.Contents, out: Tensor) -> None:
    if out.numel() < len(contents.header):
        raise ValueError(f"out must have room for the header's {len(contents.header)} bytes, got {len(out)}")
