"""Run a language model from compressed weights, beside the plain one.

    python examples/generate.py HuggingFaceTB/SmolLM2-135M

It takes a model's name on the Hugging Face Hub, or a folder, and needs the `examples` extra. Every weight
stays bit-identical. The logits don't: bitwarp sums in another order than cuBLAS, so they differ by a
few percent, and where two tokens nearly tie the texts can part. Without a GPU each token takes seconds.
"""

import argparse
import sys
from typing import Any

import torch

from bitwarp import nn

try:
    from transformers import AutoModelForCausalLM, AutoTokenizer
except ModuleNotFoundError:
    sys.exit("This example needs transformers: run pip install '.[examples]' in bitwarp's source folder")


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(first.flatten().view(torch.uint8).cpu(), second.flatten().view(torch.uint8).cpu())


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    arguments = parser.parse_args()
    if arguments.tokens < 1 or not arguments.prompt:
        parser.error("it needs a prompt, and at least one token")
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
        model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    except (OSError, ValueError) as error:
        sys.exit(f"{arguments.model}: {error}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    prompt = tokenizer(arguments.prompt, return_tensors="pt")

    # The plain model runs on the host, as it may not fit the GPU.
    weights, plain = model.state_dict(), model(**prompt).logits.float()
    print(nn.compress_model(model, device))

    for name, layer in model.named_modules():
        if isinstance(layer, nn.CompressedLinear) and not same_bits(layer.weight, weights[f"{name}.weight"]):
            sys.exit(f"The weight of {name} has changed.")
    print("Every weight is bit-identical.")

    distance = (model(**prompt.to(device)).logits.cpu() - plain).norm() / plain.norm()
    print(
        f"The logits differ from the plain model's by {distance:.1%}, as their sums are ordered differently."
    )
    text = model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False)
    print(tokenizer.decode(text[0], skip_special_tokens=True))


if __name__ == "__main__":
    main()
