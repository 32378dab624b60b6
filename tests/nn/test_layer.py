"""`CompressedLinear`: its product, and its manners as a module."""

import copy
import io
import pickle
import pickletools
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.nn import Linear, Sequential
from torch.nn.functional import linear

from bitwarp.nn import CompressedLinear
from bitwarp.ops.nn.tuning import TILINGS, choose_tiling
from bitwarp.reference import nn as reference
from support import ON_GPU, ROOT, bits, compressed, gaussian, misaligned, on_gpu, small_integers, strided

BFLOAT16 = torch.bfloat16


def pair(device, rows=64, columns=128, bias=True):
    """A plain layer and its compressed copy. Their sums are exact, so they agree to the bit."""
    plain = Linear(columns, rows, bias, device, BFLOAT16)
    with torch.no_grad():
        for parameter in plain.parameters():
            parameter.copy_(small_integers(*parameter.shape))
    layer = CompressedLinear.from_linear(plain)
    assert layer.nbytes < plain.weight.nbytes
    return plain, layer


def assert_as_accurate_as_torch(x, weight, bias):
    exact = linear(x.double(), weight.double(), None if bias is None else bias.double())
    got, theirs = compressed(weight, bias)(x), linear(x, weight, bias)
    assert (got.shape, got.dtype, got.is_contiguous()) == (exact.shape, BFLOAT16, True)
    for norm in 2, torch.inf:
        assert (got - exact).flatten().norm(norm) <= 2 * (theirs - exact).flatten().norm(norm)


def test_the_reference_is_torchs_product():
    x, weight, bias = torch.randn(2, 3, 9).double(), torch.randn(5, 9).double(), torch.randn(5).double()
    assert reference.linear(x.numpy(), weight.numpy(), bias.numpy()) == pytest.approx(
        linear(x, weight, bias).numpy()
    )


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "key", [key if key[1] == 2 or key == (1, 16) else on_gpu((key,))[0] for key in TILINGS], ids=str
)
def test_each_tiling(device, monkeypatch, key):
    monkeypatch.setattr("bitwarp.ops.nn.linear.choose_tiling", lambda *sizes: tiling)
    tiling, (rows, columns) = TILINGS[key], (350, 2500) if ON_GPU else (62, 190)
    weight = gaussian(rows, columns, device=device) * gaussian(columns, device=device)
    x = gaussian(8 * tiling.groups + 3 if ON_GPU or tiling.groups == 1 else 8 * tiling.groups - 3, columns)
    assert_as_accurate_as_torch(x.to(device), weight, gaussian(rows, device=device))


@given(st.integers(60, 64), st.integers(110, 128), st.lists(st.integers(0, 3), max_size=3), st.booleans())
def test_any_shape_and_leading_shape(anywhere, rows, columns, leading, bias):
    plain, layer = pair(anywhere, rows, columns, bias)
    x = small_integers(*leading, columns).to(anywhere)
    assert torch.equal(layer(x), plain(x))


@pytest.mark.parametrize("tokens", [1, 7, 16, 17, 33, 64, 100, 300, 1000])
@pytest.mark.parametrize(
    "shape", on_gpu(((1024, 4096),), ((4096, 14336),), ((14336, 4096),), ((49153, 577),))
)
def test_real_sizes_are_accurate_and_repeatable(device, shape, tokens):
    weight, x = gaussian(*shape, device=device), gaussian(tokens, shape[1], device=device)
    assert_as_accurate_as_torch(x, weight, None)
    layer = compressed(weight)
    assert len({bits(layer(x)) for _ in range(5)}) == 1


@given(st.integers(0, 128), st.integers(1, 1 << 20), st.integers(1, 200))
def test_any_size_has_a_tiling(tokens, rows, multiprocessors):
    assert choose_tiling(tokens, rows, multiprocessors) in TILINGS.values()


def test_many_tokens_go_to_torch(device, launches):
    plain, layer = pair(device)
    x = small_integers(50, 1000, 128).to(device)
    assert torch.equal(layer(x), plain(x))
    assert (launches["unpack_weight"], launches["multiply_packed"]) == (1, 0)


