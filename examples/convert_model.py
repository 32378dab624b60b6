"""Convert a model to a compressed checkpoint, and show its size beside zstd's and zipnn's.

    python examples/convert_model.py openai/whisper-tiny whisper-tiny.safetensors

It takes a model's name on the Hugging Face Hub, or a folder, and converts its safetensors weights as they
were published. It needs the `examples` extra. zipnn is left out unless you have installed it.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from bitwarp import vlc

try:
    import zstandard
    from huggingface_hub import snapshot_download
except ModuleNotFoundError as error:
    sys.exit(f"This example needs {error.name}: run pip install '.[examples]' in bitwarp's source folder")

PLAIN_NAMES = ["model.safetensors", "model-*-of-*.safetensors"]


def read_weights(model: str) -> dict[str, torch.Tensor]:
    """From model.safetensors, or from all its numbered parts."""
    if Path(model).is_file():
        raise ValueError("it is a file; give the model's folder")
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=PLAIN_NAMES))
    files = sorted(path for name in PLAIN_NAMES for path in folder.glob(name))
    if not files:
        raise ValueError("it has no model.safetensors")
    return {key: tensor for path in files for key, tensor in load_file(path).items()}


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().view(torch.uint8)


def zstd_size(tensor: torch.Tensor) -> int:
    return len(zstandard.ZstdCompressor(threads=-1).compress(bits(tensor).numpy().data))


def zipnn_size(tensor: torch.Tensor) -> int:
    """It takes only these floats, and overwrites its input."""
    from zipnn import ZipNN

    if tensor.dtype not in (torch.bfloat16, torch.float16, torch.float32) or tensor.numel() == 0:
        return tensor.nbytes
    return len(ZipNN(input_format="torch").compress(tensor.clone()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    if any(
        path.match(name) for path in (arguments.output, arguments.output.resolve()) for name in PLAIN_NAMES
    ):
        parser.error(f"{arguments.output} would replace plain weights, or pass for them; choose another name")
    try:
        weights = read_weights(arguments.model)
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"{arguments.model}: {error}")
    try:
        vlc.save(weights, arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    loaded = vlc.load(arguments.output)
    if not all(torch.equal(bits(loaded[key]), bits(tensor)) for key, tensor in weights.items()):
        sys.exit("The round trip changed the weights.")

    plain = sum(tensor.nbytes for tensor in weights.values())
    sizes = {"bitwarp": arguments.output.stat().st_size, "zstd": sum(map(zstd_size, weights.values()))}
    if importlib.util.find_spec("zipnn"):
        sizes["zipnn"] = sum(map(zipnn_size, weights.values()))
    print(f"{len(weights)} tensors of {plain:,} bytes are in {arguments.output}, and every bit came back.")
    for name, size in sizes.items():
        print(f"{name:8}{size:16,} bytes  {size / max(plain, 1):.3f}")
    if "zipnn" not in sizes:
        print("To compare with zipnn too, run pip install zipnn.")


if __name__ == "__main__":
    main()
