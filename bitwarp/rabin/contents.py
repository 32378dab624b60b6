"""Telling packets or chunks apart by their bytes: within a batch, or for good by their digests."""

from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp._checks import check_buffer
from bitwarp.ops.plans import planned
from bitwarp.ops.rabin.digests import SIZE, digests_op
from bitwarp.ops.rabin.duplicates import duplicates_op
from bitwarp.rabin.checks import Key, check_key, check_not_empty, check_packets


def duplicates(data: Tensor, offsets: Tensor) -> Tensor:
    """For each packet, the index of the first with the same bytes, in int64. It syncs to check `offsets`.

    Matches are confirmed by comparing the bytes. For chunks, `offsets` is a zero followed by their ends.

    Example:
        >>> data = torch.tensor(list(b"abXabX"), dtype=torch.uint8)
        >>> duplicates(data, torch.tensor([0, 2, 3, 5, 6])).tolist()
        [0, 1, 0, 1]
    """
    check_packets(data, offsets)
    return duplicates_op(data, offsets)


def duplicates_into(out: Tensor, data: Tensor, offsets: Tensor) -> Tensor:
    """`duplicates` with no sync. Returns a `Status` tensor: `BAD_DATA` for invalid offsets."""
    check_packets(data, offsets)
    check_buffer("out", out, torch.int64, data.device, (offsets.shape[0] - 1,))
    return duplicates_op.into(data, offsets, out)


def digests(data: Tensor, offsets: Tensor, key: Key = None) -> Tensor:
    """The BLAKE3 hash of each packet or chunk, as a row of 32 uint8. It syncs to check `offsets`.

    Args:
        data, offsets: As for `fingerprints`. For chunks, `offsets` is a zero followed by their ends.
        key: 32 bytes, for BLAKE3's keyed mode.

    Example:
        >>> data = torch.tensor(list(b"abc"), dtype=torch.uint8)
        >>> bytes(digests(data, torch.tensor([0, 3]))[0].tolist()).hex()[:16]
        '6437b3ac38465133'
    """
    run = _plan_digests(data, offsets)
    check_not_empty(offsets)
    return run(data, offsets, check_key(key))


def digests_into(out: Tensor, data: Tensor, offsets: Tensor, *, key: Key = None) -> Tensor:
    """`digests` with no sync. Returns a `Status` tensor: `BAD_DATA` for invalid offsets."""
    check_packets(data, offsets)
    check_buffer("out", out, torch.uint8, data.device, (offsets.shape[0] - 1, SIZE))
    return digests_op.into(data, offsets, out, check_key(key))


@planned
def _plan_digests(data: Tensor, offsets: Tensor) -> Callable:
    check_packets(data, offsets)
    return digests_op.plan(data, offsets)
