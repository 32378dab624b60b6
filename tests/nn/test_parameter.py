"""A compressed weight as a parameter: it keeps its identity, its ties and its hooks, and it trains."""

import copy
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch.nn import Embedding, Linear, Parameter, Sequential
from torch.utils.flop_counter import FlopCounterMode

from bitwarp import nn
from bitwarp.ops.nn import links
from support import bits, compressed, gaussian, small_integers
from weights import BFLOAT16, SHAPE, assert_alike, is_compressed, twins


def test_a_backward_pass_sees_that_the_weight_has_changed(fast_device):
    layer, x = twins(fast_device)[1], small_integers(3, 128).to(fast_device).requires_grad_()
    y = layer(x).sum()
    layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_a_hooks_copy_of_the_saved_weight_outlives_the_layer(fast_device):
    weight, x = gaussian(*SHAPE, device=fast_device), gaussian(128, device=fast_device).requires_grad_()
    layer = compressed(weight)
    lists = weakref.ref(links.lists_of(layer.weight.packed))
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda each: each):
        y = layer(x)[5]
    del layer
    assert lists() is not None
    assert torch.equal(torch.autograd.grad(y, x)[0], weight[5])


def test_it_is_a_frozen_parameter_of_a_linear_layer(fast_device):
    layer = twins(fast_device)[1]
    assert (isinstance(layer, Linear), isinstance(layer.weight, Parameter)) == (True, True)
    assert (dict(layer.named_parameters()).keys(), list(layer.buffers())) == ({"weight"}, [])
    assert (layer.weight.shape, layer.weight.dtype, layer.weight.requires_grad) == (SHAPE, BFLOAT16, False)


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_it_trains_once_it_is_unfrozen(fast_device, options):
    pair, x = twins(fast_device), small_integers(5, 128).to(fast_device)
    before = bits(pair[0].weight)
    for each in pair:
        optimizer = torch.optim.AdamW(each.requires_grad_().parameters(), 0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    assert (bits(pair[0].weight) != before, is_compressed(pair[1])) == (True, True)
    torch.testing.assert_close(pair[1].weight.clone(), pair[0].weight)


def test_an_assigned_weight_is_the_layers_own(fast_device):
    (plain, layer), table = twins(fast_device), Embedding(*SHAPE, device=fast_device, dtype=BFLOAT16)
    layer.weight = old = layer.weight
    layer.weight = table.weight.requires_grad_(False)
    table.weight.data.fill_(2)
    assert (layer.weight is table.weight, layer(torch.ones_like(old[0])).tolist()) == (True, [256] * 64)
    assert nn.compress_model(Sequential(table, layer), skip="0").skipped == {
        "0": "it is in skip",
        "1": "its weight is tied to another tensor",
    }
    assert (nn.compress_model(layer).converted, is_compressed(layer)) == ([""], True)
    layer.weight = old
    assert_alike(layer, plain)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_tied_layers_stay_tied(fast_device, clone):
    model = Sequential(twins(fast_device)[1], twins(fast_device)[1])
    model[1].weight = model[0].weight
    model[0].weight.note = 7
    twin = clone(model)
    assert (twin[0].weight is twin[1].weight, is_compressed(twin[1]), twin[0].weight.note) == (True, True, 7)
    nn.decompress_model(twin)
    assert (twin[0].weight is twin[1].weight, type(twin[1].weight)) == (True, Parameter)


@pytest.mark.parametrize("new", [lambda w: w.float(), lambda w: w.repeat(2, 1), lambda w: w.T.contiguous().T])
def test_data_may_be_of_another_kind(fast_device, new):
    plain, layer = twins(fast_device)
    weight = layer.weight
    for each in plain, layer:
        each.weight.data = new(each.weight.data)
    assert (layer.weight is weight, isinstance(weight, Parameter)) == (True, True)
    assert_alike(layer, plain)


def test_a_part_of_a_flat_buffer_is_shared(fast_device):
    (plain, layer), flat = twins(fast_device), small_integers(2 * 64 * 128).to(fast_device)
    for each in plain, layer:
        each.weight.data = flat[: 64 * 128].view(SHAPE)
    flat.data.add_(1)
    layer.weight[3] = 2
    assert_alike(layer, plain)


@pytest.mark.parametrize("rows", [64, 96])
@pytest.mark.parametrize("kind", [torch.clone, lambda new: compressed(new).weight], ids=["plain", "packed"])
def test_a_write_to_what_became_its_data_is_never_missed(fast_device, rows, kind):
    (plain, layer), new = twins(fast_device), kind(small_integers(rows, 128).to(fast_device))
    layer.weight.data = new
    entry = layer.state_dict()["weight"]
    new[3] += 1
    for use in (
        lambda: layer(plain.weight),
        lambda: plain.weight @ layer.weight.T,
        lambda: torch.cat([entry, entry]),
        lambda: copy.deepcopy(layer),
        lambda: pickle.dumps(layer),
        layer.state_dict,
    ):
        with pytest.raises(RuntimeError, match="written to after it became a compressed weight's data"):
            use()
    layer.weight.data, plain.weight.data = new, new.clone()
    assert_alike(layer, plain)
    assert is_compressed(layer)


def test_it_keeps_none_of_the_memory_that_was_its_data(fast_device):
    layer, new = twins(fast_device)[1], small_integers(*SHAPE).to(fast_device)
    layer.weight.data, memory = new, weakref.ref(new.untyped_storage())
    del new
    assert memory() is None


@pytest.mark.filterwarnings("ignore:a cast turns")
@pytest.mark.parametrize("change", [nn.decompress_model, Linear.float, Linear.cpu])
def test_an_optimizer_keeps_its_hold_even_after_compiling(fast_device, change):
    layer, x = twins(fast_device)[1].requires_grad_(), small_integers(3, 128).to(fast_device)
    optimizer, before = torch.optim.SGD(layer.parameters(), 1), layer.weight.tolist()
    torch.compiler.reset()
    torch.compile(layer, fullgraph=True, backend="aot_eager")(x).sum().backward()
    change(layer)
    layer(x.to(layer.weight)).sum().backward()
    optimizer.step()
    assert layer.weight.tolist() == (torch.tensor(before) - 2 * x.sum(0).cpu()).tolist()


@pytest.mark.filterwarnings("ignore:a cast turns")
@pytest.mark.parametrize("change", [nn.decompress_model, Linear.float, Linear.cpu, nn.compress_model])
def test_an_optimizer_and_hooks_from_before_compressing_go_on(fast_device, change):
    layer, calls = twins(fast_device)[0].requires_grad_(), []
    (weight,) = torch.optim.SGD(layer.parameters(), 1).param_groups[0]["params"]
    weight.register_hook(lambda gradient: calls.append("before"))
    weight.register_post_accumulate_grad_hook(lambda weight: calls.append("after"))
    nn.compress_model(layer)
    change(layer.requires_grad_())
    layer(torch.ones(128).to(weight)).sum().backward()
    assert (layer.weight is weight, calls, weight.grad.unique().tolist()) == (True, ["before", "after"], [1])


def test_a_gradient_for_a_weight_that_is_gone_is_refused(fast_device):
    layer = twins(fast_device)[1].requires_grad_()
    y = layer(gaussian(128, device=fast_device)).sum()
    nn.decompress_model(layer)
    with pytest.raises(RuntimeError, match="between a forward and a backward pass"):
        y.backward()


def test_pointers_tell_weights_apart_and_lead_nowhere(fast_device):
    first, second = (twins(fast_device)[1].weight for _ in range(2))
    pointers = [each.data_ptr() for each in (first, first.data, second, first[1])]
    assert (len(set(pointers)), pointers[0] != pointers[2], list(map(int, pointers))) == (3, True, [0] * 4)


def test_another_process_gets_a_plain_copy_on_the_same_device(fast_device, monkeypatch):
    plain, layer = twins(fast_device)
    monkeypatch.setitem(
        ForkingPickler._extra_reducers, Parameter, lambda each: (tuple, ([str(each.device), bits(each)],))
    )
    assert pickle.loads(ForkingPickler.dumps(layer.weight)) == (str(fast_device), bits(plain.weight))


def test_other_tensors_data_can_still_be_set_under_a_mode():
    with torch.inference_mode(), FlopCounterMode(display=False):
        assert Linear(2, 2).half().weight.dtype == torch.float16
