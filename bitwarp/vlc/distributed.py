"""Compressed storage for `torch.distributed.checkpoint`: give these to its `save`, `async_save` and `load`.

A checkpoint is a folder with files of `vlc.save`'s from each rank, and an index in the same format.
"""

import contextlib
import dataclasses
import io
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex, StorageMeta, TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType
from torch.distributed.checkpoint.staging import AsyncStager, DefaultStager, StagingOptions
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from bitwarp._files import as_path
from bitwarp.vlc._checkpoints.batches import in_batches
from bitwarp.vlc._checkpoints.calls import CALLS, Call, Staged
from bitwarp.vlc._checkpoints.file import FilePath, OpenFile
from bitwarp.vlc._checkpoints.folder import (
    INDEX,
    RANK_NAME,
    Draft,
    Workshop,
    check_not_torchs,
    check_writable,
    commit,
)
from bitwarp.vlc._checkpoints.loading import restore
from bitwarp.vlc._checkpoints.saving import save, survey
from bitwarp.vlc._checkpoints.structure import choose

__all__ = ["StorageReader", "StorageWriter"]

_FILE_BYTES = 1 << 30  # a rank writes a file once it has this much, as a planner's tensors may be copies
_ZIP_END, _ZIP_END_BYTES = b"PK\5\6", 22
_CPU = torch.device("cpu")


class _Place(NamedTuple):
    """A rank's file holds a dict, with a list of that rank's shards under each name."""

    file: Any
    """A `Draft` for the writer, and its name and digest for the reader."""
    position: int
    raw: bool = False
    """Whether it holds a planner's own bytes."""


class _InFolder:
    def __init__(self, path: FilePath) -> None:
        self.path = self._checked(path)

    def reset(self, checkpoint_id: FilePath | None = None) -> None:
        self.path = self._checked(checkpoint_id or self.path)

    def _checked(self, path: FilePath) -> Path:
        if not self.validate_checkpoint_id(path):
            raise ValueError(f"path must name a folder of this machine's, got the URL {path!r}")
        return as_path(path)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: FilePath) -> bool:
        return "://" not in str(checkpoint_id)


class StorageWriter(_InFolder, dcp.StorageWriter, AsyncStager):
    """Writes a checkpoint to a folder that all ranks share. One that is there stays whole until the end.

    Saves may overlap, with one writer too. One that is overtaken by a later call's raises an error.
    """

    _synchronize_after_execute = False

    def reset(self, checkpoint_id: FilePath | None = None) -> None:
        if checkpoint_id:
            self.path = CALLS.redirected[self] = self._checked(checkpoint_id)

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """`async_save`'s usual copy. It is the only step that runs on the caller's thread."""
        call = Call(self.path, time.time_ns())
        with contextlib.closing(DefaultStager(StagingOptions(False, False, False, False))) as stager:
            staged = Staged(cast(dict[str, Any], stager.stage(state_dict)))
        staged.call = call
        return staged

    def storage_meta(self) -> StorageMeta:
        """It is the first step of each save."""
        return StorageMeta(checkpoint_id=CALLS.begin(self).folder)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError(
                "use_collectives must be True, as one index makes all ranks' files count at once"
            )
        self._rank, self._is_coordinator = kwargs.get("rank", 0), is_coordinator

    def prepare_local_plan(self, plan: dcp.SavePlan) -> dcp.SavePlan:
        (folder := CALLS.current(self).folder).mkdir(parents=True, exist_ok=True)
        check_writable(folder)
        return plan

    def prepare_global_plan(self, plans: list[dcp.SavePlan]) -> list[dcp.SavePlan]:
        return plans

    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> Future[list[WriteResult]]:
        call = CALLS.current(self) if self._is_coordinator else CALLS.end(self)
        results = []
        if plan.items:
            with (workshop := Workshop.open(*call)).working():
                for number, items in enumerate(_by_file(plan.items)):
                    results += self._write_file(workshop, str(number), items, planner)
        return _done(results)

    def finish(self, metadata: dcp.Metadata, results: list[list[WriteResult]]) -> None:
        places = {each.index: each.storage_data for own in results for each in own}
        drafts = sorted({each.storage_data.file for own in results for each in own})
        folder, start = CALLS.end(self)
        commit(folder, start, drafts, lambda files: {"files": files} | _index_of(metadata, places, drafts))

    def _write_file(
        self, workshop: Workshop, name: str, items: list[dcp.WriteItem], planner: dcp.SavePlanner
    ) -> list[WriteResult]:
        shards: dict[str, list[Any]] = defaultdict(list)
        written = []
        for item in items:
            data, own = planner.resolve_data(item), shards[item.index.fqn]
            if isinstance(data, Tensor):
                written.append((item.index, data.numel() * data.element_size(), len(own), False))
                own.append(data.detach())
            else:
                value, raw = _value_in(content := data.getvalue(), planner)
                written.append((item.index, len(content), len(own), raw))
                own.append(value)
        save(dict(shards), workshop.path() / name, progress=False)
        with OpenFile(workshop.path() / name) as file:
            draft = Draft(self._rank, name, file.digest, workshop)
        return [WriteResult(index, size, _Place(draft, at, raw)) for index, size, at, raw in written]


