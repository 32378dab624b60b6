"""Compressed models under PEFT, accelerate and torch's own tools for training."""

import copy
import subprocess
import sys

import accelerate
import peft
import pytest
import torch
import transformers
from peft.utils.hotswap import hotswap_adapter
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from bitwarp import nn
from models import compressed_names, distance, language_model, logits, values
from support import ON_GPU, ROOT, compressed, gaussian, uninterpreted

ROUNDING = 0.02
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(target_modules="all-linear", init_lora_weights=False),
    "dora": lambda: peft.LoraConfig(
        target_modules=["q_proj", "v_proj"], init_lora_weights=False, use_dora=True
    ),
    "pissa": lambda: peft.LoraConfig(target_modules=["q_proj"], init_lora_weights="pissa"),
    "ia3": lambda: peft.IA3Config(init_ia3_weights=False),
}
either_order = pytest.mark.parametrize("order", ["before", "after"])


def adapted(device, config, order=None, seed=1, **options):
    model = language_model().to(device)
    if order == "before":
        nn.compress_model(model)
    torch.manual_seed(seed)
    model = peft.get_peft_model(model, config, **options)
    if order == "after":
        nn.compress_model(model)
    assert len(compressed_names(model)) == (16 if order else 0)
    return model


@either_order
@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize("kind", ADAPTERS)
def test_a_merge_gives_the_plain_models_weights(fast_device, kind, safe, order):
    plain, model = adapted(fast_device, ADAPTERS[kind]()), adapted(fast_device, ADAPTERS[kind](), order)
    assert distance(logits(model), logits(plain)) < ROUNDING
    plain, model = (each.merge_and_unload(safe_merge=safe) for each in (plain, model))
    assert values(model) == values(plain)
    assert len(compressed_names(model)) == 16
    assert kind == "pissa" or values(model) != values(language_model())


def test_a_merge_can_be_undone(fast_device):
    plain, model = (adapted(fast_device, ADAPTERS["lora"](), order) for order in (None, "before"))
    for step in "merge_adapter", "unmerge_adapter":
        for each in plain, model:
            getattr(each, step)()
        assert values(model) == values(plain)


@either_order
def test_a_large_bfloat16_adapter_stays_plain_and_can_be_swapped(fast_device, tmp_path, order):
    expected = []
    for seed in 1, 2:
        tuned = adapted(fast_device, peft.LoraConfig(r=64, init_lora_weights=False), seed=seed)
        tuned.save_pretrained(tmp_path / str(seed))
        expected.append(logits(tuned))
    model = language_model().to(fast_device)
    if order == "before":
        nn.compress_model(model)
    model = peft.PeftModel.from_pretrained(model, tmp_path / "1", autocast_adapter_dtype=False)
    assert set(nn.compress_model(model).skipped.values()) == {"it is an adapter"}
    assert distance(logits(model), expected[0]) < ROUNDING
    hotswap_adapter(model, tmp_path / "2", "default")
    assert distance(logits(model), expected[1]) < ROUNDING < distance(*expected)


def test_saving_an_adapter_unpacks_nothing(fast_device, tmp_path, monkeypatch):
    model = adapted(fast_device, ADAPTERS["lora"](), "before")
    with monkeypatch.context() as patch:
        patch.setattr("bitwarp.ops.nn.form.unpack_op", None)
        model.save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(language_model().to(fast_device), tmp_path)
    assert values(loaded) == values(model)


def test_the_habit_from_qlora_gives_a_plain_model_that_works(fast_device):
    plain, model = language_model().to(fast_device), language_model().to(fast_device)
    nn.compress_model(model)
    assert torch.equal(*(logits(peft.prepare_model_for_kbit_training(each)) for each in (plain, model)))


@either_order
def test_the_trainer_saves_and_resumes(fast_device, tmp_path, order):
    def train(resume):
        model = adapted(fast_device, peft.LoraConfig(target_modules="all-linear"), order)
        options = {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "use_cpu": not ON_GPU}
        arguments = transformers.TrainingArguments(tmp_path, **options, report_to=[], disable_tqdm=True)
        rows = [{"input_ids": row, "labels": row} for row in torch.arange(64).view(8, 8)]
        transformers.Trainer(model, arguments, train_dataset=rows).train(resume)
        return model

    whole, resumed = train(None), train(str(tmp_path / "checkpoint-2"))
    assert (
        distance(logits(resumed), logits(whole))
        < ROUNDING
        < distance(logits(whole), logits(language_model()))
    )


