"""Stable bucket sort, and its stages."""

from bitwarp.ops.bucket._api import Assigned, Partitioned, Sorted, assign, partition, partition_into, sort

__all__ = ["Assigned", "Partitioned", "Sorted", "assign", "partition", "partition_into", "sort"]
