"""Stable bucket sort, its stages, and routing for mixture-of-experts layers."""

from bitwarp._saved import publish
from bitwarp.bucket.routing import Routed, combine, route, route_into
from bitwarp.bucket.sorting import Assigned, Partitioned, Sorted, assign, partition, partition_into, sort

__all__ = [
    "Assigned",
    "Partitioned",
    "Routed",
    "Sorted",
    "assign",
    "combine",
    "partition",
    "partition_into",
    "route",
    "route_into",
    "sort",
]

publish(globals())
