"""Split a file into 10 shards, add 4 of parity, lose any 4, and get the file back.

    python examples/reed_solomon.py some-file --lose 0 3 7 12

Without a GPU the plain-Python reference runs, so keep the file to some kilobytes.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

from bitwarp import gf2

DATA, PARITY = 10, 4
FIELD = gf2.Field(8, 0x11D)


def code_matrix(device: str) -> torch.Tensor:
    """The identity over a Cauchy matrix, 1 / (i + j). Any `DATA` of its rows are independent."""
    points = torch.arange(DATA + PARITY, dtype=torch.uint8, device=device)
    cauchy = FIELD.inv(FIELD.add(points[DATA:, None], points[:DATA]))
    return torch.cat([torch.eye(DATA, dtype=torch.uint8, device=device), cauchy])


def invert(matrix: torch.Tensor) -> torch.Tensor:
    """Gauss-Jordan elimination."""
    size = len(matrix)
    both = torch.cat([matrix, torch.eye(size, dtype=torch.uint8, device=matrix.device)], dim=1)
    for i in range(size):
        pivot = i + int(both[i:, i].argmax())
        both[[i, pivot]] = both[[pivot, i]]
        row = FIELD.div(both[i], both[i, i])
        both = FIELD.add(both, FIELD.mul(both[:, i, None], row))
        both[i] = row
    return both[:, size:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "--lose", type=int, nargs="+", choices=range(DATA + PARITY), default=[0, 3, 7, 12], metavar="SHARD"
    )
    arguments = parser.parse_args()
    kept = [i for i in range(DATA + PARITY) if i not in arguments.lose][:DATA]
    if len(kept) < DATA:
        parser.error(f"at most {PARITY} shards can be lost, got {len(set(arguments.lose))}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        data = torch.tensor(np.frombuffer(arguments.file.read_bytes(), np.uint8), device=device)
    except OSError as error:
        sys.exit(str(error))

    length = -(-len(data) // (DATA * 16)) * 16  # rows of a multiple of 16 bytes are fastest
    shards = torch.nn.functional.pad(data, (0, DATA * length - len(data))).view(DATA, length)
    code = code_matrix(device)
    stored = torch.cat([shards, FIELD.matmul(code[DATA:], shards)])
    print(f"{len(data):,} bytes make {DATA + PARITY} shards of {length:,}.")

    recovered = FIELD.matmul(invert(code[kept]), stored[kept])
    if not torch.equal(recovered.flatten()[: len(data)], data):
        sys.exit("The recovered file differs.")
    print(f"Without shards {sorted(set(arguments.lose))}, every byte came back.")


if __name__ == "__main__":
    main()
