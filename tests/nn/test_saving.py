"""A compressed model's state dict, in the hands of those who save and fill it."""

import copy
import io
import pickletools
import zipfile

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.nn import Linear, Sequential

from bitwarp import nn, vlc
from bitwarp.vlc.distributed import StorageReader, StorageWriter
from support import bits

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def make(device, compress=True):
    model = Sequential(*(Linear(128, 128, device=device, dtype=torch.bfloat16) for _ in range(3)))
    if compress:
        assert len(nn.compress_model(model).converted) == 3
    return model


def values(state):
    return {name: bits(each) for name, each in state.items()}


def assert_compressed(model):
    assert all(layer.nbytes < 0.8 * layer.weight.nbytes for layer in model)


def test_a_state_dict_unpacks_nothing(fast_device, monkeypatch):
    model = make(fast_device)
    monkeypatch.setattr("bitwarp.ops.nn.form.unpack_op", None)
    state = model.state_dict()
    assert {(each.device, each.dtype) for each in state.values()} == {(fast_device, torch.bfloat16)}
    assert state["1.weight"].packed is model[1].weight.packed


@pytest.mark.parametrize("keep_vars", [False, True])
def test_torch_saves_ordinary_tensors(fast_device, keep_vars):
    state, file = make(fast_device).state_dict(keep_vars=keep_vars), io.BytesIO()
    torch.save(state, file)
    with zipfile.ZipFile(file) as archive:
        assert not any(
            "bitwarp" in str(each) for each in pickletools.genops(archive.read("archive/data.pkl"))
        )
    loaded = torch.load(io.BytesIO(file.getvalue()))
    kind = torch.nn.Parameter if keep_vars else torch.Tensor
    assert (values(loaded), {(type(each), each.device) for each in loaded.values()}) == (
        values(state),
        {(kind, fast_device)},
    )


def test_safetensors_saves_ordinary_tensors(fast_device, tmp_path):
    model, other, path = make(fast_device), make(fast_device), tmp_path / "model.safetensors"
    state = model.state_dict()
    for _ in range(2):
        safetensors.torch.save_file(state, path)
        assert values(safetensors.torch.load_file(path)) == values(state)
        model[1].weight.add_(1)
    safetensors.torch.save_model(model, path)
    safetensors.torch.load_model(other, path)
    assert values(other.state_dict()) == values(state)


def test_a_deep_copy_keeps_the_values_of_its_time(fast_device):
    model = make(fast_device)
    best, before = copy.deepcopy(model.state_dict()), values(model.state_dict())
    model[0].weight.zero_()
    model.load_state_dict(best)
    assert values(model.state_dict()) == before


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("compress", [False, True])
def test_our_checkpoints_fill_a_model(fast_device, tmp_path, monkeypatch, compress, large):
    if large:
        monkeypatch.setattr("bitwarp.vlc._checkpoints.batches.BATCH_BYTES", 20_000)
    saved, model, path = make(fast_device, compress).state_dict(), make(fast_device), tmp_path / "run"
    vlc.save(saved, path)
    vlc.load(path, out=model.state_dict())
    assert values(model.state_dict()) == values(vlc.load(path)) == values(saved)
    assert {type(each) for each in vlc.load(path).values()} == {torch.Tensor}
    assert_compressed(model)


def test_a_compressed_model_serves_as_a_base_and_is_updated_from_it(fast_device, tmp_path):
    base, path = make(fast_device), tmp_path / "change"
    model = copy.deepcopy(base)
    model[1].weight[0] = 3
    vlc.save(model.state_dict(), path, base.state_dict())
    assert path.stat().st_size < 10_000
    vlc.load(path, base=base.state_dict(), out=base.state_dict())
    assert values(base.state_dict()) == values(model.state_dict())
    vlc.save(model.state_dict(), path, model.state_dict())  # such a base wouldn't last
    assert values(vlc.load(path)) == values(model.state_dict())


def test_tied_weights_are_saved_once_and_cant_get_different_values(fast_device, tmp_path):
    model, path = make(fast_device), tmp_path / "run"
    vlc.save(model.state_dict(), path)
    model[2].weight = model[0].weight
    with pytest.raises(ValueError, match="must not be tied or overlap"):
        vlc.load(path, out=model.state_dict())
    vlc.save(state := model.state_dict() | {"rows": model[0].weight[3:5]}, path)
    loaded = vlc.load(path)
    assert (loaded["0.weight"] is loaded["2.weight"], values(loaded)) == (True, values(state))


def test_blobs_are_made_from_weights_and_fill_them(fast_device):
    source, model = make(fast_device).state_dict(), make(fast_device)
    vlc.decompress(vlc.compress(source), out=model.state_dict())
    assert values(model.state_dict()) == values(source)
    vlc.decompress(vlc.compress(source["0.weight"]), out=model[1].weight)
    assert vlc.decompress_into(model[2].weight, vlc.compress(source["0.weight"])) == 0
    assert {bits(layer.weight) for layer in model} == {bits(source["0.weight"])}


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(
    ("writer", "reader"), [(StorageWriter, StorageReader), (dcp.FileSystemWriter, dcp.FileSystemReader)]
)
def test_distributed_checkpoints(fast_device, tmp_path, writer, reader, later):
    saved, model = make(fast_device), make(fast_device)
    expected = values(saved.state_dict())
    saving = (dcp.async_save if later else dcp.save)(saved.state_dict(), storage_writer=writer(tmp_path))
    saved[2].weight.zero_()
    if later:
        saving.result()
    dcp.load(model.state_dict(), storage_reader=reader(tmp_path))
    assert values(model.state_dict()) == expected
    assert_compressed(model)


@pytest.mark.parametrize("keep_vars", [False, True])
def test_torchs_stager_takes_the_values(fast_device, keep_vars):
    model, stager = make(fast_device), DefaultStager(StagingOptions(False, False, False, False))
    model[0].weight.data = model[1].weight
    staged, expected = stager.stage(model.state_dict(keep_vars=keep_vars)), values(model.state_dict())
    model[0].weight.zero_()
    stager.close()
    assert values(staged) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_saving_needs_the_gpus_room_for_one_weight(device, tmp_path, save):
    model = Sequential(*(Linear(2048, 2048, False, device, torch.bfloat16) for _ in range(8)))
    nn.compress_model(model)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    save(model.state_dict(), tmp_path / "model")
    assert torch.cuda.max_memory_allocated() - before <= 1.1 * model[0].weight.nbytes
