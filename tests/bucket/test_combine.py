import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from bitwarp import bucket
from bitwarp.ops.bucket.combine import spread_op
from bitwarp.reference import bucket as reference
from support import ON_GPU, bits, misaligned, on_gpu, small_integers, strided


def expected(rows, slots, weights):
    sums = reference.combine(rows.tolist(), slots.tolist(), weights.tolist(), rows.shape[1])
    return rows.new_tensor(sums).view(len(slots), rows.shape[1])


def test_the_reference_is_torchs_embedding_bag():
    rows = torch.randn(9, 5).double()
    slots = torch.randint(-1, 8, (7, 3))
    weights = torch.randn(7, 3).double()
    bags = functional.embedding_bag(slots % 9, rows, mode="sum", per_sample_weights=weights, padding_idx=8)
    torch.testing.assert_close(expected(rows, slots, weights), bags)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(("width", "choices"), [(8, 2), (24, 1), (1031, 5)])
def test_each_dtype(anywhere, dtype, width, choices):
    rows = small_integers(6, width).to(anywhere, dtype)
    slots = torch.randint(-1, 6, (3, choices)).to(anywhere)
    weights = small_integers(3, choices).to(anywhere, torch.float32)
    torch.testing.assert_close(
        bucket.combine(rows, slots, weights), expected(rows, slots, weights), rtol=0, atol=0
    )


@given(
    st.integers(0, 9), st.integers(0, 70), st.lists(st.integers(0, 9), min_size=1, max_size=3), st.booleans()
)
def test_any_shape(anywhere, count, width, shape, weighted):
    rows, slots = small_integers(count, width).to(anywhere), torch.randint(-1, count, shape).to(anywhere)
    weights = small_integers(*shape).to(anywhere) if weighted else None
    terms = functional.pad(rows, (0, 0, 0, 1))[slots].float() * (weights[..., None] if weighted else 1)
    assert torch.equal(bucket.combine(rows, slots, weights), terms.sum(-2).bfloat16())


@given(st.integers(1, 5), st.integers(1, 3), st.integers(1, 20))
def test_spread_repeats_each_token_in_the_order_of_its_slots(anywhere, tokens, choices, width):
    x, order = small_integers(tokens, width), torch.randperm(tokens * choices)
    slots, repeated = order.argsort().view(tokens, choices), x.repeat_interleave(choices, 0)[order].tolist()
    assert reference.spread(x.tolist(), order.tolist(), choices) == repeated
    assert spread_op(*(each.to(anywhere) for each in (x, order, slots))).tolist() == repeated


@pytest.mark.sanitize
def test_minus_one_adds_nothing_and_a_stray_slot_spoils_only_its_token(anywhere):
    rows = torch.tensor([[1.0], [2.0], [torch.nan]], device=anywhere)
    slots = torch.tensor([[0, -1], [3, 0], [1, -2], [1 << 62, -1 << 63], [1, 1], [-1, -1]], device=anywhere)
    weights = torch.ones(6, 2, device=anywhere).masked_fill(slots == -1, torch.inf)
    assert bucket.combine(rows, slots, weights).nan_to_num(-7).flatten().tolist() == [1, -7, -7, -7, 4, 0]


@pytest.mark.parametrize("view", [misaligned, strided])
def test_views_and_narrow_slots(device, view):
    rows, slots = small_integers(5, 16).to(device), torch.randint(-1, 5, (4, 2), dtype=torch.int8).to(device)
    weights = small_integers(4, 2).to(device)
    assert torch.equal(bucket.combine(*map(view, [rows, slots, weights])), expected(rows, slots, weights))


@pytest.mark.parametrize("width", [3, 8, 16, 32, 72, 100])
@pytest.mark.parametrize("tokens", [130, *on_gpu(100_001)])
def test_narrow_rows_in_several_programs(device, width, tokens):
    rows, slots = small_integers(99, width).to(device), torch.randint(99, (tokens, 3)).to(device)
    assert torch.equal(bucket.combine(rows, slots), rows[slots].sum(1))


