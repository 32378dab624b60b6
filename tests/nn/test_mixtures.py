"""transformers' mixtures of experts, and how much of each family of models is compressed."""

import copy
import pickle

import pytest
import torch
import transformers

from bench import generation
from bitwarp import nn
from bitwarp.nn.survey import reasons_to_leave, weights_of
from bitwarp.nn.transformers import BitwarpConfig
from models import distance, language_model, logits

ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
TINY = {
    "mixtral": {"num_local_experts": 4},
    "deepseek_v3": ROUTED
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
}
# The defaults of these configurations are the sizes of real models. The others are from their config.json.
REAL = {
    "mixtral": {},
    "qwen3_moe": {},
    "deepseek_v3": {},
    "glm4_moe": {},
    "llama4_text": {},
    "gpt_oss": {},
    "gpt2": {},
    "falcon": {},
    "llama": {  # Llama 3.2 1B
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "tie_word_embeddings": True,
    },
}


def experts_of(model):
    return model.model.layers[1].mlp.experts


@pytest.mark.parametrize("kind", REAL)
def test_nearly_all_of_each_family_is_taken(kind):
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(kind, **REAL[kind])
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    layers = [model.get_submodule(name) for name, why in reasons_to_leave(model, [], True).items() if not why]
    taken = {each for layer in layers for each in weights_of(layer).values()}
    assert sum(each.nbytes for each in taken) > 0.99 * sum(each.nbytes for each in model.parameters())


@pytest.mark.parametrize("kind", TINY)
def test_experts_run_from_packed_weights_and_drop_tokens(fast_device, monkeypatch, kind):
    model = language_model(kind, **TINY[kind]).to(fast_device)
    for name, parameter in experts_of(model).named_parameters():
        torch.nn.init.normal_(parameter, std=0.1 if "bias" in name else 0.05)
    plain, x = copy.deepcopy(experts_of(model)), torch.randn(3, 128, device=fast_device).bfloat16()
    ids, weights = torch.tensor([[0, 3], [4, 1], [4, 4]], device=fast_device), x[:, :2].abs()
    nn.compress_model(model)
    monkeypatch.setattr("bitwarp.nn.weight.Compressed.new_whole", None)
    got = experts_of(model)(x.requires_grad_(), ids, weights)
    expected = plain(x, ids % 4, weights * (ids < 4))
    assert (distance(got.detach(), expected.detach()) < 0.02, bool(got[2].any())) == (True, False)
    assert distance(*(torch.autograd.grad(each.square().sum(), x)[0] for each in (got, expected))) < 0.03


def test_skipped_experts_and_the_configuration_keep_their_own_function(fast_device):
    model = language_model("mixtral", **TINY["mixtral"]).to(fast_device)
    expected, chosen = logits(model), model.config._experts_implementation
    report = nn.compress_model(model, skip="layers.0.mlp")
    assert ("model.layers.1.mlp.experts" in report.converted, model.config._experts_implementation) == (
        True,
        chosen,
    )
    for each in model, pickle.loads(pickle.dumps(model)):
        assert experts_of(each).config._experts_implementation == "bitwarp"
        assert distance(logits(each), expected) < 0.02
    nn.decompress_model(model)
    assert (experts_of(model).config is model.config, torch.equal(logits(model), expected)) == (True, True)


@pytest.mark.gpu
def test_loading_leaves_no_gaps_between_stacks_of_experts(device):
    with device:
        plain = language_model("mixtral", hidden_size=1024, intermediate_size=2048, num_hidden_layers=1)
    state, config, kind = plain.cpu().state_dict(), plain.config, type(plain)
    config.num_hidden_layers = 48
    state = {name.replace(".0.", f".{i}."): each for i in range(48) for name, each in state.items()}
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    options = {"quantization_config": BitwarpConfig(), "dtype": torch.bfloat16, "device_map": device}
    model = kind.from_pretrained(None, config=config, state_dict=state, **options)
    size, taken = nn.compress_model(model).model_bytes_after, torch.cuda.memory_reserved() - before
    assert taken < 1.05 * size
    assert torch.equal(experts_of(model).down_proj.cpu(), plain.model.layers[0].mlp.experts.down_proj)


def test_the_benchmark_notices_one_block_with_wrong_experts(fast_device):
    model = language_model("qwen3_moe", num_experts=4, **ROUTED).to(fast_device)
    calls = generation._calls_of_experts(model, 8)
    nn.compress_model(model)
    assert generation._distance_of_experts(model, calls) < 0.01
    for wrong in 0, torch.nan:
        experts_of(model).down_proj.data[0] = wrong
        assert not generation._distance_of_experts(model, calls) < 0.1


def test_a_mixture_compiles_as_one_graph(fast_device):
    model = language_model("mixtral", **TINY["mixtral"]).to(fast_device)
    expected = logits(model)
    nn.compress_model(model)
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="aot_eager")
    assert distance(logits(model), expected) < 0.02


def test_new_tokens_can_be_trained(fast_device):
    nn.compress_model(model := language_model(tie_word_embeddings=True).to(fast_device))
    model.resize_token_embeddings(300, mean_resizing=False)
    nn.decompress_model(model)
    assert all(each.requires_grad for each in model.parameters())


def test_a_tied_model_is_saved_as_the_plain_one_is(fast_device, tmp_path):
    model = language_model(tie_word_embeddings=True).to(fast_device)
    model.save_pretrained(tmp_path / "plain")
    assert "lm_head" in nn.compress_model(model).converted
    model.save_pretrained(tmp_path / "compressed")
    assert (
        len({(tmp_path / each / "model.safetensors").read_bytes() for each in ("plain", "compressed")}) == 1
    )
