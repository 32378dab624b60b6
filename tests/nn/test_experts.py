"""`CompressedExperts`, against a plain loop over the experts."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from bitwarp import Status, nn
from bitwarp.nn import CompressedExperts
from bitwarp.ops.nn import links
from bitwarp.ops.nn.experts import experts_op
from bitwarp.ops.nn.form import Form
from bitwarp.ops.nn.tuning import BATCHINGS, TILINGS, Cut
from support import ON_GPU, ON_HOPPER, bits, on_gpu, small_integers


def make(device, experts=3, hidden=64, inner=32, bias=False, **options):
    shapes = {"gate_up": (experts, 2 * inner, hidden), "down": (experts, hidden, inner)}
    shapes |= {f"{name}_bias": shape[:2] for name, shape in shapes.items() if bias}
    plain = {
        name: (torch.randn(shape, device=device) / shape[-1] ** 0.5).bfloat16()
        for name, shape in shapes.items()
    }
    return CompressedExperts.from_weights(**plain, **options), plain


def inputs(layer, tokens, choices):
    experts, hidden, _ = layer.down.shape
    with layer.down.device:
        ids = torch.randint(-1, experts + 1, (tokens, choices))
        return torch.randn(tokens, hidden).bfloat16(), ids, torch.rand(tokens, choices)


def by_loop(x, ids, weights, gate_up, down, gate_up_bias=None, down_bias=None):
    y = torch.zeros_like(x, dtype=torch.float32)
    for i in range(len(down)):
        token, choice = torch.where(ids == i)
        first, second = (None if each is None else each[i].float() for each in (gate_up_bias, down_bias))
        gate, up = functional.linear(x[token].float(), gate_up[i].float(), first).chunk(2, -1)
        result = functional.linear(functional.silu(gate) * up, down[i].float(), second)
        y = y.index_add(0, token, result * weights[token, choice, None])
    return y


def assert_near(got, expected):
    assert got.shape == expected.shape
    assert (got.float() - expected).norm() <= 0.015 * expected.float().norm()


WAYS = [TILINGS[1, 2], *on_gpu(TILINGS[2, 4], TILINGS[4, 16])]
WAYS += [Cut(BATCHINGS[batch, each], 7, 2) for batch in (64, 256) for each in (False, True) if ON_HOPPER]


@pytest.mark.sanitize
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_each_kernel_gives_each_run_its_own_expert(device, monkeypatch, way):
    monkeypatch.setattr("bitwarp.ops.nn.experts.choose_for_experts", lambda *sizes: way)
    transposed = isinstance(way, Cut) and way.batching.transposed
    counts, shape = ([300, 0, 1, 64, 65], (5, 150, 203)) if ON_GPU else ([9, 0, 1], (3, 35, 70))
    weight, (outputs, depth) = small_integers(*shape).to(device), shape[:0:-1] if transposed else shape[1:]
    x = small_integers(sum(counts) + 3, depth).to(device)
    bias = small_integers(len(counts), outputs).to(device)
    offsets = torch.tensor([0, *counts], device=device).cumsum(0)
    packed = links.pack(Form(shape).matrix_of(weight))
    runs = zip(
        x[:-3].double().split(counts), (weight if transposed else weight.mT).double(), bias, strict=True
    )
    expected = functional.pad(torch.cat([rows @ each + own for rows, each, own in runs]), (0, 0, 0, 3))
    assert torch.equal(experts_op(x, packed, bias, offsets, outputs, transposed), expected.bfloat16())


@pytest.mark.sanitize
def test_the_layer_and_its_gradients(anywhere):
    layer, plain = make(anywhere, bias=True)
    (x, ids, weights), results = inputs(layer, 6, 2), []
    biases = [layer.gate_up_bias.requires_grad_(), layer.down_bias.requires_grad_()]
    upstream, wanted = torch.randn_like(x), [x.requires_grad_(), weights.requires_grad_(), *biases]
    for y in layer(x, ids, weights), by_loop(x, ids, weights, plain["gate_up"], plain["down"], *biases):
        results.append([y, *torch.autograd.grad(y, wanted, upstream.to(y.dtype))])
    for got, expected in zip(*results, strict=True):
        assert_near(got, expected)


@given(st.integers(1, 300), st.integers(8, 100), st.integers(8, 50), st.integers(0, 90), st.integers(0, 5))
def test_any_size(fast_device, experts, hidden, inner, tokens, choices):
    layer, plain = make(fast_device, experts, hidden, inner)
    assert [bits(layer.gate_up), bits(layer.down)] == list(map(bits, plain.values()))
    given = inputs(layer, tokens, choices)
    assert_near(layer(*given), by_loop(*given, **plain))


@pytest.mark.parametrize(
    "ids", [[[-1, 3]] * 2, [[1, -1]] * 70, [[2, 2], [0, 2]], []], ids=["none", "one", "twice", "empty"]
)
def test_lopsided_routings(fast_device, ids):
    layer, plain = make(fast_device, bias=True)
    x, _, weights = inputs(layer, len(ids), 2)
    ids = torch.tensor(ids, dtype=torch.int32, device=fast_device).view(-1, 2)
    assert_near(y := layer(x.requires_grad_(), ids, weights), expected := by_loop(x, ids, weights, **plain))
    assert_near(*(torch.autograd.grad(each.sum(), x)[0] for each in (y, expected)))


@pytest.mark.sanitize
@pytest.mark.parametrize("stray", [-2, 4, 1 << 40])
def test_a_stray_id_gives_a_status_and_no_numbers(anywhere, stray):
    layer, status = make(anywhere)[0], torch.ones((), dtype=torch.int32, device=anywhere)
    x, ids, weights = inputs(layer, 2, 2)
    assert (bool(layer(x, ids, weights, status=status).isfinite().all()), int(status)) == (True, 0)
    ids[1, 0] = stray
    assert (bool(layer(x, ids, weights, status=status).isnan().all()), int(status)) == (True, Status.BAD_DATA)
    if x.is_cuda:
        assert layer(x, ids, weights).isnan().all()
    else:
        with pytest.raises(ValueError, match=f"got {stray}"):
            layer(x, ids, weights)


@pytest.mark.parametrize("tokens", on_gpu(1, 64, 700))
def test_one_graph_serves_every_routing_with_the_same_bits(device, tokens):
    layer, plain = make(device, 16, 1024, 384)
    given, graph = inputs(layer, tokens, 4), torch.cuda.CUDAGraph()
    layer(*given)
    with torch.cuda.graph(graph):
        y = layer(*given)
    layer.down.mul_(2)
    for most in 17, 1, 3, 0:
        given[1].random_(-1, most)
        graph.replay()
        assert bits(y) == bits(layer(*given)) == bits(layer(*given))
        assert_near(y, 2 * by_loop(*given, **plain))


@pytest.mark.parametrize("tokens", on_gpu(3, 700))
def test_gradients_have_the_same_bits_each_time(device, tokens):
    layer, plain = make(device, 16, 1024, 384)
    x, ids, weights = inputs(layer, tokens, 4)
    wanted = x.requires_grad_(), weights.requires_grad_()
    torch.use_deterministic_algorithms(False)
    first, second, expected = (
        torch.autograd.grad(y.float().square().sum(), wanted)
        for y in (layer(x, ids, weights), layer(x, ids, weights), by_loop(x, ids, weights, **plain))
    )
    assert list(map(bits, first)) == list(map(bits, second))
    for pair in zip(first, expected, strict=True):
        assert_near(*pair)


def test_it_compiles_as_one_graph(fast_device):
    layer, plain = make(fast_device)
    torch.compiler.reset()
    run = torch.compile(layer, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    for tokens in 2, 5, 9:
        x, ids, weights = inputs(layer, tokens, 2)
        assert_near(y := run(x.requires_grad_(), ids, weights), expected := by_loop(x, ids, weights, **plain))
        assert_near(*(torch.autograd.grad(each.sum(), x)[0] for each in (y, expected)))


def test_forward_mode_and_transforms(fast_device):
    layer, plain = make(fast_device)
    x, ids, weights = inputs(layer, 9, 2)
    ours, theirs = (lambda x: layer(x, ids, weights).float()), (lambda x: by_loop(x, ids, weights, **plain))
    assert_near(*(torch.func.jvp(each, (x,), (x,))[1] for each in (ours, theirs)))
    assert_near(*(torch.func.grad(lambda x, each=each: each(x).sum())(x) for each in (ours, theirs)))


def test_experts_too_small_to_shrink_stay_packed(fast_device):
    layer, assigned = make(fast_device, 2, 8, 8)[0], CompressedExperts(2, 8, 8, device="meta")
    assigned.load_state_dict(layer.state_dict(), assign=True)
    assert layer.nbytes == assigned.nbytes == pickle.loads(pickle.dumps(layer)).nbytes > layer.down.nbytes * 3


def test_a_dropped_choice_adds_nothing_whatever_its_weight(fast_device):
    layer, plain = make(fast_device, bias=True)
    x, ids = inputs(layer, 2, 2)[0], torch.tensor([[0, -1], [1, 3]], device=fast_device)
    weights = torch.tensor([[1, torch.nan]] * 2, device=fast_device)
    assert_near(layer(x, ids, weights), by_loop(x, ids, weights, **plain))


def test_weights_that_no_longer_fit_each_other_are_refused(fast_device):
    layer = make(fast_device)[0]
    layer.down.data = layer.down.data[:2].clone()
    with pytest.raises(
        ValueError, match=r"the experts' weight must have shape \(2, 64, 64\), got \(3, 64, 64\)"
    ):
        layer(*inputs(layer, 2, 2))


def test_a_gating_of_ones_own(fast_device):
    layer, plain = make(fast_device, gating=lambda each: each[:, ::2] * each[:, 1::2])
    x, ones = inputs(layer, 3, 1)[0], torch.ones(3, 1, device=fast_device)
    both = x.float() @ plain["gate_up"][1].float().T
    assert_near(layer(x, ones.long(), ones), both[:, ::2] * both[:, 1::2] @ plain["down"][1].float().T)
    layer.gating = torch.relu
    with pytest.raises(ValueError, match=r"the gating's result must have shape \(3, 32\), got \(3, 64\)"):
        layer(x, ones.long(), ones)


def test_its_weights_behave_as_weights(fast_device):
    layer, plain = make(fast_device, 4, 128, 64)
    given = inputs(layer, 5, 2)
    assert layer.nbytes < 0.71 * sum(each.nbytes for each in plain.values())
    layer.down[1, :, :8], plain["down"][1, :, :8] = 1, 1
    loaded = CompressedExperts(4, 128, 64, device=fast_device)
    loaded.load_state_dict(layer.state_dict())
    for twin in loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), layer.cpu().to(fast_device):
        assert twin.nbytes == layer.nbytes
        assert_near(twin(*given), by_loop(*given, **plain))


@pytest.mark.parametrize("way", [CompressedExperts.requires_grad_, nn.decompress_model])
def test_its_weights_can_be_trained(fast_device, way):
    layer, plain = make(fast_device)
    way(layer)
    given, plain = inputs(layer, 5, 2), [each.requires_grad_() for each in plain.values()]
    layer(*given).sum().backward()
    for weight, expected in zip(
        layer.parameters(), torch.autograd.grad(by_loop(*given, *plain).sum(), plain), strict=True
    ):
        assert_near(weight.grad, expected)


def test_bad_input(fast_device):
    layer, plain = make(fast_device)
    x, ids, weights = inputs(layer, 2, 2)
    layer(x, ids, weights)
    for call, error, message in [
        (lambda: layer(x.float(), ids, weights), TypeError, "x must have dtype torch.bfloat16"),
        (lambda: layer(x[:, :9], ids, weights), ValueError, r"x must have shape \(2, 64\), got \(2, 9\)"),
        (lambda: layer(x, ids[:1], weights), ValueError, r"ids must have shape \(2, 2\), got \(1, 2\)"),
        (lambda: layer(x, weights, weights), TypeError, "ids must have dtype"),
        (lambda: layer(x, ids, weights[:, :1]), ValueError, r"weights must have shape \(2, 2\)"),
        (lambda: layer(x, ids, weights, status=ids), TypeError, "status must have dtype torch.int32"),
        (
            lambda: CompressedExperts.from_weights(plain["down"], plain["down"]),
            ValueError,
            "gate_up must have shape",
        ),
        (
            lambda: CompressedExperts.from_weights(**plain, down_bias=x),
            ValueError,
            "down_bias must have shape",
        ),
        (lambda: CompressedExperts(0, 8, 8), ValueError, "num_experts must be from 1"),
    ]:
        with pytest.raises(error, match=message):
            call()
