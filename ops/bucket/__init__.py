"""Stable bucket sort."""

from bitwarp.ops.bucket._api import Sorted, sort

__all__ = ["Sorted", "sort"]
