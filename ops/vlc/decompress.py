"""`torch.ops.bitwarp.vlc_decompress` and its form with no sync.

With `rows`, each `out` gets `span` rows from each of them: its first dimension is their product.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from torch import Tensor

from bitwarp.ops.compiling import use_compiled
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import Pointer, as_bytes
from bitwarp.ops.status import BAD_DATA, OK, blank_statuses, fake_nothing, fake_status, status_of, worst_of
from bitwarp.ops.tensors import aligned, from_bytes, to_bytes
from bitwarp.ops.vlc.contents import DTYPES, NAMES, contents_of, order_of, widths_of
from bitwarp.ops.vlc.headers import check_base, check_rows, read_headers
from bitwarp.ops.vlc.jobs import Job, batches, paired, reachable
from bitwarp.ops.vlc.lists import list_op
from bitwarp.ops.vlc.unpacking import Unpacker, rehearse_unpacking
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MOST_STRIPES
from bitwarp.triton_kernels.vlc import decompress

_WRONG_BASE = decompress.WRONG_BASE.value


@list_op("vlc_decompress", mutates=["outs"], syncs=True)
def decompress_op(
    outs: list[Tensor],
    blobs: list[Tensor],
    bases: list[Tensor | None],
    rows: Tensor | None,
    span: int,
    names: str,
) -> None:
    """`names` has a line for each blob, for messages."""
    bases = paired(outs, bases)
    for i, flags in enumerate(_decompress_on_cpu(outs, blobs, bases, rows, span, exact=True)):
        if flags:
            refuse(outs[i], blobs[i], bases[i], rows, span, names.split("\n")[i], flags)


@list_op("vlc_decompress_into", mutates=["outs"])
def decompress_into_op(
    outs: list[Tensor], blobs: list[Tensor], bases: list[Tensor | None], rows: Tensor | None, span: int
) -> Tensor:
    flags = list(_decompress_on_cpu(outs, blobs, paired(outs, bases), rows, span, exact=False))
    return status_of(BAD_DATA if any(flags) else OK, outs[0])


decompress_op.fake(fake_nothing)
decompress_into_op.fake(fake_status)


@decompress_op.planner
def _(*tensors: Any) -> Callable:
    fill = _plan_filling(tensors, exact=True)

    def run(
        outs: list[Tensor],
        blobs: list[Tensor],
        bases: list[Tensor | None],
        rows: Tensor | None,
        span: int,
        names: str,
    ) -> None:
        with mailbox(outs[0], count := len(outs)) as box:
            short = fill(box.statuses, outs, blobs, bases, rows, span)
            flags = box.read()[1][:count].tolist()
        if short is not None or any(flags):
            i = next(i for i in range(count) if flags[i]) if short is None else short
            name, own = names.split("\n")[i], flags[i] if short is None else BAD_DATA
            refuse(outs[i], blobs[i], paired(outs, bases)[i], rows, span, name, own)

    return run


@decompress_into_op.planner
def _(*tensors: Any) -> Callable:
    fill = _plan_filling(tensors, exact=False)

    def run(outs: list[Tensor], *args: object) -> Tensor:
        short = fill(statuses := blank_statuses(outs[0], len(outs)), outs, *args)
        return worst_of(statuses) if short is None else status_of(BAD_DATA, outs[0])

    return run


def _plan_filling(tensors: tuple, exact: bool) -> Callable[..., int | None]:
    """It launches nothing if a blob is too short for its header, and then returns that one's number."""
    outs, _, bases, rows = tensors
    pairs = itertools.zip_longest(outs, bases)
    rehearse_unpacking(outs[0], {(out.dtype, base is not None, rows is not None) for out, base in pairs})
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
            known, based = (target, False) if base is None else (base, True)
            for nth, width in enumerate(widths_of(known.dtype)):
                contents = contents_of(known, based, width)
                turns[nth].append(Job(contents, target, base, blob, slot))
            if blob.numel() < contents.header_size:
                return slot

        for second, turn in enumerate(turns if turns[1] else turns[:1]):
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


