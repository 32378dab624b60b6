"""The memory that callers hand to the blob calls: outs that overlap or are bases, and blobs on the host."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bitwarp import Status, vlc
from bitwarp.ops.overlaps import overlapping
from support import ROOT, gaussian, strided, uninterpreted

VIEWS = st.tuples(
    st.sampled_from([torch.uint8, torch.int16, torch.int64]),
    st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1, 2, 3, 4, 8, 12, 16])), max_size=3),
    st.integers(0, 20),
)


@settings(max_examples=300)
@given(st.lists(VIEWS, max_size=6))
def test_overlaps_are_those_of_the_bytes(views):
    memory, tensors, marks = torch.zeros(2048, dtype=torch.uint8), [], []
    for dtype, dimensions, offset in views:
        shape, strides = [n for n, _ in dimensions], [step for _, step in dimensions]
        tensors.append(memory.view(dtype).as_strided(shape, strides, offset))
        elements = torch.arange(2048).as_strided(shape, strides, offset).flatten().tolist()
        marks.append({dtype.itemsize * each + byte for each in elements for byte in range(dtype.itemsize)})
    expected = [(i, j) for i, j in itertools.combinations(range(len(views)), 2) if marks[i] & marks[j]]
    assert sorted(overlapping(tensors)) == expected


def test_slices_of_one_cache_are_not_compared_in_pairs(monkeypatch):
    monkeypatch.setattr(np, "shares_memory", None)
    cache = torch.zeros(4, 2, 50, 16)
    assert not list(overlapping([cache[:, half, page] for half in range(2) for page in range(50)]))


@pytest.mark.parametrize("call", [lambda out, blobs: vlc.decompress(blobs, out=out), vlc.decompress_into])
def test_strided_outs_may_interleave_but_not_overlap(fast_device, call):
    cache, values = torch.zeros(6, 6, device=fast_device), torch.randn(2, 6, 3, device=fast_device)
    blobs = vlc.compress(list(values))
    for second in cache[:, 2:5], cache.T[:, :3], cache.view(-1)[:18].view(6, 3):
        with pytest.raises(ValueError, match=r"out\[1\] must not share memory with out\[0\]"):
            call([cache[:, :3], second], blobs)
    assert not cache.any()
    call([cache[:, 0::2], cache[:, 1::2]], blobs)
    assert torch.equal(cache.view(6, 3, 2).permute(2, 0, 1), values)


def test_tied_outs_must_get_the_same_values(fast_device):
    a, out = torch.randn(2, 9, device=fast_device)
    blobs = vlc.compress([a, a + 1])
    with pytest.raises(ValueError, match=r"out\[1\] is tied to out\[0\]"):
        vlc.decompress(blobs, out=[out, out])
    assert vlc.decompress_into([out, out], blobs) == Status.BAD_DATA
    assert vlc.decompress_into([out, out], blobs[1:] * 2) == Status.OK
    assert torch.equal(out, a + 1)


def test_compiled_code_refuses_tied_outs_too(fast_device):
    a, out = torch.randn(9, device=fast_device), torch.zeros(9, device=fast_device)
    fill = torch.compile(
        lambda blobs: vlc.decompress(blobs, out=[out, out]), fullgraph=True, backend="aot_eager"
    )
    fill(vlc.compress([a, a]))
    assert torch.equal(out, a)
    with pytest.raises(RuntimeError):
        fill(vlc.compress([a, a + 1]))


@pytest.mark.parametrize("view", [torch.clone, strided])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.complex128])
@pytest.mark.parametrize("compiles", [False, True])
def test_a_wrong_base_that_is_the_out_stays_whole(fast_device, view, dtype, compiles):
    old = (100 * torch.randn(3, 500, device=fast_device)).to(dtype)
    new = old + 8
    blobs = vlc.compress(list(new), [old[0], old[1], None])
    outs = [view(each) for each in old]

    def step():
        return vlc.decompress_into(outs, blobs, base=[outs[0], outs[1], None])

    if compiles:
        torch.compiler.reset()
        step = torch.compile(step, fullgraph=True, backend="aot_eager")
    outs[1][7] += 64
    before = torch.stack(outs)
    with pytest.raises(ValueError, match=r"base is not the tensor that blob\[1\]"):
        vlc.decompress(blobs, [outs[0], outs[1], None], out=outs)
    assert (step(), torch.equal(torch.stack(outs), before)) == (Status.BAD_DATA, True)
    outs[1].copy_(old[1])
    for status in Status.OK, Status.BAD_DATA:  # the second time, the base has gone
        assert (step(), torch.equal(torch.stack(outs), new)) == (status, True)


def test_an_out_that_lies_in_a_strided_base_stays_whole(fast_device):
    memory = torch.randn(40, device=fast_device)
    blob, before = vlc.compress(memory[::2] + 1, memory[:20]), memory.clone()
    assert vlc.decompress_into(memory[20:], blob, base=memory[::2]) == Status.BAD_DATA
    assert torch.equal(memory, before)


@pytest.mark.parametrize("rows", [range(-2, 3), range(-4, -1), range(8, -10, -3), range(2, 7), range(4, 4)])
def test_a_range_is_its_list(fast_device, rows):
    tensor = torch.randn(9, 5, device=fast_device)
    assert torch.equal(vlc.decompress(vlc.compress(tensor), rows=rows), tensor[list(rows)])


def test_huge_requests_are_refused_under_a_cap():
    program = """