def test_transformers_counts_ties_and_resizes(fast_device, tmp_path):
    plain, model = (language_model().to(fast_device) for _ in range(2))
    nn.compress_model(model)
    assert model.num_parameters() == plain.num_parameters()
    for each in plain, model:
        torch.manual_seed(0)
        each.resize_token_embeddings(288, mean_resizing=False)
    assert values(model) == values(plain)
    model.save_pretrained(tmp_path)
    assert values(transformers.AutoModelForCausalLM.from_pretrained(tmp_path)) == values(plain)


@pytest.mark.parametrize("options", [{}, {"multi_avg_fn": get_ema_multi_avg_fn(0.9), "use_buffers": True}])
def test_a_moving_average(fast_device, options):
    plain, model = (language_model(num_hidden_layers=1).to(fast_device) for _ in range(2))
    nn.compress_model(model)
    averages = [AveragedModel(each, **options) for each in (plain, model)]
    for seed in 1, 2:
        for each, average in zip((plain, model), averages, strict=True):
            each.load_state_dict(language_model(seed=seed, num_hidden_layers=1).state_dict())
            average.update_parameters(each)
    assert (values(averages[1]), len(compressed_names(averages[1]))) == (values(averages[0]), 9)


@pytest.mark.parametrize("how", ["cpu", "disk", "dispatch"])
def test_offloading_frees_the_device(fast_device, tmp_path, how):
    model = language_model(tie_word_embeddings=True).to(fast_device)
    expected, before = logits(model), values(model)
    nn.compress_model(model)
    if how == "cpu":
        accelerate.cpu_offload(model, fast_device)
    elif how == "disk":
        accelerate.disk_offload(model, tmp_path, fast_device)
    else:
        home = 0 if ON_GPU else "cpu"
        places = dict.fromkeys(["model.layers.0", "model.norm", "model.rotary_emb"], home)
        places |= dict.fromkeys(["model.embed_tokens", "model.layers.1", "lm_head"], "disk")
        accelerate.dispatch_model(model, places, offload_dir=tmp_path)
    for _ in range(2):
        assert distance(logits(model), expected) < ROUNDING
        assert all(each.is_meta for each in model.model.layers[1].parameters())
    accelerate.hooks.remove_hook_from_submodules(model)
    assert values(model) == before


@pytest.mark.filterwarnings("ignore:The following device_map keys")
def test_dispatching_keeps_tied_and_other_weights_apart(fast_device):
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128, dtype=torch.bfloat16) for _ in range(4)))
    x = torch.randn(3, 128).bfloat16()
    expected = model.append(model[0])(x).detach().float()
    nn.compress_model(model)
    accelerate.dispatch_model(model, dict.fromkeys("01234", 0 if ON_GPU else "cpu"), force_hooks=True)
    assert distance(model(x.to(fast_device)).detach().float().cpu(), expected) < ROUNDING


def test_a_weight_that_is_offloaded_to_the_host_stays_compressed_there(fast_device):
    layer, x = compressed(weight := gaussian(128, 128)), torch.eye(128, dtype=torch.bfloat16)
    options = {"weights_map": (state := layer.state_dict()), "tied_params_map": {}}
    accelerate.hooks.attach_align_device_hook(layer, fast_device, offload=True, **options)
    assert (torch.equal(layer(x).cpu(), weight.T), getattr(state["weight"]._loan, "_copy", None)) == (
        True,
        None,
    )


def test_functional_call_takes_other_weights(fast_device):
    model, other = language_model().to(fast_device), language_model(seed=1).to(fast_device)
    nn.compress_model(model)
    ids = torch.arange(3, 19, device=fast_device)[None]
    with torch.no_grad():
        got = torch.func.functional_call(model, dict(other.named_parameters()), ids).logits
    assert (torch.equal(got.float().cpu(), logits(other)), len(compressed_names(model))) == (True, 16)


def test_a_model_compiles_block_by_block(fast_device):
    model = language_model(num_hidden_layers=10, use_cache=False).to(fast_device)
    nn.compress_model(model)
    expected, twin = logits(model), copy.deepcopy(model)
    torch.compiler.reset()
    for block in twin.model.layers:
        block.compile(fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    assert distance(logits(twin), expected) < ROUNDING


def test_two_ranks_train_in_parallel(cpu, tmp_path):
    settings = uninterpreted(ROOT) | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, ROOT / "tests" / "helpers" / "replicas.py", tmp_path / "meeting"]
    ranks = [subprocess.Popen([*command, rank], env=settings, stdout=subprocess.PIPE) for rank in "01"]
    try:
        first, second = [(each.communicate(timeout=200)[0], each.returncode) for each in ranks]
    finally:
        for each in ranks:
            each.kill()
    assert first == second
    assert (first[0].split()[0], first[1]) == (b"True", 0)
