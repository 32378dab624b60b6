"""What every op promises, tested on each of them alike."""

import dataclasses
import threading

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bitwarp import bucket, gf2, rabin, sfft, vlc
from support import ON_GPU, misaligned, random_bytes, strided

FIELD, WIDE_FIELD = gf2.Field(13), gf2.Field(70)


def sort(keys, payload):
    result = bucket.sort(keys, payload, num_buckets=9, hi=200)
    return result.keys, *result.payloads, result.offsets


def partition(keys, payload):
    ids, counts = bucket.assign(keys, 9)
    result = bucket.partition(ids, payload, num_buckets=9)
    return counts, result.order, *result.payloads, result.offsets


def partition_into(keys, payload):
    ids, counts = bucket.assign(keys, 9)
    out = bucket.Partitioned(
        counts.new_zeros(ids.shape), (payload.new_zeros(payload.shape),), counts.new_zeros(10)
    )
    return bucket.partition_into(out, ids, payload), out.order, *out.payloads, out.offsets


def fingerprints(data, offsets):
    return tuple(rabin.fingerprints(data, offsets, mask_bits=2))


def fingerprints_into(data, offsets):
    out = rabin.Fingerprints(offsets.new_zeros(99), offsets.new_zeros(99), torch.zeros_like(offsets))
    return rabin.fingerprints_into(out, data, offsets, mask_bits=2), *out


def chunk(data, offsets):
    return rabin.chunk(data, window=4, mask_bits=3, min_size=9), rabin.duplicates(data, offsets)


def chunk_into(data, offsets):
    ends, count, firsts = offsets.new_zeros(30), offsets.new_zeros(()), offsets.new_zeros(2)
    status = rabin.chunk_into(ends, count, data, window=4, mask_bits=3, min_size=9)
    return status | rabin.duplicates_into(firsts, data, offsets), ends, count, firsts


def mul(a, b):
    return FIELD.mul(a, b), FIELD.add(FIELD.square(a), FIELD.pow(b, -5)), FIELD.div(a, b), gf2.clmul(a, b)


def fold(a, b):
    field = WIDE_FIELD
    return field.sum(a), field.dot(a, b, 0), field.matmul(a, b.transpose(0, 1)), field.evaluate(a, b[:, 0])


def hashes(key, message):
    return gf2.ghash(key, message, message[:20]), gf2.polyval(key, message, state=key)


def mul_bitsliced(a, b):
    x, y = WIDE_FIELD.bitslice(a), WIDE_FIELD.bitslice(b)
    return WIDE_FIELD.unbitslice(WIDE_FIELD.mul(x, y)), gf2.clmul(x, y).planes


def code(symbols):
    book = vlc.Codebook.from_data(symbols)
    encoded = vlc.encode(symbols, book)
    return encoded.stream, vlc.decode(encoded, book)


def code_into(symbols, counts):
    book = vlc.Codebook.empty(256, device=symbols.device)
    encoded = vlc.Encoded.empty(symbols.shape[0], 0, device=symbols.device)
    encoded, out = (
        dataclasses.replace(encoded, stream=symbols.new_zeros(999)),
        symbols.new_zeros(symbols.shape),
    )
    status = vlc.codebook_into(book, counts) | vlc.encode_into(encoded, symbols, book)
    return status | vlc.decode_into(out, encoded, book), encoded.stream, out


def compress(tensor):
    blobs = vlc.compress({"whole": tensor, "part": tensor[:9]})
    return blobs["whole"], blobs["part"], vlc.decompress(blobs["whole"], out=tensor.new_empty(tensor.shape))


def compress_into(tensor):
    blob, out = tensor.new_zeros(2000, dtype=torch.uint8), tensor.new_zeros(tensor.shape)
    return (
        vlc.compress_into(blob, tensor) | vlc.decompress_into(out, blob),
        vlc.compressed_size(blob),
        blob,
        out,
    )


def fft(x):
    result = sfft.fft(x, 3, "sparse")
    return result.indices, result.values, result.residual


