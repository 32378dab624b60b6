"""`torch.ops.bitwarp.vlc_decompress` and its form with no sync.

With `rows`, each `out` gets `span` rows from each of them: its first dimension is their product.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from torch import Tensor

from bitwarp.ops.compiling import use_compiled
from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import Pointer, as_bytes
from bitwarp.ops.register import list_op
from bitwarp.ops.status import BAD_DATA, OK, blank_statuses, fake_nothing, fake_status, status_of, worst_of
from bitwarp.ops.tensors import aligned, from_bytes, to_bytes
from bitwarp.ops.vlc.contents import DTYPES, NAMES, contents_of, order_of, widths_of
from bitwarp.ops.vlc.headers import allocate, check_base, check_rows, read_headers
from bitwarp.ops.vlc.jobs import Job, batches, paired, reachable
from bitwarp.ops.vlc.unpacking import Unpacker, rehearse_unpacking
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.blob import MOST_STRIPES, VERSION, Contents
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
    return _Filler(exact=True).fill_or_refuse


@decompress_into_op.planner
def _(*tensors: Any) -> Callable:
    fill = _Filler(exact=False).fill

    def run(outs: list[Tensor], *args: Any) -> Tensor:
        short = fill(statuses := blank_statuses(outs[0], len(outs)), outs, *args)
        return worst_of(statuses) if short is None else status_of(BAD_DATA, outs[0])

    return run


def plan_allocating(like: Tensor) -> Callable[..., list[Tensor]]:
    """`decompress_op` into new tensors, for whole blobs with no bases on the device of `like`.

    It can't be an op, as the results' dtypes come from the blobs.
    """
    fill = _Filler(exact=True).fill_or_refuse

    def run(blobs: list[Tensor], names: Sequence[str], check_size: Callable) -> list[Tensor]:
        headers = read_headers(blobs, names, plain=True)
        for slot, header in enumerate(headers):
            if header.order:
                check_base(header, None, names[slot])
        outs = allocate(blobs, headers, names, check_size, plain=True)
        fill(outs, blobs, [], None, 1, "\n".join(names), headers)
        return outs

    return run


class _Filler:
    """The launches of every call.

    `headers` are given if `outs` were allocated from them. Then nothing needs a copy but a blob, and the
    width of integers is known.
    """

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._unpackers: dict[tuple[int, bool], Unpacker] = {}

    def fill_or_refuse(
        self,
        outs: list[Tensor],
        blobs: list[Tensor],
        bases: list[Tensor | None],
        rows: Tensor | None,
        span: int,
        names: str,
        headers: Sequence[Contents] = (),
    ) -> None:
        with mailbox(outs[0], count := len(outs)) as box:
            short = self.fill(box.statuses, outs, blobs, bases, rows, span, headers)
            flags = box.read()[1][:count].tolist()
        if short is not None or any(flags):
            i = next(i for i in range(count) if flags[i]) if short is None else short
            name, own = names.split("\n")[i], flags[i] if short is None else BAD_DATA
            refuse(outs[i], blobs[i], paired(outs, bases)[i], rows, span, name, own)

    def fill(
        self,
        statuses: Pointer,
        outs: list[Tensor],
        blobs: list[Tensor],
        bases: list[Tensor | None],
        rows: Tensor | None,
        span: int,
        headers: Sequence[Contents] = (),
    ) -> int | None:
        """It launches nothing if a blob is too short for its header, and then returns that one's number."""
        if headers:
            jobs = []
            for slot, header in enumerate(headers):
                out = outs[slot]
                contents = header if header.version == VERSION else contents_of(out, False, header.width)
                jobs.append(Job(contents, out, None, aligned(blobs[slot]), slot))
            self._launch(jobs, statuses, rows, span, False)
            return None

        turns: tuple[list[Job], list[Job]] = [], []  # an integer's blob may have either of two widths
        for slot, base in enumerate(paired(outs, bases)):
            target, blob = aligned(outs[slot]), reachable(blobs[slot], outs[slot])
            known, based = (target, False) if base is None else (base, True)
            for nth, width in enumerate(widths_of(known.dtype)):
                contents = contents_of(known, based, width)
                turns[nth].append(Job(contents, target, base, blob, slot))
            if blob.numel() < contents.header_size:
                return slot
        self._launch(turns[0], statuses, rows, span, False)
        if turns[1]:
            self._launch(turns[1], statuses, rows, span, True)
        for job in turns[0]:
            if job.data is not outs[job.slot]:
                as_bytes(outs[job.slot]).copy_(as_bytes(job.data))
        return None

    def _launch(
        self, jobs: list[Job], statuses: Pointer, rows: Tensor | None, span: int, second: bool
    ) -> None:
        for batch in batches(jobs) if rows is None else [[job] for job in jobs]:
            job = batch[0]
            unpacker = self._unpackers.get(kind := (job.contents.width, job.base is not None))
            if unpacker is None:
                every = {(each.data.dtype, each.base is not None, rows is not None) for each in jobs}
                rehearse_unpacking(job.data, every)
                unpacker = self._unpackers[kind] = Unpacker(job.data, *kind)
            if rows is None:
                unpacker.whole(batch, statuses, self._exact, second)
            else:
                row_size = math.prod(job.data.shape[1:]) * job.data.itemsize // job.contents.width
                unpacker.rows(
                    _of_any_length(job), rows.contiguous(), row_size, span, statuses, self._exact, second
                )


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
