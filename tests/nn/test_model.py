"""`compress_model`."""

import copy
import pickle
import weakref

import pytest
import torch
from torch.nn import Embedding, Linear, ModuleDict, Parameter, Sequential, functional
from torch.nn.utils.parametrizations import weight_norm

from bitwarp import nn
from bitwarp.nn.weight import size_of
from bitwarp.ops.nn import links
from support import bits, gaussian

BFLOAT16 = torch.bfloat16


def dense(columns=128, rows=128, kind=Linear):
    return kind(columns, rows, dtype=BFLOAT16)


def chain(layers=4):
    return Sequential(*(dense() for _ in range(layers)), torch.nn.BatchNorm1d(128, dtype=BFLOAT16)).eval()


def weights(model):
    return [(name, bits(tensor)) for name, tensor in model.state_dict().items()]


def test_what_is_converted_and_what_is_left(fast_device):
    class Renamed(Linear):
        pass

    class Scaled(Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    plain = ["plain", "head", "patched", "whole", "part", "left", "right", "twice"]
    model = ModuleDict({name: dense() for name in plain})
    model.update(
        {"renamed": dense(kind=Renamed), "scaled": dense(kind=Scaled), "normed": weight_norm(dense())}
    )
    model.update(
        {"single": Linear(128, 128), "tiny": dense(3, 3), "embedding": Embedding(128, 128, dtype=BFLOAT16)}
    )
    model["clipped"] = Embedding(128, 128, max_norm=1, dtype=BFLOAT16)
    model.to(fast_device)
    model["again"], model["head"].weight = model["twice"], model["embedding"].weight
    model["patched"].forward = functional.relu
    model["part"].weight = Parameter(model["whole"].weight.detach()[64:])
    model["left"].weight, model["right"].weight = map(Parameter, gaussian(2, 128, 128, device=fast_device))
    before = weights(model)

    report = nn.compress_model(model)
    assert report.converted == ["plain", "head", "left", "right", "twice", "renamed", "scaled", "embedding"]
    assert report.skipped == {
        **dict.fromkeys(["whole", "part"], "its weight is tied to another tensor"),
        "patched": "it has its own forward",
        "clipped": "it rewrites its weight in each call",
        "normed": "its weight isn't a plain parameter",
        "single": "its weight is torch.float32",
        "tiny": "its weight doesn't shrink",
    }
    assert sorted(weights(model)) == sorted(before)
    assert (model["again"] is model["twice"], model["head"].weight is model["embedding"].weight) == (
        True,
        True,
    )
    after = sum(size_of(model[name].weight) for name in report.converted if name != "head")
    assert (report.bytes_before, report.bytes_saved) == (7 * 32768, 7 * 32768 - after)
    assert f"\nConverted 8 of 15 layers, from 229,376 bytes to {after:,} (" in str(report)
    assert "\nLeft whole and 1 more: its weight is tied to another tensor.\n" in str(report)
    assert nn.compress_model(model) == report._replace(converted=[], bytes_before=0, bytes_after=0)


def test_the_report_covers_the_whole_model(cpu):
    blocks = [ModuleDict({"attention": dense(), "experts": torch.nn.Module()}) for _ in range(2)]
    for block in blocks:
        block.experts.up = Parameter(gaussian(16, 128, 128))
    model = ModuleDict(
        {"layers": Sequential(*blocks), "embedding": Embedding(999, 128), "head": Linear(128, 999)}
    )
    model.head.weight = model.embedding.weight
    size = sum(each.nbytes for each in model.parameters())
    model.register_buffer("edges", torch.eye(5).to_sparse())
    model["lazy"] = torch.nn.LazyBatchNorm1d(track_running_stats=False)

    report = nn.compress_model(model)
    assert (report.model_bytes_before, report.model_bytes_after) == (
        size + 20,
        size + 20 - report.bytes_saved,
    )
    assert report.skipped["layers.1.experts"] == "its kind of experts is unknown"
    assert report.largest_left == (("layers.*.experts.up", 1 << 20), ("embedding.weight", 999 * 512))
    first, second, *_, last = str(report).splitlines()
    assert (first[-8:], second.endswith("frozen.")) == ("(98.8%).", True)
    assert last == "Still plain: embedding.weight, 511,488 bytes."


@pytest.mark.parametrize(
    ("skip", "left"),
    [
        ("score", ["base.score"]),
        (["base.blocks.1"], ["base.blocks.1.0", "base.blocks.1.1"]),
        (["blocks.*.0", "*core"], ["base.blocks.0.0", "base.blocks.1.0", "base.score", "base.underscore"]),
        (["alias"], ["base.score"]),
    ],
)
def test_modules_can_be_skipped(cpu, skip, left):
    base = ModuleDict({"blocks": Sequential(chain(2), chain(2)), "score": dense(), "underscore": dense()})
    report = nn.compress_model(ModuleDict({"base": base, "alias": base.score}), skip=skip)
    assert (report.skipped, len(report.converted)) == (dict.fromkeys(left, "it is in skip"), 6 - len(left))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_model_comes_back_as_it_was(fast_device, frozen):
    model, x, calls = chain().to(fast_device).requires_grad_(not frozen), gaussian(3, 128).to(fast_device), []
    before, expected, names = weights(model), model(x), [name for name, _ in model.named_parameters()]
    model[0].register_forward_hook(lambda *args: calls.append(1))
    assert len(nn.compress_model(model).converted) == 4
    with torch.inference_mode():
        nn.decompress_model(model)
    assert (weights(model), [name for name, _ in model.named_parameters()]) == (before, names)
    y = model(x)
    assert (torch.equal(y, expected), calls, list(model[0].buffers())) == (True, [1], [])
    assert model[0].weight.requires_grad != frozen
    if not frozen:
        y.sum().backward()
        assert model[0].weight.grad.any()


def test_a_weight_that_was_frozen_after_compressing_stays_so(cpu):
    nn.compress_model(model := chain())
    model[0].requires_grad_(False)
    model[1].weight.requires_grad = False
    model[2].load_state_dict(dense().state_dict(), assign=True)
    for each in copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model:
        nn.decompress_model(each)
        assert [(layer.weight.requires_grad, vars(layer.weight)) for layer in each[:4]] == [
            (trained, {}) for trained in (False, False, True, True)
        ]


@pytest.mark.parametrize("frozen", [False, True])
def test_a_layer_knows_that_it_was_frozen_when_its_weight_is_replaced(cpu, frozen):
    nn.compress_model(layer := dense().requires_grad_(not frozen))
    layer.load_state_dict(dense().state_dict(), assign=True)
    nn.decompress_model(layer)
    assert layer.weight.requires_grad != frozen


def test_a_lone_layer_keeps_its_hooks_and_its_bias_and_frees_its_weight(fast_device):
    layer, calls = dense().to(fast_device), []
    layer.register_forward_hook(lambda *args: calls.append(1))
    bias, memory = layer.bias, weakref.ref(layer.weight.untyped_storage())
    assert nn.compress_model(layer).converted == [""]
    layer(gaussian(128, device=fast_device))
    assert (type(layer), layer.bias is bias, calls, memory()) == (nn.CompressedLinear, True, [1], None)


def test_layers_that_are_trained_beside_frozen_ones_are_left(cpu):
    model = Sequential(dense().requires_grad_(False), dense())
    reasons = {"1": "it is being trained, beside frozen layers"}
    assert nn.compress_model(model)[:2] == (["0"], reasons)
    for again in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert nn.compress_model(again).skipped["1"] == reasons["1"]


class Scaling(Linear):
    scale = 2

    def forward(self, x):
        return self.scale * (x @ self.weight.T)


def test_a_class_that_watches_its_subclasses_gets_none(cpu):
    class Watching(Scaling):
        def __init_subclass__(cls, *, tag):
            cls.tag = tag

    assert nn.compress_model(dense(kind=Watching)).skipped == {"": "its class watches its subclasses"}


def test_a_subclass_keeps_its_name_its_members_and_its_forward(fast_device):
    model, x = Sequential(dense(kind=Scaling)).to(fast_device), gaussian(3, 128, device=fast_device)
    expected, size = model(x), nn.compress_model(model).bytes_after
    for (layer,) in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert (isinstance(layer, Scaling), type(layer).__name__, size_of(layer.weight)) == (
            True,
            "Scaling",
            size,
        )
        torch.testing.assert_close(layer(x), expected)
    nn.decompress_model(model)
    assert (type(model[0]), model[0].weight.requires_grad) == (Scaling, True)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_compressed_copy_counts_as_frozen_if_its_original_was(cpu, frozen):
    model = Sequential(nn.CompressedLinear.from_linear(dense().requires_grad_(not frozen)), dense())
    assert nn.compress_model(model).converted == ([] if frozen else ["1"])


@pytest.mark.gpu
def test_memory_saved_on_the_gpu_goes_back_to_it(device):
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    model = Sequential(*(Linear(4096, 14336, False, device, BFLOAT16) for _ in range(12)))
    report = nn.compress_model(model)
    assert torch.cuda.memory_reserved() - before < 0.75 * report.bytes_before


@pytest.mark.parametrize("training", [False, True])
def test_parents_that_read_the_weight_themselves(fast_device, training):
    plain = torch.nn.TransformerEncoderLayer(128, 2, 256, 0, batch_first=True).to(fast_device, BFLOAT16)
    model, x = copy.deepcopy(plain.train(training)), 50 * gaussian(2, 5, 128, device=fast_device)
    assert nn.compress_model(model).converted == ["self_attn.out_proj", "linear1", "linear2"]
    with torch.set_grad_enabled(training):
        torch.testing.assert_close(model(x), plain(x), rtol=0.02, atol=0.04)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, KeyboardInterrupt])
