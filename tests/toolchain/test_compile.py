import re
import subprocess
import sys

import pytest

from bitwarp.ops.clmad.probe import find_ptxas
from compile_kernels import check_no_lop3_is_tested
from layouts import check_layouts
from stand_in import SHARED_MEMORY
from support import ROOT, uninterpreted
from variants import EVERY_VARIANT

pytestmark = pytest.mark.compiles


def compile_kernels(*arguments, afresh=False):
    if not find_ptxas():
        pytest.skip("the clmad paths need a newer ptxas: pip install '.[clmad]'")
    environment = uninterpreted(ROOT) | {"TRITON_ALWAYS_COMPILE": str(int(afresh))}
    command = [sys.executable, ROOT / "tests" / "helpers" / "compile_kernels.py", *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr


@pytest.mark.parametrize("architecture", SHARED_MEMORY)
def test_every_kernel_fits_each_architecture(architecture):
    compile_kernels(architecture, afresh=architecture == 90)


@pytest.mark.parametrize("family", [*EVERY_VARIANT, "primitives"])
def test_every_variant_fits(family):
    compile_kernels(90, family)


def test_every_additive_fft_fits_before_hopper():
    """There Triton 3.9 takes up to 16 KiB to rearrange a tile on its way out, and on sm_90 only 4."""
    compile_kernels(80, "gf2_fft")


def test_kernels_have_the_same_cache_keys_in_every_process():
    """Whatever order it meets them in. Otherwise each process would compile them anew."""
    code = (
        "from compile_kernels import *; from bitwarp.ops.triton_private import cache_key; "
        "print(*map(cache_key, every_function()[::{}]))"
    )
    environment = uninterpreted(ROOT, ROOT / "tests" / "helpers")
    first, second = (
        set(subprocess.check_output([sys.executable, "-c", code.format(step)], env=environment).split())
        for step in (1, -1)
    )
    assert len(first) > 100
    assert first == second


@pytest.mark.parametrize(
    ("asm", "size", "per_thread"), [("vote.sync.ballot.b32", 128, 2), ("red.shared.add.u32", 256, 4)]
)
def test_a_layout_that_would_break_the_ptx_is_noticed(asm, size, per_thread):
    ir = (
        "#blocked = #ttg.blocked<{sizePerThread = [N], threadsPerWarp = [32], warpsPerCTA = [4]}>\n"
        f'%1 = tt.elementwise_inline_asm "{asm}" {{pure = false}} %0 : tensor<{size}xi32, #blocked>'
    )
    check_layouts(ir.replace("N", "1"), 128)
    with pytest.raises(AssertionError, match=f"got {size} elements as"):
        check_layouts(ir.replace("N", str(per_thread)), 128)


@pytest.mark.parametrize("setp", ["setp.ne.u32 %p1, %r4, N;", "setp.eq.and.b32 \t%p1, %r4, N, %p2;"])
def test_a_lop3_that_ptxas_could_get_wrong_is_noticed(setp):
    ptx = f"lop3.b32 %r4, %r1, %r2, 32, 0x28;\n{setp}"
    check_no_lop3_is_tested(ptx.replace("N", "%r3"))
    with pytest.raises(AssertionError, match="tested against zero"):
        check_no_lop3_is_tested(ptx.replace("N", "0"))


def test_no_two_kernels_share_a_name():
    """A profile shows a kernel by its name alone. Helpers are always called by their module's."""
    sources = "".join(path.read_text() for path in (ROOT / "triton_kernels").rglob("*.py"))
    names = re.findall(r"^@kernel.*\ndef (\w+)", sources, re.MULTILINE)
    assert len(names) > 40
    assert [name for name in names if len(re.findall(rf"^def {name}\(", sources, re.MULTILINE)) > 1] == []
