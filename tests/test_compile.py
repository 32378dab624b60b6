import os
import subprocess
import sys

import pytest

from bitwarp.ops.clmad._probe import find_ptxas
from support import ROOT


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(architecture, tmp_path):
    if not find_ptxas():
        pytest.skip("the clmad paths need a newer ptxas: pip install '.[clmad]'")
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "tests" / "compile_kernels.py", str(architecture)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
