"""The warning, given once, that a call on CPU tensors runs in plain Python."""

import itertools
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor

from bitwarp.ops.private import pytree

_SECONDS = 2
# By the start of an op's name: about how many bytes its reference does in a second, if not `_USUAL_PACE`.
_PACES = {
    ("nn_", "bucket_spread", "rabin_index", "gf2_rebuild", "gf2_verify", "gf2_decode"): 50e6,
    ("sfft_",): 20e6,
}
_USUAL_PACE = 2e6
_WITH_OWN_WARNING = "vlc_compress", "vlc_decompress"

_warnings = itertools.count()


def warn_once(message: str) -> None:
    if not next(_warnings):
        warnings.warn(message, RuntimeWarning, stacklevel=_callers_level())


def warning_if_slow(name: str, reference: Callable) -> Callable:
    """Input that will take seconds gets the warning first. Small input that took as long gets it after."""
    pace = next((each for starts, each in _PACES.items() if name.startswith(starts)), _USUAL_PACE)
    message = f"bitwarp's {name} takes seconds or more on CPU tensors, in plain Python; move them to a GPU"

    def run(*args: Any, **options: Any) -> Any:
        if (
            sum(each.nbytes for each in pytree.tree_leaves(args) if isinstance(each, Tensor))
            > _SECONDS * pace
        ):
            warn_once(message)
        start, result = time.thread_time(), reference(*args, **options)
        if time.thread_time() - start > _SECONDS:
            warn_once(message)
        return result

    return reference if name.startswith(_WITH_OWN_WARNING) else run


def _callers_level() -> int:
    """The `stacklevel` of the nearest frame outside bitwarp and torch."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("bitwarp", "torch"):
        frame, level = frame.f_back, level + 1
    return level
