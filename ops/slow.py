"""The warning, given once, that a call on CPU tensors runs in plain Python."""

import itertools
import sys
import time
import warnings
from collections.abc import Callable
from types import FrameType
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
        warnings.warn(message, RuntimeWarning, stacklevel=len(_frames_below_caller()) + 1)


def warning_if_slow(name: str, reference: Callable) -> Callable:
    """Input that will take seconds gets the warning first. Small input that took as long gets it after."""
    pace = next((each for starts, each in _PACES.items() if name.startswith(starts)), _USUAL_PACE)

    def warn() -> None:
        called = _called_function() or f"bitwarp's {name}"
        warn_once(f"{called} takes seconds or more on CPU tensors, in plain Python; move them to a GPU")

    def run(*args: Any, **options: Any) -> Any:
        if (
            sum(each.nbytes for each in pytree.tree_leaves(args) if isinstance(each, Tensor))
            > _SECONDS * pace
        ):
            warn()
        start, result = time.thread_time(), reference(*args, **options)
        if time.thread_time() - start > _SECONDS:
            warn()
        return result

    return reference if name.startswith(_WITH_OWN_WARNING) else run


def _frames_below_caller() -> list[FrameType]:
    """From that of the function that asks, up to the last one before code outside bitwarp and torch."""
    frame, frames = sys._getframe(1), []
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("bitwarp", "torch"):
        frames.append(frame)
        frame = frame.f_back
    return frames


def _called_function() -> str | None:
    """The outermost public one, such as `bitwarp.gf2.Field.dot`. Compiled code calls ops without any."""
    for frame in reversed(_frames_below_caller()):
        family, name = ".".join(frame.f_globals["__name__"].split(".")[:2]), frame.f_code.co_qualname
        public = getattr(sys.modules.get(family), "__all__", ()) if family.startswith("bitwarp.") else ()
        if name.partition(".")[0] in public:
            return f"{family}.{name.partition('.<')[0]}"
    return None
