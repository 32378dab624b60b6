"""The launch path that users get, which the interpreter never takes."""

import subprocess
import sys

import pytest

from bitwarp.ops import launch
from bitwarp.ops.clmad.probe import find_ptxas
from support import ROOT, uninterpreted

pytestmark = pytest.mark.compiles
quick = pytest.mark.skipif(not launch.QUICK, reason="this Triton is newer than those the quick launch serves")


def in_child(module, name, architecture=90):
    if not find_ptxas():
        pytest.skip("the clmad paths need a newer ptxas: pip install '.[clmad]'")
    command = [sys.executable, ROOT / "tests" / "helpers" / f"{module}.py", name, str(architecture)]
    result = subprocess.run(command, env=uninterpreted(ROOT), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@quick
@pytest.mark.parametrize(
    "name",
    [
        "plans_pack_their_arguments_as_triton_does",
        "a_warm_call_of_a_new_size_is_its_results_one_block_and_its_launches",
        "hooks_see_every_launch",
        "an_instrumented_kernel_gets_its_scratch_each_time",
    ],
)
def test_on_the_quick_path(name):
    in_child("launch_checks", name)


@quick
def test_compiling_on_the_quick_path():
    in_child("first_call_checks", "front_ends_take_turns_and_the_rest_overlaps")


def test_an_untested_triton_launches_for_itself():
    in_child("launch_checks", "an_untested_triton_launches_for_itself")


@pytest.mark.parametrize(
    "name",
    [
        "field_ops_have_a_handful_of_variants",
        "sizes_add_a_handful_of_variants",
        "entropy_adds_no_variants",
    ],
)
def test_variants(name):
    in_child("variant_checks", name)


@pytest.mark.parametrize(
    "name",
    [
        "first_calls_made_together_unload_no_kernel",
        "a_first_call_may_interrupt_another",
        "blobs_compile_side_by_side_and_only_what_they_launch",
        "sparse_ffts_compile_side_by_side_and_only_what_they_launch",
        "a_rehearsal_takes_no_index_from_a_kernel_and_happens_once",
        "a_rehearsal_may_find_no_launch",
        "compiling_side_by_side_keeps_the_warning_filters",
        "a_slow_first_call_says_so_once",
    ],
)
def test_first_calls(name):
    in_child("first_call_checks", name)


def test_users_kernels_keep_their_assembler_and_their_cache_key():
    """For sm_80, every Triton so far has an older assembler than ours."""
    alone = in_child("launch_checks", "print_users_kernel", 80)
    assert alone.startswith("('")
    assert in_child("launch_checks", "print_users_kernel_after_ours", 80) == alone
    assert in_child("launch_checks", "print_users_kernel_beside_ours", 80) == alone