def test_the_product_has_every_weight_and_keeps_nans_to_their_rows(anywhere):
    weight = (gaussian(63, 126) * torch.logspace(-4, 0, 126).bfloat16()).to(anywhere)
    layer, some = compressed(weight), torch.arange(0, 126, 1 if ON_GPU else 17)
    assert torch.equal(layer(torch.eye(126, dtype=BFLOAT16, device=anywhere)[some]), weight.T[some])
    weight[5, 7], weight[62], x = torch.nan, torch.inf, torch.ones(3, 126, dtype=BFLOAT16, device=anywhere)
    x[1, 0] = torch.nan
    got, expected = compressed(weight)(x), linear(x.double(), weight.double())
    assert (bits(got.isnan()), bits(got.isinf())) == (bits(expected.isnan()), bits(expected.isinf()))


@pytest.mark.gpu
def test_a_layer_waits_for_the_one_before(device):
    """Its launch may start early. Each input here is written by the kernel just ahead, over an older one."""
    layers = [compressed(gaussian(2048, 2048, device=device)) for _ in range(3)] * 10
    inputs = gaussian(20, 1, 2048, device=device)

    def run(x, between):
        for layer in layers:
            x = layer(x)
            between()
        return x

    x, graph = inputs[0].clone(), torch.cuda.CUDAGraph()
    run(x, tuple)
    with torch.cuda.graph(graph):
        y = run(x, tuple)
    for each in inputs:
        x.copy_(each)
        graph.replay()
        assert bits(y) == bits(run(each, tuple)) == bits(run(each, torch.cuda.synchronize))


