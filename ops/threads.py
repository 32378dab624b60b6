"""Worker threads that last for one call, and that a signal can't leave in a bad state.

Python runs a signal handler between any two steps of the main thread. The handler may raise, as for Ctrl-C,
or make a call of its own. `concurrent.futures` and `threading.Thread` survive neither: to submit a task or
to start a thread, they hold a lock that the whole process shares, so a handler that does the same waits for
itself. Nothing here takes a lock that another call could need.
"""

import _thread
import functools
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from queue import SimpleQueue
from types import FrameType
from typing import Any, Generic, Self, TypeVar

_T = TypeVar("_T")

_LONGEST_WAIT = 0.1  # seconds. A signal that lands on another thread doesn't wake this one


def _threads_run(process: int) -> bool:
    """A process's threads aren't in a fork of it, and they freeze when the interpreter ends."""
    return os.getpid() == process and not sys.is_finalizing()


class Latch:
    """An event that is set once. An interrupt can leave a `threading.Event` locked for good."""

    def __init__(self) -> None:
        self.is_set, self._process, self._lock = False, os.getpid(), threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        self.is_set = True
        self._lock.release()

    def wait(self) -> None:
        """Until it is set, or no thread is left to set it."""
        while not self.is_set and _threads_run(self._process):
            if self._lock.acquire(timeout=_LONGEST_WAIT):
                self._lock.release()


class Task(Generic[_T]):
    """A function that a worker runs once, unless it is cancelled first."""

    _value: _T

    def __init__(self, function: Callable[[], _T]) -> None:
        self._function = function
        self._error: BaseException | None = None
        self._finished = Latch()

    def done(self) -> bool:
        return self._finished.is_set

    def result(self) -> _T:
        """Wait for the function. Return its value, or raise its error, or `CancelledError`."""
        try:
            self._finished.wait()
        finally:
            # If two signals came at once, the second's handler runs at this call, and not at `__exit__`.
            done = self.done()
        if not done:
            raise RuntimeError("a worker thread was lost, as the process has forked or is ending")
        if self._error is not None:
            raise self._error
        return self._value

    def _run(self, cancelled: bool) -> None:
        try:
            if cancelled:
                raise CancelledError
            self._value = self._function()
        except BaseException as error:
            self._error = error
        del self._function
        self._finished.set()


class _Crew:
    """What the threads of one `Workers` share."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[object] = SimpleQueue()  # tasks, and then anything else to end the threads
        self.seats: dict[int, Latch] = {}  # set when the thread in that seat ends
        self.stopping = False

    def work(self, seat: int, _owner: weakref.ref) -> None:
        # A thread takes its seat before it reads `stopping`, so it is either waited for or runs nothing.
        if self.seats.setdefault(seat, ended := Latch()) is not ended:
            return  # an interrupt made `submit` start this thread twice
        while isinstance(task := self.queue.get(), Task):
            task._run(self.stopping)
            del task  # or its result would stay in memory while this thread waits
        self.queue.put(None)  # for the next thread
        ended.set()


class Workers:
    """Up to `count` threads, which start tasks in the order given. Use it in a `with` statement.

    When that ends, for any cause, no task runs any more: those that have started are waited for, and the
    others are cancelled. Where no thread can run, as after a fork or at exit, `submit` runs the task itself.
    """

    def __init__(self, count: int) -> None:
        self._count, self._started, self._process = count, 0, os.getpid()
        self._crew = _Crew()
        self._open: list[Latch] = []

    def submit(self, function: Callable[..., _T], *args: Any) -> Task[_T]:
        task = Task(functools.partial(function, *args))
        threaded = _threads_run(self._process) and not self._crew.stopping
        if threaded and self._started < self._count:
            self._open = [*(each for each in self._open if not each.is_set), task._finished]
            if self._started < len(self._open):
                self._start_thread()
        if threaded and self._started:
            self._crew.queue.put(task)
        else:
            task._run(self._crew.stopping)
            if not isinstance(task._error, Exception | None):
                task.result()  # Ctrl-C must not wait for someone to ask for the result
        return task

    def _start_thread(self) -> None:
        owner = weakref.ref(self, self._crew.queue.put)  # dropping this object ends its threads too
        try:
            _thread.start_new_thread(self._crew.work, (self._started, owner))
        except RuntimeError as error:  # the system has no thread to spare, or the interpreter shuts down
            if error.__traceback__ and error.__traceback__.tb_next:  # neither: a signal handler raised it
                raise
        else:
            self._started += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        interruption = None
        while True:
            try:
                self._stop()
                break
            except RecursionError:  # trying again wouldn't help
                raise
            except BaseException as error:  # a signal handler's, which must wait for the workers too
                interruption = error
        if interruption is not None:
            raise interruption

    def _stop(self) -> None:
        self._crew.stopping = True
        self._crew.queue.put(None)
        for ended in self._crew.seats.copy().values():
            ended.wait()


def undisturbed(function: Callable[..., _T], *args: Any) -> _T:
    """Call a function that must not be cut short or entered twice by a signal handler, such as an import.

    Handlers run in the main thread alone. There, they go on running while a worker makes the call, and an
    error of theirs is raised once the call has ended. The function can't count on this thread's own settings,
    such as its stream.

    If this thread `holds_locks`, or no thread can start, it makes the call, and the handlers run after it.
    """
    if not _hears_signals():
        return function(*args)
    with Workers(0 if holds_locks() else 1) as worker:
        return worker.submit(_put_off_signals, function, *args).result()


def holds_locks() -> bool:
    """Whether a worker could wait for good for this thread: for a module, or for a kernel's key in Triton."""
    return is_inside("importlib", "triton")


def is_inside(*packages: str) -> bool:
    """Whether code of one of these packages has led to this call, or was interrupted by it."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.partition(".")[0] in packages for name in names)


def _hears_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _put_off_signals(function: Callable[..., _T], *args: Any) -> _T:
    if not _hears_signals():
        return function(*args)
    handlers: dict[int, Callable] = {
        number: each for number in signal.valid_signals() if callable(each := signal.getsignal(number))
    }
    heard: dict[int, FrameType | None] = {}
    waiting = True

    def note(number: int, frame: FrameType | None) -> None:
        if waiting:
            heard[number] = frame
        else:  # an interrupt may have kept the handler from being put back
            handlers[number](number, frame)

    def catch_up() -> None:
        if heard:
            try:
                note(number := next(iter(heard)), heard.pop(number))
            finally:
                catch_up()

    try:
        for number in handlers:
            signal.signal(number, note)
        return function(*args)
    finally:
        waiting = False
        try:
            for number, handler in handlers.items():
                if signal.getsignal(number) is note:
                    signal.signal(number, handler)
        finally:
            catch_up()