class StorageReader(_InFolder, dcp.StorageReader):
    """Reads what `StorageWriter` wrote, under any sharding. It never runs code from the files."""

    _digest = ""
    """That of the index which this rank read."""

    def read_metadata(self) -> dcp.Metadata:
        check_not_torchs(self.path)
        with OpenFile(self.path / INDEX) as file:
            index, self._digest = restore(file, None, _CPU), file.digest
        with file.refusing_nonsense():
            return _metadata_of(index, self.path)

    def set_up_storage_reader(self, metadata: dcp.Metadata, *args: Any, **kwargs: Any) -> None:
        self._places: dict[MetadataIndex, _Place] = metadata.storage_data

    def prepare_local_plan(self, plan: dcp.LoadPlan) -> dcp.LoadPlan:
        return dataclasses.replace(plan, storage_data=self._digest)

    def prepare_global_plan(self, plans: list[dcp.LoadPlan]) -> list[dcp.LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise RuntimeError(f"the ranks found different checkpoints in {str(self.path)!r}: load it again")
        return plans

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> Future[None]:
        by_file = defaultdict(list)
        for item in plan.items:
            place = self._places[item.storage_index]
            if place.raw and type(planner).load_bytes is dcp.DefaultLoadPlanner.load_bytes:
                raise ValueError(
                    f"{item.storage_index.fqn!r} holds a planner's own bytes, which the default one would "
                    "run as a pickle: load it with a planner that has its own load_bytes"
                )
            by_file[place.file].append((item, (item.storage_index.fqn, place.position), place.raw))
        for (name, digest), wanted in by_file.items():
            with self._open(name) as file:
                if file.digest != digest:
                    raise ValueError(f"{file.name} is not the file that was saved under that name")
                sizes = {
                    keys: record.nbytes
                    for record, uses in zip(file.records, file.uses, strict=True)
                    for keys, _ in uses
                }
                for batch in in_batches((each, _CPU, sizes.get(each[1], 0)) for each in wanted):
                    _read_batch(file, batch.items, planner)
        return _done(None)

    def _open(self, name: str) -> OpenFile:
        try:
            return OpenFile(self.path / name)
        except FileNotFoundError as error:
            with OpenFile(self.path / INDEX) as index:
                if index.digest != self._digest:
                    raise RuntimeError(f"a save has replaced {str(self.path)!r}: load it again") from error
            raise


def _by_file(items: list[dcp.WriteItem]) -> Iterator[list[dcp.WriteItem]]:
    some, size = [], 0
    for item in items:
        some.append(item)
        size += (
            torch.Size(item.tensor_data.chunk.sizes).numel() * item.tensor_data.properties.dtype.itemsize
            if item.tensor_data
            else 0
        )
        if size >= _FILE_BYTES:
            yield some
            some, size = [], 0
    if some:
        yield some


def _read_batch(
    file: OpenFile, wanted: list[tuple[dcp.ReadItem, tuple[str, int], bool]], planner: dcp.LoadPlanner
) -> None:
    """Each shard is decoded whole on the device of its target, which gets its part of it."""
    by_device = defaultdict(list)
    for item, keys, raw in wanted:
        target = planner.resolve_tensor(item).detach() if item.type == LoadItemType.TENSOR else None
        by_device[None if target is None else target.device].append((item, keys, raw, target))
    for device, reads in by_device.items():
        shards = restore(file, choose(keys for _, keys, *_ in reads), device)
        for item, (name, position), raw, target in reads:
            if target is None:
                planner.load_bytes(item, (io.BytesIO if raw else _pickled)(shards[name][position]))
            else:
                part = shards[name][position]
                for dimension, span in enumerate(zip(item.storage_offsets, item.lengths, strict=True)):
                    part = part.narrow(dimension, *span)
                planner.commit_tensor(item, target.copy_(part))


def _index_of(
    metadata: dcp.Metadata, places: dict[MetadataIndex, _Place], drafts: list[Draft]
) -> dict[str, Any]:
    """A tensor's shards are the rows of a table: the file, the position there, the offsets and the sizes."""
    files = {file: i for i, file in enumerate(drafts)}

    def locate(name: str, offsets: torch.Size | None = None) -> list[int]:
        file, position, _ = places[MetadataIndex(name, offsets)]
        return [files[file], position]

    entries: dict[str, Any] = {}
    for name, entry in metadata.state_dict_metadata.items():
        if isinstance(entry, dcp.TensorStorageMetadata):
            rows = [[*locate(name, each.offsets), *each.offsets, *each.sizes] for each in entry.chunks]
            table = torch.tensor(rows, dtype=torch.int64, device=_CPU)
            entries[name] = {"dtype": entry.properties.dtype, "shape": entry.size, "shards": table}
        else:
            entries[name] = {"bytes" if places[MetadataIndex(name)].raw else "place": locate(name)}
    return {"entries": entries, "planner_data": metadata.planner_data}


def _metadata_of(index: dict[str, Any], folder: Path) -> dcp.Metadata:
    files = list(index["files"].items())
    if not all(map(RANK_NAME.fullmatch, index["files"])):
        raise ValueError("it names a file that isn't a rank's")
    metadata = dcp.Metadata({}, index["planner_data"], {}, StorageMeta(checkpoint_id=folder))
    for name, entry in index["entries"].items():
        if "shards" not in entry:
            file, position = entry["bytes" if (raw := "bytes" in entry) else "place"]
            metadata.state_dict_metadata[name] = dcp.BytesStorageMetadata()
            metadata.storage_data[MetadataIndex(name)] = _Place(files[file], position, raw)
            continue
        shape, chunks = entry["shape"], []
        for file, position, *box in entry["shards"].tolist():
            offsets, sizes = torch.Size(box[: len(shape)]), torch.Size(box[len(shape) :])
            chunks.append(dcp.ChunkStorageMetadata(offsets, sizes))
            metadata.storage_data[MetadataIndex(name, offsets)] = _Place(files[file], position)
        metadata.state_dict_metadata[name] = dcp.TensorStorageMetadata(
            TensorProperties(entry["dtype"]), shape, chunks
        )
    return metadata


def _value_in(content: bytes, planner: dcp.SavePlanner) -> tuple[Any, bool]:
    """What to store for a planner's bytes, and whether that is the bytes themselves.

    Undoing the pickling, and redoing it to load, keeps pickles off the disk. The default planner's bytes are
    never kept raw, as its counterpart couldn't load them: `save` refuses such a value instead.
    """
    is_default = all(
        getattr(type(planner), name, None) is getattr(dcp.DefaultSavePlanner, name)
        for name in ("resolve_data", "transform_object")
    )
    if is_default:
        return _unpickled(content), False
    if _is_from_torch_save(content):
        with contextlib.suppress(Exception):  # unpickling may raise anything
            survey({"": [value := _unpickled(content)]})  # it raises what `save` would
            return value, False
    return content, True


def _is_from_torch_save(content: bytes) -> bool:
    """Whether it is one such archive, with nothing before or after it."""
    if not content[-_ZIP_END_BYTES:].startswith(_ZIP_END):
        return False
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return any(
                each.filename.endswith("/data.pkl") and not each.header_offset for each in archive.filelist
            )
    except zipfile.BadZipFile:
        return False


def _unpickled(content: bytes) -> Any:
    return torch.load(io.BytesIO(content), weights_only=False)


def _pickled(value: Any) -> io.BytesIO:
    torch.save(value, data := io.BytesIO())
    data.seek(0)
    return data


def _done(result: Any) -> Future:
    future: Future = Future()
    future.set_result(result)
    return future
