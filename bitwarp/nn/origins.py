"""After `weight.data = new`, a plain weight shares the memory of `new`. A compressed one can't.

So it watches `new`, and refuses to be used once that has been written to. The note lies on the packed bytes,
which the weight's later views share, and which a move or another assignment replaces.
"""

from typing import Any

import torch
from torch import Tensor

from bitwarp._virtual import Virtual, memory_of
from bitwarp.ops.private import version_of


def is_part_of_more(values: Tensor) -> bool:
    """As in a flat buffer of parameters. Its owner writes through `.data`, which torch doesn't count."""
    return not isinstance(values, Virtual) and values.untyped_storage().nbytes() > values.nbytes


def watch_origin(weight: Virtual, values: Tensor) -> None:
    if not (memory := memory_of(values)).is_inference():
        with torch.inference_mode(False):
            counter = memory.detach()
            counter.data = counter.new_empty(0)  # it still shares the count of writes, but holds no memory
        vars(weight.packed)["origin"] = counter, version_of(counter)


def check_origin(weight: Any) -> None:
    if (origin := getattr(weight.packed, "origin", None)) and version_of(origin[0]) != origin[1]:
        raise RuntimeError(
            "a tensor was written to after it became a compressed weight's data, whose memory it can't share;"
            " assign it again, or call nn.decompress_model before you assign it"
        )
