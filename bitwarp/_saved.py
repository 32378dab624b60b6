"""Opening what users have saved, before the family that it belongs to is loaded.

A pickle names each class and function by its module. So a public class is defined in its family's own file,
and stays there.
"""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

CLASSES = {
    "bucket": ["Assigned", "Partitioned", "Routed", "Sorted"],
    "gf2": ["Bitsliced", "Field", "Polynomials", "ReedSolomon"],
    "nn": ["Report"],
    "rabin": ["Capture", "Chunks", "Decoder", "Encoder", "FileChunks", "Fingerprints", "Index", "Packets"],
    "sfft": ["Plan", "Recording", "Spectrum", "Tones"],
    "vlc": ["Codebook", "Encoded", "StoredTensor"],
}

# Pickles from release 1.0.0 name each public function by one of these modules under `bitwarp.ops`.
_FORMER_MODULES = {
    f"bitwarp.ops.{family}.{module}": f"bitwarp.{family}"
    for family, modules in {
        "bucket": ["_api"],
        "clmad": ["_choice"],
        "gf2": ["_clmul", "_field", "_hashes", "_polynomials"],
        "rabin": ["_api", "_capture", "_chunk", "_pipeline"],
        "sfft": ["_api", "_plan", "_tones"],
        "vlc": ["_blobs", "_codebook", "_streams"],
    }.items()
    for module in modules
}


def let_load(status: type) -> None:
    """Let `torch.load` open the public classes with its defaults, and pickle find 1.0.0's functions."""
    allowed = [
        (_deputy(f"bitwarp.{family}", name), f"bitwarp.{family}.{name}")
        for family, names in CLASSES.items()
        for name in names
    ]
    torch.serialization.add_safe_globals([status, *allowed])
    sys.meta_path.append(_FormerModules())


def _deputy(module: str, name: str) -> type:
    """What `torch.load` finds in place of a class. It loads the class, and makes instances of that."""

    def new(_: type, *args: Any) -> Any:
        kind = getattr(importlib.import_module(module), name)
        # torch fills in only instances of classes that it allows, and keeps one class for each name.
        torch.serialization.add_safe_globals([(kind, f"{module}.{name}, once loaded")])
        return kind.__new__(kind, *args)

    return type(name, (), {"__new__": new, "__module__": module})


class _FormerModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _FORMER_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        family = importlib.import_module(_FORMER_MODULES[module.__name__])
        vars(module).update({name: getattr(family, name) for name in family.__all__})
