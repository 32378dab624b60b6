"""What the sparse path's kernels know when they are compiled. They call it `S`."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Spec:
    loops: int
    location_loops: int
    """The first loops, which vote. All of them estimate."""
    votes: int
    """How many must agree, or 0 to choose in each round."""
    taps: int
    """The samples folded into each bin."""
    edge: float
    """The width of the edges of the filter's response, in bins."""
    depth: int
    """How many levels below the strongest bin a tone can lie and still be told from the filter's leaks."""
    staged: bool
    """Whether the vote has room in shared memory for a few loops' heavy bits."""
