"""One call at a time on an object that has state: an end of a link, or an index.

A second call is refused. It can't wait, as it may come from a signal handler that has interrupted the first.

Python runs a handler when a function starts, when a loop repeats, and when a call into C or with `*args`
returns. The clauses that clean up here have none of those, so no handler can cut them short.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from bitwarp.ops import private

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])

_BUSY = (
    "another call is using this encoder, decoder or index, in another thread or under this signal handler; "
    "call again when it has returned"
)

_holders: dict[int, object] = {}


def alone(subject: object, function: Callable[[], _T]) -> _T:
    """Call the function, unless another call has this subject."""
    return function() if is_compiling() else _claim(id(subject), function)


def _claim(key: int, function: Callable[[], _T]) -> _T:
    claim = object()
    try:
        if _holders.setdefault(key, claim) is not claim:
            raise RuntimeError(_BUSY)
        return function()
    finally:
        if key in _holders and _holders[key] is claim:
            del _holders[key]


def exclusive(body: _F) -> _F:
    """For an op's body, whose last argument is the subject. Compiled code reaches it without any `Turns`."""

    @functools.wraps(body)
    def run(*args: Any) -> Any:
        return _claim(id(args[-1]), lambda: body(*args))

    return cast(_F, run)


def is_capturing(like: Tensor) -> bool:
    return like.is_cuda and torch.cuda.is_current_stream_capturing()


class Turns:
    """Keeps an object's calls apart on the host, and in order on the GPU, whatever their streams.

    `memory` gives the object's tensors. If it is dropped, torch keeps them until those streams are done.
    """

    def __init__(self, memory: Callable[[], Sequence[Tensor]]) -> None:
        self._gpu, self._memory, like = -1, memory, memory()[0]
        self._stream: torch.cuda.Stream | None = None
        self._handle: int | None = None
        self._readers: set[torch.cuda.Stream] = set()  # the others that have looked since the last turn
        if like.is_cuda:
            self._gpu = like.device.index
            if not (is_compiling() or torch.cuda.is_current_stream_capturing()):
                self._stream = torch.cuda.current_stream(self._gpu)
                self._handle = self._stream.cuda_stream

    def take(self, function: Callable[[], _T]) -> _T:
        def in_order() -> _T:
            if self._readers or self._is_elsewhere():
                self._follow()
            return function()

        return function() if is_compiling() else _claim(id(self), in_order)

    def look(self, function: Callable[[], _T]) -> _T:
        """For a function that only reads, and is right between any two kernels of another call."""
        if is_compiling() or not self._is_elsewhere() or torch.cuda.is_current_stream_capturing():
            return function()
        stream = self._join()
        try:
            return function()
        finally:
            self._readers.add(stream)

    def _is_elsewhere(self) -> bool:
        return self._gpu >= 0 and private.raw_stream(self._gpu) != self._handle

    def _join(self) -> torch.cuda.Stream:
        """The current stream, made to wait for the last turn."""
        stream = torch.cuda.current_stream(self._gpu)
        if self._stream is not None:
            stream.wait_stream(self._stream)
        for tensor in self._memory():
            tensor.record_stream(stream)
        return stream

    def _follow(self) -> None:
        """A graph can't wait for work outside it, and its capture runs nothing."""
        if not torch.cuda.is_current_stream_capturing():
            stream = self._join()
            while self._readers:
                stream.wait_stream(self._readers.pop())
            self._stream, self._handle = stream, stream.cuda_stream
