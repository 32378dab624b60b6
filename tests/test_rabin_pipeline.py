from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bitwarp import rabin
from support import ON_GPU, random_bytes

SIZE = 1 << 22 if ON_GPU else 3000


def batch(size):
    return random_bytes(size, "cpu"), torch.tensor([0, size // 3, size])


@pytest.mark.parametrize("streams", [1, 4])
def test_results_come_in_order_from_one_reused_buffer(fast_device, streams):
    batches = [
        batch(SIZE),
        batch(0),
        (torch.zeros(SIZE, dtype=torch.uint8), torch.tensor([5, SIZE])),
        *map(batch, [SIZE] * 5),
    ]
    buffer, pulled = torch.empty(SIZE, dtype=torch.uint8, pin_memory=ON_GPU), []

    def source():
        for data, offsets in batches:
            pulled.append(data)
            yield buffer[: len(data)].copy_(data), offsets

    results = []
    for result in rabin.pipeline(source(), streams=streams, device=fast_device):
        assert len(pulled) <= len(results) + streams
        results.append(result)
    expected = [
        rabin.fingerprints(data.to(fast_device), offsets.to(fast_device)) for data, offsets in batches
    ]
    torch.testing.assert_close(
        results, [[each.cpu() for each in result] for result in expected], rtol=0, atol=0
    )


@pytest.mark.gpu
def test_two_threads_at_once(device):
    def count(each):
        totals = {len(result.values) for result in rabin.pipeline([each] * 30)}
        return totals, torch.cuda.current_stream()

    batches = [batch(SIZE), batch(SIZE // 2)]
    expected = [{len(rabin.fingerprints(*(part.to(device) for part in each)).values)} for each in batches]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count, batches)) == [
            (totals, torch.cuda.default_stream()) for totals in expected
        ]


def broken():
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("third", "error", "message"),
    [
        (
            lambda: (random_bytes(9, "cpu"), torch.tensor([0, 10])),
            ValueError,
            "batch 2: offsets must be from 0",
        ),
        (
            lambda: (torch.zeros(9), torch.tensor([0, 9])),
            TypeError,
            "batch 2: data must have dtype torch.uint8",
        ),
        (lambda: torch.zeros(9), TypeError, "batch 2 must be a pair of data and offsets, got Tensor"),
        (broken, OSError, "the disk is gone"),
    ],
)
def test_an_error_comes_after_the_results_before_it(fast_device, third, error, message):
    results = rabin.pipeline((third() if i == 2 else batch(99) for i in range(9)), device=fast_device)
    assert [len(next(results).offsets) for _ in range(2)] == [3, 3]
    with pytest.raises(error, match=message):
        next(results)


@pytest.mark.gpu
def test_memory_is_bounded(device):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert sum(1 for _ in rabin.pipeline([batch(SIZE)] * 100)) == 100
    assert torch.cuda.max_memory_allocated() - before < 7 * SIZE
