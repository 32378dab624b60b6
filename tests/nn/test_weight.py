"""A write to a compressed weight, or a read of it, has the effect that it has on a plain one, or raises."""

import copy
import gc
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import Parameter, functional, init

from bitwarp.ops.nn import links
from support import ON_GPU, bits, compressed, gaussian, small_integers
from weights import BFLOAT16, SHAPE, assert_alike, is_compressed, twins


def set_data(layer, new):
    layer.weight.data = new


def add_to_data(layer, new):
    layer.weight.data += new


def add_to_weight(layer, new):
    layer.weight += new


def swap_data_and_back(layer, new):
    old, layer.weight.data = layer.weight.data, new
    layer.weight.data.add_(1)
    layer.weight.data = old


def write_through_an_older_view(layer, new):
    view = layer.weight.T[3:9]
    layer.weight.copy_(new)
    view.mul_(2)


def write_to_the_data_of_a_view(layer, new):
    layer.weight.detach().data = new  # it only changes what that tensor shows


WRITES = {
    "copy_": lambda layer, new: layer.weight.copy_(new),
    "copy_ that casts and repeats": lambda layer, new: layer.weight.copy_(new[0].float().cpu()),
    "copy_ of a compressed one": lambda layer, new: layer.weight.copy_(compressed(new).weight),
    "data.copy_": lambda layer, new: layer.weight.data.copy_(new),
    "data =": set_data,
    "data +=": add_to_data,
    "+=": add_to_weight,
    "data there and back": swap_data_and_back,
    "data of a view": write_to_the_data_of_a_view,
    "zeros_": lambda layer, new: init.zeros_(layer.weight),
    "xavier": lambda layer, new: init.xavier_uniform_(layer.weight),
    "trunc_normal_": lambda layer, new: init.trunc_normal_(layer.weight),
    "eye_": lambda layer, new: init.eye_(layer.weight),
    "reset_parameters": lambda layer, new: layer.reset_parameters(),
    "mul_": lambda layer, new: layer.weight.mul_(2).sub_(new),
    "addmm_": lambda layer, new: layer.weight.addmm_(new[:, :2], new[:2]),
    "out=": lambda layer, new: torch.add(new, layer.weight, out=layer.weight),
    "foreach": lambda layer, new: torch._foreach_add_([new.clone(), layer.weight], [new, new]),
    "row": lambda layer, new: layer.weight.__setitem__(0, 0),
    "columns": lambda layer, new: layer.weight.data.__setitem__((slice(None), slice(5)), new[:, :5]),
    "mask": lambda layer, new: layer.weight.__setitem__(new > 0, 0),
    "indices": lambda layer, new: layer.weight.__setitem__([3, 1], new[:2]),
    "transpose": lambda layer, new: layer.weight.T[2].fill_(5),
    "chunks": lambda layer, new: torch.add(*layer.weight.chunk(2), out=layer.weight[:32]),
    "flat": lambda layer, new: layer.weight.reshape(-1)[7::3].neg_(),
    "bits": lambda layer, new: layer.weight.view(torch.int16).bitwise_and_(-4),
    "bytes": lambda layer, new: layer.weight.view(torch.uint8)[:, 2::2].zero_(),
    "older view": write_through_an_older_view,
    "no-op casts": lambda layer, new: layer.weight.to(new.device, BFLOAT16).contiguous().add_(1),
    "entry": lambda layer, new: layer.state_dict()["weight"].copy_(new),
    "parameters()": lambda layer, new: next(layer.parameters()).lerp_(new, 0.5),
    "load_state_dict": lambda layer, new: layer.load_state_dict({"weight": new}),
    "a shallow copy": lambda layer, new: copy.copy(layer.weight).data.zero_(),
    "a clone": lambda layer, new: layer.weight.clone().zero_(),
}


