"""Rabin fingerprints, content-defined chunks, and duplicates."""

from bitwarp.ops.rabin._api import Fingerprints, duplicates, duplicates_into, fingerprints, fingerprints_into
from bitwarp.ops.rabin._capture import Capture, read_capture
from bitwarp.ops.rabin._chunk import Chunks, chunk, chunk_into, chunk_stream
from bitwarp.ops.rabin._pipeline import pipeline

__all__ = [
    "Capture",
    "Chunks",
    "Fingerprints",
    "chunk",
    "chunk_into",
    "chunk_stream",
    "duplicates",
    "duplicates_into",
    "fingerprints",
    "fingerprints_into",
    "pipeline",
    "read_capture",
]