def refuse(
    out: Tensor, blob: Tensor, base: Tensor | None, rows: Tensor | None, span: int, name: str, flags: int
) -> NoReturn:
    """Say why this blob got these flags."""
    (contents,) = read_headers([blob], [name])
    check_base(contents, base, name)
    shape = contents.shape if rows is None else (len(out), *contents.shape[1:])
    if (dtype := DTYPES[contents.dtype_name], shape) != (out.dtype, out.shape):
        got = f"{out.dtype} of shape {tuple(out.shape)}"
        raise ValueError(f"out must be {dtype} of shape {shape} like {name}, got {got}")
    if rows is not None:
        check_rows(contents, rows, span, name)
    if flags == _WRONG_BASE:
        raise ValueError(f"base is not the tensor that {name} was compressed against: their checksums differ")
    raise ValueError(f"{name} is damaged: its data doesn't match its checksums, or doesn't decode")


def _decompress_on_cpu(
    outs: list[Tensor],
    blobs: list[Tensor],
    bases: list[Tensor | None],
    rows: Tensor | None,
    span: int,
    exact: bool,
) -> Iterable[int]:
    """The status's flags for each blob. The reference decodes one only when its flags are asked for."""
    every = list(zip(outs, blobs, bases, strict=True))
    if use_compiled("decompress", [max(out.nbytes, blob.nbytes) for out, blob, _ in every]):
        return _run_compiled(every, rows, span, exact)
    return (_run_reference(*each, rows, span, exact) for each in every)


def _run_compiled(
    every: list[tuple[Tensor, Tensor, Tensor | None]], rows: Tensor | None, span: int, exact: bool
) -> list[int]:
    from bitwarp.cpu_kernels.vlc.decompress import DAMAGED, SOUND, WRONG_BASE
    from bitwarp.ops.vlc import compiled

    flags_of = {SOUND: OK, DAMAGED: BAD_DATA, WRONG_BASE: _WRONG_BASE}
    readings, flags = {}, [BAD_DATA] * len(every)
    extremes = [] if rows is None else _extremes(rows)
    for slot, (out, blob, base) in enumerate(every):
        header = _read_header(out, blob, base, rows, exact)
        if header and (rows is None or reference.has_rows(header[0], extremes, span)):
            readings[slot] = compiled.Reading(out, blob, base, *header)
    for slot, verdict in zip(readings, compiled.decompress([*readings.values()], rows, span), strict=True):
        flags[slot] = flags_of[verdict]
    return flags


def _extremes(rows: Tensor) -> list[int]:
    """The least and the greatest of each sign. A blob that has these rows has all."""
    numbers = rows.numpy(force=True)
    parts = numbers[numbers < 0], numbers[numbers >= 0]
    return [int(end) for part in parts if len(part) for end in (part.min(), part.max())]


def _run_reference(
    out: Tensor, blob: Tensor, base: Tensor | None, rows: Tensor | None, span: int, exact: bool
) -> int:
    if not _read_header(out, blob, base, rows, exact):
        return BAD_DATA
    data, old = to_bytes(blob), b"" if base is None else to_bytes(base)
    try:
        result = (
            reference.decompress(data, old)
            if rows is None
            else reference.read_rows(data, rows.tolist(), span, old)
        )
    except reference.BlobError as error:
        return _WRONG_BASE if isinstance(error, reference.WrongBaseError) else BAD_DATA
    as_bytes(out).copy_(from_bytes(result, out.device))
    return OK


def _read_header(
    out: Tensor, blob: Tensor, base: Tensor | None, rows: Tensor | None, exact: bool
) -> tuple[reference.Contents, int] | None:
    """The blob's contents and size, if its header is sound and is that of such an `out` and base."""
    start = blob.numpy(force=True)[: reference.MAX_HEADER_SIZE].tobytes()
    try:
        found, size = reference.read_header(start, blob.numel())
    except reference.BlobError:
        return None
    known = out if base is None else base
    shape = (*found.shape[:1], *out.shape[1:]) if rows is not None and base is None else tuple(known.shape)
    order, numel = 0 if base is None else order_of(out.dtype), math.prod(shape)
    expected = NAMES[out.dtype], shape, found.width, numel * out.itemsize, order
    if found[:5] != expected or found.width not in widths_of(out.dtype) or (exact and size != blob.numel()):
        return None
    return found, size
