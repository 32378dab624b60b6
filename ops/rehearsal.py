"""Compiling the kernels of a first call side by side.

A launch is compiled when it is first made, so a call would compile its kernels one after another. An op whose
kernels are slow to compile first *rehearses* its launches: it makes them on small CPU tensors, with a kind of
`Launch` that only notes its arguments. Triton compiles for their dtypes and alignment, and not their device.
"""

import contextlib
import os
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from bitwarp.ops import register
from bitwarp.ops.gpu import why_unusable
from bitwarp.ops.launch import Launch
from bitwarp.ops.notice import telling_if_slow
from bitwarp.ops.threads import Workers, holds_locks
from bitwarp.triton_kernels.interpreter import INTERPRETED

_Kind = TypeVar("_Kind", bound=Hashable)

# A fifth of the compiler's time is in Python, which threads take turns at. More of them would only hold back
# the slowest kernel.
_THREADS = 4

_done: set[tuple] = set()


def rehearse(
    play: Callable[[type[Launch], Tensor, _Kind], Any], like: Tensor, kinds: Iterable[_Kind]
) -> None:
    """Compile, for the device of `like`, what `play` launches for each kind. Give the slowest kind first."""
    if INTERPRETED.value or not register.runs_kernels(like):
        return
    index, noted = like.get_device(), list[tuple[Launch, tuple]]()
    new = [kind for kind in kinds if (play, index, kind) not in _done]
    if not new or (like.is_cuda and why_unusable(index)):
        return

    class Noting(Launch):
        def __call__(self, programs: int, *args: Any, rows: int = 1) -> None:
            noted.append((self, args))

    def compile_there(launch: Launch, args: tuple) -> None:
        with contextlib.suppress(Exception), torch.cuda.device(index):  # the real launch will raise it
            launch.compile(args)

    for kind in new:
        play(Noting, like, kind)
    threads = 0 if holds_locks() else min(_THREADS, len(os.sched_getaffinity(0)))
    for launch, _ in noted:
        launch.settle_key()
    # Triton changes the warning filters and puts them back, which goes wrong when threads overlap.
    with telling_if_slow(noted[0][0].kernel.__name__), warnings.catch_warnings(), Workers(threads) as workers:
        for task in [workers.submit(compile_there, *each) for each in noted]:
            task.result()
    _done.update((play, index, kind) for kind in new)
