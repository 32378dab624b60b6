"""Fixed samples of what release 1.2.0 first stored. Each format's own tests open the other samples."""

import io
import pickle
import pickletools

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.nn import Embedding, Linear, ModuleDict

from bitwarp import nn, rabin
from bitwarp.nn.weight import Compressed
from bitwarp.vlc.distributed import StorageReader
from models import language_model, values
from states import assert_same
from support import ROOT

BLOBS = ROOT / "tests" / "blobs"


def pattern(*shape):
    return (torch.arange(np.prod(shape)) % 7 + 1).view(shape).bfloat16()


def layers():
    """One of each kind that needs no other library."""
    model = ModuleDict({"linear": Linear(64, 32, bias=False), "embedding": Embedding(32, 64)})
    for layer in model.values():
        layer.weight.data = pattern(32, 64)
    model["experts"] = nn.CompressedExperts.from_weights(pattern(2, 16, 8), pattern(2, 8, 8))
    return model, nn.compress_model(model)


def outputs(model):
    ids, x = torch.tensor([[1, 0]]), pattern(1, 64)
    return model["linear"](x), model["embedding"](ids), model["experts"](x[:, :8], ids, x[:, :2])


def are_compressed(model):
    return {isinstance(each, Compressed) for each in model.parameters()}


def test_pickled_layers_open_for_good(cpu):
    saved, (fresh, _) = torch.load(BLOBS / "v1.2-layers.pt", weights_only=False), layers()
    assert (values(saved), are_compressed(saved)) == (values(fresh), {True})
    assert_same(outputs(saved), outputs(fresh))
    nn.decompress_model(saved)
    assert (type(saved["linear"]), type(saved["embedding"])) == (Linear, Embedding)


def test_layers_in_torchs_oldest_format_keep_their_values(cpu):
    torch.save(model := layers()[0], file := io.BytesIO(), _use_new_zipfile_serialization=False)
    with pytest.warns(UserWarning, match="load plain: call compress_model"):
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert (values(loaded), are_compressed(loaded)) == (values(model), {False})
    nn.compress_model(loaded)
    assert (values(loaded), are_compressed(loaded)) == (values(model), {True})
    assert_same(outputs(loaded), outputs(model))


def test_an_index_refuses_torchs_oldest_format(cpu):
    with pytest.raises(ValueError, match="_use_new_zipfile_serialization=False"):
        torch.save(rabin.Index(cpu), io.BytesIO(), _use_new_zipfile_serialization=False)


def test_a_pickled_mixture_holds_the_released_names(cpu):
    """These must stay where they are. A sample would also depend on transformers' own classes."""
    nn.compress_model(model := language_model("mixtral", num_local_experts=2))
    found = {arg for _, arg, _ in pickletools.genops(pickle.dumps(model, 2)) if isinstance(arg, str)}
    assert {each for each in found if each.startswith("bitwarp.")} == {
        "bitwarp.nn CompressedLinear",
        "bitwarp.nn.holder Foreign",
        "bitwarp.nn.holder new_holder",
        "bitwarp.nn.registry RegisteredExperts",
        "bitwarp.nn.registry _Choosing",
    }


def results_with_new_fields():
    data, offsets = torch.arange(9, dtype=torch.uint8), torch.tensor([0, 4, 9])
    return (
        rabin.Capture(data, offsets, torch.tensor([1, 3]), {"udp": 1}, 0, torch.tensor([5, -(2**63)])),
        nn.Report(["a"], {"b": "it is tied"}, 100, 70, 90, (("b.weight", 20),)),
    )


def test_results_with_new_fields_open_for_good():
    assert_same(torch.load(BLOBS / "v1.2-results.pt"), results_with_new_fields())


def sharded_state():
    """The planner that saved it gave the bytes of `own` as they are."""
    return {"weight": pattern(3, 5), "more": (np.arange(3), {1}, 2j), "own": b"a planner's bytes"}


def test_a_sharded_folder_of_version_2_opens_for_good(cpu):
    class Loader(dcp.DefaultLoadPlanner):
        def load_bytes(self, item, value):
            state["own"] = value.read()

    state, reader = {"weight": torch.zeros(3, 5).bfloat16(), "more": 0}, StorageReader(BLOBS / "sharded-v2")
    dcp.load(state, storage_reader=reader)
    dcp.load({"own": 0}, storage_reader=reader, planner=Loader())
    assert_same(state, sharded_state())
