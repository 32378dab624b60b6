"""`save`: an object to a file."""

import os
import re
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bitwarp._files import as_path
from bitwarp._progress import progress_bar
from bitwarp._virtual import sharing_memory
from bitwarp.ops.vlc.packing import rehearse_packing
from bitwarp.vlc._checkpoints import container, file, leaves, memory, sightings
from bitwarp.vlc._checkpoints.bases import lasting
from bitwarp.vlc._checkpoints.batches import Batch, in_batches, overlap
from bitwarp.vlc._checkpoints.courier import Courier, Parcel
from bitwarp.vlc._checkpoints.file import FilePath, Record
from bitwarp.vlc._checkpoints.replacing import blaming, replacing
from bitwarp.vlc._checkpoints.structure import Keys, Leaf, find
from bitwarp.vlc._checkpoints.structure_builder import StructureBuilder
from bitwarp.vlc.compression import compress

# transformers, PEFT and diffusers look for plain weights under these names, find none, and go on with random
# ones. A variant, such as ".fp16", may come before or after a part's number.
_PLAIN_NAME = re.compile(
    r"(model|adapter_model|diffusion_pytorch_model|pytorch_lora_weights|pytorch_custom_diffusion_weights)"
    r"(-\d+-of-\d+)?(\..+)?\.safetensors"
)

# A tensor that has moved far from its base, as Adam's first moment does, is smaller without it. That is
# tried for tensors of at least this size, unless the base saves three quarters.
_WORTH_TWO_TRIES = 1 << 16


class _Source(NamedTuple):
    """A tensor that will become a blob, and the leaves that refer to it."""

    number: int
    tensor: Tensor
    uses: list[tuple[Keys, Leaf]]
    copied: bool
    """Whether the tensor is a copy, which doesn't show what shares the value's memory."""


def save(obj: Any, path: FilePath, base: Any = None, *, progress: bool = True) -> None:
    """Write a checkpoint, losslessly compressed, in place of `torch.save`. Nothing is pickled.

    The file is replaced only once the new one is whole and on the disk.

    Args:
        obj: Nested dicts, lists, tuples and sets of tensors, NumPy arrays, None, numbers, strings and bytes.
            The tensors may be on any mix of devices, tied, sparse or quantized.
        base: An earlier version of `obj`, on any device. The file then holds only what differs, and `load`
            needs the same base. A tensor is stored whole if the base lacks it, or if its base wouldn't last:
            one that shares memory with `obj`, has changed in place, or may need the file being replaced.
        progress: Whether to show a bar on stderr, once the work has taken two seconds.

    Example:
        >>> model = torch.nn.Linear(4, 2)
        >>> save({"model": model.state_dict(), "step": 7}, "run.safetensors")
        >>> load("run.safetensors")["step"]
        7
    """
    path = _checked_path(path)
    leaves.check_base(base)
    structure, version, sources = survey(obj)
    records = [Record(each.tensor.dtype, each.tensor.shape, each.tensor.device) for each in sources]
    shared = [
        dict(zip(group, memory.views_of([sources[i].tensor for i in group]), strict=True))
        for group in sharing_memory([each.tensor for each in sources])
    ]
    file.describe(structure, records, shared, version)  # to refuse too large a header before long work
    blobs = [np.empty(0)] * len(sources)

    def start(batch: Batch[_Source]) -> Parcel:
        compressed, based = _compress(batch, bases)
        for i in based:
            number = batch.items[i].number
            records[number] = records[number]._replace(based=True)
        return courier.download(compressed)

    def finish(batch: Batch[_Source], parcel: Parcel) -> None:
        for source, blob in zip(batch.items, parcel.wait(), strict=True):
            record = records[source.number]
            records[source.number] = record._replace(crc=zlib.crc32(blob[: record.crc_bytes].data))
            blobs[source.number] = blob
        bar.update(batch.nbytes)

    batches = in_batches((each, each.tensor.device, each.tensor.nbytes) for each in sources)
    total = sum(batch.nbytes for batch in batches)
    with replacing(path) as draft, progress_bar("Saving", total, progress) as bar, Courier() as courier:
        bases = {} if base is None else _separate_bases(sources, base)
        origins = lasting(path, bases, base, {number: sources[number].tensor.device for number in bases})
        bases = {number: bases[number] for number in origins}
        for device in {batch.device for batch in batches}:
            own = [batch.items for batch in batches if batch.device == device]
            rehearse_packing(
                [([s.tensor for s in each], [bases.get(s.number) for s in each]) for each in own]
            )
        overlap(batches, start, finish)
        with blaming(path):
            container.write(draft, file.describe(structure, records, shared, version), blobs)
            status = draft.stat()
        used = [origins[number] if record.based else None for number, record in enumerate(records)]
        sightings.note(str(path), status, [each.tensor for each in sources], used)


