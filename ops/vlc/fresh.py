"""Whole blobs with no bases to new tensors, in a plain eager call.

It can't be an op, as the results' dtypes come from the blobs. It is quicker than `decompress_op`, which must
see that its tensors don't overlap, work out their headers, and try integers in both widths.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.tensors import aligned
from bitwarp.ops.vlc.contents import DTYPES, contents_of
from bitwarp.ops.vlc.decompress import refuse
from bitwarp.ops.vlc.headers import allocate, check_base, read_headers, read_lone_header
from bitwarp.ops.vlc.jobs import Job, batches
from bitwarp.ops.vlc.unpacking import Unpacker, rehearse_unpacking
from bitwarp.reference.vlc.blob import VERSION


def plan_fresh(like: Tensor) -> Callable[..., list[Tensor]]:
    """For blobs on the device of `like`."""
    unpackers: dict[int, Unpacker] = {}

    def run(blobs: list[Tensor], names: Sequence[str], check_size: Callable) -> list[Tensor]:
        first, count = blobs[0], len(blobs)
        headers = read_lone_header(first, names[0]) if count == 1 else read_headers(blobs, names)
        for slot, header in enumerate(headers):
            if header.order:
                check_base(header, None, names[slot])
        outs, jobs = allocate(blobs, headers, names, check_size, plain=True), []
        for slot, header in enumerate(headers):
            out = outs[slot]
            contents = header if header.version == VERSION else contents_of(out, False, header.width)
            jobs.append(Job(contents, out, None, aligned(blobs[slot]), slot))

        with mailbox(first, count) as box:
            for batch in batches(jobs):
                if (width := batch[0].contents.width) not in unpackers:
                    rehearse_unpacking(first, {(DTYPES[each.dtype_name], False, False) for each in headers})
                    unpackers[width] = Unpacker(first, width, False)
                unpackers[width].whole(batch, box.statuses, True, False)
            flags = box.read()[1][:count].tolist()
        if any(flags):
            i = next(i for i in range(count) if flags[i])
            refuse(outs[i], blobs[i], None, None, 1, names[i], flags[i])
        return outs

    return run
