"""Load a language model into compressed layers, publish it, open that folder, and tune an adapter on it.

    python examples/generate.py HuggingFaceTB/SmolLM2-135M

It takes a model's name on the Hugging Face Hub, or a folder, and needs the `examples` extra. Every weight
stays bit-identical. The logits don't: bitwarp sums in another order than cuBLAS, so they differ by a
few percent, and where two tokens nearly tie the texts can part. Without a GPU each token takes seconds.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from bitwarp import nn

try:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from bitwarp.nn.transformers import BitwarpConfig
except ModuleNotFoundError as error:
    sys.exit(f"This example needs {error.name}: run pip install '.[examples]' in bitwarp's source folder")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(first.flatten().view(torch.uint8).cpu(), second.flatten().view(torch.uint8).cpu())


@torch.no_grad()
def compare(model: Any, plain: Any, prompt: Any, folder: Path) -> None:
    """The plain model runs on the host, as it may not fit the GPU."""
    size = sum(each.nbytes for each in plain.parameters())
    taken = (
        nn.compress_model(model).model_bytes_after or 0
    )  # it finds nothing left to do, and reports the size
    print(f"In memory: {taken / size:.1%} of {size:,} bytes")
    print(
        f"Published: {sum(each.stat().st_size for each in folder.glob('*.safetensors')) / size:.1%} of them"
    )
    if not all(map(same_bits, model.state_dict().values(), plain.state_dict().values())):
        sys.exit("A weight has changed.")
    print("Weights: bit-identical")
    expected, got = plain(prompt).logits.float(), model(prompt.to(DEVICE)).logits.cpu()
    print(f"Logits: {(got - expected).norm() / expected.norm():.1%} from the plain model's")


def tune(model: Any, lesson: torch.Tensor, steps: int) -> Any:
    """The adapter is merged into the compressed weights at the end."""
    model = get_peft_model(model, LoraConfig(target_modules="all-linear"))
    optimizer, losses = (
        torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3),
        [],
    )
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := model(lesson, labels=lesson).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"Loss: from {losses[0]:.3f} to {losses[-1]:.3f}")
    return model.merge_and_unload()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument(
        "--answer", default=" a well-kept secret.", help="what the adapter learns to go on with"
    )
    parser.add_argument("--tokens", type=int, default=10, help="how many to generate")
    parser.add_argument("--steps", type=int, default=12, help="of tuning")
    parser.add_argument(
        "--publish", type=Path, help="the folder for the compressed model; by default it is deleted"
    )
    arguments = parser.parse_args()
    if min(arguments.tokens, arguments.steps) < 1 or not arguments.prompt:
        parser.error("it needs a prompt, and at least one token and one step")
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
        plain = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    except (OSError, ValueError) as error:
        sys.exit(f"{arguments.model}: {error}")
    prompt = tokenizer(arguments.prompt, return_tensors="pt")

    def generate() -> str:
        options = {"max_new_tokens": arguments.tokens, "do_sample": False}
        text = model.generate(**prompt.to(DEVICE), **options)[0]
        return repr(tokenizer.decode(text, skip_special_tokens=True))

    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.publish or Path(temporary)
        AutoModelForCausalLM.from_pretrained(
            arguments.model, dtype=torch.bfloat16, quantization_config=BitwarpConfig(), device_map=DEVICE
        ).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        model: Any = AutoModelForCausalLM.from_pretrained(folder, device_map=DEVICE)
        compare(model, plain, prompt.input_ids, folder)

    print(f"Before tuning: {generate()}")
    lesson = tokenizer(arguments.prompt + arguments.answer, return_tensors="pt").input_ids
    model = tune(model, lesson.to(DEVICE), arguments.steps)
    print(f"After tuning: {generate()}")


if __name__ == "__main__":
    main()