import resource, pytest, torch
from bitwarp import vlc
blob, zeros = vlc.compress(torch.ones(9, 4)), vlc.compress(torch.zeros(1, 1 << 12, dtype=torch.int64))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), -1))
with pytest.raises(ValueError, match="rows must be among the 9 of blob"):
    vlc.decompress(blob, rows=range(10**12))
with pytest.raises(ValueError, match="memory on the host, the default of max_bytes"):
    vlc.decompress(zeros, rows=torch.zeros(1 << 24, dtype=torch.int64))
"""
    subprocess.run([sys.executable, "-c", program], env=uninterpreted(ROOT), check=True, timeout=300)


@pytest.mark.gpu
def test_the_default_limit_on_a_gpu_is_its_memory(device):
    blob = vlc.compress(torch.zeros(1, 1 << 24, device=device))
    with pytest.raises(ValueError, match="memory on cuda:0, the default of max_bytes"):
        vlc.decompress(blob, rows=[0] * 100_000)


@pytest.mark.gpu
def test_a_pinned_blob_outlives_its_last_reference(device):
    tensors = list(gaussian(4, 1 << 18, device=device))
    blobs, outs = [each.cpu() for each in vlc.compress(tensors)], [torch.empty_like(each) for each in tensors]
    vlc.decompress_into(outs[0], blobs[0].pin_memory())
    torch.cuda._sleep(100_000_000)
    statuses = [vlc.decompress_into(out, blob.pin_memory()) for out, blob in zip(outs, blobs, strict=True)]
    assert (sum(statuses), all(map(torch.equal, outs, tensors))) == (0, True)

    size = vlc.compress_bound(tensors[0])
    vlc.compress_into(torch.empty(size, dtype=torch.uint8, pin_memory=True), tensors[0])
    torch.cuda._sleep(100_000_000)
    vlc.compress_into(torch.empty(size, dtype=torch.uint8, pin_memory=True), tensors[0])
    unrelated = [torch.zeros(size, dtype=torch.uint8, pin_memory=True) for _ in range(4)]
    torch.cuda.synchronize()
    assert not any(each.any() for each in unrelated)


@pytest.mark.gpu
def test_the_host_waits_before_it_reads_a_pinned_blob(device):
    tensors = torch.zeros(999, device=device), torch.randn(999, device=device)
    blob = torch.empty(vlc.compress_bound(tensors[0]), dtype=torch.uint8, pin_memory=True)
    sizes, out = [len(vlc.compress(each)) for each in tensors], torch.empty(999)
    for read in [
        lambda i: vlc.compressed_size(blob) == sizes[i],
        lambda i: torch.equal(vlc.decompress(blob[: sizes[i]]), tensors[i].cpu()),
        lambda i: torch.equal(vlc.decompress([blob[: sizes[i]]])[0], tensors[i].cpu()),
        lambda i: vlc.decompress_into(out, blob) == 0 and torch.equal(out, tensors[i].cpu()),
    ]:
        for i in 0, 1:
            torch.cuda._sleep(20_000_000)
            vlc.compress_into(blob, tensors[i])
            assert read(i)


@pytest.mark.gpu
def test_a_blob_may_lie_in_registered_memory(device):
    tensor, runtime = gaussian(9999, device=device), torch.cuda.cudart()
    blob, out = torch.zeros(vlc.compress_bound(tensor), dtype=torch.uint8), torch.empty_like(tensor)
    torch.cuda.check_error(runtime.cudaHostRegister(blob.data_ptr(), blob.nbytes, 0))
    try:
        assert vlc.compress_into(blob, tensor) + vlc.decompress_into(out, blob) == 0
    finally:
        runtime.cudaHostUnregister(blob.data_ptr())
    assert torch.equal(out, tensor)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize("rows", [torch.tensor([1, 2]), np.array([1, 2])])
def test_rows_on_the_host_are_not_frozen_into_a_graph(device, rows):
    tensor = torch.randn(9, 4, device=device)
    blob, out = vlc.compress(tensor), torch.empty_like(tensor[:2])
    assert vlc.decompress_into(out, blob, rows=rows) == 0
    with (
        torch.cuda.graph(torch.cuda.CUDAGraph()),
        pytest.raises(ValueError, match="rows must not be an array"),
    ):
        vlc.decompress_into(out, blob, rows=rows)
    assert torch.equal(out, tensor[1:3])
