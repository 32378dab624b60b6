"""Telling a damaged gzip file from a sound one whose capture is damaged, or from one that is cut off."""

import gzip
import os
from typing import Any

_PIECE = 1 << 20
_MOST_MISREAD = 1 << 16  # bytes that damage near the end can add to the content, or take from it


def check_rest(file: gzip.GzipFile, cut_off: bool) -> None:
    """When a capture has stopped making sense, raise `BadGzipFile` if the packets before may be wrong too.

    A flipped bit can spoil many packets before it spoils a record, and only the checksum at the end tells.
    """
    try:
        while file.read(_PIECE):
            pass
    except EOFError:
        if not cut_off:
            raise gzip.BadGzipFile("it holds a damaged record, and ends before its checksum") from None
        if _ends_in_size(file.fileobj, file.tell()):
            raise gzip.BadGzipFile("its compressed data runs on over its checksum") from None


def _ends_in_size(raw: Any, size: int) -> bool:
    """A whole file ends in its content's size, modulo 2^32 (RFC 1952). A cut one ends in any four bytes."""
    if not raw.seekable():
        return False
    raw.seek(-4, os.SEEK_END)
    stated = int.from_bytes(raw.read(4), "little")
    return abs(stated - size % 2**32) <= min(size // 2, _MOST_MISREAD)
