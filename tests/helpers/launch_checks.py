"""Checks of the launch path that users get, on the stand-in driver. Each runs in a child process.

Each function prints nothing, and raises if something is wrong.
"""

import collections
import contextlib
import gc
import itertools
import logging.handlers
import os
import random
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
import triton
import triton.language as tl
from triton import knobs
from triton.compiler import ASTSource
from triton.runtime import JITFunction

import stand_in
import variants
from bitwarp import gf2, sfft, vlc
from bitwarp.ops import launch
from bitwarp.ops.clmad.probe import find_ptxas
from bitwarp.ops.memory import Address
from bitwarp.ops.sfft import tuning
from bitwarp.ops.triton_private import assembling_with
from bitwarp.ops.vlc.unpacking import rehearse_unpacking
from job_inputs import activations
from jobs import INPUTS, SYNCING, linear
from support import misaligned, strided


def plain(value):
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.data_ptr() if hasattr(value, "data_ptr") else value


def count_tritons_launches():
    run, kernels = JITFunction.run, []

    def count(kernel, *args, grid, **kwargs):
        if grid is not None:  # a rehearsal only compiles
            kernels.append(kernel)
        return run(kernel, *args, grid=grid, **kwargs)

    JITFunction.run = count
    return kernels


def some_calls(size, view=torch.clone):
    rows = view(torch.arange(size))
    variants.partition(rows, rows.float())
    variants.route(rows, block=2)
    variants.fingerprints(variants.zeros(size), rows)
    variants.compress(rows.float())
    gf2.Field(64).dot(rows, rows)
    gf2.Field(64).inv(rows)
    sfft.fft(rows.float(), 1, "dense")
    linear(*activations("cpu", size))


def plans_pack_their_arguments_as_triton_does():
    """Each launch is made in Triton's way too, and its launcher must get the same from both."""
    call, compared, tritons = launch.Launch.__call__, set(), count_tritons_launches()

    def both_ways(self, programs, *args, rows=1):
        call(self, programs, *args, rows=rows)
        tritons.clear()
        call(self, programs, *args, rows=rows)
        assert not tritons, "the launch wasn't the quick one"
        self._through_triton((programs, rows), args)
        quick, public = stand_in.launches[-2:]
        assert (quick.setup, plain(quick.args)) == (public.setup, plain(public.args))
        compared.add(self.kernel.__name__)

    launch.Launch.__call__ = both_ways
    # Triton compiles for ints that are 1 or multiples of 16, and for alignment.
    for size in 1, 32, 33, 70_000:
        for view in torch.clone, misaligned:
            some_calls(size, view)
    assert len(compared) > 20


def a_warm_call_of_a_new_size_is_its_results_one_block_and_its_launches():
    for size in 99, 100, 256, 1001:  # a fold has a variant for whole vectors, and a second pass if it is long
        some_calls(size)
    tritons = count_tritons_launches()
    for size in 101, 102, 512, 1003:
        some_calls(size)
    assert not tritons, tritons

    tensor, blob, blocks = torch.zeros(1 << 20), variants.zeros(1 << 23), []
    vlc.compress_into(blob, tensor)
    stand_in.launches.clear()
    new = torch.Tensor.new_empty_strided
    with mock.patch.object(
        torch.Tensor, "new_empty_strided", lambda *a, **k: blocks.append(new(*a, **k)) or blocks[-1]
    ):
        status = vlc.compress_into(blob, tensor)
    assert (len(blocks), blocks[0] is status, len(stand_in.launches)) == (2, True, 2)
    parts = sorted({arg for each in stand_in.launches for arg in each.args if isinstance(arg, Address)})
    assert (parts[0], {part % 128 for part in parts}) == (blocks[1].data_ptr(), {parts[0] % 128})
    posts = 33 * 8  # bytes, in the last part
    assert parts[-1] + (posts + 127 & -128) + 1 == parts[0] + blocks[1].nbytes


def hooks_see_every_launch():
    a, names = torch.arange(9), []
    for hooks in knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook:
        gf2.clmul(a, a)
        hooks.add(names.append)
        for _ in range(3):
            gf2.clmul(a, a)
            metadata, *chains = stand_in.launches[-1].hooks
            assert (metadata.get()["name"], hooks in chains) == ("combine", True)
        hooks.remove(names.append)
    gf2.clmul(a, a)
    assert stand_in.launches[-1].hooks == (None, None, None)


def an_instrumented_kernel_gets_its_scratch_each_time():
    a, sizes, start = torch.arange(9), [], stand_in.Launcher.__init__

    def instrument(launcher, source, metadata):
        start(launcher, source, metadata._replace(global_scratch_size=64))

    stand_in.Launcher.__init__ = instrument
    triton.set_allocator(lambda size, alignment, stream: sizes.append(size))
    for _ in range(3):
        gf2.clmul(a, a)
    assert sizes == [64] * 3


