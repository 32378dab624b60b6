"""Kernels run on the GPU if there is one, and in Triton's interpreter if not."""

import os
import runpy
import sys
from pathlib import Path

import hypothesis
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as each kernel is defined

sys.path.append(
    str(Path(__file__).parent.parent / "scripts")
)  # last, or its profile.py hides the standard one

import triton

from bench import interpreter
from bitwarp import clmad, rabin, vlc
from bitwarp.ops.bucket.tuning import TILES
from bounds import check_every_access
from launches import watch_launches
from states import OLD
from support import ON_GPU, ROOT, use_kernels

interpreter.speed_up()
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],  # shrinking would take minutes
    max_examples=12 if ON_GPU else 4,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


PASSED = pytest.StashKey[bool]()


def pytest_report_header():
    place = torch.cuda.get_device_name() if ON_GPU else "the interpreter"
    return f"torch {torch.__version__}, Triton {triton.__version__}, on {place}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    yield
    item.stash[PASSED] = True


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _seed_and_poison():
    """In deterministic mode, torch fills the memory it hands out with NaN or the largest integer."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(autouse=True)
def _give_back_memory():
    """The workers share one GPU, and each would keep all that its largest test took."""
    yield
    if ON_GPU and torch.cuda.memory_reserved() > 2 << 30:
        torch.cuda.empty_cache()


@pytest.fixture
def launches(monkeypatch):
    """How often each kernel has run. Plans start afresh, so they follow what the test has patched."""
    monkeypatch.setattr("bitwarp.ops.plans._plans", {})
    return watch_launches(monkeypatch.setattr)


@pytest.fixture
def device(request, monkeypatch, launches):
    """Where kernels run. A test that launches none fails, so it can't compare the reference with itself."""
    if not ON_GPU and request.node.get_closest_marker("sanitize"):
        check_every_access(monkeypatch)
    yield torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
    if request.node.stash.get(PASSED, False):
        assert launches, "no kernel was launched"


@pytest.fixture(params=["clmad", pytest.param("portable", marks=pytest.mark.gpu)])
def both_paths(request):
    """Run a test with and without `clmad`. The interpreter has time for a few portable tests of its own."""
    if request.param == "portable":
        with clmad.disabled():
            yield
    elif clmad.is_used():
        yield
    else:
        pytest.skip(clmad.explain())


@pytest.fixture
def cpu(monkeypatch):
    """The CPU, where ops run the reference at any size."""
    use_kernels(lambda tensor: tensor.is_cuda, monkeypatch.setattr)
    return torch.device("cpu")


@pytest.fixture
def compiled(cpu, monkeypatch):
    """The CPU, where blobs go through the compiled codec at any size."""
    pytest.importorskip("numba")
    monkeypatch.setattr("bitwarp.ops.compiling._PATIENCE", 0)
    return cpu


@pytest.fixture(params=["device", "cpu"])
def anywhere(request):
    """Run a test once through the kernels and once through the reference."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def fast_device(request):
    """The GPU or the reference, for tests that are about the layers above the kernels."""
    return request.getfixturevalue("device" if ON_GPU else "cpu")


@pytest.fixture
def interpreted(request, anywhere):
    """Whether `anywhere` is the interpreter, where a test can afford few calls."""
    return request.node.callspec.params["anywhere"] == "device" and not ON_GPU


@pytest.fixture(params=["small", "banded", "scanned"])
def each_sort(request, monkeypatch):
    """Run a test through the sort in one launch, and through those for more rows and for most."""
    if request.param != "small":
        monkeypatch.setattr("bitwarp.ops.bucket.move.SMALL_ROWS", 0)
    if request.param == "scanned":
        monkeypatch.setattr("bitwarp.ops.bucket.tiled._BANDED_TILES", 0)
        monkeypatch.setattr("bitwarp.ops.bucket.tiled.TILES", {1 << 63: TILES[1 << 32]})


@pytest.fixture
def read(tmp_path):
    """`read_capture` of a file with this content."""

    def read(content, *arguments):
        (tmp_path / "file").write_bytes(content)
        return rabin.read_capture(tmp_path / "file", *arguments)

    return read


@pytest.fixture
def profile_here(monkeypatch):
    """Run `profile.py` in this process, where it meets what the test has patched."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["profile.py", *arguments])
        monkeypatch.setattr("sys.path", list(sys.path))
        runpy.run_path(str(ROOT / "scripts" / "profile.py"), run_name="__main__")

    return run


@pytest.fixture
def old_checkpoint(cpu, tmp_path):
    """The path of a file that holds `OLD`."""
    vlc.save(OLD, path := tmp_path / "run.safetensors")
    return path


@pytest.fixture
def small_blocks(monkeypatch):
    """Recordings are converted a few samples at a time."""
    monkeypatch.setattr("bitwarp._readers.recordings.plain.BLOCK_NUMBERS", 1)
    monkeypatch.setattr("bitwarp._readers.recordings.plain._LEAST_BLOCK", 7)
