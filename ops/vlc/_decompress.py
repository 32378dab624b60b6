"""`torch.ops.bitwarp.vlc_decompress` and its form with no sync.

With `rows`, each `out` gets `span` rows from each of them: its first dimension is their product.
"""

import math
from collections.abc import Callable
from typing import NoReturn

from torch import Tensor

from bitwarp.ops._memory import Pointer, mailbox
from bitwarp.ops._register import op
from bitwarp.ops._status import BAD_DATA, OK, blank_statuses, fake_nothing, fake_status, status_of, worst_of
from bitwarp.ops._tensors import aligned, as_bytes, from_bytes, to_bytes
from bitwarp.ops.vlc._contents import MOST_STRIPES, NAMES, contents_of, header_size, order_of, widths_of
from bitwarp.ops.vlc._headers import check_base, check_rows, read_headers
from bitwarp.ops.vlc._jobs import Job, batches, paired, reachable
from bitwarp.ops.vlc._unpacking import Unpacker
from bitwarp.reference.vlc import blob as reference
from bitwarp.triton_kernels.vlc import decompress

_WRONG_BASE = decompress.WRONG_BASE.value


@op("vlc_decompress", mutates=["outs"], syncs=True)
def decompress_op(
    outs: list[Tensor],
    blobs: list[Tensor],
    bases: list[Tensor | None],
    rows: Tensor | None,
    span: int,
    names: str,
) -> None:
    """`names` has a line for each blob, for messages."""
    for out, blob, base, name in zip(outs, blobs, paired(outs, bases), names.split("\n"), strict=False):
        if flags := _run_reference(out, blob, base, rows, span, exact=True):
            _refuse(out, blob, base, rows, span, name, flags)


@op("vlc_decompress_into", mutates=["outs"])
def decompress_into_op(
    outs: list[Tensor], blobs: list[Tensor], bases: list[Tensor | None], rows: Tensor | None, span: int
) -> Tensor:
    flags = [
        _run_reference(*each, rows, span, exact=False)
        for each in zip(outs, blobs, paired(outs, bases), strict=True)
    ]
    return status_of(BAD_DATA if any(flags) else OK, outs[0])


decompress_op.fake(fake_nothing)
decompress_into_op.fake(fake_status)


@decompress_op.planner
def _(outs: list[Tensor], *others: object) -> Callable:
    fill = _plan_filling(exact=True)

    def run(
        outs: list[Tensor],
        blobs: list[Tensor],
        bases: list[Tensor | None],
        rows: Tensor | None,
        span: int,
        names: str,
    ) -> None:
        box, count = mailbox(outs[0], len(outs)), len(outs)
        short = fill(box.statuses, outs, blobs, bases, rows, span)
        flags = box.read(outs[0])[1][:count]
        if short is not None or any(flags):
            i = next(i for i in range(count) if flags[i]) if short is None else short
            name, own = names.split("\n")[i], flags[i] if short is None else BAD_DATA
            _refuse(outs[i], blobs[i], paired(outs, bases)[i], rows, span, name, own)

    return run


@decompress_into_op.planner
def _(outs: list[Tensor], *others: object) -> Callable:
    fill = _plan_filling(exact=False)

    def run(outs: list[Tensor], *args: object) -> Tensor:
        short = fill(statuses := blank_statuses(outs[0], len(outs)), outs, *args)
        return worst_of(statuses) if short is None else status_of(BAD_DATA, outs[0])

    return run


def _plan_filling(exact: bool) -> Callable[..., int | None]:
    """It launches nothing if a blob is too short for its header, and then returns that one's number."""
    unpackers: dict[tuple[int, bool], Unpacker] = {}

    def unpacker(job: Job) -> Unpacker:
        kind = job.contents.width, job.base is not None
        return unpackers.get(kind) or unpackers.setdefault(kind, Unpacker(job.data, *kind))

    def fill(
        statuses: Pointer,
        outs: list[Tensor],
        blobs: list[Tensor],
        bases: list[Tensor | None],
        rows: Tensor | None,
        span: int,
    ) -> int | None:
        turns: tuple[list[Job], list[Job]] = [], []
        for slot, base in enumerate(paired(outs, bases)):
            target, blob = aligned(outs[slot]), reachable(blobs[slot], outs[slot])
            if blob.numel() < header_size(target.ndim):
                return slot
            known = target if base is None else base
            for turn, width in zip(turns, widths_of(known.dtype)):  # noqa: B905, as most dtypes have one width
                turn.append(Job(contents_of(known, base is not None, width), target, base, blob, slot))

        for second, turn in enumerate(turns):
            if rows is None:
                for batch in batches(turn):
                    unpacker(batch[0]).whole(batch, statuses, exact, second > 0)
            else:
                for job in turn:
                    row_size = math.prod(job.data.shape[1:]) * job.data.itemsize // job.contents.width
                    unpacker(job).rows(
                        _of_any_length(job), rows.contiguous(), row_size, span, statuses, exact, second > 0
                    )
        for job in turns[0]:
            if job.data is not outs[job.slot]:
                as_bytes(outs[job.slot]).copy_(as_bytes(job.data))
        return None

    return fill


def _of_any_length(job: Job) -> Job:
    """With as many stripes as its blob could hold. A whole stripe's records take 128 bytes or more."""
    assert job.blob is not None
    return job._replace(
        contents=job.contents._replace(stripes=min(MOST_STRIPES, job.blob.numel() // 128 + 1))
    )


def _refuse(
    out: Tensor, blob: Tensor, base: Tensor | None, rows: Tensor | None, span: int, name: str, flags: int
) -> NoReturn:
    (contents,) = read_headers([blob], [name])
    check_base(contents, base, name)
    shape = contents.shape if rows is None else (len(out), *contents.shape[1:])
    if (contents.dtype, shape) != (out.dtype, out.shape):
        got = f"{out.dtype} of shape {tuple(out.shape)}"
        raise ValueError(f"out must be {contents.dtype} of shape {shape} like {name}, got {got}")
    if rows is not None:
        check_rows(contents, rows, span, name)
    if flags == _WRONG_BASE:
        raise ValueError(f"base is not the tensor that {name} was compressed against: their checksums differ")
    raise ValueError(f"{name} is damaged: its data doesn't match its checksums, or doesn't decode")


def _run_reference(
    out: Tensor, blob: Tensor, base: Tensor | None, rows: Tensor | None, span: int, exact: bool
) -> int:
    """Return the status's flags."""
    data, known = to_bytes(blob), out if base is None else base
    try:
        found, size = reference.read_header(data[: reference.MAX_HEADER_SIZE], len(data))
        shape = (
            (*found.shape[:1], *out.shape[1:]) if rows is not None and base is None else tuple(known.shape)
        )
        order, numel = 0 if base is None else order_of(out.dtype), math.prod(shape)
        expected = NAMES[out.dtype].decode(), shape, found.width, numel * out.itemsize, order
        if found[:5] != expected or found.width not in widths_of(out.dtype) or (exact and size != len(data)):
            return BAD_DATA
        old = b"" if base is None else to_bytes(base)
        result = (
            reference.decompress(data, old)
            if rows is None
            else reference.read_rows(data, rows.tolist(), span, old)
        )
    except reference.BlobError as error:
        return _WRONG_BASE if isinstance(error, reference.WrongBaseError) else BAD_DATA
    as_bytes(out).copy_(from_bytes(result, out.device))
    return OK
