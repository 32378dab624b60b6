"""The shards of a published folder, as docs/model-format.md specifies them."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bitwarp import vlc
from bitwarp._virtual import Virtual

_KEY, _VERSION = "bitwarp.model", 1


def make_blobs(state: dict[str, Tensor], device: torch.device) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The blobs, on the host, and the metadata of every shard. `device` holds one plain tensor at a time."""
    room = max(map(vlc.compress_bound, state.values()), default=0)
    on_gpu = device.type == "cuda" or any(each.is_cuda for each in state.values())
    buffer = torch.empty(room, dtype=torch.uint8, device="cpu", pin_memory=on_gpu)
    blobs, listed = {}, {}
    for name, tensor in state.items():
        plain = tensor.detach() if tensor.is_cuda else tensor.detach().to(device)
        if isinstance(plain, Virtual):
            plain = plain.unpacked()
        if int(vlc.compress_into(buffer, plain)):
            raise RuntimeError(f"the blob of {name!r} is larger than its bound")
        del plain
        blobs[name], head = buffer[: int(vlc.compressed_size(buffer))].clone(), 1024 + tensor.nbytes // 1024
        listed[name] = head, _checksum(blobs[name][:head])
    return blobs, {
        _KEY: json.dumps({"version": _VERSION, "blobs": listed}, separators=(",", ":"), sort_keys=True)
    }


def are_plain(paths: list[Any]) -> bool:
    """As when a part of a compressed model was saved by itself, with the whole's configuration."""
    first = Path(paths[0])
    if first.suffix != ".safetensors":
        return True
    try:
        with safe_open(first, "pt") as file:
            is_plain = any(file.get_slice(name).get_dtype() != "U8" for name in file.keys())  # noqa: SIM118
            is_plain &= _KEY not in (file.metadata() or {})
    except SafetensorError:
        return False
    if is_plain and (index := first.with_name(f"{first.name}.index.json")).exists():
        raise ValueError(f"{str(first)!r} is plain, and hides the shards that {index.name} lists: delete one")
    return is_plain


class Shards:
    """Files that were found to hold all the blobs of one save, and nothing else."""

    def __init__(self, paths: Iterable[Any]) -> None:
        self.paths: dict[str, str] = {}
        """Where each blob is."""
        manifests = {path: self._survey(path) for path in map(str, paths)}
        first, *others = manifests
        for other in others:
            if manifests[other] != manifests[first]:
                raise ValueError(f"{other!r} and {first!r} are not of one save, or one of them is damaged")
        if missing := sorted(manifests[first].keys() - self.paths.keys()):
            raise ValueError(
                f"the shard that holds {missing[0]!r} is missing from the index beside {first!r}"
            )

    def open(self, blob: Tensor, device: Any, names: Iterable[str]) -> Tensor:
        """The tensor of a blob that has one of these names."""
        try:
            return vlc.decompress(blob.to(device))
        except ValueError as error:
            paths = " or ".join(sorted({repr(self.paths[name]) for name in names}))
            raise ValueError(f"{paths} is damaged, at {min(names)!r}: {error}") from None

    def _survey(self, path: str) -> dict[str, list[int]]:
        try:
            with torch.device("cpu"), safe_open(path, "pt") as file:  # the model is being built on "meta"
                if _KEY not in (metadata := file.metadata() or {}):
                    raise ValueError("it is damaged or of another save, as its metadata has no manifest")
                if (version := (manifest := json.loads(metadata[_KEY]))["version"]) != _VERSION:
                    raise ValueError(
                        f"it has version {version!r}, and this bitwarp reads {_VERSION}: upgrade it"
                    )
                for name in file.keys():  # noqa: SIM118, as it is no dict
                    head, checksum = manifest["blobs"][name]
                    blob = file.get_slice(name)[...]
                    if (blob.dtype, blob.ndim) != (torch.uint8, 1) or _checksum(blob[:head]) != checksum:
                        raise ValueError(f"it is damaged, at {name!r}")
                    self.paths[name] = path
                return manifest["blobs"]
        except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise ValueError(f"{path!r} can't be loaded: it is damaged ({error})") from None
        except ValueError as error:
            raise ValueError(f"{path!r} can't be loaded: {error}") from None


def _checksum(head: Tensor) -> int:
    return zlib.crc32(head.numpy().data)
