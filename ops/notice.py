"""The message that says what a first call is doing, once it has spent two seconds in the compiler.

A call may compile many kernels, of which none takes that long. So compilations that follow each other closely
count as one *spell*, which gets one message. It is a warning of the logger "bitwarp": unless the program has
set logging up, Python prints it on stderr.
"""

import contextlib
import math
import time
from collections.abc import Iterator
from queue import Empty, SimpleQueue
from threading import get_ident

from bitwarp.ops.log import LOG
from bitwarp.ops.threads import Workers

PATIENCE = 2.0  # seconds
_PAUSE = 1.0  # seconds without a compilation, which end a spell
_MESSAGE = "bitwarp is compiling kernels for this GPU, among them %s. Later runs find them in Triton's cache"


class _Spell:
    spent, last_end, is_told = 0.0, -math.inf, False


@contextlib.contextmanager
def telling_if_slow(kernel_name: str) -> Iterator[None]:
    start, ended = time.monotonic(), SimpleQueue[None]()
    if start - _Spell.last_end > _PAUSE:
        _Spell.spent, _Spell.is_told = 0.0, False
    try:
        if not _Spell.is_told:
            # Nothing waits for this worker. In a signal handler, it could be waiting for logging's lock.
            Workers(1).submit(
                _tell_unless, ended, max(0.0, PATIENCE - _Spell.spent), kernel_name, get_ident()
            )
        yield
    finally:
        ended.put(None)
        _Spell.last_end = time.monotonic()
        _Spell.spent += _Spell.last_end - start


def _tell_unless(ended: SimpleQueue[None], seconds: float, kernel_name: str, caller: int) -> None:
    if get_ident() == caller:  # no thread could start, as at exit
        return
    try:
        ended.get(timeout=seconds)
    except Empty:
        _Spell.is_told = True
        LOG.warning(_MESSAGE, kernel_name)