@pytest.mark.parametrize("view", [misaligned, strided, lambda x: x.T.contiguous().T])
def test_views(device, view):
    plain, x = pair(device)[0], small_integers(3, 128).to(device)
    assert torch.equal(
        compressed(view(plain.weight.detach()), strided(plain.bias.detach()))(view(x)), plain(x)
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_pass_through_with_no_plain_weight_kept(fast_device, compiled):
    plain, layer = pair(fast_device)
    torch.compiler.reset()
    run = (
        torch.compile(layer, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
        if compiled
        else layer
    )
    x, saved = small_integers(2, 3, 128).to(fast_device).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        y = run(x)
    assert [each.nbytes for each in saved] == [layer.weight.packed.nbytes]
    upstream = small_integers(2, 3, 64).to(fast_device)
    got = torch.autograd.grad(y, [x, layer.bias], upstream)
    torch.testing.assert_close(got, torch.autograd.grad(plain(x), [x, plain.bias], upstream), rtol=0, atol=0)


@pytest.mark.parametrize("tokens", [1, 100])
def test_a_recorded_result_can_be_changed_in_place_and_differentiated_twice(device, tokens):
    def gradients(run):
        x = small_integers(2, 1, 128).clamp(-1, 1).to(device).repeat(1, tokens, 1).requires_grad_()
        (first,) = torch.autograd.grad(run(x).relu_().square().sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.sum(), x)

    results = []
    for run in pair(device):
        torch.manual_seed(1)
        results.append(gradients(run))
    torch.testing.assert_close(*results)


def test_an_adapter_trains_over_a_layer_from_inference_mode(fast_device):
    with torch.inference_mode():
        layer = compressed(gaussian(64, 128, device=fast_device))
        assert layer(gaussian(128, device=fast_device)).is_inference()
    adapter, x = Linear(128, 128, False, fast_device), torch.randn(8, 128, device=fast_device)
    optimizer, losses = torch.optim.Adam(adapter.parameters(), 0.01), []
    for _ in range(20):
        with torch.autocast(fast_device.type, BFLOAT16):
            losses.append(layer(adapter(x)).square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 5


@pytest.mark.parametrize("given", [torch.float32, torch.float16, BFLOAT16])
@pytest.mark.parametrize("dtype", [torch.float16, BFLOAT16])
def test_autocast(fast_device, given, dtype):
    (plain, layer), x = pair(fast_device), small_integers(3, 128).to(fast_device, given)
    with torch.autocast(fast_device.type, dtype):
        torch.testing.assert_close(layer(x), plain(x), rtol=0, atol=0)


@pytest.mark.parametrize("mode", [None, *on_gpu("reduce-overhead")])
def test_compiles_as_one_graph_for_any_number_of_tokens(fast_device, mode):
    (first, packed), second = pair(fast_device), compressed(small_integers(3, 64).to(fast_device))
    torch.compiler.reset()
    model = Sequential(packed, second)
    run = torch.compile(model, fullgraph=True, **({"mode": mode} if ON_GPU else {"backend": "aot_eager"}))
    for tokens in 1, 2, 2, 2, 9, 1000:
        x = small_integers(tokens, 128).to(fast_device)
        with torch.no_grad():
            assert torch.equal(run(x), second(first(x)))


def test_state_dicts_pass_between_plain_and_compressed(fast_device):
    (plain, layer), (other, _) = pair(fast_device), pair(fast_device)
    model = Sequential(layer)
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    torch.testing.assert_close(layer.state_dict(), plain.state_dict(), rtol=0, atol=0)
    model.load_state_dict(Sequential(copy.deepcopy(other).to("cpu", torch.float32)).state_dict())
    torch.testing.assert_close(layer.state_dict(), other.state_dict(), rtol=0, atol=0)
    assert layer.nbytes < other.weight.nbytes
    assert model.load_state_dict({"0.extra": plain.bias}, strict=False) == (
        ["0.weight", "0.bias"],
        ["0.extra"],
    )
    with pytest.raises(RuntimeError, match=r"size mismatch for weight: .*128, 64"):
        layer.load_state_dict({"weight": plain.weight.T, "bias": plain.bias})


@pytest.mark.parametrize("assign", [False, True])
def test_a_layer_from_the_meta_device_can_be_loaded(fast_device, assign):
    (plain, _), x = pair(fast_device), small_integers(3, 128).to(fast_device)
    with torch.device("meta"):
        layer = CompressedLinear(128, 64)
    assert layer(x.to("meta")).shape == (3, 64)
    layer = layer if assign else layer.to_empty(device=fast_device)
    layer.load_state_dict(plain.state_dict(), assign=assign)
    assert (torch.equal(layer(x), plain(x)), layer.nbytes < plain.weight.nbytes) == (True, True)


def test_copies_are_whole_and_apart(fast_device):
    (plain, layer), x = pair(fast_device), small_integers(3, 128).to(fast_device)
    torch.save(layer.eval(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    twins = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), loaded, layer.to_linear()
    layer.load_state_dict(CompressedLinear(128, 64).state_dict())
    assert not layer(x).any()
    assert all(torch.equal(twin(x), plain(x)) and not twin.training for twin in twins)
    assert {twin.nbytes for twin in twins[:3]} == {CompressedLinear.from_linear(plain).nbytes}


def test_a_pickle_holds_the_plain_weight_and_opens_for_good(cpu):
    plain, layer = pair(cpu)
    pickled = pickle.dumps(layer)
    assert bits(plain.weight) in pickled
    assert "packed" not in [arg for _, arg, _ in pickletools.genops(pickled)]
    saved = torch.load(ROOT / "tests" / "blobs" / "compressed-linear.pt", weights_only=False)
    assert saved(torch.ones(64, dtype=BFLOAT16)).tolist() == [65 * (i % 4) for i in range(32)]


def test_the_layout_cant_be_exported(cpu):
    (plain, layer), x = pair(cpu), small_integers(3, 128)
    with pytest.raises(ValueError, match="can't be exported"):
        torch.export.export(layer, (x,))
    if hasattr(torch.jit, "trace"):  # torch 2.16 has none
        with pytest.raises(ValueError, match="can't be exported"), warnings.catch_warnings(action="ignore"):
            torch.jit.trace(layer, x)
    assert torch.equal(torch.export.export(layer.to_linear(), (x,)).module()(x), plain(x))


def test_moves_between_devices(fast_device):
    (plain, layer), x = pair("cpu"), small_integers(3, 128)
    for place in fast_device, "cpu":
        assert torch.equal(layer.to(place, BFLOAT16)(x.to(place)).cpu(), plain(x))
    assert CompressedLinear.from_linear(plain, device=fast_device).weight.device == fast_device
    assert (layer.to("meta").weight.shape, layer(x.to("meta")).shape) == ((64, 128), (3, 64))


@pytest.mark.parametrize("cast", [Sequential.float, lambda model: model.type(torch.float64)])
def test_a_cast_gives_a_plain_model_that_works(fast_device, cast):
    (first, _), (second, layer) = pair(fast_device, 128), pair(fast_device)
    with pytest.warns(UserWarning, match="back into a plain one"):
        model = cast(Sequential(first, layer))
    x, plain = small_integers(3, 128).to(first.weight), cast(Sequential(first, second))
    assert (type(layer), list(model.state_dict()), list(model.buffers())) == (
        Linear,
        list(plain.state_dict()),
        [],
    )
    assert torch.equal(model(x), plain(x))


def test_forward_mode_and_transforms(fast_device):
    (plain, layer), x = pair(fast_device), small_integers(3, 128).to(fast_device)

    def results(run):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(run(forward_ad.make_dual(x, x))).tangent
        return (
            tangent,
            torch.func.jvp(run, (x,), (x,)),
            torch.func.vmap(torch.func.grad(lambda x: run(x).sum()))(x),
        )

    torch.testing.assert_close(results(layer), results(plain), rtol=0, atol=0)


def test_layers_of_one_shape_can_share_a_compiled_graph(cpu):
    blocks, x = [Sequential(compressed(gaussian(64, 128))) for _ in range(12)], gaussian(3, 128)
    assert len({block[0].nbytes for block in blocks}) > 8  # the most that torch recompiles
    torch.compiler.reset()
    run = torch.compile(lambda block, x: block(x), fullgraph=True, backend="aot_eager")
    assert torch.equal(run(blocks[0], x), blocks[0](x))
    blocks[0][0].weight.data = gaussian(64, 128)
    blocks[1][0].weight.mul_(3)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert all(torch.equal(run(block, x), block(x)) for block in blocks)


def test_repr(cpu):
    layer = CompressedLinear(64, 32, bias=False)
    assert repr(layer) == "CompressedLinear(in_features=64, out_features=32, bias=False, nbytes=2944)"


class Doubling(Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_bad_input_after_good(fast_device):
    layer, x = compressed(gaussian(64, 128, device=fast_device)), gaussian(3, 128, device=fast_device)
    for bad, error, message in [
        (x.float(), TypeError, "input must have dtype torch.bfloat16, got torch.float32"),
        (x.to("meta"), ValueError, f"input must be on {fast_device}, got meta"),
        (x[:, :64].contiguous(), ValueError, r"input must have 128 features, got shape \(3, 64\)"),
        (x[0, 0], ValueError, "input must have at least one dimension"),
        ([1.0], TypeError, "input must be a torch.Tensor, got list"),
    ]:
        layer(x)
        with pytest.raises(error, match=message):
            layer(bad)
    layer.bias = torch.nn.Parameter(x[0, :5].clone())
    with pytest.raises(ValueError, match=r"bias must have shape \(64,\), got \(5,\)"):
        layer(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CompressedLinear.from_linear(Linear(9, 9)), "but its weight is torch.float32"),
        (lambda: CompressedLinear.from_linear(Doubling(9, 9, dtype=BFLOAT16)), "but it has its own forward"),
        (lambda: CompressedLinear.from_linear(torch.nn.ReLU()), "linear must be of type Linear, got ReLU"),
        (lambda: CompressedLinear(64.0, 32), "in_features must be an int"),
    ],
)
def test_wrong_types(cpu, call, message):
    with pytest.raises(TypeError, match=message):
        call()
