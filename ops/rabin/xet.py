"""`torch.ops.bitwarp.rabin_xet_root`: the top of Xet's tree, from its chunks' hashes."""

import struct
from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, new_vector
from bitwarp.ops.rabin.digests import SIZE, Hasher
from bitwarp.ops.rabin.offsets import as_int64
from bitwarp.ops.register import op
from bitwarp.ops.status import blank_status
from bitwarp.ops.tensors import aligned, ceil_div, from_bytes
from bitwarp.reference import xet
from bitwarp.triton_kernels.rabin import xet as kernels

_NODE_KEY = list(struct.unpack("<8I", xet.NODE_KEY))
_SMALLEST_GROUP = 3  # but for a level's last


@op("rabin_xet_root")
def xet_root_op(hashes: Tensor, offsets: Tensor) -> Tensor:
    """There is at least one chunk, and the offsets are those of the chunks in the file."""
    nodes = zip(map(bytes, hashes.contiguous().numpy()), offsets.diff().tolist(), strict=True)
    return from_bytes(xet.root_of(list(nodes)), hashes.device)


@xet_root_op.fake
def _(hashes: Tensor, offsets: Tensor) -> Tensor:
    return hashes.new_empty(SIZE)


@xet_root_op.planner
def _(*tensors: Tensor) -> Callable:
    scratch, hasher = Scratch(torch.int64, torch.int64, torch.int64), Hasher()
    find = Launch(kernels.find_groups, num_warps=16)
    write = Launch(kernels.write_lines)

    def run(hashes: Tensor, offsets: Tensor) -> Tensor:
        hashes, ends, level, most = aligned(hashes), as_int64(offsets), 0, hashes.shape[0]
        root, count = new_vector(hashes, SIZE, torch.uint8), None
        while True:
            groups = ceil_div(most, _SMALLEST_GROUP)
            lines, parent_ends, parent_count = scratch(root, most + 1, groups + 1, 1)
            starts = new_vector(root, groups + 1, torch.int64)
            nodes = hashes, ends, count if level else parent_count
            find(1, *nodes, lines, starts, parent_ends, parent_count, root, level, most, groups)
            if most == 1:
                return root
            text = new_vector(root, kernels.LONGEST_LINE.value * most, torch.uint8)
            write(ceil_div(most, kernels.LINES.value), *nodes, lines, text, level, most)
            hashes, ends, count = new_vector(root, SIZE * groups, torch.uint8), parent_ends, parent_count
            hasher.fill(blank_status(root), None, (hashes,), text, starts, _NODE_KEY, single_leaves=True)
            level, most = level + 1, groups

    return run
