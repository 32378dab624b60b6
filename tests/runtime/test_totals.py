"""`RunningTotals`, and so the look-back scan that it shares with the codecs."""

import pytest
import torch

from bitwarp import Status
from bitwarp.ops.steps import TOTALS_STATE, RunningTotals
from support import ON_GPU


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [1, 2048, 7000, *([2048 * 511, 3_000_001] if ON_GPU else [])])
@pytest.mark.parametrize("invalid", [slice(0), slice(1), slice(-1, None), slice(None, None, 3)])
def test_they_equal_cumsum_and_an_invalid_count_adds_nothing(device, size, invalid):
    counts = torch.randint(1 << 27, (size,), device=device)
    counts[invalid] = -1
    expected, is_bad = counts.clamp(min=0).cumsum(0), bool((counts < 0).any())
    total, status = counts.new_empty(1), counts.new_empty(1, dtype=torch.int32)
    RunningTotals()(counts, size, counts.new_zeros(TOTALS_STATE), total, status)
    assert torch.equal(counts, expected)
    assert (int(total), int(status)) == (int(expected[-1]), Status.BAD_DATA if is_bad else Status.OK)
