"""Giving the public names their public paths, such as `bitwarp.gf2.Field`."""

import sys
from types import ModuleType

import torch


def publish(status: type, *families: ModuleType) -> None:
    """Make those paths importable, and let `torch.load` open the classes.

    Pickles then name no private module, so what users save doesn't depend on where the code lives. Type
    checkers find the paths through the stubs in `bitwarp/`.
    """
    _move(status, "bitwarp")
    for family in families:
        path = family.__name__.replace(".ops", "")
        sys.modules[path] = family
        for thing in map(vars(family).get, family.__all__):
            if isinstance(thing, type):
                _move(thing, path)


def _move(kind: type, path: str) -> None:
    kind.__module__ = path
    torch.serialization.add_safe_globals([kind])
