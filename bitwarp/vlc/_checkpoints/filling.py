"""`load`'s `out`: the caller's tensors, none of which is written until all are known to come out right."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bitwarp._virtual import sharing_memory
from bitwarp.ops.memory import as_bytes
from bitwarp.ops.tensors import as_integers
from bitwarp.vlc._checkpoints import leaves, memory
from bitwarp.vlc._checkpoints.decoding import Request, decode
from bitwarp.vlc._checkpoints.file import OpenFile
from bitwarp.vlc._checkpoints.gaps import without_gaps
from bitwarp.vlc._checkpoints.structure import Keys, Leaf, find, spell
from bitwarp.vlc._checkpoints.structure_builder import StructureBuilder
from bitwarp.vlc.arguments import check_fillable


class Target(NamedTuple):
    """A tensor of the caller's, viewed in the shape of the blob that fills it."""

    number: int
    keys: Keys
    tensor: Tensor


def values_in(out: Any, file: OpenFile) -> dict[Keys, Tensor | np.ndarray]:
    """Every tensor and array of `out`, once it is known that the file can fill each."""
    values: dict[Keys, Tensor | np.ndarray] = {}
    saved = {} if out is None else {keys: leaf for uses in file.uses for keys, leaf in uses}

    def note(keys: Keys, value: leaves.Value) -> Leaf:
        if not isinstance(value, bytes):
            _check_value(out, keys, value, saved.get(keys), file)
            values[keys] = value
        return Leaf("tensor", 0)

    StructureBuilder("out", note, attributes=False).build(out)
    return values


def fill_all(
    file: OpenFile, requests: list[Request], targets: list[Target], advance: Callable[[int], Any]
) -> None:
    """Each blob is decoded twice: to find any damage or wrong base, and then to be written."""
    decode(file, requests, None, advance)
    for group in sharing_memory([each.tensor for each in targets]):
        _check_agreement(file, requests, [targets[i] for i in group])
    _write(file, _safe_from_writes(requests, targets), targets, advance)


def _check_value(out: Any, keys: Keys, value: Tensor | np.ndarray, leaf: Leaf | None, file: OpenFile) -> None:
    name = spell("out", keys)
    if leaves.is_copied(value):
        raise ValueError(
            f"{name} must be a writable array whose strides are whole elements, and not negative"
        )
    if isinstance(value, Tensor):
        leaves.check_storable("out", keys, value)
    if keys and isinstance(find(out, keys[:-1]), Tensor):
        raise TypeError(
            f"{spell('out', keys[:-1])} must not be quantized or sparse; load it with load_state_dict"
        )
    check_fillable(name, tensor := leaves.as_stored(value, Leaf("tensor", -1)))
    if leaf is None or leaf.kind == "bytes":
        raise ValueError(f"{name} can't be filled, as {file.name} has no tensor under its keys")
    if leaf.dtype != (value.dtype.str if isinstance(value, np.ndarray) else ""):
        kind = f"an array of {leaf.dtype!r}" if leaf.dtype else "a tensor"
        raise ValueError(f"{name} must be {kind} as in {file.name}, got {value.dtype}")
    dtype, shape = file.records[leaf.blob].dtype, file.shape_of(leaf)
    if (tensor.dtype, tensor.shape) != (dtype, shape):
        got = f"{tensor.dtype} of shape {tuple(tensor.shape)}"
        raise ValueError(f"{name} must be {dtype} of shape {shape} as in {file.name}, got {got}")


def _check_agreement(file: OpenFile, requests: list[Request], group: list[Target]) -> None:
    """Targets that overlap are first filled in a model of their memory. Each must then hold its values."""
    if len({(each.number, memory.identity(each.tensor)) for each in group}) == 1:
        return
    tensors = [each.tensor for each in group]
    views = without_gaps(memory.views_of(tensors), [(each.dtype, each.shape) for each in tensors])
    placed = list(zip(group, views, strict=True))
    size = max(view.reach(each.tensor.dtype, each.tensor.shape) for each, view in placed)
    model = torch.empty(size, dtype=torch.uint8, device=group[0].tensor.device)
    doubles = [
        each._replace(tensor=view.of(model, each.tensor.dtype, each.tensor.shape)) for each, view in placed
    ]
    by_blob = _by_blob(doubles)

    def compare(request: Request, tensor: Tensor) -> None:
        for each in by_blob[request.number]:
            got = as_bytes(as_integers(each.tensor).contiguous())
            if not torch.equal(got, as_bytes(tensor).to(model.device)):
                others = (other for other in doubles if other is not each)
                other = next(other for other in others if sharing_memory([each.tensor, other.tensor]))
                both = " and ".join(spell("out", one.keys) for one in (each, other))
                raise ValueError(
                    f"{both} must not be tied or overlap, as the file has different values for them"
                )

    requests = [each for each in requests if each.number in by_blob]
    _write(file, requests, doubles)
    decode(file, requests, compare)


def _safe_from_writes(requests: list[Request], targets: list[Target]) -> list[Request]:
    """A base that another blob's target would overwrite is copied. A target may be decoded into directly,
    unless it overlaps a base."""
    bases = [Target(each.number, each.keys, each.base) for each in requests if each.base is not None]
    everything, threatened, entangled = bases + targets, set(), set()
    for group in sharing_memory([each.tensor for each in everything]):
        readers = {everything[i].number for i in group if i < len(bases)}
        writers = {everything[i].number for i in group if i >= len(bases)}
        threatened |= {number for number in readers if writers and writers != {number}}
        entangled |= writers if readers else set()
    by_blob = _by_blob(targets)
    return [
        each._replace(
            base=each.base.clone() if each.base is not None and each.number in threatened else each.base,
            out=None if each.number in entangled else by_blob[each.number][0].tensor,
        )
        for each in requests
    ]


def _write(
    file: OpenFile, requests: list[Request], targets: list[Target], advance: Callable[[int], Any] = int
) -> None:
    by_blob = _by_blob(targets)

    def take(request: Request, tensor: Tensor) -> None:
        done = {memory.identity(tensor)}
        for each in by_blob[request.number]:
            if (place := memory.identity(each.tensor)) not in done:
                memory.fill(each.tensor, tensor)
                done.add(place)

    decode(file, requests, take, advance)


def _by_blob(targets: list[Target]) -> dict[int, list[Target]]:
    by_blob = defaultdict(list)
    for each in targets:
        by_blob[each.number].append(each)
    return by_blob
