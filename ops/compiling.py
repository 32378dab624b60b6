"""Whether a call on CPU tensors goes to code that numba compiles, or to the reference. Both give the same."""

import functools
import importlib
import os
import threading
from collections import Counter

from bitwarp.ops.extras import how_to_install
from bitwarp.ops.slow import warn_once
from bitwarp.ops.threads import is_inside, undisturbed

# Work is counted in bytes, of which the reference does one or two million a second.
_PER_TENSOR = 1 << 10
_SMALL = 1 << 16  # some tens of milliseconds: far less than importing numba takes, let alone compiling
_LARGE = 1 << 19  # some tenths of a second, which is worth a warning
_PATIENCE = 1 << 22  # some seconds in small calls, after which more are likely to follow

_FAMILIES = {"compress": "vlc", "decompress": "vlc", "chunk": "rabin"}

_spent: Counter[str] = Counter()
_obstacles: dict[str, str | None] = {}  # for each function that has been tried. None if it is compiled
_preparing: dict[int, int] = {}  # the threads that are importing numba or compiling, and their processes


def use_compiled(function: str, sizes: list[int]) -> bool:
    """A small call doesn't wait for the compiler, unless this function has had a larger one, or many."""
    work = sum(sizes) + _PER_TENSOR * len(sizes)
    _spent[function] += work if work <= _SMALL else _PATIENCE
    if _spent[function] < _PATIENCE:
        return False
    if function not in _obstacles:
        if is_inside("numba", "llvmlite"):  # a signal handler has interrupted them, and they may hold locks
            return False
        undisturbed(_prepare, function)
    if (obstacle := _obstacles[function]) and work >= _LARGE:
        warn_once(
            f"{_FAMILIES[function]}.{function} of CPU tensors runs in plain Python, hundreds of times slower "
            f"than with the cpu extra, as {obstacle}"
        )
    return not obstacle


def _prepare(function: str) -> None:
    thread, process = threading.get_ident(), os.getpid()
    if set(_preparing.values()) - {process}:  # the thread that holds numba's locks isn't in this process
        _obstacles[function] = "this process was forked while numba was being imported or was compiling"
        return
    _preparing[thread] = process
    try:
        _obstacles[function] = _try_import() or _try_compiling(function)
    finally:
        del _preparing[thread]


@functools.cache  # a second try could seem to succeed, with half of numba
def _try_import() -> str | None:
    try:
        import numba

        return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None
    except Exception as error:  # of any kind, from a broken install or an earlier import that was cut short
        return f"numba can't be imported ({error!r}): {how_to_install('cpu')}"


def _try_compiling(function: str) -> str | None:
    try:
        importlib.import_module(f"bitwarp.ops.{_FAMILIES[function]}.compiled").prepare(function)
    except Exception as error:
        return f"numba can't compile it ({error!r:.300})"
    return None