def write_to_both(name, plain, layer):
    new, seed = small_integers(*SHAPE).to(plain.weight.device), int(torch.randint(1 << 30, ()))
    for each in plain, layer:
        torch.manual_seed(seed)
        WRITES[name](each, new.clone())


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_reaches_the_layer_in_the_memory_that_it_had(fast_device, name, inference):
    plain, layer = twins(fast_device)
    weight, address = layer.weight, layer.weight.packed.data_ptr()
    with torch.inference_mode(inference):
        write_to_both(name, plain, layer)
    assert_alike(layer, plain)
    assert (layer.weight is weight, weight.packed.data_ptr(), is_compressed(layer)) == (True, address, True)


@settings(max_examples=20)
@given(st.lists(st.sampled_from(sorted(WRITES)), min_size=2, max_size=6))
def test_any_run_of_writes(fast_device, names):
    plain, layer = twins(fast_device)
    entries = [each.state_dict()["weight"] for each in (plain, layer)]
    for name in names:
        write_to_both(name, plain, layer)
    assert_alike(layer, plain)
    if "data there and back" not in names:  # the plain weight shares its old memory again
        assert bits(entries[0]) == bits(entries[1])


@pytest.mark.sanitize
def test_the_kernels_follow_a_write_from_bytes_that_they_were_given_before(device):
    """As a CUDA graph does, which holds their address alone."""
    layer, x = compressed(small_integers(*SHAPE).to(device)), torch.eye(128)[::40].to(device, BFLOAT16)
    given, new = layer.weight.packed.detach(), gaussian(*SHAPE, device=device) * gaussian(128, device=device)
    layer.weight.data = new
    assert torch.equal(torch.ops.bitwarp.nn_linear(x, given, None, 64), new.T[::40])


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [8, 128, 512])
def test_a_captured_graph_computes_with_the_new_values(device, tokens):
    (plain, layer), graph = twins(device), torch.cuda.CUDAGraph()
    x = torch.eye(128, dtype=BFLOAT16, device=device).repeat(4, 1)[:tokens]
    layer(x)
    with torch.cuda.graph(graph):
        y = layer(x)
    for name in WRITES:
        write_to_both(name, plain, layer)
        litter = [torch.full((size,), 7, dtype=torch.uint8, device=device) for size in range(64, 20000, 256)]
        graph.replay()
        assert torch.equal(y, plain(x)), (name, len(litter))


READS = {
    "arithmetic": lambda w: (w * 2 + w.abs()).float().sum(0),
    "product": lambda w: functional.linear(w[:3], w),
    "transpose": lambda w: w.T.contiguous(),
    "pieces": lambda w: torch.cat([w[-1], *w[3:5].unbind(), w.diagonal(), w.flatten()[::99]]),
    "expanded": lambda w: w[None, :, :1].expand(2, -1, 3) + 0,
    "rows": lambda w: functional.embedding(torch.tensor([5, 1], device=w.device), w),
    "like": lambda w: torch.zeros_like(w) + w.new_ones(128),
    "bits": lambda w: w.view(torch.int32)[1:] + 0,
}