def between_bins(x):
    found = sfft.tones(x, 2, 48000.0, method="sparse")
    return found.frequencies, found.amplitudes, found.phases, sfft.ifft(x, 3, "dense").residual


def fft_auto(x):
    return sfft.fft(x, 3).indices, sfft.fft(x, 1, "sparse").indices


def wide_codebook(symbols):
    counted = vlc.Codebook.from_counts(symbols)
    return counted.codewords, vlc.Codebook.from_data(symbols, alphabet=256).lengths


def rows(device):
    return random_bytes(100, device).int(), torch.randn(100, device=device)


def packets(device):
    return random_bytes(200, device), torch.tensor([0, 90, 200], device=device)


def tones(device):
    spectrum = torch.zeros(1000, dtype=torch.complex64, device=device)
    spectrum[torch.randperm(1000)[:3]] = torch.tensor([1, 2j, 3], device=device)
    return (torch.fft.ifft(spectrum),)


INPUTS = {
    sort: rows,
    partition: rows,
    partition_into: rows,
    fingerprints: packets,
    fingerprints_into: packets,
    chunk: packets,
    chunk_into: packets,
    mul: lambda device: torch.randint(1 << 13, (2, 50), dtype=torch.int16, device=device).unbind(),
    mul_bitsliced: lambda device: torch.randint(1 << 62, (2, 50, 2), device=device).unbind(),
    fold: lambda device: torch.randint(1 << 62, (2, 3, 70, 2), device=device).unbind(),
    hashes: lambda device: (random_bytes(16, device), random_bytes(100, device)),
    code: lambda device: (random_bytes(300, device),),
    code_into: lambda device: (random_bytes(300, device), 1 + random_bytes(256, device).long()),
    compress: lambda device: (torch.randn(300, device=device),),
    compress_into: lambda device: (torch.randn(300, device=device),),
    fft: tones,
    between_bins: tones,
    fft_auto: tones,
    wide_codebook: lambda device: (random_bytes(300, device).int(),),
}
SYNCING = {chunk, partition, fingerprints, code, compress, fft_auto, wide_codebook}

every_job = pytest.mark.parametrize("job", INPUTS, ids=lambda job: job.__name__)
jobs_with_no_sync = pytest.mark.parametrize(
    "job", [j for j in INPUTS if j not in SYNCING], ids=lambda j: j.__name__
)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


class RecordOps(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "bitwarp":
            self.calls[op] = args
        return op(*args, **(kwargs or {}))


def test_every_registered_op_passes_opcheck(fast_device):
    with RecordOps() as record:
        for job, inputs in INPUTS.items():
            job(*inputs(fast_device))
    assert {op.name() for op in record.calls} == {f"bitwarp::{name}" for name in torch.ops.bitwarp}
    for op, args in record.calls.items():
        torch.library.opcheck(op, args)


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
def test_views(fast_device, job, view):
    inputs = INPUTS[job](fast_device)
    assert_same(job(*map(view, inputs)), job(*inputs))


def test_a_buffer_that_overlaps_an_input_is_refused():
    data, offsets = packets("cpu")
    with pytest.raises(ValueError, match="out must not share memory"):
        rabin.fingerprints_into(
            rabin.Fingerprints(*torch.zeros((2, 99), dtype=torch.int64), offsets), data, offsets
        )
    buffer = torch.zeros(999, dtype=torch.uint8)
    with pytest.raises(ValueError, match="out must not share memory"):
        vlc.compress_into(buffer[99:], buffer[:100])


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
@every_job
def test_runs_on_the_current_stream(device, job):
    inputs = INPUTS[job](device)
    expected, late = job(*inputs), [torch.zeros_like(tensor) for tensor in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a launch on any other stream would see zeros
        assert_same(job(*map(torch.Tensor.copy_, late, inputs)), expected)


@pytest.mark.gpu
@every_job
def test_two_threads_at_once(device, job):
    inputs = [INPUTS[job](device) for _ in range(2)]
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
