import subprocess
import sys

import pytest

from bitwarp.ops.clmad._probe import find_ptxas
from support import ROOT, uninterpreted


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(architecture, tmp_path):
    if not find_ptxas():
        pytest.skip("the clmad paths need a newer ptxas: pip install '.[clmad]'")
    environment = uninterpreted(ROOT) | {"TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, ROOT / "tests" / "compile_kernels.py", str(architecture)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_kernels_have_the_same_cache_keys_in_every_process():
    """Otherwise each process would compile them anew."""
    code = "import compile_kernels; print(*(each.cache_key for each in compile_kernels.every_function()))"
    environment = uninterpreted(ROOT, ROOT / "tests")
    first, second = (
        set(subprocess.check_output([sys.executable, "-c", code], env=environment).split()) for _ in range(2)
    )
    assert len(first) > 100
    assert first == second
