"""`BitwarpConfig`: loading into compressed layers, and published folders."""

import copy
import json
import shutil
import subprocess
import sys

import peft
import pytest
import safetensors.torch
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from bitwarp import nn, vlc
from bitwarp.nn.transformers import BitwarpConfig
from bitwarp.ops.nn import links
from models import compressed_names, distance, language_model, logits, values
from support import ON_GPU, ROOT, bits, uninterpreted

ROUNDING = 0.02
ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
KINDS = {
    "llama": ({}, 16),
    "qwen3": ({"tie_word_embeddings": True, "head_dim": 32}, 16),
    "mixtral": ({"num_local_experts": 4}, 12),  # its checkpoints have other names and layouts than its model
    "gpt_neox": ({}, 10),
    "gpt2": ({}, 11),
    "falcon": ({}, 10),
    "qwen3_moe": (ROUTED | {"num_experts": 4}, 12),
    "glm4_moe": (ROUTED | {"n_routed_experts": 4, "head_dim": 32}, 17),
    "gpt_oss": ({"num_local_experts": 4, "num_experts_per_tok": 2}, 12),
    "llama4_text": ({"num_local_experts": 4, "intermediate_size_mlp": 128, "head_dim": 32}, 18),
}


def load(folder, device, kind=AutoModelForCausalLM, **options):
    return kind.from_pretrained(folder, **{"device_map": device} | options)


def compressing(folder, device, **options):
    return load(folder, device, **{"quantization_config": BitwarpConfig()} | options)


def tensors_in(folder):
    return {
        k: v for path in folder.glob("*.safetensors") for k, v in safetensors.torch.load_file(path).items()
    }


@pytest.fixture
def plain(tmp_path):
    language_model().save_pretrained(tmp_path / "plain")
    return tmp_path / "plain"


@pytest.fixture
def published(plain, fast_device, tmp_path):
    compressing(plain, fast_device).save_pretrained(tmp_path / "published", max_shard_size="200KB")
    return tmp_path / "published"


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_is_loaded_published_and_opened(fast_device, tmp_path, kind):
    (options, count), folders = KINDS[kind], [tmp_path / name for name in "abcd"]
    (original := language_model(kind, **options)).save_pretrained(folders[0])
    model = compressing(folders[0], fast_device)
    for folder in folders[1:3]:
        assert (values(model), len(compressed_names(model))) == (values(original), count)
        assert distance(logits(model), logits(original)) < ROUNDING
        model.save_pretrained(folder, max_shard_size="200KB")
        stored = {name: bits(vlc.decompress(blob)) for name, blob in tensors_in(folder).items()}
        assert stored == {name: bits(each) for name, each in tensors_in(folders[0]).items()}
        model = load(folder, fast_device)
    nn.decompress_model(model)
    model.save_pretrained(folders[3])
    for name in "config.json", "model.safetensors":
        assert (folders[3] / name).read_bytes() == (folders[0] / name).read_bytes()


def test_a_folder_of_version_1_opens_for_good(fast_device):
    model = load(ROOT / "tests" / "blobs" / "model-v1", fast_device)
    assert "model.layers.0.mlp.up_proj" in compressed_names(model)
    for i, (_, tensor) in enumerate(sorted(model.state_dict().items())):
        expected = (torch.arange(tensor.numel()) + i) % 7 + 1
        assert tensor.flatten().tolist() == expected.tolist()


def test_a_merged_adapter_is_published(published, fast_device, tmp_path):
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    tuned = peft.get_peft_model(load(published, fast_device), config)
    expected = logits(tuned)
    tuned.save_pretrained(tmp_path / "adapter")
    for model in load(tmp_path / "adapter", fast_device), load(published, fast_device):
        if not hasattr(model, "peft_config"):
            model.load_adapter(tmp_path / "adapter")
        assert distance(logits(model), expected) < ROUNDING
    model.save_pretrained(tmp_path / "again")
    assert tensors_in(tmp_path / "again").keys() == tensors_in(tmp_path / "adapter").keys()
    tuned.merge_and_unload(safe_merge=True).save_pretrained(published)  # over the folder that it came from
    assert distance(logits(load(published, fast_device)), expected) < ROUNDING


@pytest.mark.parametrize("source", ["plain", "published"])
def test_a_new_head_is_plain_and_trained(request, fast_device, source):
    options = {"kind": AutoModelForSequenceClassification, "num_labels": 128}
    model = (compressing if source == "plain" else load)(
        request.getfixturevalue(source), fast_device, **options
    )
    assert (len(compressed_names(model)), model.score.weight.requires_grad) == (15, True)
    assert 0.015 < model.score.weight.std() < 0.025