def test_a_failure_part_way_leaves_a_working_model(fast_device, monkeypatch, error):
    model, x, pack, packed = chain(), gaussian(3, 128), links.pack_op, []
    before, expected = weights(model), model(x)

    def pack_two(weight):
        if len(packed) == 2:
            raise error
        packed.append(weight.device)
        return pack(weight)

    with monkeypatch.context() as patch:
        patch.setattr(links, "pack_op", pack_two)
        with pytest.raises(error):
            nn.compress_model(model, fast_device)
    assert (packed, weights(model)) == ([fast_device] * 2, before)
    torch.testing.assert_close(model(x), expected)
    assert nn.compress_model(model, fast_device).converted == ["2", "3"]
    torch.testing.assert_close(model(x.to(fast_device)).cpu(), expected, rtol=0.02, atol=0.002)


@pytest.mark.gpu
def test_a_model_moves_to_a_gpu_too_small_for_it_and_back_from_one_too_small_for_that(device):
    model = Sequential(*(Linear(4096, 4096, False, "meta") for _ in range(24)))
    for layer in model:
        layer.weight = Parameter(gaussian(4096, 4096, device=device).cpu())
    model.append(torch.nn.LayerNorm(4096, dtype=BFLOAT16)).register_buffer("last", torch.zeros(1 << 28))
    size, first = 24 << 25, bits(model[0].weight)

    def compress_within(limit):
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + limit) / total)
        try:
            return nn.compress_model(model, device)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)

    for limit in size // 4, size * 0.9:  # the second fails on the buffer, once all else has moved
        with pytest.raises(torch.OutOfMemoryError):
            compress_within(limit)
        assert {each.device.type for each in [*model.parameters(), *model.buffers()]} == {"cpu"}
    assert all(type(layer) is nn.CompressedLinear for layer in model[:24])
    del model.last
    compress_within(size * 0.9)
    assert (bits(model[0].weight), model(gaussian(4096, device=device)).isfinite().all()) == (first, True)


@pytest.mark.parametrize("progress", [False, True])
def test_long_work_shows_progress(cpu, monkeypatch, capsys, progress):
    nn.compress_model(chain(), progress=progress)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("bitwarp._progress._QUIET_SECONDS", 0)
    nn.compress_model(chain(), progress=progress)
    assert ("Compressing: 100%" in capsys.readouterr().err) == progress


def test_bad_arguments(cpu):
    with pytest.raises(TypeError, match="model must be of type Module, got OrderedDict"):
        nn.compress_model(chain().state_dict())
    with pytest.raises(ValueError, match="device must name a device"):
        nn.compress_model(chain(), "nowhere")
    with pytest.raises(ValueError, match="device must be the CPU or a CUDA GPU"):
        nn.compress_model(chain(), "meta")
    with pytest.raises(ValueError, match="skip has 'scroe', which matches no module"):
        nn.compress_model(chain(), skip=["scroe"])
    with pytest.raises(TypeError, match="each of skip must be of type str, got Linear"):
        nn.compress_model(model := chain(), skip=[model[0]])
    with pytest.raises(TypeError, match="model must be of type Module"):
        nn.decompress_model(None)
    assert set(nn.compress_model(chain().to("meta")).skipped.values()) == {"its weight is on the meta device"}
