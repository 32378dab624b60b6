"""The check of an argument that names a file or a folder, and reading a part of a file."""

import os
from pathlib import Path
from typing import Any


def as_path(path: Any, allowed: str = "a str or a path") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be {allowed}, got {type(path).__name__}")
    return path if isinstance(path, Path) else Path(os.fsdecode(path))


def read_at(descriptor: int, out: memoryview, position: int) -> bool:
    """Fill `out`, and leave the file's own position alone. Return whether the file was long enough."""
    while out and (count := os.preadv(descriptor, [out], position)):
        out, position = out[count:], position + count
    return not out