@pytest.mark.parametrize("source", ["plain", "published"])
def test_a_wrong_shape_is_refused(request, fast_device, source):
    with pytest.raises((RuntimeError, ValueError), match=r"mismatched_sizes|must have shape"):
        (compressing if source == "plain" else load)(
            request.getfixturevalue(source), fast_device, vocab_size=288
        )


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("source", ["plain", "published"])
def test_a_model_that_is_partly_on_disk(fast_device, tmp_path, source, tied):
    (original := language_model(tie_word_embeddings=tied)).save_pretrained(folder := tmp_path / "plain")
    if source == "published":
        compressing(folder, fast_device).save_pretrained(folder := tmp_path / "published")
    places = {"model.layers.0": 0 if ON_GPU else "cpu", "model.norm": "cpu", "model.rotary_emb": "cpu"}
    places |= dict.fromkeys(["model.embed_tokens", "model.layers.1", "lm_head"], "disk")
    model = (compressing if source == "plain" else load)(folder, places, offload_folder=tmp_path / "offload")
    assert (len(compressed_names(model)), distance(logits(model), logits(original)) < ROUNDING) == (7, True)
    model.save_pretrained(tmp_path / "again")
    assert values(load(tmp_path / "again", fast_device)) == values(original)


def test_a_device_map_counts_the_compressed_sizes(fast_device, tmp_path):
    (original := language_model(num_hidden_layers=8)).save_pretrained(tmp_path)
    room = {0 if ON_GPU else "cpu": int(0.88 * original.get_memory_footprint())}
    model = compressing(tmp_path, "auto", max_memory=room)
    assert len(compressed_names(model)) == 58
    assert {each.device for each in model.parameters()} == {fast_device}


def test_options(plain, published, fast_device):
    model = compressing(plain, fast_device, quantization_config=BitwarpConfig(skip=["mlp", "lm_head"]))
    assert len(compressed_names(model)) == len(compressed_names(copy.deepcopy(model))) == 9
    assert model.config._attn_implementation == load(published, fast_device).config._attn_implementation
    assert load(published, fast_device, attn_implementation="eager").config._attn_implementation == "eager"
    expected = values(load(plain, fast_device, dtype=torch.float32))
    assert values(load(published, fast_device, dtype=torch.float32)) == expected
    assert (model.dequantize() is model, compressed_names(model), model.is_quantized) == (True, [], False)
    assert model.model.rotary_emb.inv_freq.dtype == torch.float32
    with pytest.raises(ValueError, match=r"got torch.float32; pass dtype=torch.bfloat16"):
        compressing(plain, fast_device, dtype=torch.float32)
    with pytest.raises(ValueError, match="skip has 'scroe'"):
        compressing(plain, fast_device, quantization_config=BitwarpConfig(skip="scroe"))
    with pytest.raises(TypeError, match="each of skip must be of type str"):
        BitwarpConfig(skip=[3])


def test_a_given_state_dict_is_what_is_saved(plain, fast_device, tmp_path):
    other = language_model(seed=1)
    compressing(plain, fast_device).save_pretrained(tmp_path / "other", state_dict=other.state_dict())
    assert values(load(tmp_path / "other", fast_device)) == values(other)


def test_a_stored_skip_may_name_a_head_that_is_left_off(plain, fast_device, tmp_path):
    model = compressing(plain, fast_device, quantization_config=BitwarpConfig(skip=["lm_head", "mlp"]))
    model.save_pretrained(tmp_path / "some")
    body = load(tmp_path / "some", fast_device, transformers.AutoModel)
    assert (values(body), len(compressed_names(body))) == (values(model.model), 9)


def test_a_part_that_is_saved_alone_opens(published, fast_device, tmp_path):
    (model := load(published, fast_device)).save_pretrained(tmp_path / "whole")
    model.model.save_pretrained(tmp_path / "part")
    part = load(tmp_path / "part", fast_device, transformers.AutoModel)
    assert (values(part), len(compressed_names(part))) == (values(model.model), 15)