@pytest.mark.parametrize("mode", ["eager", "inference", "compiled"])
@pytest.mark.parametrize("name", READS)
def test_a_read_gives_a_plain_result(fast_device, name, mode):
    (plain, layer), read = twins(fast_device), READS[name]
    if mode == "compiled":
        torch.compiler.reset()
        read = torch.compile(read, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    with torch.inference_mode(mode == "inference"):
        got, from_entry = read(layer.weight), read(layer.state_dict()["weight"])
    assert (type(got), bits(got)) == (torch.Tensor, bits(from_entry))
    torch.testing.assert_close(got, READS[name](plain.weight), rtol=0, atol=0)


def test_it_reaches_python_and_numpy(fast_device):
    plain, layer = twins(fast_device)
    assert (layer.weight.tolist(), layer.weight[2, 3].item()) == (plain.weight.tolist(), plain.weight[2, 3])
    assert repr(layer.weight[0, :2]) == f"compressed {plain.weight[0, :2]!r}"
    assert f"{layer.weight[1, 1]:.2f}" == f"{plain.weight[1, 1]:.2f}"
    with pytest.raises(RuntimeError, match="data pointer"):
        torch.Tensor.data_ptr(layer.weight)  # as C++ asks for it
    array = layer.weight.view(torch.int16).numpy(force=True)
    assert (array.tobytes(), array.flags.writeable) == (bits(plain.weight), False)


@pytest.mark.parametrize(
    "call",
    [
        lambda w: w.t_(),
        lambda w: w.resize_(3),
        lambda w: w.set_(w.clone()),
        lambda w: w.new_empty(0).set_(w),
        lambda w: w.apply_(abs),
        lambda w: w.share_memory_(),
        torch.from_dlpack,
        lambda w: setattr(Parameter(w.clone()), "data", w.data),
    ],
)
def test_what_needs_plain_memory_is_refused(fast_device, call):
    plain, layer = twins(fast_device)
    with pytest.raises(TypeError, match="compressed weight"):
        call(layer.weight)
    assert_alike(layer, plain)


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
@pytest.mark.parametrize("storage_of", [lambda w: w.untyped_storage(), lambda w: w.storage()])
def test_a_tensor_on_the_weights_storage_cant_be_read(fast_device, storage_of):
    weight = twins(fast_device)[1].weight
    with pytest.raises(RuntimeError, match="compressed weight"):
        weight.new_empty(0).set_(storage_of(weight), 0, SHAPE, weight.stride()).sum()
    assert weight.untyped_storage() is weight.untyped_storage()
    assert not weight.untyped_storage().is_shared()


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_writes_that_cant_be_kept_are_refused(fast_device):
    plain, layer = twins(fast_device)
    with pytest.raises(ValueError, match="can't change a compressed weight's shape"):
        torch.neg(plain.weight[:3], out=layer.weight)
    torch.compiler.reset()
    with pytest.raises(Exception, match="compiled code can't write to a compressed weight"):
        torch.compile(lambda weight: weight[0].zero_(), fullgraph=True, backend="aot_eager")(layer.weight)
    assert_alike(layer, plain)


@pytest.mark.parametrize("name", ["copy_", "data =", "row", "mul_", "load_state_dict"])
def test_a_write_that_runs_out_of_memory_changes_nothing(fast_device, monkeypatch, name):
    def run_out(weight):
        raise torch.OutOfMemoryError("no room")

    plain, layer = twins(fast_device)
    with monkeypatch.context() as patch:
        patch.setattr(links, "pack_op", run_out)
        with pytest.raises(RuntimeError, match="no room"):
            WRITES[name](layer, plain.weight + 1)
    assert_alike(layer, plain)


@pytest.mark.parametrize("copied", [False, True])
def test_a_write_that_is_interrupted_leaves_old_values_or_new(fast_device, monkeypatch, copied):
    def interrupt(target, source):
        if copied:
            copy_(target, source)
        raise KeyboardInterrupt

    old, new = gaussian(2, *SHAPE, device=fast_device)
    layer, source, copy_ = compressed(old), links.pack(new), torch.Tensor.copy_
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "copy_", interrupt)
        with pytest.raises(KeyboardInterrupt):
            links.overwrite(layer.weight.packed, source)
    del source
    assert bits(layer.weight) == bits(copy.deepcopy(layer).weight) == bits(new if copied else old)


def test_memory_is_freed_at_once(fast_device):
    layer = compressed(gaussian(*SHAPE, device=fast_device))
    gc.disable()
    try:
        first = weakref.ref(links.lists_of(layer.weight.packed))
        layer.weight.mul_(3)
        second = weakref.ref(links.lists_of(layer.weight.packed))
        assert (first(), second() is None) == (None, False)
        del layer
        assert second() is None
    finally:
        gc.enable()


@pytest.mark.gpu
def test_recording_a_stream_is_no_write(device, launches):
    layer = twins(device)[1]
    before = dict(launches)
    layer.weight.record_stream(torch.cuda.Stream())
    assert dict(launches) == before