VIEWS = {
    "misaligned": misaligned,
    "strided": strided,
    "transposed": lambda rows: rows.T.contiguous().T,
    "sliced": lambda rows: functional.pad(rows, (8, 8))[:, 8:-8],
    "sliced oddly": lambda rows: functional.pad(rows, (0, 3))[:, :-3],
    "one row": lambda rows: rows[:1].expand_as(rows),
    "one column": lambda rows: rows[:, :1].expand_as(rows),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("view", VIEWS)
def test_views_of_wide_and_narrow_rows_read_once_or_more(device, view):
    for width, tokens in (1032, 3), (1032, 4), (16, 3):
        rows = VIEWS[view](small_integers(6, width).to(device))
        slots = torch.randint(6, (tokens, 2)).to(device)
        assert torch.equal(bucket.combine(rows, slots), rows[slots].sum(1))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32])
def test_unsigned_slots(anywhere, dtype):
    rows = torch.arange(1.0, 301, device=anywhere)[:, None]
    assert bucket.combine(rows, torch.tensor([[0, 1]], dtype=dtype, device=anywhere)).item() == 3


def test_forward_mode_and_transforms(fast_device):
    rows, slots = torch.randn(4, 3, device=fast_device), torch.tensor([[3, -1], [0, 3]], device=fast_device)
    y, tangent = torch.func.jvp(lambda rows: bucket.combine(rows, slots), (rows,), (2 * rows,))
    torch.testing.assert_close((y, tangent), (bucket.combine(rows, slots), 2 * y))
    counts = torch.func.grad(lambda rows: bucket.combine(rows, slots).sum())(rows)
    assert counts[:, 0].tolist() == [1, 0, 0, 2]


def test_gradients_of_the_first_and_second_order(fast_device):
    slots = torch.tensor([[0, -1, 2], [2, 2, 3], [-1, -1, -1]], device=fast_device)
    inputs = [
        torch.randn(each, dtype=torch.float64, device=fast_device).requires_grad_()
        for each in [(5, 2), (3, 3)]
    ]
    for check in torch.autograd.gradcheck, torch.autograd.gradgradcheck:
        assert check(lambda rows, weights: bucket.combine(rows, slots, weights), inputs)
    assert torch.autograd.gradcheck(lambda rows: bucket.combine(rows, slots), inputs[:1])


def test_a_row_that_nobody_chose_reaches_no_gradient(fast_device):
    rows = torch.tensor([[2.0], [torch.nan]], device=fast_device, requires_grad=True)
    weights = torch.tensor([[3.0, torch.nan]], device=fast_device, requires_grad=True)
    bucket.combine(rows, torch.tensor([[0, -1]], device=fast_device), weights).sum().backward()
    assert (rows.grad.tolist(), weights.grad.tolist()) == ([[3], [0]], [[2, 0]])


def test_it_compiles_with_its_gradients(fast_device):
    rows, slots = torch.randn(8, 4, device=fast_device), torch.tensor([[1, 0], [-1, 7]], device=fast_device)
    inputs, results = [rows.requires_grad_(), torch.randn(2, 2, device=fast_device, requires_grad=True)], []
    torch.compiler.reset()
    for run in (
        bucket.combine,
        torch.compile(bucket.combine, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager"),
    ):
        results.append([y := run(rows, slots, inputs[1]), *torch.autograd.grad(y.square().sum(), inputs)])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("tokens", on_gpu(4096))
def test_a_real_size_gives_the_same_bits_each_time(device, tokens):
    weights, ids = torch.rand(tokens, 128, device=device).topk(8)
    rows, slots = torch.randn(ids.numel(), 2048, device=device).bfloat16(), bucket.route(ids, 128).slots
    y = bucket.combine(rows, slots, weights)
    assert bits(y) == bits(bucket.combine(rows, slots, weights))
    torch.testing.assert_close(y.float(), (rows[slots] * weights[..., None]).sum(1), rtol=2**-8, atol=1e-5)


def test_bad_input(fast_device):
    rows = torch.ones(4, 3, device=fast_device)
    slots = torch.zeros(2, 2, dtype=torch.int64, device=fast_device)
    bucket.combine(rows, slots, rows[:2, :2])
    for arguments, error, message in [
        ((rows.long(), slots), TypeError, "rows must have dtype"),
        ((rows[0], slots), ValueError, "rows must be 2-dimensional"),
        ((rows, slots.float()), TypeError, "slots must have dtype"),
        ((rows, slots[0, 0]), ValueError, "slots must have at least one dimension"),
        ((rows, slots.to("meta")), ValueError, "slots must be on"),
        ((rows, slots, slots), TypeError, "weights must have dtype"),
        ((rows, slots, rows[:2]), ValueError, r"weights must have shape \(2, 2\), got \(2, 3\)"),
    ]:
        with pytest.raises(error, match=message):
            bucket.combine(*arguments)
