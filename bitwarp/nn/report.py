"""`Report`, and summing up sizes for it."""

import collections
import re
from typing import NamedTuple

_MOST_NAMED = 3
_LEAST_SHARE = 0.01  # of the model, for a kind of tensor to be named


def describe_change(before: int, after: int) -> str:
    return f"from {before:,} bytes to {after:,}" + (f" ({after / before:.1%})" if before else "")


def largest_kinds(sizes: dict[str, int], total: int) -> tuple[tuple[str, int], ...]:
    """Tensors whose names differ only in their layers' numbers are of one kind."""
    kinds = collections.defaultdict(list)
    for name in sizes:
        kinds[re.sub(r"\b\d+\b", "*", name)].append(name)
    totals = collections.Counter(
        {
            kind if len(names) > 1 else names[0]: sum(map(sizes.__getitem__, names))
            for kind, names in kinds.items()
        }
    )
    return tuple(
        (name, size) for name, size in totals.most_common(_MOST_NAMED) if size > _LEAST_SHARE * total
    )


class Report(NamedTuple):
    """What `compress_model` did, by the layers' names. Printing it gives a summary."""

    converted: list[str]
    skipped: dict[str, str]
    """The layers that were left alone, and why."""
    bytes_before: int
    """The memory that the converted layers' weights took."""
    bytes_after: int
    """The memory that they take now."""
    model_bytes_after: int | None = None
    """The memory of all parameters and buffers, with tied ones counted once. None if 1.1.0 saved it."""
    largest_left: tuple[tuple[str, int], ...] = ()
    """The names and bytes of the largest kinds of tensor that are still plain. A `*` stands for numbers."""

    @property
    def bytes_saved(self) -> int:
        return self.bytes_before - self.bytes_after

    @property
    def model_bytes_before(self) -> int | None:
        return None if self.model_bytes_after is None else self.model_bytes_after + self.bytes_saved

    def __str__(self) -> str:
        layers = f"{len(self.converted)} of {len(self.converted) + len(self.skipped)} layers"
        lines = [
            f"Converted {layers}, {describe_change(self.bytes_before, self.bytes_after)}."
            + (" Their weights, embeddings aside, are frozen." if self.converted else ""),
        ]
        if (before := self.model_bytes_before) is not None:
            lines.insert(0, f"The model went {describe_change(before, before - self.bytes_saved)}.")
        for reason in dict.fromkeys(self.skipped.values()):
            first, *others = (name or "the model" for name, why in self.skipped.items() if why == reason)
            lines.append(f"Left {first}{f' and {len(others)} more' if others else ''}: {reason}.")
        lines += [f"Still plain: {name}, {size:,} bytes." for name, size in self.largest_left]
        return "\n".join(lines)
