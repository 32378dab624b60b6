"""Rabin fingerprints."""

from bitwarp.ops.rabin._api import Fingerprints, fingerprints, fingerprints_into

__all__ = ["Fingerprints", "fingerprints", "fingerprints_into"]
