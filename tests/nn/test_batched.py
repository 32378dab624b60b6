"""The product for many tokens. The interpreter can't run it, so most of these need Hopper."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp.ops.nn import links
from bitwarp.ops.nn.packing import packed_size
from bitwarp.ops.nn.products import BatchedProduct
from bitwarp.ops.nn.tuning import BATCHINGS, Cut, choose_cut, choose_for_experts
from bitwarp.reference import nn as reference
from support import ON_HOPPER, bits, compressed, gaussian, random_bytes, small_integers

hopper = pytest.mark.skipif(not ON_HOPPER, reason="needs a Hopper GPU")
each_way = pytest.mark.parametrize("transposed", [False, True])


def multiply(x, weight, bias=None, *, batch, transposed, programs=3, most_splits=1):
    cut = Cut(BATCHINGS[batch, transposed], programs, min(most_splits, -(-x.shape[1] // 64)))
    return BatchedProduct(x)(cut, x, links.pack(weight), bias, weight.shape[transposed])


def by_reference(x, weight, bias, transposed):
    operands = x, weight.T if transposed else weight, bias
    return torch.from_numpy(reference.linear(*(each.float().numpy(force=True) for each in operands))).to(
        x.device
    )


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(("batch", "transposed"), BATCHINGS)
def test_each_batching_with_whole_and_split_units(device, batch, transposed):
    weight = gaussian(350, 1100, device=device) * gaussian(1100, device=device)
    x = gaussian(batch + 21, weight.shape[not transposed], device=device)
    bias = gaussian(weight.shape[transposed], device=device) * 1e-3
    exact = by_reference(x, weight, bias, transposed)
    for programs, most_splits in (1, 1), (4, 2), (50, 8):
        y = multiply(
            x, weight, bias, batch=batch, transposed=transposed, programs=programs, most_splits=most_splits
        )
        torch.testing.assert_close(y.double(), exact, rtol=2**-8, atol=1e-5 * float(exact.std()))


@hopper
@each_way
@given(*[st.integers(1, 600)] * 3, st.sampled_from([64, 256]), st.integers(1, 140), st.integers(1, 8))
def test_any_shape_and_cut(device, transposed, tokens, rows, columns, batch, programs, most_splits):
    weight = small_integers(rows, columns).to(device)
    x, bias = (
        small_integers(*each).to(device)
        for each in [(tokens, weight.shape[not transposed]), [weight.shape[transposed]]]
    )
    y = multiply(
        x, weight, bias, batch=batch, transposed=transposed, programs=programs, most_splits=most_splits
    )
    assert bits(y + 0) == bits(by_reference(x, weight, bias, transposed).bfloat16() + 0)


@hopper
@each_way
@pytest.mark.parametrize("batch", [64, 256])
@pytest.mark.parametrize("order", [torch.arange, torch.randperm])
def test_every_bit_pattern_reaches_the_product(device, order, batch, transposed):
    """Each weight that isn't finite has an output of its own, as it would spoil the others of its sum."""
    values = order(1 << 16).to(torch.uint16).view(torch.bfloat16).to(device)
    finite, others = values[values.isfinite()].view(255, 256), values[~values.isfinite()]
    weight = torch.cat([finite, others.diag()])
    x = torch.eye(256, dtype=torch.bfloat16, device=device)
    y = multiply(x, weight.T.contiguous() if transposed else weight, batch=batch, transposed=transposed)
    assert torch.equal(y.T[:255], finite)
    torch.testing.assert_close(y.T[255:].diagonal(), others, rtol=0, atol=0, equal_nan=True)


@hopper
@each_way
def test_bursts_of_outliers(device, transposed):
    weight = gaussian(512, 512, device=device)
    weight[100:170, 60:200] *= 2**-9
    weight[300:310] *= torch.logspace(-30, 30, 512, device=device).bfloat16()
    weight[:, 400:403], weight[448:, :128:2] = 1e4, 0
    y = multiply(torch.eye(512, device=device).bfloat16(), weight, batch=128, transposed=transposed)
    assert torch.equal(y, weight if transposed else weight.T)


@hopper
def test_a_nan_in_the_last_block_stays_in_its_column(device):
    """Transposed, 96 rows are a step and a half."""
    weight, x = small_integers(96, 128).to(device), small_integers(3, 96).to(device)
    weight[70, 5] = torch.inf
    y = multiply(x, weight, batch=64, transposed=True)
    torch.testing.assert_close(y, (x.double() @ weight.double()).bfloat16(), rtol=0, atol=0)


@hopper
@pytest.mark.sanitize
@pytest.mark.racy
@each_way
def test_arbitrary_bytes_stay_inside_their_memory(device, transposed):
    noise = links.link(random_bytes(packed_size(64, 128), device), random_bytes(300 + 64, device))
    x = gaussian(70, 64 if transposed else 128, device=device)
    bounds = noise[4 * 2816 :][:40].view(torch.int32)
    for each in bounds.clone(), torch.tensor([1, 3, 299, 300, 0, 0, 300, 299, 7, 7]):
        bounds.copy_(each)
        y = BatchedProduct(x)(Cut(BATCHINGS[64, transposed], 2, 1), x, noise, None, 128 if transposed else 64)
        assert y.cpu().shape == (70, 128 if transposed else 64)


@hopper
@pytest.mark.parametrize("tokens", [100, 300])
def test_a_layer_and_its_gradient_take_it_in_a_graph(device, launches, tokens):
    """Each kernel's input is written by the one just ahead, and their scratch is the same memory."""
    layers = [compressed(gaussian(4096, 4096, device=device)) for _ in range(3)] * 3

    def run(x, between=tuple):
        y = x = x.detach().requires_grad_()
        for layer in layers:
            y = layer(y)
            between()
        return torch.stack([y.detach(), *torch.autograd.grad(y, x, y)])

    x, graph, stream = gaussian(tokens, 4096, device=device), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run(x)
    with torch.cuda.graph(graph, stream=stream):
        results = run(x)
    assert (launches["multiply_batches"], launches["unpack_weight"]) == (4 * len(layers), 0)
    for _ in range(5):
        x.normal_()
        graph.replay()
        assert bits(results) == bits(run(x, torch.cuda.synchronize))


@given(
    st.integers(1, 5000), st.integers(1, 1 << 17), st.integers(1, 1 << 15), st.booleans(), st.integers(1, 140)
)
def test_no_cut_splits_a_step(tokens, outputs, depth, transposed, multiprocessors):
    sizes = outputs, depth, transposed
    for cut in (
        choose_cut(tokens, *sizes, multiprocessors),
        choose_for_experts(tokens, 8, *sizes, True, multiprocessors),
    ):
        if isinstance(cut, Cut):
            assert 1 <= cut.most_splits <= min(8, -(-depth // 64))
            assert (1 <= cut.programs <= multiprocessors, cut.batching.transposed) == (True, transposed)


def test_each_way_has_its_range_of_tokens():
    chosen = [choose_cut(tokens, 14336, 4096, False, 132) for tokens in (32, 33, 100, 129, 256, 1024, 4096)]
    assert [cut and cut.batching.batch for cut in chosen] == [None, 64, 128, 160, 256, 256, None]