def an_untested_triton_launches_for_itself():
    launch.QUICK, tritons = False, count_tritons_launches()
    for _ in range(2):
        some_calls(99)
    assert len(tritons) == len(stand_in.launches) > 30


def users_kernel():
    """Compile one afresh, and return its cache key and the version of PTX that its assembler was given."""

    @triton.jit
    def fill(ptr):
        tl.store(ptr, 1)

    compiled = fill[(1,)](torch.zeros(1), enable_fp_fusion=True)
    return compiled.hash, compiled.asm["ptx"].split(".version ")[1].split()[0]


def print_users_kernel():
    print(users_kernel())


def print_users_kernel_after_ours():
    environment = dict(os.environ)
    gf2.clmul(torch.arange(9), torch.arange(9))
    assert stand_in.launches[0].metadata.ptx_version >= 93
    assert dict(os.environ) == environment
    print_users_kernel()


def print_users_kernel_beside_ours():
    def beside(**options):
        thread = threading.Thread(target=print_users_kernel)
        thread.start()
        thread.join()

    assembling_with(find_ptxas(), beside)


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


def variants_of(calls):
    """How many of each kernel Triton would compile for these calls. None is compiled."""
    keys = collections.defaultdict(set)
    with mock.patch.object(
        JITFunction, "_do_compile", lambda kernel, key, *_: keys[kernel.__name__].add(key)
    ):
        for call in calls:
            call()
    return {name: len(found) for name, found in keys.items()}


def field_ops_have_a_handful_of_variants():
    generator = random.Random(0)

    def size():
        return generator.choice([1, 16, 512, generator.randrange(1, 70), generator.randrange(1, 1200)])

    def operand(field, *shape):
        kept = [generator.choice([1, each, each, each]) for each in shape]
        view = generator.choice([torch.clone, torch.clone, misaligned, strided])
        whole = view(variants.elements(field, *kept))
        return whole.expand(*shape, *whole.shape[len(shape) :])

    def matmul(field):
        batch, rows, inner, columns = generator.choice([1, 3]), size(), size() % 600, size()
        field.matmul(operand(field, batch, rows % 99, inner), operand(field, batch, inner, columns))

    def on_pairs(op):
        shape = [generator.choice([1, 3]), size() % 99, size()]
        return lambda field: op(field, operand(field, *shape), operand(field, *shape))

    ops = {
        "matmul": (8, lambda: matmul),  # over three kernels: the wide one, the products' fold and the sums'
        "sum": (2, lambda: on_pairs(lambda field, a, _: field.sum(a, generator.choice([None, 1, 2])))),
        "dot": (6, lambda: on_pairs(lambda field, a, b: field.dot(a, b, generator.randrange(3)))),
        "evaluate": (4, lambda: on_pairs(lambda field, a, b: field.evaluate(a, b.sum(2).to(b.dtype)))),
        "mul": (6, lambda: on_pairs(gf2.Field.mul)),
        "div": (6, lambda: on_pairs(gf2.Field.div)),  # over three: for few divisors, for many, and `mul`'s
    }
    for field in map(gf2.Field, [8, 32, 128]):
        for name, (most, draw) in ops.items():
            counts = variants_of(lambda draw=draw, field=field: draw()(field) for _ in range(100))
            sends = counts.pop("prepare", 0)  # of a chain of products, by one kernel for all fields
            assert sends <= (name == "div"), (field, name, sends)
            assert counts.get("power", 0) <= 2, (field, name, counts)
            assert 0 < sum(counts.values()) <= most, (field, name, counts)


def sizes_add_a_handful_of_variants():
    generator = random.Random(0)
    sizes = [1, 16, *(round(1e6 ** generator.random()) for _ in range(20))]
    for job, inputs in INPUTS.items():
        if job not in SYNCING:
            counts = variants_of(lambda size=size: job(*inputs("cpu", size)) for size in sizes)  # noqa: B023
            assert max(counts.values()) <= 14, (job.__name__, counts)  # 7 lengths, 2 dtypes


def entropy_adds_no_variants():
    def decode_each(bits):
        variants.code(variants.zeros(1 << 16), vlc.Codebook([0], [11]), bits)
        for dtype in torch.uint8, torch.half, torch.float, torch.double:
            variants.compress(variants.zeros(1 << 16, dtype=dtype), bits)

    decode_each(1)
    assert variants_of(lambda bits=bits: decode_each(bits) for bits in range(1, 9)) == {}


if __name__ == "__main__":
    warnings.simplefilter("error")
    stand_in.pretend(int(sys.argv[2]))
    globals()[sys.argv[1]]()