def _checked_path(given: FilePath) -> Path:
    path = as_path(given)
    if os.path.basename(given) in ("", "."):
        raise ValueError(f"path must name a regular file, got {os.fspath(given)!r}")
    for name in path.name, os.path.basename(os.path.realpath(path)):
        if _PLAIN_NAME.fullmatch(name):
            raise ValueError(
                f"path must not be named {name!r}: transformers, PEFT or diffusers would find no weights in "
                "it, and build a random model. Choose another name, such as 'checkpoint.safetensors'"
            )
    return path


def survey(obj: Any) -> tuple[Any, int, list[_Source]]:
    """The structure, the version that it needs, and each tensor once however often it is tied."""
    sources: dict[Hashable, _Source] = {}

    def store(keys: Keys, value: leaves.Value) -> Leaf:
        if isinstance(value, Tensor):
            leaves.check_storable("obj", keys, value)
        stored = leaves.as_stored(value, leaf := leaves.describe(value))
        place = id(value) if (copied := leaves.is_copied(value)) else memory.identity(stored)
        source = sources.setdefault(place, _Source(len(sources), stored, [], copied))
        source.uses.append((keys, leaf := leaf._replace(blob=source.number)))
        return leaf

    builder = StructureBuilder("obj", store)
    structure = builder.build(obj)
    return structure, builder.version, list(sources.values())


def _separate_bases(sources: list[_Source], base: Any) -> dict[int, Tensor]:
    """By the blobs' numbers. A base that lies in obj's memory changes with obj, and no file need hold it."""
    bases = {}
    for number, tensor, uses, copied in sources:
        found = leaves.find_base(base, uses, tensor.dtype, tensor.shape)
        if found is not None and not (copied or any(leaves.is_copied(find(base, keys)) for keys, _ in uses)):
            bases[number] = found
    numbers = list(bases)
    for group in sharing_memory([*bases.values(), *(each.tensor for each in sources)]):
        if group[-1] >= len(numbers):
            for i in filter(len(numbers).__gt__, group):
                del bases[numbers[i]]
    return bases


@torch.no_grad()
def _compress(batch: Batch[_Source], bases: dict[int, Tensor]) -> tuple[list[Tensor], set[int]]:
    """The blobs, and the positions of those that have a base."""
    tensors = [each.tensor.resolve_conj().resolve_neg() for each in batch.items]
    if not bases:
        return compress(tensors), set()
    found = [bases.get(each.number) for each in batch.items]
    blobs = compress(tensors, [None if each is None else each.to(batch.device) for each in found])
    based = {i for i, each in enumerate(found) if each is not None}
    doubtful = [i for i in based if _WORTH_TWO_TRIES <= tensors[i].nbytes < 4 * blobs[i].numel()]
    for i, whole in zip(doubtful, compress([tensors[i] for i in doubtful]), strict=True):
        if whole.numel() <= blobs[i].numel():
            blobs[i] = whole
            based.remove(i)
    return blobs, based