def test_one_tower_of_a_published_model_opens(fast_device, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPConfig(
        text_config=sizes | {"vocab_size": 99}, vision_config=sizes | {"image_size": 32}
    )
    transformers.AutoModel.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path / "a")
    compressing(tmp_path / "a", fast_device, kind=transformers.CLIPModel).save_pretrained(tmp_path / "b")
    for kind in transformers.CLIPModel, transformers.CLIPVisionModel, transformers.CLIPTextModel:
        original, model = (load(tmp_path / name, fast_device, kind) for name in "ab")
        assert (values(model), len(compressed_names(model)) >= 6) == (values(original), True)
    nn.decompress_model(model := load(tmp_path / "b", fast_device, transformers.CLIPModel))
    assert "bitwarp" not in model.config.to_json_string()


def test_a_stale_plain_file_is_named(plain, published, fast_device):
    shutil.copy(plain / "model.safetensors", published)
    with pytest.raises(ValueError, match=r"model\.safetensors' is plain, and hides the shards"):
        load(published, fast_device)


def test_the_trainer_refuses_to_train_the_rest_alone(plain, fast_device, tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], use_cpu=not ON_GPU)
    with pytest.raises(ValueError, match="attach trainable adapters"):
        transformers.Trainer(compressing(plain, fast_device), arguments)


def test_a_published_folder_needs_bitwarp(published):
    program = """
import sys, transformers
for options in {}, {"ignore_mismatched_sizes": True}, {"attn_implementation": "eager"}:
    try:
        transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], **options)
    except (ValueError, RuntimeError) as error:
        print("refused:", "Import bitwarp.nn.transformers" in str(error))
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program, published], env=uninterpreted(ROOT), text=True
    )
    assert printed.splitlines() == ["refused: True", "refused: True", "refused: False"]


def flip(share):
    def damage(path):
        data = bytearray(path.read_bytes())
        data[int(share * (len(data) - 1))] ^= 4
        path.write_bytes(data)

    return damage


def replace(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new))


def take_from_another_save(path):
    model = load(path.parent, "cpu")
    model.model.norm.weight.data += 1
    model.save_pretrained(other := path.parent.with_name("other"), max_shard_size="200KB")
    shutil.copy(other / path.name, path)


@pytest.mark.parametrize(
    "damage",
    [
        *map(flip, [0, 0.001, 0.3, 0.9]),
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        replace(b'\\"version\\":1', b'\\"version\\":2'),
        replace(b"bitwarp.model", b"bitwarp.other"),
        replace(b'"U8"', b'"I8"'),
        take_from_another_save,
    ],
)
def test_a_bad_shard_is_refused_by_name(published, fast_device, damage):
    damage(shard := sorted(published.glob("*.safetensors"))[1])
    with pytest.raises((ValueError, FileNotFoundError), match=shard.name):
        load(published, fast_device)


def test_a_shard_that_the_index_lacks_is_missed(published, fast_device):
    index = json.loads((path := published / "model.safetensors.index.json").read_text())
    dropped = index["weight_map"]["model.norm.weight"]
    index["weight_map"] = {name: file for name, file in index["weight_map"].items() if file != dropped}
    path.write_text(json.dumps(index))
    with pytest.raises(ValueError, match=r"the shard that holds '.*weight' is missing"):
        load(published, fast_device)


@pytest.mark.parametrize("source", ["plain", "published"])
def test_running_out_of_memory_gives_no_model(request, fast_device, monkeypatch, source):
    def run_out(weight, pack=links.pack_op):
        pack(weight)
        raise torch.OutOfMemoryError("no room")

    folder = request.getfixturevalue(source)
    monkeypatch.setattr(links, "pack_op", run_out)
    with pytest.raises(RuntimeError, match=r"no room|CONVERSION"):  # the second points to the logged cause
        (compressing if source == "plain" else load)(folder, fast_device)


@pytest.mark.gpu
def test_the_gpu_holds_one_plain_tensor_at_a_time(device, tmp_path):
    def extra_memory(call):
        torch.cuda.reset_peak_memory_stats()
        return call(), torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    language_model(hidden_size=1024, intermediate_size=4096, num_hidden_layers=8).save_pretrained(
        tmp_path / "a"
    )
    model, loading = extra_memory(lambda: compressing(tmp_path / "a", device))
    _, saving = extra_memory(lambda: model.save_pretrained(tmp_path / "b"))
    _, opening = extra_memory(lambda: load(tmp_path / "b", device))
    largest = model.model.layers[0].mlp.up_proj.weight.nbytes
    assert max(loading, opening) < 3 * largest
    assert saving < 1.5 * largest
