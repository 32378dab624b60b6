"""GPUs other than the one at hand, and a part of that one."""

import contextlib
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode

from bitwarp import clmad, gf2, rabin, sfft
from bitwarp.ops import gpu
from bitwarp.ops.vlc.occupancy import BLOBS, STREAMS
from bitwarp.triton_kernels.vlc.format import TILE
from bitwarp.triton_kernels.vlc.tile import THREADS
from job_inputs import tones
from jobs import INPUTS
from stand_in import REGISTERS, SHARED_MEMORY
from support import ON_GPU, ROOT, uninterpreted


@pytest.fixture(
    params=[
        ("Tesla T4", 7, 5, None, False, r"from Ampere \(sm_80\) on, got cuda:0, Tesla T4 \(sm_75\)"),
        ("AMD Instinct MI300X", 9, 4, "7.0", False, r"needs an NVIDIA GPU .* MI300X \(ROCm\)"),
        ("H100", 9, 0, None, True, "TRITON_INTERPRET=1 runs bitwarp on CPU tensors only"),
    ],
    ids=["Turing", "ROCm", "interpreted"],
)
def refusal(request, monkeypatch):
    """Make cuda:0 a GPU that the kernels can't use, and give the message to expect."""
    name, major, minor, hip, interpreted, message = request.param
    if ON_GPU:
        torch.cuda.init()
    card = SimpleNamespace(name=name, major=major, minor=minor)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr("bitwarp.ops.plans._plans", {})  # those of earlier tests have checked the real GPU
    monkeypatch.setattr(gpu, "INTERPRETED", SimpleNamespace(value=interpreted))
    gpu.why_unusable.cache_clear()
    yield message
    gpu.why_unusable.cache_clear()


def test_an_op_refuses_a_gpu_that_it_cant_use(refusal):
    with FakeTensorMode():
        a = torch.empty(9, dtype=torch.uint8, device="cuda:0")
    with pytest.raises(ValueError, match=refusal):  # by way of the real kernel's key, and not the fake's
        torch.ops.bitwarp.gf2_add.default.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), a, a, n=8)


@pytest.mark.gpu
def test_every_op_gives_that_one_error(refusal, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.clmad.verdicts._verdicts", {})
    for job, inputs in INPUTS.items():
        with pytest.raises(ValueError, match=refusal):
            job(*inputs("cuda"))
    with pytest.raises(ValueError, match=refusal):
        rabin.pipeline([], device="cuda")
    assert not clmad.is_used()


@pytest.mark.gpu
def test_the_interpreter_beside_a_gpu():
    program = """
import pytest, torch
from bitwarp import rabin, vlc
data = torch.zeros(99, dtype=torch.uint8)
with pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
    vlc.compress(data.cuda())
print(next(rabin.pipeline([(data, torch.tensor([0, 33]))])).offsets.tolist())
"""
    environment = uninterpreted(ROOT) | {"TRITON_INTERPRET": "1"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "[0, 2]\n"


@pytest.mark.parametrize("kib", sorted(set(SHARED_MEMORY.values())))
def test_decoding_budgets_fit_the_multiprocessor(kib):
    for kernel in STREAMS, *BLOBS.values():
        budgets = kernel.budgets(gpu.Multiprocessor(kib << 10, REGISTERS))
        assert budgets[-1].capacity >= 7.5 * TILE.value / 8
        for capacity, registers, _ in budgets:
            programs = (kib << 10) // (kernel.memory + capacity + 1024)
            assert programs >= 2
            assert kernel.memory + capacity < 48 << 10
            assert registers >= kernel.registers
            assert registers == 128 or programs * registers * THREADS.value <= REGISTERS


@pytest.mark.gpu
def test_the_budgets_are_this_gpus(device):
    card = torch.cuda.get_device_properties(device)
    x = gf2.Field(8).square(torch.ones(1, device=device).byte())
    assert gpu.multiprocessor(x) == (card.shared_memory_per_multiprocessor, REGISTERS)
    assert gpu.multiprocessors(x) == card.multi_processor_count


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*_context.*deprecated")
@pytest.mark.parametrize("way", ["stream", "context", "graph"])
def test_the_fft_on_a_few_multiprocessors(device, way):
    green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
    (x,) = tones(device, 1 << 20)

    def transforms():
        assert gpu.multiprocessors(x) == expected_count
        return [sfft.fft(x.expand(rows, -1), 3, method) for rows in (1, 20) for method in ("sparse", "dense")]

    expected_count = torch.cuda.get_device_properties(device).multi_processor_count
    expected, expected_count = transforms(), 16
    torch.cuda.synchronize()
    with contextlib.ExitStack() as stack:
        if way == "context":
            green.set_context()
            stack.callback(green.pop_context)
        else:
            stack.enter_context(torch.cuda.stream(stream := green.Stream()))
        results = transforms()
        if way == "graph":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
                results = transforms()
            graph.replay()
        torch.cuda.current_stream().synchronize()
    for got, wanted in zip(results, expected, strict=True):
        assert torch.equal(got.indices, wanted.indices)
        torch.testing.assert_close(got.values, wanted.values)
