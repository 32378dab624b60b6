"""What every op promises, tested on each of them alike. `test_huge.py` has the inputs over 2^32 bytes."""

import collections
import copy
import gc
import pickle
import random
import threading

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.errors import InterpreterError

from bitwarp import bucket, clmad, gf2, rabin, vlc
from bitwarp.ops import launch, plans
from bitwarp.triton_kernels.vlc import histogram
from job_inputs import packets, tones
from jobs import INPUTS, SYNCING, fft, fold, mul, mul_bitsliced, sort, transform
from large_jobs import ALL_INPUTS, KERNELS
from support import ON_GPU, bits, by_reference, misaligned, strided

every_job = pytest.mark.parametrize("job", INPUTS, ids=lambda job: job.__name__)
large_jobs_too = pytest.mark.parametrize("job", ALL_INPUTS, ids=lambda job: job.__name__)
jobs_with_no_sync = pytest.mark.parametrize(
    "job", [j for j in INPUTS if j not in SYNCING], ids=lambda j: j.__name__
)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def assert_as_reference(got, job, inputs):
    expected = by_reference(job, *inputs)
    torch.testing.assert_close(
        got, expected, rtol=0, atol=1e-3 if INPUTS[job] is tones else 0, check_device=False
    )


class RecordOps(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "bitwarp":
            self.calls[op] = copy.deepcopy(args), kwargs  # as they are before it writes to them
        return op(*args, **(kwargs or {}))


def test_every_registered_op_passes_opcheck(fast_device):
    with RecordOps() as record:
        for job, inputs in INPUTS.items():
            job(*inputs(fast_device))
        pickle.loads(pickle.dumps(vlc.Codebook([0], [1]).to(fast_device))).to(fast_device)
    assert {op.name() for op in record.calls} == {f"bitwarp::{name}" for name in torch.ops.bitwarp}
    for op, (args, options) in record.calls.items():
        torch.library.opcheck(op, args, options)


@every_job
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_as_one_graph(fast_device, job, dynamic):
    inputs = INPUTS[job](fast_device)
    torch.compiler.reset()
    compiled = torch.compile(
        job, fullgraph=True, dynamic=dynamic, backend="inductor" if ON_GPU else "aot_eager"
    )
    assert_same(compiled(*inputs), job(*inputs))


@every_job
@pytest.mark.parametrize("view", [misaligned, strided])
def test_views(device, job, view):
    inputs = INPUTS[job](device)
    if ON_GPU:
        assert_same(job(*map(view, inputs)), job(*inputs))
    else:  # one run is enough for the interpreter
        assert_as_reference(job(*map(view, inputs)), job, inputs)


@every_job
def test_the_default_device_makes_no_difference(fast_device, job):
    inputs = INPUTS[job](fast_device)
    with torch.device("meta"):
        results = job(*inputs)
    assert_same(results, job(*inputs))


def test_a_buffer_that_overlaps_an_input_is_refused():
    data, offsets = packets("cpu")
    with pytest.raises(ValueError, match="out must not share memory"):
        rabin.fingerprints_into(
            rabin.Fingerprints(*torch.zeros((2, 99), dtype=torch.int64), offsets), data, offsets
        )
    buffer = torch.zeros(999, dtype=torch.uint8)
    with pytest.raises(ValueError, match="out must not share memory"):
        vlc.compress_into(buffer[99:], buffer[:100])


def test_a_buffer_that_overlaps_a_strided_input_is_refused(fast_device):
    code, buffer = gf2.ReedSolomon(2, 1), torch.zeros(400, dtype=torch.uint8, device=fast_device)
    indices = torch.tensor([[2, 0]] * 2, device=fast_device)
    shards = buffer.view(2, 2, 100)[..., :8]
    with pytest.raises(ValueError, match="out must not share memory"):
        code.decode_into(buffer[107:139].view(2, 2, 8), shards, indices)
    assert code.decode_into(buffer[108:140].view(2, 2, 8), shards, indices) == 0  # it lies in a gap


def test_buffers_that_overlap_each_other_are_refused(cpu):
    ids, buffer = torch.tensor([1, 0, 1]), torch.zeros(9, dtype=torch.int64)
    blob, (first, second, offsets) = vlc.compress(ids), buffer.split(3)
    with pytest.raises(ValueError, match="out must not share memory"):
        vlc.decompress([blob, blob], out=[first, buffer[2:5]])
    with pytest.raises(ValueError, match="out must not share memory"):
        bucket.partition_into(bucket.Partitioned(first, (first,), offsets), ids, ids)
    assert bucket.partition_into(bucket.Partitioned(first, (second,), offsets), ids, ids) == 0
    assert buffer.tolist() == [1, 0, 2, 0, 1, 1, 0, 1, 3]  # buffers may touch, and inputs may overlap


def test_a_gradient_is_refused_not_dropped(fast_device):
    (x,) = tones(fast_device)
    x.requires_grad_()
    for call in lambda: fft(x), lambda: sort(x.real.detach(), x.imag):
        with pytest.raises(ValueError, match="must not require grad"):
            call()
        with torch.no_grad():
            assert not any(result.requires_grad for result in call())


@pytest.mark.gpu
@jobs_with_no_sync
def test_graph_capture(device, job):
    inputs = INPUTS[job](device)
    job(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = job(*inputs)
    for _ in range(2):
        for other in INPUTS:  # these would reuse any memory that the graph had failed to keep
            other(*INPUTS[other](device))
        for tensor, fresh in zip(inputs, INPUTS[job](device), strict=True):
            tensor.copy_(fresh)
        graph.replay()
        assert_same(outputs, job(*inputs))


@pytest.mark.gpu
@every_job
def test_compiles_with_cuda_graphs(device, job):
    torch.compiler.reset()
    compiled = torch.compile(job, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        inputs = INPUTS[job](device)
        assert_same(compiled(*inputs), job(*inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("job", KERNELS, ids=lambda job: job.__name__)
def test_a_large_job_takes_its_path_and_leaves_its_inputs(device, launches, job):
    inputs = ALL_INPUTS[job](device)
    copies = [tensor.clone() for tensor in inputs]
    job(*inputs)
    assert KERNELS[job] <= set(+launches)
    assert all(map(torch.equal, inputs, copies))


@pytest.mark.gpu
@large_jobs_too
def test_runs_on_the_current_stream(device, job):
    inputs = ALL_INPUTS[job](device)
    expected, late = job(*inputs), [torch.zeros_like(tensor) for tensor in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a launch on any other stream would see zeros
        assert_same(job(*map(torch.Tensor.copy_, late, inputs)), expected)


@pytest.mark.gpu
@large_jobs_too
def test_two_threads_at_once(device, job):
    inputs = [ALL_INPUTS[job](device) for _ in range(2)]
    expected, results = [job(*args) for args in inputs], [None, None]
    torch.cuda.synchronize()

    def work(i):
        with torch.cuda.stream(torch.cuda.Stream()):
            results[i] = [job(*inputs[i]) for _ in range(20)]

    threads = [threading.Thread(target=work, args=[i]) for i in range(2)]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    torch.cuda.synchronize()
    assert_same(results, [[result] * 20 for result in expected])


@pytest.mark.sanitize
@pytest.mark.skipif(ON_GPU, reason="compute-sanitizer does this on a GPU")
def test_the_interpreter_notices_a_read_past_the_end(device):
    data = torch.zeros(20, dtype=torch.uint8)
    with pytest.raises(InterpreterError, match="bytes past an allocation"):
        launch.Launch(histogram.count_bytes)(1, data, torch.zeros(256, dtype=torch.int64), 32, 1)


def test_fresh_memory_is_poisoned_in_every_test(fast_device):
    assert torch.empty(9, device=fast_device).isnan().all()
    assert (sort(*INPUTS[sort](fast_device))[0].new_empty(9) == 2**31 - 1).all()


@pytest.mark.sanitize
@every_job
def test_agrees_with_the_reference_at_a_ragged_size_and_leaves_its_inputs(device, job):
    size = 70_001 if ON_GPU and job not in (mul, mul_bitsliced, fold, transform) else 2101
    inputs = INPUTS[job](device, size)
    before = list(map(bits, inputs))
    assert_as_reference(results := job(*inputs), job, inputs)
    if ON_GPU:
        with clmad.disabled():
            assert_same(job(*inputs), results)
    assert list(map(bits, inputs)) == before


@pytest.mark.gpu
@every_job
def test_a_thousand_calls_leave_no_memory_and_few_plans_and_kernels(device, job, monkeypatch):
    compiled, bind = {}, launch.Launch._bind

    def noting_bind(self, kernel, num_args):
        compiled[kernel.hash] = kernel.name
        bind(self, kernel, num_args)

    monkeypatch.setattr(launch.Launch, "_bind", noting_bind)
    generator = random.Random(0)
    sizes = [round(100_000 ** generator.random()) for _ in range(100)]
    inputs = [INPUTS[job](device, size) for size in sizes]
    gc.collect()
    before = torch.cuda.memory_allocated()
    for _ in range(10):
        for args in inputs:
            job(*args)
    gc.collect()
    assert torch.cuda.memory_allocated() == before
    assert len(plans._plans) <= 60  # a job has several ops
    assert max(collections.Counter(compiled.values()).values(), default=0) <= 14  # 7 lengths, 2 dtypes


@pytest.mark.parametrize(
    "call", [vlc.compress, vlc.decompress, rabin.chunk, lambda data: rabin.fingerprints(data, data.long())]
)
def test_a_size_that_needs_values_is_refused_on_the_meta_device(call):
    with pytest.raises(ValueError, match="must have values, got a tensor on the meta device"):
        call(torch.ones(200, dtype=torch.uint8, device="meta"))
