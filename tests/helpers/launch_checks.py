"""Checks of the launch path that users get. See `stand_in.run_check`."""

import os
import threading
from unittest import mock

import torch
import triton
import triton.language as tl
from triton import knobs
from triton.runtime import JITFunction

import stand_in
import variants
from bitwarp import gf2, sfft, vlc
from bitwarp.ops import launch
from bitwarp.ops.clmad.probe import find_ptxas
from bitwarp.ops.memory import Address
from bitwarp.ops.triton_private import assembling_with
from job_inputs import activations
from jobs import linear
from support import misaligned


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


if __name__ == "__main__":
    stand_in.run_check(globals())
