"""Compiling the kernels of a first call side by side.

A launch is compiled when it is first made, so a call would compile its kernels one after another. An op whose
kernels are slow to compile first *rehearses* its launches: it makes them with a kind of `Launch` that only
notes its arguments. Triton compiles for their dtypes and alignment, and not their device.

Triton's front end is in Python, and threads that shared it would all finish late. So they take turns, the
largest kernel first, and only the later stages overlap:

    largest    front end | passes ........................ | ptxas
    next                 front end | passes ....... | ptxas
    smallest                       front end | passes | ptxas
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
from bitwarp.ops.memory import Address, seen_as
from bitwarp.ops.notice import telling_if_slow
from bitwarp.ops.threads import Latch, Workers, holds_locks
from bitwarp.ops.triton_private import inlined_size
from bitwarp.triton_kernels.interpreter import INTERPRETED

_Kind = TypeVar("_Kind", bound=Hashable)
_R = TypeVar("_R")

_done: set[tuple] = set()


def rehearse(
    play: Callable[[type[Launch], Tensor, _Kind], Any], like: Tensor, kinds: Iterable[_Kind]
) -> None:
    """Compile, for the device of `like`, what `play` launches for each kind. Give the slowest kind first."""
    if INTERPRETED.value or not register.runs_kernels(like):
        return
    index = like.get_device()
    new = [kind for kind in kinds if (play, index, kind) not in _done]
    if new and not (like.is_cuda and why_unusable(index)):
        _compile_all(lambda launch: [play(launch, like, kind) for kind in new], index)
        _done.update((play, index, kind) for kind in new)


def rehearsed(make: Callable[..., Callable[..., _R]], like: Tensor, *settings: Hashable) -> Callable[..., _R]:
    """`make(like, *settings, Launch)`, whose first call is rehearsed by a twin with the same arguments.

    None of the twin's launches runs, so it must not take an index or a size from what they write.
    """
    run, index = make(like, *settings, Launch), like.get_device()
    key = make, index, like.dtype, settings
    if INTERPRETED.value or key in _done:
        return run
    is_first = True

    def call(x: Tensor, *args: Any) -> _R:
        nonlocal is_first
        if is_first:
            if not (key in _done or (x.is_cuda and torch.cuda.is_current_stream_capturing())):
                _compile_all(lambda launch: make(x, *settings, launch)(x, *args), index)
                _done.add(key)
            is_first = False
        return run(x, *args)

    return call


def _compile_all(play: Callable[[type[Launch]], object], index: int) -> None:
    noted: dict[Launch, tuple] = {}

    class Noting(Launch):
        def __call__(self, programs: int, *args: Any, rows: int = 1) -> None:
            noted[self] = _bare(args)

    def compile_there(launch: Launch, turn: Latch) -> None:
        try:
            with contextlib.suppress(Exception), torch.cuda.device(index):  # the real launch will raise it
                launch.compile(noted[launch], turn.set)
        finally:
            if not turn.is_set:
                turn.set()

    play(Noting)
    if not noted:
        return
    for launch in noted:
        launch.settle_key()
    order = sorted(noted, key=lambda launch: inlined_size(launch.kernel), reverse=True)
    threads, tasks = 0 if holds_locks() else len(os.sched_getaffinity(0)), []
    # Triton changes the warning filters and puts them back, which goes wrong when threads overlap.
    with telling_if_slow(order[0].kernel.__name__), warnings.catch_warnings(), Workers(threads) as workers:
        for launch in order:
            tasks.append(workers.submit(compile_there, launch, turn := Latch()))
            turn.wait()
        for task in tasks:
            task.result()


def _bare(arg: Any) -> Any:
    """With addresses that keep no tensor alive, so that a rehearsal takes no more memory than its call."""
    if isinstance(arg, tuple):
        return tuple(map(_bare, arg))
    if isinstance(arg, Tensor | Address):
        arg = seen_as(arg, arg.dtype)
        arg.owner = None
    return arg
