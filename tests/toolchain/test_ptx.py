"""Each primitive's PTX, on the GPU, against its portable twin, in the interpreter."""

import subprocess
import sys

import pytest
import torch

import primitives
from bitwarp import clmad
from bitwarp.triton_kernels import ptx
from support import ROOT, uninterpreted

pytestmark = pytest.mark.xdist_group("ptx")


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    path, environment = (
        tmp_path_factory.mktemp("ptx") / "twins.pt",
        uninterpreted(ROOT) | {"TRITON_INTERPRET": "1"},
    )
    subprocess.run(
        [sys.executable, ROOT / "tests" / "helpers" / "primitives.py", path], env=environment, check=True
    )
    return torch.load(path)


def test_every_primitive_has_a_probe_whose_twin_runs(twins):
    """Hopper's own have no twins. `nn/test_batched.py` tests them."""
    hoppers = vars(ptx.barriers) | vars(ptx.boxes) | vars(ptx.warpgroup)
    hoppers = {name for name in hoppers if not hasattr(ptx.shared, name) and not hasattr(ptx.warp, name)}
    public = {name for name, value in vars(ptx).items() if hasattr(value, "fn")} - hoppers
    with_no_result = {
        "assert_one_each",
        "assert_no_copies",
        "shared_memory",
        "opted_in_memory",
        "shared_of_any_size",
        "finish_copies",
        "fence",
        "turns",
        "wait_for_kernel_ahead",
    }
    assert set(twins) == public - with_no_result
    assert len({result.numpy().tobytes() for result in twins.values()}) == len(twins)


@pytest.mark.gpu
@pytest.mark.parametrize("name", primitives.KINDS)
def test_ptx_agrees_with_its_twin(twins, name):
    if name == "clmad" and not clmad.is_used():
        pytest.skip(clmad.explain())
    torch.testing.assert_close(primitives.run(name, "cuda"), twins[name], rtol=0, atol=0)
