"""Checks of how a first call compiles its kernels. See `stand_in.run_check`."""

import contextlib
import gc
import itertools
import logging.handlers
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
import triton
from triton.compiler import ASTSource
from triton.runtime import JITFunction

import stand_in
import variants
from bitwarp import gf2, sfft, vlc
from bitwarp.ops import launch
from bitwarp.ops.sfft import tuning
from bitwarp.ops.vlc.unpacking import rehearse_unpacking
from support import misaligned


def first_calls_made_together_unload_no_kernel():
    handles, unloaded, utils = itertools.count(1), set(), triton.runtime.driver.active.utils
    utils.load_binary = lambda *_: (handle := next(handles), handle, 0, 0, 1024)
    utils.unload_module = unloaded.add
    compile_one, both_missed = JITFunction._do_compile, threading.Barrier(2)
    inputs = [torch.ones(shape, dtype=torch.uint8) for shape in [(64,), (8, 8)]]  # two plans, one kernel

    def compile_together(*args):
        if both_missed.wait(60):  # this one's kernel will take the other's place in Triton's cache
            while not stand_in.launches:
                time.sleep(0.01)
        return compile_one(*args)

    with mock.patch.object(JITFunction, "_do_compile", compile_together), ThreadPoolExecutor(2) as threads:
        list(threads.map(gf2.Field(8).mul, inputs, inputs))
    gc.collect()
    assert (next(handles), unloaded) == (3, set())


def a_first_call_may_interrupt_another():
    """Both kernels need the other assembler, and the second starts while the first is being compiled."""
    a, compile_one, pending = torch.arange(9), JITFunction._do_compile, [signal.SIGUSR1]

    def interrupted(*args):
        while pending:
            signal.raise_signal(pending.pop())
        return compile_one(*args)

    signal.signal(signal.SIGUSR1, lambda *_: (gf2.Field(64).mul(a, a), gf2.Field(64).add(a, a)))
    signal.alarm(300)  # a deadlock ends the process
    with mock.patch.object(JITFunction, "_do_compile", interrupted):
        gf2.clmul(a, a)
    first, *_, last = stand_in.launches
    assert first.setup != last.setup
    assert min(first.metadata.ptx_version, last.metadata.ptx_version) >= 93


@contextlib.contextmanager
def compiling_side_by_side(but=()):
    """And only what is launched. Nothing is compiled: a variant counts as compiled once it is asked for."""
    asked = {}

    def note(kernel, key, *args):
        threads, was_launched = asked.get((kernel.__name__, key), (threading.get_ident(), False))
        asked[kernel.__name__, key] = threads, was_launched or not args[-1]  # the last says "only compile"

    with mock.patch.object(JITFunction, "_do_compile", note):
        yield
    assert all(was_launched for _, was_launched in asked.values())
    in_turn = {name for (name, _), (thread, _) in asked.items() if thread == threading.get_ident()}
    assert in_turn == set(but), in_turn


def blobs_compile_side_by_side_and_only_what_they_launch():
    tensors = [variants.zeros(1 << 15, dtype=each) for each in (torch.half, torch.float, torch.int64)]
    blobs = [variants.zeros(1 << 15) for _ in tensors]
    with compiling_side_by_side(but=["clear_spare"]):
        vlc.compress(tensors + tensors[:1])
        vlc.compress_into(blobs, tensors, base=[each.clone() for each in tensors])
        vlc.decompress_into(tensors, blobs)
        vlc.decompress_into(tensors[0], blobs[0], rows=torch.arange(1 << 15))
        with mock.patch("bitwarp.ops.vlc.packing.GUESSED_FROM", 1):
            vlc.compress(tensors[0])


def sparse_ffts_compile_side_by_side_and_only_what_they_launch():
    with compiling_side_by_side(), mock.patch.object(tuning, "sparse_is_faster", return_value=True):
        for dtype in torch.float32, torch.complex64:
            for function, method in itertools.product([sfft.fft, sfft.tones], ["auto", "sparse", "dense"]):
                function(misaligned(variants.zeros(1 << 16, dtype=dtype)), 3, method=method)


def a_rehearsal_takes_no_index_from_a_kernel_and_happens_once():
    """So many bins are put in order by torch."""
    x = variants.zeros(1 << 15, dtype=torch.complex128)
    with (
        mock.patch.object(JITFunction, "_do_compile", return_value=None),
        mock.patch("torch.gather") as gather,
        mock.patch("torch.fft.fft", wraps=torch.fft.fft) as fft,
    ):
        for signals in x, x, x[None]:
            sfft.fft(signals, 9999, "dense")
    assert (gather.call_count, fft.call_count) == (3, 4)


def a_rehearsal_may_find_no_launch():
    x = variants.zeros(140, 20_000, dtype=torch.complex64)
    assert sfft.fft(x, 2000, "dense").indices.shape == (140, 2000)
    assert not stand_in.launches


def front_ends_take_turns_and_the_rest_overlaps():
    steps, all_inside = [], threading.Barrier(6 if launch.FLAT else 3)  # with gcc for each, if need be

    def front_end(source):
        steps.append(source.name)
        time.sleep(0.1)
        steps.append(source.name)

    def stay(*_):
        all_inside.wait(60)

    def compile_one(kernel, *_):
        kernel.ASTSource(kernel, {}).make_ir()
        stay()

    with (
        mock.patch.object(JITFunction, "_do_compile", compile_one),
        mock.patch.object(ASTSource, "make_ir", front_end),
        mock.patch("os.sched_getaffinity", return_value=range(3)),
        mock.patch.object(triton.runtime.driver.active, "launcher_cls", side_effect=stay),
    ):
        rehearse_unpacking(torch.empty(0), {(torch.uint8, False, False)})  # it has two budgets
    assert steps == ["unpack_tiles"] * 4 + ["open_stripes"] * 2
    assert not all_inside.broken


def compiling_side_by_side_keeps_the_warning_filters():
    launch.QUICK = False  # or the front ends would take turns
    filters, all_inside = warnings.filters.copy(), threading.Barrier(2)

    def overlap(*args):
        """As Triton's own code generator does."""
        with warnings.catch_warnings(), contextlib.suppress(threading.BrokenBarrierError):
            warnings.simplefilter("ignore")
            first_in = all_inside.wait(1) == 0
            time.sleep(0 if first_in else 0.2)

    with mock.patch.object(JITFunction, "_do_compile", overlap):
        vlc.decompress_into(variants.zeros(9, dtype=torch.float), variants.zeros(999))
    assert warnings.filters == filters


def a_slow_first_call_says_so_once():
    a, said = torch.arange(9), threading.Event()
    heard = logging.handlers.BufferingHandler(9)
    heard.addFilter(lambda record: said.set() or True)
    logging.getLogger("bitwarp").addHandler(heard)

    def compile_slowly(*_):
        assert said.wait(60)

    with mock.patch.object(JITFunction, "_do_compile", compile_slowly):
        gf2.clmul(a, a)
        gf2.Field(64).add(a, a)
    (record,) = heard.buffer
    assert record.levelno == logging.WARNING
    assert record.getMessage().startswith("bitwarp is compiling kernels for this GPU")


if __name__ == "__main__":
    stand_in.run_check(globals())
