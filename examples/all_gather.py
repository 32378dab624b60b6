"""Exchange compressed tensors between ranks, and get the same bits as a plain all-gather.

    torchrun --nproc-per-node 2 examples/all_gather.py

With GPUs it uses NCCL, and needs one for each rank. Without, it uses gloo and the plain-Python reference.
It has not been timed on several GPUs. It can pay only where the link is much slower than the codec.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import Tensor

from bitwarp import vlc


def all_gather(tensor: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return parts


def all_gather_compressed(tensor: Tensor) -> tuple[list[Tensor], int]:
    """Every rank's tensor, and the bytes that each sent. Blobs differ in size, so they travel padded."""
    blob = vlc.compress(tensor)
    sizes = torch.cat(all_gather(torch.tensor([len(blob)], device=blob.device))).tolist()
    padded = all_gather(torch.nn.functional.pad(blob, (0, max(sizes) - len(blob))))
    return vlc.decompress([each[:size] for each, size in zip(padded, sizes, strict=True)]), max(sizes)


def main() -> None:
    if "LOCAL_RANK" not in os.environ:
        sys.exit("Start this with torchrun, as in: torchrun --nproc-per-node 2 examples/all_gather.py")
    gpus, ranks = torch.cuda.device_count(), int(os.environ["LOCAL_WORLD_SIZE"])
    if 0 < gpus < ranks:
        sys.exit(f"{ranks} ranks need as many GPUs, and there are {gpus}. CUDA_VISIBLE_DEVICES= hides them.")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if gpus else torch.device("cpu")
    dist.init_process_group("nccl" if gpus else "gloo", device_id=device if gpus else None)

    torch.manual_seed(dist.get_rank())
    activations = torch.randn(4096 if gpus else 16, 4096, dtype=torch.bfloat16, device=device)
    restored, sent = all_gather_compressed(activations)
    plain = all_gather(activations.view(torch.uint8))
    same = all(
        torch.equal(ours.view(torch.uint8), theirs) for ours, theirs in zip(restored, plain, strict=True)
    )

    rank, backend, share = dist.get_rank(), dist.get_backend(), sent / activations.nbytes
    dist.destroy_process_group()
    if not same:
        sys.exit(f"Rank {rank} got other bits than a plain all-gather gives.")
    print(f"Rank {rank} sent {share:.1%} of the bytes over {backend}, and got the same bits.")


if __name__ == "__main__":
    main()
