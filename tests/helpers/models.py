"""Tiny models of transformers', with random weights."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bitwarp.nn.holder import Holder
from bitwarp.nn.weight import Compressed
from support import bits

SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 256}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4}


def language_model(kind="llama", seed=0, **options):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, **SIZES | HEADS | options)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@torch.no_grad()
def logits(model):
    device = next((each.device for each in model.parameters() if not each.is_meta), "cpu")
    return model(input_ids=torch.arange(3, 19, device=device)[None]).logits.float().cpu()


def distance(first, second):
    """About 0.006 is rounding, and 1.4 an unrelated model."""
    return float((first - second).norm() / second.norm())


def values(model):
    return {name: bits(each) for name, each in model.state_dict().items()}


def compressed_names(model):
    holders = [each for each in model.named_modules() if isinstance(each[1], Holder)]
    return [
        name for name, layer in holders if any(isinstance(each, Compressed) for each in layer.parameters())
    ]
